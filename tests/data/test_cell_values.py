"""Markers of missing values, exact strings, handles in texts, and invalid arguments."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from mention_jax.data.corpus import SCHEMA
from mention_jax.data.directory import Profile
from mention_jax.data.tables.cells import EXACT_METADATA
from mention_jax.data.tables.draft_files import open_drafts, read_drafts
from mention_jax.data.tables.draft_table import validate_drafts

MARKERS = [r"\N", "NULL", "null", "NA", "NaN", "nan", "None", "#N/A", "N/A", "<NA>", "(null)"]
HEADER = "id,author,time,text,channel,reply_to,mentions,private\n"


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="posts.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize("marker", MARKERS)
def test_marker_is_a_missing_value_in_posts(write_file, marker):
    rows = "1,ann,2024-01-01,hi @bob,?,?,?,?\n2,?,2024-01-02,x,dev,1,,\n3,cy,?,x,dev,1,,\n4,cy,2024-01-03,x,,,bob;?,"
    corpus = mj.read_corpus(write_file(HEADER + rows.replace("?", marker)))
    assert [(post.id, post.channel, post.reply_to, post.mentions) for post in corpus] == [
        (id, None, None, ["bob"]) for id in "14"
    ]
    assert corpus.skipped == {"no author": 1, "no time": 1}
    with pytest.raises(mj.MentionError, match="1 posts have no id"):
        mj.read_corpus(write_file(f"{HEADER}{marker},ann,2024-01-01,x,,,,"))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["na,x,", "none,x,", "Nan,x,"], ["na", "none", "Nan"]),
        (["nan,x,", "bob,hi @nan,"], ["nan", "bob"]),
        (["None,x,", "bob,hi @none,"], ["None", "bob"]),
        (["null,x,", "NULL,x,", "bob,hi @null,"], ["null", "bob"]),
        (["NULL,x,NULL", "bob,hi @null,"], ["bob"]),
        (["@NA,x,"], ["NA"]),
        (["null,x,\\N"], ["null"]),
        (["nan,x,", ",x,"], ["nan"]),
        (["nan,x,", "bob,hi @nan.lee and me@nan.org,"], ["bob"]),
    ],
)
def test_marker_word_is_an_author_given_evidence(write_file, rows, expected):
    content = "time,author,text,channel\n" + "".join(f"2024-01-01,{row}\n" for row in rows)
    assert [post.author for post in mj.read_corpus(write_file(content))] == expected


def test_json_word_is_not_a_marker(write_file):
    record = {"author": "null", "time": "2024-01-01", "text": "x", "channel": "NA", "reply_to": r"\N"}
    (post,) = mj.read_corpus(write_file(json.dumps(record), "posts.jsonl"))
    assert (post.author, post.channel, post.reply_to) == ("null", "NA", None)


@pytest.mark.parametrize("marker", MARKERS)
def test_marker_is_a_missing_value_in_profiles(write_file, marker):
    users = write_file("handle,name,followers\n?,Ghost,1\nann,?,?\n".replace("?", marker), "users.csv")
    assert mj.read_corpus(write_file("author,time,text\nann,2024-01-01,x"), users=users).profiles == {"ann": Profile()}


def test_profile_of_known_user_is_kept(write_file):
    users = write_file("handle,name\nnan,Nan Li\n", "users.csv")
    corpus = mj.read_corpus(write_file("author,time,text\nann,2024-01-01,@nan"), users=users)
    assert corpus.profiles == {"nan": Profile("Nan Li")}


@pytest.mark.parametrize("marker", MARKERS)
def test_marker_is_a_missing_value_in_drafts(write_file, marker):
    def read_rows(author, known_handles=()):
        content = f"author,text,channel,reply_to,time,prefix,candidates,exclude\n{author},hi{f',{marker}' * 6}"
        with open_drafts(write_file(content)) as source:
            return pa.concat_tables(validate_drafts(read_drafts(source), known_handles)).to_pylist()

    (row,) = read_rows("nan", {"nan"})
    assert {name: value for name, value in row.items() if value is not None} == {"author": "nan", "text": "hi"}
    with pytest.raises(mj.MentionError, match="the author is missing"):
        read_rows(marker)


@pytest.mark.parametrize("name", ["1e+5", "12.0", " a ", "1,234", "１２", "@", "a\0b", "é" * 1_000, *MARKERS], ids=len)
def test_the_strings_of_a_servers_export_are_exact(tmp_path, name):
    time = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [(name, name, time, r"\N", [], name, None, False), ("1234", "bob", time, "", [name], " ", name, False)]
    table = pa.table(list(map(list, zip(*rows, strict=True))), schema=SCHEMA)
    pq.write_table(table.replace_schema_metadata(EXACT_METADATA), tmp_path / "posts.parquet")
    assert mj.read_corpus(tmp_path / "posts.parquet").posts == table


def test_other_parquet_files_are_repaired_as_text_is(tmp_path):
    columns = {"id": ["12.0"], "author": [" ann "], "time": ["2024-01-01"], "text": [""], "channel": [r"\N"]}
    pq.write_table(pa.table(columns), tmp_path / "posts.parquet")
    (post,) = mj.read_corpus(tmp_path / "posts.parquet")
    assert (post.id, post.author, post.channel) == ("12", "ann", None)


def test_mention_without_discriminator_resolves_to_author(write_file):
    rows = ["Blue Jay#0042,x", "kim#0001,x", "kim#0002,x", "ida#0000,@blue jay @kim @kim#0002 @ida"]
    corpus = mj.read_corpus(write_file("time,author,text\n" + "".join(f"2024-01-01,{row}\n" for row in rows)))
    assert list(corpus)[-1].mentions == ["Blue Jay#0042", "kim#0002"]
    assert corpus.skipped_mentions == {"ambiguous name": 1}


def test_too_long_handle_in_text_is_skipped_and_counted(write_file):
    corpus = mj.read_corpus(write_file(f"author,time,text\nann,2024-01-01,@{'a' * 1_001} @bob"))
    assert ([post.mentions for post in corpus], corpus.skipped_mentions) == ([["bob"]], {"too long": 1})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name in ("path", "users") for value in (5, "", b"a", "x" * 5_000, "a\0b", "\ud800")),
        *(("path", value) for value in ([], [None], "~no-such-user/a.csv", "x" * 300, "*\0")),
        *((name, value) for name in ("private", "shared", "quiet") for value in ("false", 0, None)),
        *(("columns", value) for value in (3, 0, "author=a", ["author"], {"author": 1}, {1: "a"})),
        *(("public_channels", value) for value in ("general", [1], 5)),
        *(("format", value) for value in (0, ["csv"])),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_invalid_argument_raises_mention_error(write_file, name, value):
    with pytest.raises(mj.MentionError):
        mj.read_corpus(**{"path": write_file("author,time,text\nann,2024-01-01,x"), name: value})


@pytest.mark.parametrize("rows", [5, [-1], [1], [0.5], ["0"], [[0]], [None]])
def test_invalid_rows_raise_mention_error(write_file, rows):
    with pytest.raises(mj.MentionError, match="rows must be integers from 0 to 0"):
        mj.read_corpus(write_file("author,time,text\nann,2024-01-01,x")).take(rows)
