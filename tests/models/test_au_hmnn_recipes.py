"""The published recipe's settings, and the parts that define each memory network."""

from dataclasses import replace

import numpy as np
import pytest

import mention_jax as mj
from examples.custom_attention import SigmoidHmnn, SigmoidRanker
from mention_jax.features.vocabulary import Vocabulary
from mention_jax.models.au_hmnn.memories import UserPostSampler
from mention_jax.models.au_hmnn.model import AuHmnn
from mention_jax.models.au_hmnn.training_tiles import TileSampler
from mention_jax.models.registry import build_settings, get_model_class
from mention_jax.recommender import build_split
from mention_jax.store.compaction import copy_history
from mention_jax.store.context import PUBLIC_CONTEXT
from mention_jax.training.driver import run_task
from mention_jax.training.task import RunOptions
from tests.support import make_corpus, make_post

SIZE = {"dim": 8, "hops": 1, "batch_size": 4, "post_words": 4}


@pytest.fixture(scope="module")
def split():
    """ann mentions bob in every second post. cy and dan are never mentioned. Each post has a word of its own, twice."""
    posts = [make_post(index, "ann", f"w{index} w{index} end", ["bob"] * (index % 2)) for index in range(40)]
    posts += [make_post(40 + index, author, "w1 w2 w3") for index, author in enumerate(("bob", "cy", "dan"))]
    return build_split(make_corpus(posts), "live", seed=0)


@pytest.fixture(scope="module")
def vocabulary(split):
    return Vocabulary.from_frequent_words(split.history, split.history.size, 100)


def build_tiles(split, vocabulary, **settings):
    epoch = TileSampler(split, vocabulary, build_settings("au-hmnn", SIZE | settings)).build_epoch(0)
    return epoch.build_batch(0, np.arange(epoch.entry_count)).shards


def sample_author_rows(split, vocabulary, context=PUBLIC_CONTEXT, **settings):
    sampler = UserPostSampler.from_settings(split.history, vocabulary, build_settings("au-hmnn", settings))
    return sampler.sample_rows(split.history.users.find_all(["ann"]), context)[0]


@pytest.mark.parametrize(("published", "expected_count"), [(True, 1), (False, 3)])
def test_published_candidates_are_only_users_whom_the_author_mentions(split, vocabulary, published, expected_count):
    inclusion = build_tiles(split, vocabulary, published=published).inclusion
    assert set(np.count_nonzero(inclusion, axis=1)) == {expected_count}


@pytest.mark.parametrize(("published", "expected_share"), [(True, 0.5), (False, 0)])
def test_published_memories_do_not_prefer_posts_without_mentions(split, vocabulary, published, expected_share):
    rows = np.array([sample_author_rows(split, vocabulary, published=published, seed=seed) for seed in range(50)])
    assert (rows % 2).mean() == pytest.approx(expected_share, abs=0.1)


@pytest.mark.parametrize("published", [True, False])
def test_only_published_memories_take_posts_that_are_newer_than_training(split, vocabulary, published):
    settings = build_settings("au-hmnn", SIZE | {"published": published})
    model = AuHmnn.from_params(split, settings, vocabulary, AuHmnn.initialize_params(settings, vocabulary))
    recommender = mj.Recommender(model.bind_history(copy_history(split.history)))

    def get_memory_ids(user):
        (suggestion,) = recommender.recommend("w1", "dan", candidates=[user], explain=True)
        return {post.id for post in suggestion.explanation.posts if post.author == user}

    ann_ids, bob_ids = get_memory_ids("ann"), get_memory_ids("bob")
    recommender.observe_many([make_post(50 + index, "ann", "w7 w8") for index in range(200)])
    recommender.observe(new_post := make_post(250, "bob", "w7 w8"))
    assert (get_memory_ids("ann") != ann_ids) == published
    assert get_memory_ids("bob") == bob_ids | {new_post.id}  # a free slot is filled in both recipes


@pytest.mark.parametrize(
    ("protocol", "settings", "expected_ratio"),
    [("live", {"half_life": 0.5}, 2), ("live", {}, 2**2.5), ("live", {"published": True}, 1), ("paper", {}, 1)],
)
def test_newer_queries_are_sampled_more_often_under_the_live_protocol(
    split, vocabulary, protocol, settings, expected_ratio
):
    sampler = TileSampler(replace(split, protocol=protocol), vocabulary, build_settings("au-hmnn", SIZE | settings))
    first_words = [
        epoch.build_batch(step, np.arange(epoch.entry_count)).shards.drafts[..., 0].ravel()
        for epoch in map(sampler.build_epoch, range(100))
        for step in range(epoch.steps)
    ]
    query_words = vocabulary.encode(split.history.columns.words.take(split.train), 1)[:, 0]
    older_count, newer_count = np.bincount(np.concatenate(first_words))[query_words].reshape(2, -1).sum(1)
    assert older_count + newer_count == 100 * len(split.train)
    assert newer_count / older_count == pytest.approx(expected_ratio, rel=0.05)


def test_newest_memories_precede_the_draft(split, vocabulary):
    context = PUBLIC_CONTEXT._replace(time_cutoff_row=9)
    assert sample_author_rows(split, vocabulary, context, memories="newest").tolist() == [8, 7, 6, 5, 4]
    tiles, names = build_tiles(split, vocabulary, memories="newest"), split.history.words.names
    draft_rows, newest_rows = (
        np.array([int(names[vocabulary.words[word - 1]][1:]) for word in words])
        for words in (tiles.drafts[:, 0, 0], tiles.memories[:, 0, 0, 0])
    )
    assert (draft_rows - newest_rows).tolist() == [1] * 4


@pytest.mark.parametrize("published", [True, False])
def test_published_l2_decays_the_rows_that_no_batch_touches(split, vocabulary, published):
    settings = build_settings("au-hmnn", SIZE | {"published": published, "max_steps": 1, "memory_posts": 1})
    task = AuHmnn.build_task(split, settings, vocabulary)
    before = np.linalg.norm(task.params["B"], axis=1)
    after = np.linalg.norm(run_task(task, RunOptions(quiet=True))["B"], axis=1)
    assert np.median(np.sign(after - before)) == (-1 if published else 0)


def create_recommender(model_class, split, vocabulary):
    """Return a recommender with random weights over a copy of the history."""
    settings = build_settings("au-hmnn", SIZE | {"memories": "newest"})
    weights = {name: 5 * value for name, value in model_class.initialize_params(settings, vocabulary).items()}
    return mj.Recommender(model_class(copy_history(split.history), settings, weights | {"words": vocabulary.words}))


@pytest.mark.parametrize(
    ("model", "has_author_memory", "has_word_attention"),
    [("au-hmnn", True, True), ("u-hmnn", False, True), ("u-mnn", False, False)],
)
def test_each_model_has_exactly_its_defining_parts(split, vocabulary, model, has_author_memory, has_word_attention):
    recommender = create_recommender(get_model_class(model), split, vocabulary)
    (before,) = recommender.recommend("w1 w5", "ann", candidates=["bob"], explain=True)
    (post,) = (post for post in before.explanation.posts if post.author == "bob")
    assert (np.ptp(list(post.words.values())) > 0.01) == has_word_attention
    recommender.observe(make_post(50, "ann", "w7 w8"))
    (after,) = recommender.recommend("w1 w5", "ann", candidates=["bob"])
    assert (after.score != before.score) == has_author_memory


def test_the_example_changes_the_attention_in_both_kernels(split, vocabulary):
    original, changed = (create_recommender(model_class, split, vocabulary) for model_class in (AuHmnn, SigmoidHmnn))
    draft = mj.Draft("w1 w5", "ann", candidates=["bob"])
    original_score, tile_score, block_score = (
        recommender.recommend_many([draft] * count)[0][0].score
        for recommender, count in ((original, 1), (changed, 1), (changed, 16))
    )
    assert block_score == pytest.approx(tile_score, rel=1e-3)
    assert original_score != pytest.approx(tile_score, rel=1e-2)


def test_the_example_learns_whom_a_draft_is_for():
    texts = {"bob": "flash driver", "cy": "tax refund"}
    posts = [make_post(index, user, text) for index, (user, text) in enumerate(texts.items())]
    posts += [make_post(index, "ann", texts[user], [user]) for index, user in enumerate([*texts] * 30, 2)]
    assert mj.evaluate(make_corpus(posts), SigmoidRanker(**SIZE), quiet=True)[0]["mrr"] == 1
