"""Runs every kind of call once, so that no request waits for a compiler."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from mention_jax.models.base import Model
from mention_jax.recommender import Recommender
from mention_jax.server.overview import can_explain
from mention_jax.store.compaction import copy_history
from mention_jax.types import Draft, Post

_COPIED_POSTS = 1_000


def warm_up_model(model: Model[Any]) -> None:
    # The synthetic post goes into a copy. Compiled code is shared with the original.
    recommender = Recommender(model.bind_history(copy_history(model.history, _COPIED_POSTS)))
    post = Post("warm-up", "warm-up-author", datetime.now(UTC), "wärm up @warm-up-reader", channel="warm-up")
    recommender.observe(post)
    draft = Draft(post.text, "warm-up-stranger", post.channel, post.id)
    recommender.recommend_many([draft] * 16)
    recommender.recommend("warm up", draft.author, explain=can_explain(model), candidates=[post.author, "unknown"])
    recommender.recommend("warm up", draft.author, candidates=[post.author, "unknown"], prefix="u")
    recommender.set_channel_members("warm-up", [post.author])
    recommender.recommend("warm up", draft.author, channel="warm-up", prefix=post.author)
    recommender.observe(replace(post, id="warm-up-private", private=True))
    recommender.recommend(post.text, draft.author, channel=post.channel, candidates=[post.author])
    recommender.update_post(replace(post, text="@warm-up-reader"))
    recommender.forget(user=post.author)
    model.warm_up()
    # The original builds its indexes of names when they are first needed.
    Recommender(model).recommend(draft.text, draft.author, reply_to=post.id, prefix="a")
