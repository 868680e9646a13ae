"""A model directory has one state, whichever interface changes it, and it equals a store that is built afresh."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import mention_jax as mj
from mention_jax.models.baselines.rules import Frequency, Recency
from mention_jax.models.settings import Settings
from mention_jax.persistence.changes import plan_forgets, plan_observes, plan_updates
from mention_jax.server.replica import open_replica
from mention_jax.store.building import build_history
from tests.support import ROOT, START, get_posts, make_corpus, make_post

HANDLES = st.sampled_from(["ann", "bob", "cy", "dee", "eve"])
POST_IDS = st.sampled_from([f"p{index}" for index in range(1, 9)])
POSTS = st.builds(
    lambda id, author, minutes, words, mentions, channel, private: mj.Post(
        id,
        author,
        START + timedelta(minutes=minutes),
        " ".join([*words, *(f"@{handle}" for handle in mentions if handle != author)]),
        [handle for handle in mentions if handle != author],
        channel,
        "p2",
        private,
    ),
    POST_IDS,
    HANDLES,
    st.integers(0, 5),
    st.lists(st.sampled_from(["flash", "driver", "lunch", "eve"]), max_size=3),
    st.lists(HANDLES, max_size=2, unique=True),
    st.sampled_from([None, "dev", "board"]),
    st.booleans(),
)
BASE_POSTS = [
    make_post(0, "root", "hello @admin", ["admin"]),
    make_post(1, "ann", "flash driver @bob", ["bob"], channel="dev"),
    make_post(2, "bob", "lunch @cy @ann", ["cy", "ann"], channel="board", private=True),
    make_post(3, "cy", "driver", []),
]
DRAFTS = [
    mj.Draft("flash driver for eve", "ann", "dev", "p2"),
    mj.Draft("lunch @cy", "bob", "board", "p2"),
    mj.Draft("driver", "dee", candidates=["ann", "bob", "cy", "eve"]),
]


@cache
def load_sample():
    return mj.load(ROOT / "tests/stored/format-2/live-hmnn").model


def build_live_model(posts):
    """Return `live-hmnn` without user embeddings, which are its only weights that belong to a user."""
    sample = load_sample()
    weights = sample.weights | {name: sample.weights[name][:0] for name in ("seen_rows", "user_vectors")}
    return type(sample)(build_history(make_corpus(posts)), sample.settings, weights)


def get_rankings(live_model):
    models = [live_model, *(rule(live_model.history, Settings(), {}) for rule in (Frequency, Recency))]
    results = [mj.Recommender(model).recommend_many([draft], 9)[0] for model in models for draft in DRAFTS]
    return [[(each.user, each.score) for each in suggestions] for suggestions in results]


class DirectoryMachine(RuleBasedStateMachine):
    """Changes go through a server's replica while one is open, and otherwise through a recommender."""

    def __init__(self):
        super().__init__()
        self.resources, self.server = ExitStack(), ExitStack()
        self.directory = Path(self.resources.enter_context(TemporaryDirectory()))
        self.expected = {post.id: post for post in BASE_POSTS}
        self.recommender, self.replica = mj.Recommender(build_live_model(BASE_POSTS)), None
        self.recommender.save(self.directory)

    def teardown(self):
        self.server.close()
        self.resources.close()

    @rule(post=POSTS)
    def observe(self, post):
        if self.replica:
            self.replica.write_changes(lambda history: plan_observes(history, [post]))
        else:
            self.recommender.observe(post)
        stored = self.expected.setdefault(post.id, post)
        self.expected[post.id] = replace(stored, private=stored.private or post.private)

    @rule(post=POSTS)
    def update_post(self, post):
        if self.replica:
            self.replica.write_changes(lambda history: plan_updates(history, [post]))
        else:
            self.recommender.update_post(post)
        if stored := self.expected.get(post.id):
            self.expected[post.id] = replace(post, private=stored.private or post.private)

    @rule(post_ids=st.lists(POST_IDS, max_size=1), handles=st.lists(HANDLES, max_size=1))
    def forget(self, post_ids, handles):
        if self.replica:
            self.replica.write_changes(lambda history: plan_forgets(history, post_ids, handles))
        else:
            self.recommender.forget_many(posts=post_ids, users=handles)
        self.expected = {
            post.id: replace(
                post,
                text=post.text.replace(f"@{handles[0]}", " ") if handles else post.text,
                mentions=[handle for handle in post.mentions if handle not in handles],
            )
            for post in self.expected.values()
            if post.id not in post_ids and post.author not in handles
        }

    @precondition(lambda self: not self.replica)
    @rule()
    def save(self):
        self.recommender.save(self.directory)

    @precondition(lambda self: self.replica)
    @rule()
    def compact(self):
        self.replica.compact()

    @rule(starts_server=st.booleans())
    def restart(self, starts_server):
        if not self.replica:
            self.recommender.save(self.directory)
        self.server.close()
        self.replica = starts_server and self.server.enter_context(open_replica(self.directory, None, "float32"))
        self.recommender = mj.load(self.directory)

    @invariant()
    def check_scores(self):
        fresh_model = build_live_model(list(self.expected.values()))
        recommenders = [self.replica.recommender, mj.load(self.directory)] if self.replica else [self.recommender]
        for recommender in recommenders:
            assert get_rankings(recommender.model) == get_rankings(fresh_model)
        assert get_posts(mj.load(self.directory) if self.replica else self.recommender) == self.expected


TestDirectoryMachine = DirectoryMachine.TestCase
TestDirectoryMachine.settings = settings(max_examples=15, stateful_step_count=14)


@pytest.fixture
def directory(tmp_path):
    mj.train(make_corpus(BASE_POSTS), "frequency", tmp_path / "model", quiet=True)
    return tmp_path / "model"


def read_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_a_save_erases_deleted_text_and_retraining_does_not_restore_it(directory):
    recommender = mj.load(directory)
    recommender.forget(post="p2")
    recommender.update_post(replace(BASE_POSTS[1], text="edited @bob"))
    recommender.save(directory)
    expected = get_posts(recommender)
    for _ in range(2):
        assert [word for word in (b"lunch", b"flash", b"board", b"edited") if word in read_files(directory)] == [
            b"edited"
        ]
        assert get_posts(mj.load(directory)) == expected
        mj.train(make_corpus(BASE_POSTS), "recency", directory, overwrite=True, quiet=True)


def test_retraining_learns_no_weight_from_a_forgotten_post(directory):
    recommender = mj.load(directory)
    recommender.forget(post="p1")
    recommender.save(directory)
    history = mj.train(make_corpus(BASE_POSTS), "recency", directory, overwrite=True, quiet=True).model.history
    assert history.words.names == ["", "hello", "driver", "lunch"]  # a word that was ever indexed would leave a blank


def test_a_forget_wins_when_a_server_and_a_save_conflict(directory):
    recommender = mj.load(directory)
    with open_replica(directory, None, "float32") as replica:
        replica.write_changes(lambda history: plan_observes(history, [make_post(4, "dee"), make_post(5, "eve")]))
        replica.write_changes(lambda history: plan_forgets(history, ["p1"], []))
        replica.compact()
        recommender.update_post(replace(BASE_POSTS[1], text="edited"))
        recommender.forget_many(posts=["p3"], users=["dee"])
        recommender.observe(make_post(6, "fay"))
        recommender.save(directory)
        replica.sync_journal()
        assert set(get_posts(replica.recommender)) - {"p6"} == {"p0", "p2", "p5"}
        replica.reload()
        for each in (recommender, replica.recommender, mj.load(directory)):
            assert set(get_posts(each)) == {"p0", "p2", "p5", "p6"}


def test_a_post_that_returns_after_a_forget_survives_retraining(directory):
    recommender = mj.load(directory)
    recommender.forget(user="ann")
    recommender.save(directory)
    recommender.observe(make_post(4, "ann", "back again"))
    recommender.save(directory)
    corpus = make_corpus([*BASE_POSTS, make_post(4, "ann", "back again")])
    assert set(get_posts(mj.train(corpus, "recency", directory, overwrite=True, quiet=True))) == {
        "p0",
        "p2",
        "p3",
        "p4",
    }


def test_a_journal_restored_from_an_old_backup_loses_no_later_change(directory, tmp_path):
    for post_id in ("p1", "p2"):
        with open_replica(directory, None, "float32") as replica:
            shutil.copy(directory / "journal.sqlite", tmp_path / post_id)
            replica.write_changes(lambda history, post_id=post_id: plan_forgets(history, [post_id], []))
            replica.compact()
    shutil.copy(tmp_path / "p1", directory / "journal.sqlite")
    with open_replica(directory, None, "float32") as replica:
        replica.write_changes(lambda history: plan_forgets(history, ["p3"], []))
    assert set(get_posts(mj.load(directory))) == {"p0"}


@pytest.mark.parametrize("uses_server", [False, True])
def test_a_post_that_was_edited_and_then_deleted_with_its_new_author_stays_deleted(directory, uses_server):
    edited = replace(BASE_POSTS[3], author="dee")
    if uses_server:
        with open_replica(directory, None, "float32") as replica:
            replica.write_changes(lambda history: plan_updates(history, [edited]))
            replica.write_changes(lambda history: plan_forgets(history, [], ["dee"]))
            replica.compact()
    else:
        recommender = mj.load(directory)
        recommender.update_post(edited)
        recommender.forget(user="dee")
        recommender.save(directory)
    assert "p3" not in get_posts(mj.train(make_corpus(BASE_POSTS), "recency", directory, overwrite=True, quiet=True))
