from dataclasses import replace

import pytest

import mention_jax as mj
from mention_jax.data.directory import Directory, Profile
from mention_jax.store.split import PROTOCOLS
from tests.support import generate_corpus, make_corpus, make_post


class WrappedRecency:
    name = "wrapped"

    def fit(self, corpus):
        self.recommender = mj.train(corpus, "recency", quiet=True)

    def recommend_many(self, drafts, k):
        return self.recommender.recommend_many(drafts, k)

    def observe_many(self, posts):
        self.recommender.observe_many(posts)


class RecordingRanker:
    """Records each post and draft in order of arrival, and gives every candidate the same score."""

    name = "recording"

    def fit(self, corpus, seed):
        self.corpus, self.seed, self.inputs = corpus, seed, list(corpus)

    def recommend_many(self, drafts, k):
        self.inputs += drafts
        return [[mj.Suggestion(user, 0.0) for user in draft.candidates or ()] for draft in drafts]

    def observe_many(self, posts):
        self.inputs += posts


@pytest.fixture(scope="module")
def numbered_corpus():
    """Each post's text starts with its index, and every second one mentions one of four users."""
    return make_corpus(
        [make_post(index, "ann", f"{index}" + f" @User{index % 8}" * (index % 2)) for index in range(100)]
    )


def get_index(post_or_draft):
    return int(post_or_draft.text.split()[0])


@pytest.mark.parametrize(("protocol", "typed"), [("live", None), ("live", 1), ("paper", None)])
def test_a_wrapper_of_recency_gets_its_figures(protocol, typed):
    corpus = generate_corpus(posts=500)
    expected, result = mj.evaluate(corpus, ["recency", WrappedRecency()], protocol, typed=typed, quiet=True)
    assert result == expected | {"model": "wrapped"}
    assert 0 < result["mrr"] < 1


def test_live_protocol_shows_a_post_only_after_its_draft(numbered_corpus):
    mj.evaluate(numbered_corpus, ranker := RecordingRanker(), quiet=True)
    expected = [(mj.Post, index) for index in range(81)]
    for index in range(81, 100):
        expected += [(mj.Draft, index)] * (index % 2) + [(mj.Post, index)]
    assert [(type(each), get_index(each)) for each in ranker.inputs] == expected
    assert len(ranker.corpus) == 81
    assert not any("User" in each.text or each.candidates for each in ranker.inputs if isinstance(each, mj.Draft))


def test_paper_protocol_shows_no_test_post_and_no_target(numbered_corpus):
    (result,) = mj.evaluate(numbered_corpus, ranker := RecordingRanker(), "paper", quiet=True)
    drafts = [each for each in ranker.inputs if isinstance(each, mj.Draft)]
    assert len(drafts) == 10
    assert sorted(map(get_index, ranker.inputs)) == list(range(100))
    assert not any("User" in draft.text for draft in drafts)
    assert {draft.candidates for draft in drafts} == {("User1", "User3", "User5", "User7")}
    assert result["mrr"] == 1 / 4  # the target is last among equal scores


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_paper_protocol_shows_profile_counts(numbered_corpus, protocol):
    corpus = replace(numbered_corpus, directory=Directory({"ann": Profile("Ann Lee", {"followers": 9})}))
    mj.evaluate(corpus, ranker := RecordingRanker(), protocol, seed=4, seeds=2, quiet=True)
    assert ranker.corpus.profiles == {"ann": Profile("Ann Lee", {"followers": 9} if protocol == "paper" else {})}
    assert ranker.seed == 5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": ""}, "name must be a printable string"),
        ({"name": "recency"}, "two models are named 'recency'"),
        ({"observe_many": None}, "has no method observe_many"),
        ({"recommend_many": lambda drafts, k: []}, "must return 1 lists, one per draft"),
        ({"recommend_many": lambda drafts, k: [["bob"]]}, "must return lists of Suggestion"),
        ({"recommend_many": lambda drafts, k: [[mj.Suggestion("bob", 1), mj.Suggestion("Bob", 0)]]}, "a user twice"),
    ],
)
def test_an_invalid_ranker_is_reported(numbered_corpus, changes, message):
    vars(ranker := RecordingRanker()).update(changes)
    with pytest.raises(mj.MentionError, match=message):
        mj.evaluate(numbered_corpus, [ranker, "recency"], quiet=True)
