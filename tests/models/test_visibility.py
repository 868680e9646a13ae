"""A private post affects only drafts in its channel."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.models.registry import MODELS
from mention_jax.server.overview import can_explain
from tests.support import TINY_SETTINGS, get_handles, make_corpus, make_post

NEW_HANDLES = ["Secret Lawyer", "zanzibar_desk", "newcomer"]
WORDS = ["zanzibar", "layoffs", "bilo", "zofo", "lawyer"]


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=4)
@given(data=st.data())
def test_an_observed_private_post_changes_nothing_outside_its_channel(model, get_model_directory, corpus, data):
    (last_post,) = corpus.take([len(corpus) - 1])
    known_handles = [last_post.author, "Quiet_One"]
    handles, texts = (
        st.sampled_from(NEW_HANDLES + known_handles),
        st.lists(st.sampled_from(WORDS), min_size=1).map(" ".join),
    )
    with_private, without_private = (mj.load(get_model_directory(model)) for _ in range(2))
    for index in range(6):
        time = last_post.time + timedelta(hours=data.draw(st.integers(-50, 50)))
        post = mj.Post(
            f"n{index}", data.draw(handles), time, data.draw(texts), data.draw(st.lists(handles, max_size=3))
        )
        if index in (0, 1, 4):
            channel = data.draw(st.sampled_from(["secret", "channel-0", None]))
            author = post.author.upper() if channel else "diarist"
            with_private.observe(replace(post, author=author, channel=channel, private=True))
        else:
            for recommender in (with_private, without_private):
                recommender.observe(replace(post, channel="channel-1"))
    text = " ".join(WORDS)
    drafts = [
        mj.Draft(text, last_post.author, "channel-1", "n0"),
        mj.Draft(f"{text} @Secret Lawyer @zanzibar_desk", "newcomer", None, "n4"),
        mj.Draft(text, "outsider", "channel-2", candidates=[*NEW_HANDLES, *known_handles], exclude=["NEWCOMER"]),
        mj.Draft("", "outsider", prefix="z"),
    ]
    for draft in drafts:
        for k, explain in ((99, False), (2, can_explain(with_private.model))):
            expected = without_private.recommend_many([draft], k, explain=explain)
            assert with_private.recommend_many([draft], k, explain=explain) == expected


@pytest.mark.parametrize("model", ["live-hmnn", "au-hmnn", "cmpmf", "frequency"])
@pytest.mark.parametrize(("post_channel", "author", "channel"), [("secret", "other", "secret"), (None, "dana", "dev")])
def test_a_private_post_counts_where_it_is_visible(model, get_model_directory, post_channel, author, channel):
    recommender = mj.load(get_model_directory(model))
    recommender.observe(make_post(10**6, "dana", "bilo zofo @lawyer", channel=post_channel, private=True))
    assert get_handles(recommender.recommend("bilo", author, channel=channel, prefix="law")) == ["lawyer"]
    assert recommender.recommend("bilo", "outsider", channel="dev", prefix="law") == []


@pytest.mark.parametrize("model", ["au-hmnn", "a-uuttm"])
def test_private_posts_change_no_weight_of_a_word_or_a_user(model, corpus):
    public_posts = list(corpus)[:300]
    private_posts = [
        replace(post, id=f"private{post.id}", author=f"x{post.author}", text=f"secret {post.text[::-1]}", private=True)
        for post in public_posts[::3]
    ]
    actual, expected = (
        mj.train(make_corpus(posts), model, quiet=True, **TINY_SETTINGS).model
        for posts in (private_posts + public_posts, public_posts)
    )
    np.testing.assert_equal(actual.weights, expected.weights)
    assert actual.history.size == 400


def test_a_private_corpus_trains_only_the_models_that_need_no_public_post():
    corpus = make_corpus([make_post(index, "ann", "hi @bob", channel="dm", private=True) for index in range(3)])
    with pytest.raises(mj.MentionError, match=r"no public post mentions another user.*--shared"):
        mj.train(corpus, "au-hmnn", quiet=True)
    recommender = mj.train(corpus, quiet=True, **TINY_SETTINGS)
    assert not recommender.model.weights["user_vectors"].any()
    assert [get_handles(recommender.recommend("", "ann", channel=channel)) for channel in ("dm", None)] == [["bob"], []]
