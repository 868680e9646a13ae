"""One odd post must not spoil the others."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import mention_jax as mj
from mention_jax.retrieval.filters import DraftColumns
from mention_jax.retrieval.query_batch import QueryBatch
from tests.support import ROOT, get_handles, make_post

LIVE_MODEL = ROOT / "tests/stored/format-2/live-hmnn"


def get_default_time(recommender):
    drafts = DraftColumns.from_drafts([mj.Draft("", "ann")])
    return QueryBatch.from_drafts(recommender.model.history, drafts, 1).contexts.times[0]


def test_a_post_dated_in_the_future_does_not_move_the_default_time():
    recommender, post = mj.load(LIVE_MODEL), make_post(10**6, "ann")
    recommender.observe(post)
    for index, time in enumerate([datetime.now(UTC) + timedelta(hours=2), datetime(2199, 1, 1, tzinfo=UTC)]):
        recommender.observe(replace(post, id=f"future{index}", time=time))
    assert get_default_time(recommender) == post.time.timestamp() + 1


def test_a_post_with_thousands_of_mentions_hides_no_active_user():
    recommender = mj.load(LIVE_MODEL)
    recommender.observe(make_post(10**6, "ann", "", [f"user{index}" for index in range(20_000)]))
    recommender.observe(make_post(10**6 + 1, "speaker", "who knows the zeppelin?", channel="hangar"))
    assert get_handles(recommender.recommend("the zeppelin", "ann", 1, channel="hangar")) == ["speaker"]
