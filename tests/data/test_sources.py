"""Directories, archives, specs and flags: the steps between a path and a reader."""

import gc
import gzip
import json
import shutil
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from mention_jax.cli.main import main
from mention_jax.data import sources
from mention_jax.data.spec import read_spec
from tests.data.export_builders import (
    get_post_tuples,
    make_discord_log,
    make_discord_message,
    make_github_comment,
    make_slack_export,
    make_slack_message,
    read_files,
    to_json_lines,
    write_files,
    write_zip,
)
from tests.support import ROOT

EXPORT = make_slack_export(make_slack_message(0, "hi <@U2>"))
EXPECTED_POSTS = [("ann", "hi @bob", ["bob"])]
TABLE = "author,time,text\nann,2024-01-01,hi @bob\n"


def test_export_is_identical_in_every_container_format(tmp_path):
    directory = write_files(tmp_path / "export", EXPORT)
    with tarfile.open(tmp_path / "export.tar.gz", "w:gz") as archive:
        archive.add(directory, "./export")
    nested_files = {f"export/{name}": content for name, content in EXPORT.items()} | {"__MACOSX/._a.json": b"\0"}
    (tmp_path / "downloads").mkdir()
    write_zip(tmp_path / "downloads/export.ZIP", nested_files)
    write_files(
        tmp_path / "gzipped",
        {f"{name}.gz": gzip.compress(json.dumps(content).encode()) for name, content in EXPORT.items()},
    )
    for name in ("export", "export.tar.gz", "downloads/export.ZIP", "downloads", "gzipped"):
        corpus = mj.read_corpus(tmp_path / name)
        assert (get_post_tuples(corpus), corpus.formats, corpus.unread_files) == (EXPECTED_POSTS, {"slack": 3}, [])
    assert gc.isenabled()


@pytest.mark.parametrize("has_utf8_flag", [True, False])
def test_zip_directory_names_decode_as_utf8_with_or_without_flag(tmp_path, has_utf8_flag):
    name = "開発" if has_utf8_flag else "######"
    path = write_zip(
        tmp_path / "a.zip",
        {"channels.json": [{"name": "開発"}], f"{name}/2024-01-13.json": [make_slack_message(0, "")]},
    )
    path.write_bytes(path.read_bytes().replace(b"######", "開発".encode()))
    assert [post.channel for post in mj.read_corpus(path)] == ["開発"]


def test_directory_merges_tables_and_lists_unread_files(tmp_path):
    files = {
        "a.csv": TABLE,
        "b.jsonl.gz": gzip.compress(
            to_json_lines({"author": "Ann Lee", "time": 1_705_000_000, "text": "", "ts": 1}).encode()
        ),
        "c.json": [{"author": "bob", "time": "2024-02-01", "text": "@ann lee, hi"}],
        "people.csv": "handle,name\nann,Ann\n",
        "notes.txt": b"\xff",
    }
    corpus = read_files(tmp_path, files)
    assert [post.mentions for post in corpus] == [["bob"], [], ["ann lee"]]
    assert sorted(corpus.unread_files) == [str(tmp_path / name) for name in ("notes.txt", "people.csv")]
    assert len(mj.read_corpus([tmp_path / "a.csv", str(tmp_path / "*.json")])) == 2
    assert mj.read_corpus([tmp_path, tmp_path / "a.csv"]).posts == corpus.posts


def test_format_is_detected_after_long_first_post(tmp_path):
    assert read_files(tmp_path, {"a.json": [make_github_comment(1, "x" * 100_000)]}).formats == {"github": 1}


def test_same_handle_on_two_platforms_is_two_users(tmp_path):
    corpus = read_files(
        tmp_path, {"a.json": make_discord_log(make_discord_message(0, "x")), "b.json": [make_github_comment(1, "y")]}
    )
    assert sorted(post.author for post in corpus) == ["ann", "ann-github"]


def test_dotted_column_names_select_nested_values(tmp_path):
    record = {"User": {"Name": "ann"}, "Sent At": "2024-01-01", "body": "hi @bob", "mentions": 3}
    pq.write_table(
        pa.Table.from_pylist([record]), write_files(tmp_path, {"a.jsonl": to_json_lines(record)}) / "a.parquet"
    )
    columns = {"author": "user.name", "time": "sent at", "text": "body", "mentions": "", "channel": "{file}"}
    for name in ("a.jsonl", "a.parquet"):
        corpus = mj.read_corpus(tmp_path / name, columns=columns)
        assert (get_post_tuples(corpus), next(iter(corpus)).channel) == (EXPECTED_POSTS, "a")


def test_bundled_spec_reads_cloned_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = ROOT / "mention_jax/data/specs/gitter_freecodecamp_full.toml"
    with pytest.raises(mj.MentionError, match=r"get it with: git clone https://github\.com/freeCodeCamp"):
        mj.read_corpus(spec)
    rows = [("ann", "@bob @CamperBot @nobody"), ("camperbot", "@ann"), ("bob", "a\rb")]
    room_tsv = "".join(
        f"r\tx/go\t2016-01-01T00:00:0{id}Z\tu\t{user}\t{id}\t{text}\n" for id, (user, text) in enumerate(rows)
    )
    files = {"archives/go.tsv": room_tsv, "archives/empty.tsv": "", "archives/chinese.tsv": "?", ".git/HEAD": ""}
    corpus = mj.read_corpus([spec, write_files(tmp_path / "elsewhere", files)])
    assert get_post_tuples(corpus) == [("ann", rows[0][1], ["bob"]), ("bob", "a b", [])]
    assert (corpus.skipped, corpus.skipped_mentions) == ({"bot": 1}, {"bot": 1, "user without posts": 1})
    shutil.move("elsewhere", "gitter-history")
    assert mj.read_corpus(spec).posts == corpus.posts
    assert mj.read_corpus("community").posts == mj.read_corpus().posts


@pytest.mark.parametrize("file", sorted((ROOT / "mention_jax/data/specs").glob("*.toml")), ids=lambda file: file.stem)
def test_spec_path_matches_clone_directory(file):
    spec = read_spec(file)
    assert "[synthetic]" in file.read_text() if spec is None else spec.repository.endswith(f"/{spec.path}")


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        (
            "a.json",
            json.dumps([make_github_comment(1, "x"), make_github_comment(2, "y")])[:-9],
            {},
            "the file is truncated",
        ),
        (
            "a.json",
            json.dumps(make_discord_log(make_discord_message(0, "x")), indent=1)[:-40],
            {},
            "the file is truncated",
        ),
        ("a.json", json.dumps([make_github_comment(1, "x")]).encode("utf-16"), {}, "not valid UTF-8"),
        ("a.json", "[" * 100_000, {}, "nested too deeply"),
        ("a.json", [make_github_comment(1, "x")], {"format": "slack"}, "detected format is github, not slack"),
        ("a.json", {"a": 1}, {"format": "discord"}, "missing required field `guild`"),
        ("a.json", {"a": 1}, {}, "no column named author.*--format"),
        ("a.jsonl", to_json_lines({"author": {"id": 1}, "time": 1, "text": ""}), {}, "author holds objects"),
        ("a.csv", TABLE, {"format": "github"}, "line 1 is not JSON"),
        ("a.csv", TABLE, {"columns": {"channel": "room"}}, "no column named room"),
        ("a.csv.gz", gzip.compress(TABLE.encode())[:-9], {}, "truncated or corrupt"),
        ("a.zip", b"PK\3\4 and no more", {}, "truncated or corrupt"),
        ("a.toml", "[corpus]\npaht = 'x'", {}, "unknown field `paht`"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_error_message_contains_file_and_cause(tmp_path, name, content, options, cause):
    with pytest.raises(mj.MentionError, match=f"^[^:]*{name}: [^/]*{cause}"):
        mj.read_corpus(write_files(tmp_path, {name: content}) / name, **options)


def test_decompression_bomb_is_rejected_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    large_content = b"\xff" * (40 << 20)
    write_files(tmp_path, {"a.csv": large_content, "a.csv.gz": gzip.compress(large_content)})
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a.csv", "a.csv")
    write_zip(tmp_path / "a.zip", {"a.csv": large_content})
    for name in ("a.csv.gz", "a.tgz", "a.zip"):
        with pytest.raises(mj.MentionError, match=f"{name}: the decompressed size exceeds"):
            mj.read_corpus(tmp_path / name)
    assert (
        get_post_tuples(mj.read_corpus(write_zip(tmp_path / "media.zip", EXPORT | {"video.mp4": large_content})))
        == EXPECTED_POSTS
    )


def test_inspect_and_train_apply_data_flags(tmp_path, monkeypatch, capsys):
    def run_cli(command_line):
        monkeypatch.setattr(sys, "argv", ["mention-jax", *command_line.split()])
        main()
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    write_zip(tmp_path / "a.zip", EXPORT | {"secret/2024-01-13.json": [make_slack_message(1, "")], "\x1b[2J.png": ""})
    write_files(tmp_path, {"b.csv": "who,time,text\n" + "cy,2024-01-01,@ann\n" * 100})
    output = " ".join(run_cli("inspect --data=a.zip").out.split())
    assert all(part in output for part in ("slack (4)", "1 (private)", "unread files [2J.png", "enough to train no"))
    summary = json.loads(run_cli("inspect --data=b.csv --columns=Author=who --json").out)
    assert (summary["queries"], summary["enough_to_train"]) == (100, True)
    write_files(tmp_path, {"c.csv": TABLE})
    assert json.loads(run_cli("inspect --data=a.zip --data=c.csv --private --json").out)["posts"] == 3
    assert "Files not read: [2J.png" in run_cli("train --data=a.zip --model=frequency").err
    with pytest.raises(SystemExit):
        run_cli("inspect --data=a.zip --format=irc")
    assert "unknown format 'irc'; choose from" in capsys.readouterr().err
