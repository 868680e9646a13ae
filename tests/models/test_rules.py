import mention_jax as mj
from tests.support import get_handles, make_corpus, make_post

POSTS = [
    make_post(0, "ann", "@bob"),
    make_post(1, "ann", "@bob"),
    make_post(2, "ann", "@cy"),
    make_post(3, "bob", "@dee"),
    make_post(4, "eve", "hello", channel="dev"),
    make_post(5, "fay", "hello", channel="dev"),
]


def test_frequency_ranks_the_authors_mentions_then_everyones():
    recommender = mj.train(make_corpus(POSTS), "frequency", quiet=True)
    assert get_handles(recommender.recommend("", "ann", k=3)) == ["bob", "cy", "dee"]
    assert get_handles(recommender.recommend("", "bob", k=2)) == ["dee", "cy"]
    assert get_handles(recommender.recommend("", "unknown", k=1)) == ["bob"]


def test_recency_ranks_the_channel_then_the_authors_mentions():
    recommender = mj.train(make_corpus(POSTS), "recency", quiet=True)
    assert get_handles(recommender.recommend("", "ann", channel="dev")) == ["fay", "eve", "cy", "bob", "dee"]
    assert get_handles(recommender.recommend("", "ann", k=3)) == ["cy", "bob", "dee"]
    recommender.observe(make_post(-1, "dee", "a late post", channel="dev"))
    assert get_handles(recommender.recommend("", "ann", k=3, channel="dev")) == ["fay", "eve", "dee"]
