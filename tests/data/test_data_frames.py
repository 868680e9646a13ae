from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mention_jax as mj

COLUMNS = {
    "ID": [2, 1],
    "user": ["ann", "bob"],
    "time": [datetime(2024, 1, 2), datetime(2024, 1, 1)],
    "text": ["hi @bob", None],
    "mentions": [None, ["cy"]],
    "fold": ["test", "train"],
}
MAPPING = {"author": "user", "split": "fold"}


def create_data_frame(columns):
    return pd.DataFrame(columns).astype({"user": "category"})


def create_indexed_frame(columns):
    return create_data_frame(columns).set_index(["ID", "time"])


def create_polars_frame(columns):
    types = {"user": pl.Categorical, "mentions": pl.List(pl.Categorical), "fold": pl.Enum(["train", "test"])}
    return pl.DataFrame(columns).cast(types)


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pa.table,
        create_data_frame,
        create_indexed_frame,
        create_polars_frame,
        lambda columns: pa.table(columns).to_reader(),
    ],
)
def test_a_table_in_memory_is_read_like_a_file(convert):
    corpus = mj.read_corpus(convert(COLUMNS), columns=MAPPING)
    assert list(corpus) == [
        mj.Post("1", "bob", datetime(2024, 1, 1, tzinfo=UTC), "", ["cy"]),
        mj.Post("2", "ann", datetime(2024, 1, 2, tzinfo=UTC), "hi @bob", ["bob"]),
    ]
    assert corpus.posts["split"].to_pylist() == ["train", "test"]


def test_an_unused_column_may_hold_anything():
    frame = COLUMNS | {"notes": [object(), 1]}
    assert mj.read_corpus(frame, columns=MAPPING).posts["author"].to_pylist() == ["bob", "ann"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"user": ["ann", 3]}, "row 2, column user"), ({"text": "hi"}, "the column text must be a sequence")],
)
def test_an_invalid_column_is_named(changes, message):
    with pytest.raises(mj.MentionError, match=message):
        mj.read_corpus(COLUMNS | changes, columns=MAPPING)


def test_the_split_column_of_a_file_is_read_unless_unmapped(tmp_path):
    (path := tmp_path / "posts.csv").write_text("author,time,text,split\nann,2024-01-02,a,test\nbob,2024-01-01,b,\n")
    assert mj.read_corpus(path).posts["split"].to_pylist() == [None, "test"]
    assert "split" not in mj.read_corpus(path, columns={"split": ""}).posts.column_names
