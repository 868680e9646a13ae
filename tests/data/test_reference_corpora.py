from datetime import UTC, datetime
from hashlib import sha256
from zlib import crc32

import pytest

import mention_jax as mj
from mention_jax.data.reference.readers import READERS, Record
from mention_jax.data.reference.selection import select_records
from mention_jax.data.spec import Spec, get_bundled_spec_path, read_spec
from tests.data.export_builders import create_repository, get_post_tuples, write_files
from tests.support import START

TWEETS = {
    "data/Ann.csv": "id|created_at|text\n2|Mon Jan 01 00:00:00 +0000 2024|hi @BOB @@bob @nobody\n3|x|RT @bob: hi\n",
    "data/Bob.csv": "id|created_at|text\n1|Mon Jan 01 01:00:00 +0100 2024|hello\n",
}


def read_records(name, path, **changes):
    return list(READERS[name](path, read_spec(get_bundled_spec_path(name)).apply_options(changes)))


def test_a_reference_corpus_is_rebuilt_only_if_its_digest_matches(tmp_path):
    expected_json = (
        '[["1","bob","2024-01-01T00:00:00Z","hello",[],null],'
        '["2","ann","2024-01-01T00:00:00Z","hi @BOB @@bob @nobody",["bob"],null]]'
    )
    digest = sha256(expected_json.encode()).hexdigest()
    spec = f'[corpus]\npath = "."\nfiles = "*.csv"\nreference = "twitter_congress"\nsha256 = "{digest}"'
    write_files(tmp_path, TWEETS | {"spec.toml": spec})
    corpus = mj.read_corpus(tmp_path / "spec.toml")
    assert get_post_tuples(corpus) == [("bob", "hello", []), ("ann", "hi @BOB @@bob @nobody", ["bob"])]
    with pytest.raises(mj.MentionError, match=r"have the digest .* at commit baa58cb"):
        mj.read_corpus(["twitter_congress", tmp_path])


def test_selection_keeps_every_query_and_a_sample_of_other_posts():
    records = [Record(str(index), "ann", START, "", []) for index in range(2_000)]
    records += [Record(f"q{index}", "ann", START, "", ["Ann", user]) for index, user in enumerate(["bob", "Bob", "cy"])]
    selected = select_records(records, Spec(sample=0.15, min_mentions=2))
    assert {record.id: record.mentions for record in selected if record.mentions} == {"q0": ["bob"], "q1": ["bob"]}
    sampled_ids = {str(index) for index in range(2_000) if crc32(b"%d" % index) / 2**32 < 0.15}
    assert {record.id for record in selected if record.id.isdecimal()} == sampled_ids


def test_commits_mention_their_cc_trailers_by_address_or_else_by_name(tmp_path):
    message = "fix\n\nCc: old@b.example\nCC: Cy Dee <cy@c.example>\nReviewed-by: Eve <eve@e.example>"
    commits = [("bob <old@b.example>", "a"), ("Bob Möll <old@b.example>", "b"), ("Ann <ann@a.example>", message)]
    records = read_records("git_uboot", create_repository(tmp_path, commits), commit="HEAD")
    assert [(record.author, record.text, record.mentions) for record in records] == [
        ("ann", "fix", ["bob_moll", "cy_dee"]),
        ("bob_moll", "b", []),
        ("bob_moll", "a", []),
    ]


def test_gitter_skips_the_bot_and_mentions_in_code(tmp_path):
    rows = "".join(f"r\tx/go\t2024-01-01T00:00:00Z\tu\t{user}\t1\t@bob `@cy`\n" for user in ("camperbot", "ann"))
    records = read_records("gitter_freecodecamp", write_files(tmp_path, {"archives/go.tsv": rows}))
    assert records == [Record("1", "ann", START, "@bob `@cy`", ["bob"], "x/go")]


def test_a_weibo_time_is_from_the_id_only_if_it_agrees_with_the_date(tmp_path):
    post_id = (int(START.timestamp()) - 515_483_463) << 22
    files = {"weibo/甲/1.csv": f'id,正文,日期,@用户\n{post_id},a,2024-01-01,"乙,丙"\n7,b,2009-09-23,\n'}
    assert read_records("weibo", write_files(tmp_path, files)) == [
        Record(str(post_id), "甲", START, "a", ["乙", "丙"]),
        Record("7", "甲", datetime(2009, 9, 23, 4, tzinfo=UTC), "b", []),
    ]
