import asyncio
import json
import random
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.persistence import journal
from mention_jax.server import replica
from mention_jax.server.export import export_posts
from mention_jax.server.service import open_service
from mention_jax.types import ForgetRequest
from tests import support
from tests.server.support import encode_post, fetch_handles, observe_posts, start_test_service
from tests.support import ROOT, make_corpus, make_post

BASE_POSTS = [
    make_post(0, "ann", "hi @bob"),
    make_post(1, "bob", "hi @cy and @ann"),
    make_post(2, "cy", "hello", channel="dev"),
]
STORED_JOURNALS = sorted((ROOT / "tests/stored").glob("journal-*"))


def train_model(posts, directory):
    mj.train(make_corpus(posts), "frequency", directory, overwrite=True, quiet=True)
    return directory


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(BASE_POSTS, tmp_path_factory.mktemp("model"))


def get_posts(recommender):
    """Return every post, with handles in one spelling."""
    return {
        post.id: replace(post, author=post.author.lower(), mentions=[handle.lower() for handle in post.mentions])
        for post in support.get_posts(recommender).values()
    }


def apply_changes(directory, file, *changes):
    """Apply each post or arguments of a forget through a service, and return the resulting posts."""

    async def submit_changes(service):
        await asyncio.gather(
            *(
                service.observe([each]) if isinstance(each, mj.Post) else service.forget(ForgetRequest(**each))
                for each in changes
            )
        )

    with open_service(directory, file) as service:
        asyncio.run(submit_changes(service))
        service.replica.compact()
        return get_posts(service.recommender)


HANDLES = st.sampled_from(["ann", "bob", "BOB", "cy", "dee"])
POSTS = st.builds(
    lambda index, author, mentions, private: make_post(index, author, " ".join(["on", *mentions]), private=private),
    st.integers(1, 6),
    HANDLES,
    st.lists(HANDLES.map("@{}".format), max_size=2),
    st.booleans(),
)
FORGETS = HANDLES.map(lambda user: {"user": user}) | st.integers(1, 6).map(lambda index: {"post": f"p{index}"})


@given(st.lists(POSTS | FORGETS, max_size=10))
@example([{"user": "bob"}, make_post(3, "bob", "back"), make_post(4, "ann", "welcome @bob")])
@example([make_post(3, "ann", "@dee @cy"), {"user": "dee"}, make_post(4, "dee", "again")])
@example([{"user": "bob"}, make_post(1, "ann"), {"user": "bob"}])
@example([{"post": "p1"}, make_post(1, "bob", "edited")])
def test_changes_give_the_same_history_in_python_in_a_server_and_after_a_restart(model, changes):
    python = mj.load(model)
    for each in changes:
        python.observe(each) if isinstance(each, mj.Post) else python.forget(**each)
    with TemporaryDirectory() as temporary_directory:
        file = Path(temporary_directory, "journal.sqlite")
        assert apply_changes(model, file, *changes) == get_posts(python)
        assert apply_changes(model, file) == get_posts(python)


def test_changes_survive_training_on_an_old_or_a_new_export(tmp_path):
    directory = train_model(BASE_POSTS, tmp_path / "model")
    file = directory / "journal.sqlite"
    before, after = (
        [make_post(3, "dee", "ask @bob or @ann")],
        [make_post(4, "bob", "I am back"), make_post(5, "ann", "hi @bob")],
    )
    expected = apply_changes(directory, file, *before, BASE_POSTS[0], {"user": "bob"}, {"post": "p2"}, *after)
    assert {id: each.mentions for id, each in expected.items()} == {"p0": [], "p3": ["ann"], "p4": [], "p5": ["bob"]}
    for posts in (BASE_POSTS, BASE_POSTS[1:], BASE_POSTS + before + after):
        assert apply_changes(train_model(posts, directory), file) == expected
    assert export_posts(directory, file, tmp_path / "known.parquet") == 4
    exported = list(mj.read_corpus(tmp_path / "known.parquet"))
    assert exported == list(expected.values())
    assert apply_changes(train_model(exported, directory), file) == expected


def test_a_forget_applies_to_a_model_that_learns_of_the_user_later(model, tmp_path):
    apply_changes(model, tmp_path / "journal", {"user": "dee"}, {"post": "p4"})
    later = train_model([*BASE_POSTS, make_post(3, "Dee", "hello"), make_post(4, "ann", "oops")], tmp_path / "later")
    assert list(apply_changes(later, tmp_path / "journal")) == ["p0", "p1", "p2"]


@pytest.mark.parametrize("observed_as_private", [False, True])
def test_a_post_stays_private_if_either_copy_is(model, tmp_path, observed_as_private):
    secret = make_post(3, "ann", "the budget for @cy", channel="board", private=observed_as_private)
    apply_changes(model, tmp_path / "journal", {"user": "cy"}, secret, replace(secret, id="plain", mentions=[]))
    copies = [replace(secret, id=id, private=not observed_as_private) for id in ("p3", "plain")]
    posts = apply_changes(train_model(BASE_POSTS + copies, tmp_path / "later"), tmp_path / "journal")
    assert posts["p3"].private and posts["plain"].private


def test_a_server_compacts_by_itself_and_then_serves_the_new_base(tmp_path, monkeypatch):
    directory, is_reloaded = train_model(BASE_POSTS, tmp_path), Event()
    monkeypatch.setattr(replica, "MIN_COMPACTION_SECONDS", 0)
    monkeypatch.setattr(replica, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(replica, "warm_up_model", lambda _: is_reloaded.set())
    with start_test_service(directory, directory) as (client, service):
        client.post("/forget", json={"post": "p2"}).raise_for_status()
        assert is_reloaded.wait(60)
    assert service.recommender.model.history.row_count == 2
    assert not any(b"hello" in path.read_bytes() for path in directory.rglob("*.*"))


def test_a_positional_id_in_an_old_journal_is_migrated_against_its_model(tmp_path):
    rows = [f"ann,2024-01-0{day},{text} @bob\n" for day, text in enumerate(["first", "secret", "third"], 1)]
    (tmp_path / "posts.csv").write_text("".join(["author,time,text\n", *rows]))
    old_posts = [replace(post, id=f"row-{row}") for row, post in enumerate(mj.read_corpus(tmp_path / "posts.csv"), 1)]
    directory = train_model(old_posts, tmp_path / "model")
    shutil.copy(STORED_JOURNALS[0] / "journal.sqlite", directory)
    for statement in (
        "DELETE FROM posts",
        "DELETE FROM forgotten_users",
        "INSERT INTO forgotten_posts VALUES ('row-2')",
    ):
        execute_statement(directory / "journal.sqlite", statement)
    assert list(get_posts(mj.load(directory))) == ["row-1", "row-3"]
    (tmp_path / "posts.csv").write_text("".join(["author,time,text\n", "bob,2024-01-09,newest\n", *rows]))
    retrained = mj.train(mj.read_corpus(tmp_path / "posts.csv"), "recency", directory, overwrite=True, quiet=True)
    assert [post.text.split()[0] for post in get_posts(retrained).values()] == ["first", "third", "newest"]


def read_all_files(directory):
    return b"".join(file.read_bytes() for file in directory.iterdir()).decode(errors="ignore").lower()


def test_no_forgotten_post_remains_on_disk(model, tmp_path):
    """Enough rows go to make SQLite move the others between pages, which leaves copies behind."""
    rng, indices = random.Random(0), range(3, 1_900)
    apply_changes(
        model, tmp_path / "journal", *(make_post(n, "ann", f"note{n}x " * rng.randint(1, 60)) for n in indices)
    )
    deleted = rng.sample(indices, 1_300)
    apply_changes(model, tmp_path / "journal", *({"post": f"p{n}"} for n in deleted))
    assert set(map(int, re.findall(r"note(\d+)x", read_all_files(tmp_path)))) == set(indices) - set(deleted)
    assert (tmp_path / "journal").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("handle", "spelling"), [("Dee_Lee", "ｄee_lee"), ('Dee "Q" Lee', 'DEE "q" LEE')])
def test_no_forgotten_user_remains_in_any_spelling(model, tmp_path, handle, spelling):
    posts = [
        make_post(3, handle, "by lee"),
        make_post(4, "ann", f"ask @{spelling}", [spelling]),
        make_post(5, "ann", "", [handle]),
    ]
    remaining = apply_changes(
        model, tmp_path / "journal", *posts, make_post(6, "ann", f"cc @{spelling}", []), {"user": handle}
    )
    assert ("ask" in read_all_files(tmp_path), "lee" in read_all_files(tmp_path)) == (True, False)
    assert [(remaining[id].text.strip(), remaining[id].mentions) for id in ("p4", "p5")] == [("ask", []), ("", [])]


def test_an_address_or_token_never_reaches_the_journal(model, tmp_path):
    apply_changes(model, tmp_path / "journal", make_post(3, "ann", "mail dee@corp.example with xoxb-1234567890"))
    assert "mail [email] with [token]" in read_all_files(tmp_path)


@pytest.mark.parametrize(
    ("fault", "repair", "cause"),
    [("max_page_count = 1", "max_page_count = 9999", "disk is full"), ("query_only = 1", "query_only = 0", "readonly")],
)
def test_a_change_that_cannot_be_stored_is_refused_and_not_made(model, tmp_path, caplog, fault, repair, cause):
    large = make_post(3, "dee", "confidential " * 2_000)
    with start_test_service(tmp_path, model) as (client, service):
        service.replica._journal._database.execute(f"PRAGMA {fault}")
        assert client.post("/observe", json=encode_post(large)).status_code == 503
        assert sorted(fetch_handles(client)) == ["bob", "cy"]
        service.replica._journal._database.execute(f"PRAGMA {repair}")
        assert observe_posts(client, large) == {"added": 1}
    assert (cause in caplog.text, "confidential" in caplog.text) == (True, False)
    assert "p3" in apply_changes(model, tmp_path / "journal.sqlite")


def test_a_journal_has_one_server_under_any_name(model, tmp_path):
    with open_service(model, tmp_path / "journal"):
        (tmp_path / "link").symlink_to(tmp_path / "journal")
        with pytest.raises(mj.MentionError, match="another server"):
            apply_changes(model, tmp_path / "link")
    assert list(apply_changes(model, tmp_path / "link")) == ["p0", "p1", "p2"]


def execute_statement(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (
            lambda file: execute_statement(file, f"PRAGMA user_version = {journal.FORMAT_VERSION + 1}"),
            "newer mention_jax",
        ),
        (lambda file: execute_statement(file, "PRAGMA application_id = 0"), "another program's"),
        (lambda file: file.write_text("my notes\n" * 99), "not a database"),
        (lambda file: file.write_bytes(file.read_bytes()[:5_000]), "malformed"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_unchanged(model, tmp_path, corrupt, cause):
    file = tmp_path / "journal"
    apply_changes(model, file, make_post(3, "dee"))
    corrupt(file)
    before = file.read_bytes()
    with pytest.raises(mj.MentionError, match=f"{file}.*{cause}"):
        apply_changes(model, file)
    assert file.read_bytes() == before


def test_the_current_format_has_a_stored_journal():
    assert f"journal-{journal.FORMAT_VERSION}" in [directory.name for directory in STORED_JOURNALS]


@pytest.mark.parametrize("directory", STORED_JOURNALS, ids=lambda directory: directory.name)
def test_a_stored_journal_gives_the_posts_it_gave(model, directory, tmp_path):
    """Each was written by a released format, over BASE. Never regenerate them."""
    expected = json.loads((directory / "expected.json").read_bytes())
    posts = [mj.Post(**each | {"time": datetime.fromisoformat(each["time"])}) for each in expected]
    assert list(apply_changes(model, Path(shutil.copy(directory / "journal.sqlite", tmp_path))).values()) == posts
