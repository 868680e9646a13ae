"""The directory's rules on the order of any model's suggestions: an exact handle first, then a channel's members."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mention_jax.models.base import Model
from mention_jax.retrieval.filters import MEMBERS, NON_MEMBERS, Filters
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.store.catalog import Members
from mention_jax.store.columns import PUBLIC
from mention_jax.store.history import History
from mention_jax.store.postings import BY_CHANNEL
from mention_jax.text.columns import StringColumn

_Ranking = tuple[Ids, np.ndarray]


def submit_ordered(model: Model[Any], queries: QueryBatch, channels: StringColumn) -> Callable[[], Rankings]:
    """Do `model.submit` under the rules. A user's score is capped or raised as far as their rank requires."""
    if not model.history.catalog.members and not queries.filters.exact_users.any():
        return model.submit(queries)
    members = [model.history.catalog.members.get(channel) for channel in channels.get_strings()]
    queries = queries._replace(filters=queries.filters.with_members(members))
    rankings, filters = _split_rankings(model.rank(queries)), queries.filters
    has_exact_user = filters.exact_users > 0
    open_queries = []
    for query in np.flatnonzero(filters.member_modes == MEMBERS).tolist():
        member_count, channel_members = len(rankings[query][0]), members[query]
        assert channel_members
        if _is_private(model.history, queries, query, channel_members) and (
            member_count or not filters.prefix_lengths[query]
        ):
            has_exact_user[query] &= filters.exact_users[query] in channel_members.users
        elif member_count < queries.k:
            open_queries.append(query)
    if open_queries:
        others = queries.take(np.array(open_queries))
        others = others._replace(
            filters=others.filters._replace(member_modes=np.full(others.size, NON_MEMBERS, np.int32))
        )
        for query, (users, scores) in zip(open_queries, _split_rankings(model.rank(others)), strict=True):
            rankings[query] = np.r_[rankings[query][0], users], np.minimum.accumulate(np.r_[rankings[query][1], scores])
    if len(exact_queries := np.flatnonzero(has_exact_user)):
        for query, (users, scores) in zip(
            exact_queries.tolist(), _rank_exact_users(model, queries.take(exact_queries)), strict=True
        ):
            if len(users):
                is_other = rankings[query][0] != users[0]
                top_score = max(*scores, *rankings[query][1], -np.inf)
                rankings[query] = (
                    np.r_[users, rankings[query][0][is_other]],
                    np.r_[top_score, rankings[query][1][is_other]],
                )
    result = Rankings(
        Ragged.from_rows([users[: queries.k] for users, _ in rankings]),
        np.concatenate([scores[: queries.k] for _, scores in rankings]),
    )
    return lambda: result


def _is_private(history: History, queries: QueryBatch, query: int, members: Members) -> bool:
    """Return whether the query's channel was declared private, or its newest post is private."""
    context = queries.get_context(query)
    rows = history.get_rows(BY_CHANNEL, context.channel, context, limit=int(context.channel_scope != PUBLIC))
    return members.is_private or any(map(history.is_private, rows))


def _rank_exact_users(model: Model[Any], queries: QueryBatch) -> list[_Ranking]:
    """Return each query's ranking of only its exact user, who may not be among those that retrieval finds."""
    filters: Filters = queries.filters._replace(
        has_candidates=np.ones(queries.size, np.bool_), candidates=Ragged.from_scalars(queries.filters.exact_users)
    )
    return _split_rankings(model.rank(queries._replace(filters=filters)))


def _split_rankings(rankings: Rankings) -> list[_Ranking]:
    starts = rankings.users.offsets[1:-1]
    return list(zip(np.split(rankings.users.values, starts), np.split(rankings.scores, starts), strict=True))
