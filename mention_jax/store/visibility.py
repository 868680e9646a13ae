"""What a batch of queries can see: its private scopes, and the users, parents and newest time within them."""

import numpy as np

from mention_jax.runtime.arrays import Ragged
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PUBLIC
from mention_jax.store.context import NO_CUTOFF, NO_ROW, Contexts, QueryContext, get_context
from mention_jax.store.postings import ALL_POSTS, PostIndex, count_scope_rows, encode_list, get_rows, is_user_visible

_MAX_FUTURE_POSTS = 1_000


@compiled
def complete_contexts(index: PostIndex, contexts: Contexts, now: float) -> None:
    """Replace empty scopes with PUBLIC, drop hidden parents, and set each NaN time to just after the newest post.

    A post dated after `now` is skipped, or it would make every other post look old.
    """
    newest_time, last_scopes = 0.0, (-1, -1)
    for query in range(len(contexts.times)):
        for column in (contexts.channel_scopes, contexts.author_scopes):
            code = encode_list(ALL_POSTS, np.int64(0))
            column[query] *= count_scope_rows(index, np.int64(column[query]), code, np.int64(NO_CUTOFF)) > 0
        context = get_context(contexts, query)
        scopes = (context.channel_scope, context.author_scope)
        if context.parent_row != NO_ROW:
            scope = index.columns.scopes[context.parent_row]
            if scope != PUBLIC and scope != scopes[0] and scope != scopes[1]:
                contexts.parent_rows[query] = NO_ROW
        if np.isnan(context.time):
            if scopes != last_scopes:
                newest_time, last_scopes = _find_newest_time(index, context, now), scopes
            contexts.times[query] = newest_time + 1


@compiled
def _find_newest_time(index: PostIndex, context: QueryContext, now: float) -> float:
    times, rows = index.columns.times, index.base_rows[:0]
    for limit in (1, _MAX_FUTURE_POSTS):
        rows = get_rows(index, context, ALL_POSTS, 0, NO_CUTOFF, limit)
        for position in range(len(rows) - 1, -1, -1):
            if times[rows[position]] <= now:
                return times[rows[position]]
    return times[rows[-1]] if len(rows) else 0.0


@compiled
def mask_hidden_users(index: PostIndex, contexts: Contexts, users: Ragged) -> None:
    """Replace with UNKNOWN each id in a query's row of `users` that the query cannot see."""
    for query in range(len(contexts.times)):
        context = get_context(contexts, query)
        for position in range(users.offsets[query], users.offsets[query + 1]):
            users.values[position] *= is_user_visible(index, context, users.values[position], context.time_cutoff_row)
