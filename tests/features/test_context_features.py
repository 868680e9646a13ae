"""Features of the conversation, the mention graph and the community's pace."""

from dataclasses import replace

import numpy as np
import pytest

from mention_jax.features import conversation, graph, recent_posts, user_profiles
from mention_jax.features.schema import AFFINITIES, CANDIDATE_FEATURES
from mention_jax.store.building import build_history
from tests.features.test_features import build_inputs
from tests.support import START, make_corpus, make_post


def get_features(posts, handles, name):
    """Return the feature `name` of each of `handles`, for the last of `posts`."""
    inputs = build_inputs(build_history(make_corpus(posts)), len(posts) - 1, handles)
    if name in AFFINITIES.columns:
        return inputs.affinities[:, AFFINITIES.columns[name]]
    return inputs.features[:, CANDIDATE_FEATURES.columns[name]]


def test_conversation_features_follow_the_turns_of_the_channel():
    turns = [
        ("bob", "why does it hang?"),
        ("ann", "looking"),
        ("cy", "@ann any news?"),
        ("dee", "@cy soon"),
        ("ann", ""),
    ]
    posts = [make_post(index, author, text, channel="help") for index, (author, text) in enumerate(turns)]
    features = get_features(posts, ["bob", "cy", "dee"], "conversation") > 0
    expected = {
        conversation.WROTE_FIRST: [1, 0, 0],
        conversation.PRECEDED_AUTHOR: [1, 0, 0],
        conversation.FOLLOWED_AUTHOR: [0, 1, 0],
        conversation.POSTED_SINCE_AUTHOR: [0, 1, 1],
        conversation.UNANSWERED_QUESTIONS: [1, 0, 0],
        conversation.MENTIONED_AUTHOR_SINCE_AUTHOR: [0, 1, 0],
        conversation.ADDRESSED_OTHERS: [0, 0, 1],
    }
    assert {column: features[:, column].tolist() for column in expected} == expected


def test_graph_features_reach_the_contacts_of_a_contact():
    pairs = [("ann", "bob"), ("bob", "cy"), ("dee", "eve"), ("fay", "bob"), ("ann", "cy")]
    posts = [make_post(index, author, "", [user]) for index, (author, user) in enumerate(pairs)]
    features = get_features(posts, ["cy", "eve", "fay"], "graph") > 0
    assert features[:, graph.MENTIONED_BY_CONTACTS].tolist() == [1, 0, 0]
    assert features[:, graph.MENTIONS_CONTACTS].tolist() == [0, 0, 1]


def test_the_authors_earlier_post_with_the_same_opening_credits_its_mention():
    texts = [("net: phy: fix reset", ["bob"]), ("fix net: phy: docs", ["cy"]), ("net: phy: add a quirk", ["bob"])]
    posts = [make_post(index, "ann", text, mentions) for index, (text, mentions) in enumerate(texts)]
    bob, cy = get_features(posts, ["bob", "cy"], "recent_posts")[:, recent_posts.AUTHOR_QUERIES]
    assert bob[recent_posts.SAME_OPENING] > 0 == cy[recent_posts.SAME_OPENING]


@pytest.mark.parametrize(
    ("name", "index"), [("paced_knn", np.s_[...]), ("profile", np.s_[..., user_profiles.NEWEST_AGE])]
)
def test_paced_features_are_the_same_in_a_community_a_thousand_times_slower(name, index):
    posts = [make_post(index, f"u{index % 3}", "flash driver", [f"u{(index + 1) % 3}"]) for index in range(30)]
    slow_posts = [replace(post, time=START + 1_000 * (post.time - START)) for post in posts]
    fast, slow = (get_features(each, ["u0", "u1"], name)[index] for each in (posts, slow_posts))
    assert fast.all()
    np.testing.assert_allclose(fast, slow, rtol=1e-4)
