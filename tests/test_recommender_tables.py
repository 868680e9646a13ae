"""`recommend_table` and `recommend --drafts`."""

import csv
import json
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from mention_jax.cli.main import main
from mention_jax.data.tables import delimited, draft_files, draft_table
from tests.support import START, make_corpus, make_post

POSTS = [
    make_post(0, "ann", "@bob"),
    make_post(1, "ann", "@bob @cy"),
    make_post(2, "bob", "", ["Dee Lee"]),
    make_post(3, "eve", "hello", channel="7"),
]
ROWS = [
    {"text": "hi, all", "author": "ann", "channel": None, "candidates": None, "time": "2024-01-31T09:30:00Z"},
    {"text": 'say "hi"\n@bob', "author": "@ANN", "channel": "7", "candidates": None, "time": None},
    {"text": "", "author": "bob", "channel": None, "candidates": ["=new", "Dee Lee", "bob"], "time": None},
]
EXPECTED_USERS = [["cy", "bob"], ["eve", "cy"], ["Dee Lee", "=new"]]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recency")
    mj.train(make_corpus([*POSTS, make_post(4, "ann", "@cy")]), "recency", directory, quiet=True)
    return directory


@pytest.fixture
def recommender(model_directory):
    return mj.load(model_directory)


@pytest.fixture
def small_batches(monkeypatch):
    for module in (draft_table, draft_files):
        monkeypatch.setattr(module, "BATCH_ROWS", 4)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 128)


@pytest.fixture
def run_cli(model_directory, tmp_path, monkeypatch, capsys, small_batches):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")

    def run_cli(flags):
        monkeypatch.setattr(sys, "argv", ["mention-jax", "recommend", f"--model_dir={model_directory}", *flags.split()])
        try:
            main()
        except SystemExit as exit:
            return exit.code, capsys.readouterr().err
        return 0, capsys.readouterr().out

    return run_cli


def write_rows(path, rows):
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".jsonl"):
        Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        with Path(path).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | {"candidates": ";".join(row["candidates"] or ())} for row in rows)


def read_users(path):
    if path.endswith(".parquet"):
        return pq.read_table(path)["users"].to_pylist()
    lines = Path(path).read_text().splitlines()
    if path.endswith(".jsonl"):
        return [json.loads(line)["users"] for line in lines]
    return [json.loads(row["users"]) for row in csv.DictReader(lines)]


def test_results_keep_the_input_order_across_batches(recommender, small_batches):
    results = recommender.recommend_table(pa.Table.from_pylist(ROWS * 7), k=2)
    assert results.column_names == ["users", "scores"]
    assert results["users"].to_pylist() == EXPECTED_USERS * 7


def test_columns_may_have_the_types_and_spellings_of_other_libraries(recommender):
    columns = {
        "Text": pa.array([None, "hi"], pa.string_view()),
        "AUTHOR": pa.array(["ann", "bob"]).dictionary_encode(),
        "channel": [7.0, float("nan")],
        "reply to": [None, None],
        "time": [START.replace(tzinfo=None) + timedelta(days=1), None],
        "exclude": pa.array([["cy"], ["cy"]], pa.list_(pa.large_string(), 1)),
        "other": [{"a": 1}, None],
    }
    assert recommender.recommend_table(columns, k=2)["users"].to_pylist() == [["eve", "bob"], ["Dee Lee", "ann"]]


def test_polars_categories_are_read_as_strings(recommender):
    columns = {"text": ["hi"], "author": ["ann"], "exclude": [["eve"]]}
    frame = pl.DataFrame(columns).cast({"author": pl.Categorical, "exclude": pl.List(pl.Categorical)})
    assert recommender.recommend_table(frame) == recommender.recommend_table(columns)


def test_an_empty_table_gives_an_empty_result(recommender):
    assert recommender.recommend_table({"text": [], "author": []}).to_pydict() == {"users": [], "scores": []}


@pytest.mark.parametrize(
    ("column", "valid", "invalid", "cause"),
    [
        ("author", "ann", None, "the author is missing"),
        ("author", "ann", 5, "Expected bytes"),
        ("author", "ann", "a" * 1_001, "one author has 1,001 characters"),
        ("text", "hi", "\ud800", "'utf-8' codec"),
        ("text", b"hi", b"\xff", "Invalid UTF8"),
        ("time", "2024-01-31", "noon", "cannot read the time 'noon'"),
        ("channel", None, ["a"], "the column channel holds"),
        ("candidates", ["bob"], ["bob", " "], "a handle is empty"),
        ("exclude", ["bob"], [None], "a handle is empty"),
        ("candidates", "bob", '[["bob"]]', "candidates must be a list of handles"),
    ],
)
def test_an_invalid_cell_is_named_by_row_and_column(recommender, small_batches, column, valid, invalid, cause):
    columns = {"text": ["hi"] * 11, "author": ["ann"] * 11, column: [valid] * 6 + [invalid] + [valid] * 4}
    with pytest.raises(mj.MentionError) as error:
        recommender.recommend_table(columns)
    assert str(error.value).startswith(f"row 7, column {column}: {cause}")


@pytest.mark.parametrize(
    ("drafts", "cause"), [({"text": ["hi"]}, "no column named author"), ("hi", "drafts must be a table")]
)
def test_a_table_of_the_wrong_shape_is_refused(recommender, drafts, cause):
    with pytest.raises(mj.MentionError, match=cause):
        recommender.recommend_table(drafts)


def test_the_order_of_day_and_month_holds_across_batches(small_batches):
    columns = {"text": [""] * 5, "author": ["ann"] * 5, "time": ["31/01/2024"] * 4 + ["01/02/2024"]}
    _, last = draft_table.validate_drafts([columns], ())
    assert last["time"].to_pylist() == [START.replace(month=2)]


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "csv"])
def test_the_command_streams_from_file_to_file(run_cli, extension):
    write_rows(f"drafts.{extension}", ROWS * 7)
    status, output = run_cli(f"--drafts=drafts.{extension} --out=new/results.{extension} --k=2")
    assert (status, output) == (0, f"Wrote suggestions for 21 drafts to new/results.{extension}\n")
    assert read_users(f"new/results.{extension}") == EXPECTED_USERS * 7


def test_a_csv_file_may_turn_irregular_after_its_first_block(run_cli):
    Path("drafts.csv").write_text("Drafts\n\nAuthor;Text\n" + 'ann;"a\nb"\n' * 30 + '\nbob; 5" disk\n' + "ann;c\n" * 30)
    assert run_cli("--drafts=drafts.csv --out=results.jsonl --k=1")[0] == 0
    assert read_users("results.jsonl") == [["cy"]] * 30 + [["Dee Lee"]] + [["cy"]] * 30


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "csv"])
def test_an_invalid_row_leaves_no_output_and_keeps_an_earlier_one(run_cli, extension):
    write_rows(f"drafts.{extension}", [*ROWS * 7, ROWS[0] | {"time": "noon"}])
    Path("earlier.jsonl").write_text("kept")
    for flags in ("--out=results.jsonl", "--out=earlier.jsonl --overwrite"):
        status, error = run_cli(f"--drafts=drafts.{extension} {flags}")
        assert (status, error.count("\n")) == (2, 1)
        assert f"drafts.{extension}: row 22, column time: cannot read the time 'noon'" in error
    assert {path.name for path in Path().iterdir()} == {f"drafts.{extension}", "earlier.jsonl"}
    assert Path("earlier.jsonl").read_text() == "kept"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--drafts=drafts.csv", "--out must be given"),
        ("--drafts=drafts.csv --out=drafts.csv", "already exists"),
        ("--drafts=drafts.csv --out=drafts.csv --overwrite", "are the same file"),
        ("--drafts=drafts.csv --out=results.xlsx", "--out must end in one of"),
        ("--drafts=missing.csv --out=results.csv", "no such file"),
        ("--drafts=drafts.csv --out=results.csv --prefix=a", "--prefix is for one draft"),
        ("--drafts=drafts.csv --out=drafts.csv/results.csv", "cannot write to"),
    ],
)
def test_a_mistaken_flag_gives_one_line(run_cli, flags, cause):
    write_rows("drafts.csv", ROWS)
    status, error = run_cli(flags)
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
