"""Exact mention counts in a query's context, for every user."""

import numpy as np

from mention_jax.runtime.arrays import Floats, Ids, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_CUTOFF, NO_ROW, QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import (
    BY_AUTHOR,
    BY_MENTION,
    QUERIES_BY_AUTHOR,
    PostIndex,
    count_rows,
    count_rows_by_key,
    get_rows,
)

TOTAL_SCALE = 100  # the divisor of a user's totals, and the constant that the network gets as their maximum


@compiled
def get_author_query_rows(post_index: PostIndex, context: QueryContext) -> Ids:
    """Return the rows of the author's visible posts that mention someone."""
    rows = get_rows(post_index, context, QUERIES_BY_AUTHOR, context.author, context.visible_row_count, NO_CUTOFF)
    return rows if context.query_row == NO_ROW else rows[rows != context.query_row]


def count_author_mentions(history: History, context: QueryContext) -> np.ndarray:
    users = history.columns.mentions.take(get_author_query_rows(history.index, context)).values
    return np.bincount(users, minlength=len(history.users))


def compute_affinity(history: History, context: QueryContext) -> np.ndarray:
    """Return CMPMF's Eq. 6: the fraction of the author's queries that mention each user."""
    return count_author_mentions(history, context) / max(len(get_author_query_rows(history.index, context)), 1)


@compiled
def count_all_mentions(post_columns: PostColumns, post_index: PostIndex, context: QueryContext, user_count: int) -> Ids:
    counts = count_rows_by_key(
        post_index, context, BY_MENTION, np.arange(user_count, dtype=np.int32), context.visible_row_count
    )
    if NO_ROW < context.query_row < context.visible_row_count:
        for user in get_row(post_columns.mentions, context.query_row):
            counts[user] -= 1
    return counts


@compiled
def write_user_totals(post_index: PostIndex, context: QueryContext, users: Ids, totals: Floats) -> None:
    """Fill the first two columns of `totals` with each user's post count and mention count, over TOTAL_SCALE."""
    for column, kind in enumerate((BY_AUTHOR, BY_MENTION)):
        for candidate, user in enumerate(users):
            totals[candidate, column] = (
                count_rows(post_index, context, kind, user, context.time_cutoff_row) / TOTAL_SCALE
            )
