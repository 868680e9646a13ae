"""The pretrained weights, fine-tuning from them, and embeddings that follow the history. All posts are synthetic."""

from dataclasses import replace

import numpy as np
import pytest

import mention_jax as mj
from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.live_hmnn import training
from mention_jax.models.live_hmnn.pretrained import PRETRAINED_PATH, SharedWeights
from tests.support import generate_corpus, get_handles, make_corpus, make_post


def get_vectors(recommender):
    return recommender.model.export_weights()["user_vectors"][-1]


def has_pretrained_network(recommender):
    pretrained = SharedWeights.from_file().to_weights()
    return all(np.array_equal(recommender.model.weights[name], pretrained[name]) for name in pretrained if "." in name)


def test_the_file_is_small_and_holds_only_numbers():
    assert PRETRAINED_PATH.stat().st_size < 2_000_000
    with np.load(PRETRAINED_PATH) as archive:
        assert {array.dtype.kind for array in archive.values()} == {"f"}
        assert "user_vectors" not in archive


def test_an_empty_model_suggests_from_its_first_post_and_can_be_saved(tmp_path):
    recommender = mj.create()
    assert recommender.recommend("hello", "ann", prefix="b") == []
    recommender.save(tmp_path)
    recommender = mj.load(tmp_path)
    recommender.observe(make_post(0, "bob", "how do I flash the board?", channel="help"))
    recommender.observe(make_post(1, "cy", "lunch is here", channel="random"))
    assert get_handles(recommender.recommend("use the flash tool", "ann", channel="help")) == ["bob", "cy"]


def test_create_takes_a_corpus_without_mentions_and_refuses_other_values():
    assert get_handles(mj.create(make_corpus([make_post(0, "bob", "hello")])).recommend("hi", "ann")) == ["bob"]
    with pytest.raises(mj.MentionError, match="expected a corpus from read_corpus, not str"):
        mj.create("posts.csv")


def test_frequent_words_decide_in_a_community_with_few_topics():
    topics = {"bob": "flash driver firmware", "cy": "invoice payroll budget", "dee": "logo font colour"}
    experts = list(topics) * 700  # each word is in a third of the posts, and in over 600
    posts = [make_post(index, f"u{index % 50}", topics[expert], [expert]) for index, expert in enumerate(experts)]
    recommender = mj.create(make_corpus(posts))
    assert [recommender.recommend(text, "newcomer", 1)[0].user for text in topics.values()] == list(topics)


def test_training_keeps_the_pretrained_network_unless_validation_shows_a_gain(corpus, monkeypatch):
    assert has_pretrained_network(mj.train(corpus.take(range(100)), quiet=True))  # too few queries to hold any out
    pretrained = SharedWeights.from_file().params
    monkeypatch.setattr(training, "train_network", lambda *_: pretrained | {"base": -pretrained["base"]})
    assert has_pretrained_network(mj.train(corpus, quiet=True))


def test_fine_tuning_learns_a_habit_that_pretraining_lacks():
    handles = [f"u{index}" for index in np.random.default_rng(0).permutation(12)] * 60
    posts = [make_post(index, "ann", "next", [handle]) for index, handle in enumerate(handles)]
    trained = mj.train(make_corpus(posts), quiet=True, epochs=6)  # the user mentioned longest ago is next
    assert not has_pretrained_network(trained)
    assert get_handles(trained.recommend("next", "ann", 1)) == handles[:1]


def test_embeddings_follow_observed_posts_reproducibly():
    posts = list(generate_corpus(posts=300))
    first, second = mj.create(), mj.create()
    for recommender in (first, second):
        for index, post in enumerate(posts):
            if index % 10 == 0:
                recommender.recommend("", post.author)
            recommender.observe(post)
    np.testing.assert_array_equal(get_vectors(first), get_vectors(second))
    (row_count,) = first.model.export_weights()["seen_rows"]
    assert 200 < row_count < 300
    expected = UserEmbeddings.from_history(mj.create(make_corpus(posts)).model.history, (row_count,))
    np.testing.assert_array_equal(get_vectors(first), expected.vectors[0])


def test_posts_count_toward_a_refresh_across_saves_unless_they_are_private(tmp_path):
    posts = list(generate_corpus(posts=100))
    mj.create().save(tmp_path)
    for start in (0, 50):
        recommender = mj.load(tmp_path)
        recommender.observe_many(replace(post, id=f"private-{post.id}{start}", private=True) for post in posts)
        assert not get_vectors(recommender).any()
        recommender.observe_many(posts[start : start + 50])
        recommender.save(tmp_path)
    assert get_vectors(mj.load(tmp_path)).any()
