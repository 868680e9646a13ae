import json
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.data.summary import summarize_corpus
from mention_jax.data.tables.times import parse_times
from tests.support import ROOT, generate_corpus

VALID_CSV = """id,author,time,text,channel
1234567890123456789,ann,2024-01-13T09:30:00Z,"hi @bob, 你好",dev
007,bob,2024-02-01T10:00:00Z,"two
lines",
"""
EXPECTED = [
    mj.Post("1234567890123456789", "ann", datetime(2024, 1, 13, 9, 30, tzinfo=UTC), "hi @bob, 你好", ["bob"], "dev"),
    mj.Post("007", "bob", datetime(2024, 2, 1, 10, tzinfo=UTC), "two\nlines", []),
]


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="posts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return mj.read_corpus(tmp_path / name)

    return write_and_read


def replace_times(first, second):
    return VALID_CSV.replace("2024-01-13T09:30:00Z", first).replace("2024-02-01T10:00:00Z", second)


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV,
        *(VALID_CSV.replace(",", separator).replace(f"bob{separator} ", "bob, ") for separator in ";\t|"),
        VALID_CSV.replace("id,author,time,text,channel", '"ID", Author ,TIME,Text,Channel'),
        "Export of posts\n,,,,\n\n" + VALID_CSV.replace("dev\n", "dev\n\n,,,,\nid,author,time,text,channel\n"),
        replace_times("2024-01-13 10:30:00+01:00", "2024-02-01 10:00"),
        replace_times("13/01/2024 09:30", "01/02/2024 10:00"),
        replace_times("1/13/2024 9:30 AM", "2/1/2024 10:00 AM"),
        replace_times("1/13/2024 12:30:00.0 PM +03:00", "2/1/2024 12:00 am -10:00"),
        replace_times("13.01.2024 09:30", "01.02.2024 10:00"),
        replace_times("Sat Jan 13 09:30:00 +0000 2024", "1 Feb 2024 12:00 GMT+2"),
        replace_times("2024年1月13日 09:30", "2024/02/01 10:00"),
        replace_times("1705138200", "1706781600.0"),
        replace_times("1705138200000", "1706781600000"),
        replace_times("45304.3958333333", "45323.4166666667"),
    ],
)
def test_read_csv_dialects_and_time_formats(read_content, content):
    assert list(read_content(content)) == EXPECTED


@given(
    st.lists(st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)), max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%a %b %d %H:%M:%S.%f +0000 %Y"]),
)
def test_parse_times_preserves_time_of_day(times, time_format):
    times = [time.replace(tzinfo=UTC) for time in (datetime(2024, 1, 13), *times)]
    assert parse_times(pa.chunked_array([[*(f"{time:{time_format}}" for time in times), None]])).to_pylist() == [
        *times,
        None,
    ]


@given(st.lists(st.text('a ,;"\n\r'), min_size=1, max_size=4), st.booleans())
def test_empty_row_does_not_change_result(tmp_path_factory, texts, quoted):
    """Check that `csv`, which an empty row selects, agrees with Arrow's parser, also on irregular quotes."""

    def try_read(content):
        file = tmp_path_factory.mktemp("csv") / "a.csv"
        file.write_bytes(content.encode())
        with suppress(mj.MentionError):
            return list(mj.read_corpus(file))

    cells = ['"' + text.replace('"', '""') + '"' if quoted else text for text in texts]
    rows = "".join(f"bob,2024-01-01,{cell}\n" for cell in cells)
    assert try_read(f"author,time,text\n{rows}") == try_read(f"author,time,text\n,,\n{rows}")


def test_read_json_lines_and_parquet(read_content, tmp_path):
    records = [
        {"id": "007", "Author": "bob", "time": "2024-02-01T10:00:00Z", "text": "two\nlines", "mentions": []},
        {
            "id": 1234567890123456789,
            "author": "@ann",
            "time": "2024-01-13T09:30Z",
            "text": "hi @bob, 你好",
            "channel": "dev",
        },
    ]
    corpus = read_content("\n\n".join(map(json.dumps, records)), "posts.JSONL")
    assert list(corpus) == EXPECTED
    pq.write_table(corpus.posts, tmp_path / "posts.parquet")
    assert list(mj.read_corpus(tmp_path / "posts.parquet")) == EXPECTED


@pytest.mark.parametrize(
    "cell", ['"[""bob"", ""cy""]"', "['bob' 'cy']", "bob cy", "@bob @cy", '"bob, cy,ANN,Bob"', "bob|cy"]
)
def test_mentions_column_overrides_text(read_content, cell):
    corpus = read_content(f"author,time,text,mentions\nann,2024-01-01,hi @dee,{cell}\nann,2024-01-02,hi @dee,\n")
    assert [post.mentions for post in corpus] == [["bob", "cy"], []]


def test_skipped_rows_are_counted(read_content):
    corpus = read_content(VALID_CSV + VALID_CSV.split("\n")[1] + "\n8,,2024-01-01,x,\n9,cy,,x,\n")
    assert list(corpus) == EXPECTED
    assert corpus.skipped == {"no author": 1, "no time": 1, "repeated id": 1}


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "empty"),
        ("author,time,text\n", "a.csv", "no posts"),
        (VALID_CSV.replace("author", "who"), "a.csv", "no column named author; found: id, who"),
        (VALID_CSV.replace("channel", "Text"), "a.csv", "two columns are named text"),
        (VALID_CSV.replace('lines"', "lines"), "a.csv", "line 4: unexpected end of data"),
        (VALID_CSV.replace("dev", "dev,more"), "a.csv", "line 2: the row has 6 cells"),
        (VALID_CSV.encode("utf-16"), "a.csv", "not valid UTF-8"),
        (replace_times("01/02/2024", "03/02/2024"), "a.csv", "day first or month first"),
        (replace_times("13/02/2024", "02/14/2024"), "a.csv", "two orders"),
        (replace_times("09:30", "yesterday"), "a.csv", "cannot read the time '09:30'"),
        (replace_times("2024-01-01 09:30 CST", "2024-01-01"), "a.csv", "write an offset"),
        (replace_times("1705138200", "1706781600000"), "a.csv", "no single Unix time unit"),
        (VALID_CSV.replace("1234567890123456789", "1.23457E+18"), "a.csv", "rounded"),
        (VALID_CSV.replace("1234567890123456789", "007"), "a.csv", "share the id '007'"),
        ('{"author": "ann"}\n{"auth', "a.jsonl", "line 2 is not JSON"),
        ("[" * 100_000, "a.jsonl", "line 1 is not JSON"),
        ('{"author": "a", "time": 5, "text": "", "mentions": [{"id": 1}]}', "a.jsonl", "list of handles"),
        ("PAR1", "a.parquet", "cannot be read"),
        ("x", "a.docx", "unknown file format"),
        ("[synthetic]\nposts = 0\nusers = 5", "a.toml", r"`int` >= 1 - at `\$.posts`"),
        ("[synthetic]\nposts = 9\nusers = 5\naskers = nan", "a.toml", r"`float` >= 0.0 - at `\$.askers`"),
        ("[synthetic]\nposts = 9\nusers = 5\nmin_words = 40", "a.toml", "min_words must be <= max_words"),
        ("[synthetic]\nposts = 9\nusers = 100_000_000", "a.toml", r"users \* ties must be <="),
        ("[synthetic]\nposts = 9\nusers = 5\ntopic = 2", "a.toml", "unknown field `topic`"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_error_message_contains_file_and_cause(read_content, content, name, cause):
    with pytest.raises(mj.MentionError, match=f"{name}: .*{cause}"):
        read_content(content, name)


def test_parquet_float_ids_convert_to_integer_strings(tmp_path):
    columns = {"id": [1, 2], "author": ["a", "b"], "time": [1, 2], "text": ["", None], "reply_to": [float("nan"), 1.0]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert [(post.id, post.reply_to) for post in mj.read_corpus(tmp_path / "a.parquet")] == [("1", None), ("2", "1")]


def test_csv_float_ids_match_integer_ids(read_content):
    corpus = read_content("id,author,time,text,reply_to\n1,a,2024-01-01,x,\n2.5,b,2024-01-02,y,1.0\n")
    assert [(post.id, post.reply_to) for post in corpus] == [("1", None), ("2.5", "1")]


@pytest.mark.parametrize("formatted_id", ['"1,234"', "1.234", "1\u00a0234", "１２３４"])
def test_spreadsheet_formatted_reply_id_is_restored(read_content, formatted_id):
    corpus = read_content(f"id,author,time,text,reply_to\n1234,a,2024-01-01,x,9.999\n2,b,2024-01-02,y,{formatted_id}\n")
    assert [post.reply_to for post in corpus] == ["9.999", "1234"]


def test_read_profiles(tmp_path):
    (tmp_path / "posts.csv").write_text(VALID_CSV)
    (tmp_path / "users.csv").write_text("Handle;Name;Followers;Email\n@Bob;Robert Tables;12;b@example.org\ncy;;;\n")
    profiles = mj.read_corpus(tmp_path / "posts.csv", users=tmp_path / "users.csv").profiles
    assert {handle: (profile.name, profile.counts) for handle, profile in profiles.items()} == {
        "Bob": ("Robert Tables", {"followers": 12}),
        "cy": ("", {}),
    }


def test_synthetic_corpus_is_deterministic_and_consistent():
    corpus = generate_corpus()
    assert corpus.posts == generate_corpus().posts != generate_corpus(seed=1).posts
    posts = {post.id: post for post in corpus}
    times = [post.time for post in corpus]
    assert len(posts) == 1_500
    assert times == sorted(times)
    assert all(posts[post.reply_to].time <= post.time for post in corpus if post.reply_to)
    assert all(f"@{user}" in post.text and user != post.author for post in corpus for user in post.mentions)


def test_default_corpus_matches_bundled_spec():
    summary = summarize_corpus(mj.read_corpus())
    assert summary == summarize_corpus(mj.read_corpus(ROOT / "mention_jax/data/specs/community.toml"))
    assert (summary["posts"], summary["source"]) == (10_000, "community (synthetic)")
