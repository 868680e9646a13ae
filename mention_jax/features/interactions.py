"""Raw and decayed counts of each user's occurrences in the posting lists of a query's author and channel.

Each list is scanned from its newest post backwards for a bounded number of posts, so the cost of a query is independent
of the history's size and no running totals are stored.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mention_jax.features.user_index import LocalUserIndex, get_or_add_index
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, QueryContext
from mention_jax.store.postings import (
    ALL_POSTS,
    ALL_QUERIES,
    BY_CHANNEL,
    BY_MENTION,
    QUERIES_BY_AUTHOR,
    PostIndex,
    get_rows,
)


class InteractionType(IntEnum):
    MENTIONED_BY_AUTHOR = 0
    MENTIONED_AUTHOR = 1
    MENTIONED_WITH_AUTHOR = 2
    POSTED_IN_CHANNEL = 3
    MENTIONED_IN_CHANNEL = 4
    MENTIONED_ANYWHERE = 5
    POSTED_ANYWHERE = 6
    MENTIONED_WITH_DRAFT_USER = 7


# The columns of each interaction type: the raw count, the inverse age and recency rank of the newest post, and counts
# decayed by recency rank or by age. All are zero without an interaction, and increase with frequency or recency.
(
    COUNT,
    INVERSE_AGE,
    INVERSE_RANK,
    SHORT_RANK_DECAY,
    LONG_RANK_DECAY,
    MINUTES_DECAY,
    HOURS_DECAY,
    DAYS_DECAY,
    MONTHS_DECAY,
) = range(9)
COLUMN_COUNT = 9
TYPE_COUNT = len(InteractionType)
_AUTHORS, _MENTIONS = True, False


class RecentRows(NamedTuple):
    """The newest rows of the posting lists around a query, oldest first."""

    posts: Ids
    queries: Ids
    channel_posts: Ids
    conversation: Ids  # `channel_posts`, or `posts` if the channel has none
    author_queries: Ids
    author_mentions: Ids


@compiled
def get_recent_rows(post_index: PostIndex, context: QueryContext) -> RecentRows:
    cutoff_row = context.time_cutoff_row
    posts = get_rows(post_index, context, ALL_POSTS, 0, cutoff_row, 500)
    channel_posts = get_rows(post_index, context, BY_CHANNEL, context.channel, cutoff_row, 400 * (context.channel > 0))
    return RecentRows(
        posts,
        get_rows(post_index, context, ALL_QUERIES, 0, cutoff_row, 1_500),
        channel_posts,
        channel_posts if len(channel_posts) else posts,
        get_rows(post_index, context, QUERIES_BY_AUTHOR, context.author, cutoff_row, 1_000),
        get_rows(post_index, context, BY_MENTION, context.author, cutoff_row, 500),
    )


@compiled
def count_interactions(
    post_columns: PostColumns,
    post_index: PostIndex,
    context: QueryContext,
    recent_rows: RecentRows,
    mentioned_user_ids: Ids,
    user_index: LocalUserIndex,
) -> tuple[Floats, Ids]:
    """Return the counts, [local users, types, columns], and the newest counted row, [local users, types]."""
    counts = np.zeros((len(user_index.user_ids), TYPE_COUNT, COLUMN_COUNT), np.float32)
    newest_rows = np.full((len(user_index.user_ids), TYPE_COUNT), NO_ROW, np.int32)
    last_mentioned = mentioned_user_ids[-1] if len(mentioned_user_ids) else 0
    posting_lists = (  # in the order of InteractionType
        (recent_rows.author_queries, _MENTIONS),
        (recent_rows.author_mentions, _AUTHORS),
        (recent_rows.author_mentions, _MENTIONS),
        (recent_rows.channel_posts, _AUTHORS),
        (recent_rows.channel_posts, _MENTIONS),
        (recent_rows.queries, _MENTIONS),
        (recent_rows.posts, _AUTHORS),
        (get_rows(post_index, context, BY_MENTION, last_mentioned, context.time_cutoff_row, 500), _MENTIONS),
    )
    for interaction_type, (rows, counts_authors) in enumerate(posting_lists):
        _accumulate_counts(
            post_columns,
            rows,
            counts_authors,
            context.time,
            user_index,
            counts[:, interaction_type],
            newest_rows[:, interaction_type],
        )
    return counts, newest_rows


@compiled
def _accumulate_counts(
    post_columns: PostColumns,
    rows: Ids,
    counts_authors: bool,
    query_time: float,
    user_index: LocalUserIndex,
    counts: Floats,
    newest_rows: Ids,
) -> None:
    times, offsets = post_columns.times, post_columns.mentions.offsets
    users = post_columns.authors if counts_authors else post_columns.mentions.values
    for recency_rank in range(len(rows)):
        row = rows[len(rows) - 1 - recency_rank]
        age = max(query_time - times[row], 0.0)
        start, end = (row, row + 1) if counts_authors else (offsets[row], offsets[row + 1])
        for position in range(start, end):
            local_index = get_or_add_index(user_index, users[position])
            if counts[local_index, COUNT] == 0:
                counts[local_index, INVERSE_AGE], counts[local_index, INVERSE_RANK] = (
                    1e5 / (10 + age),
                    1 / (1 + recency_rank),
                )
                newest_rows[local_index] = row
            counts[local_index, COUNT] += 1
            counts[local_index, SHORT_RANK_DECAY] += compute_decay(recency_rank, 5.0)
            counts[local_index, LONG_RANK_DECAY] += compute_decay(recency_rank, 60.0)
            counts[local_index, MINUTES_DECAY] += compute_decay(age, 600.0)
            counts[local_index, HOURS_DECAY] += compute_decay(age, 30_000.0)
            counts[local_index, DAYS_DECAY] += compute_decay(age, 600_000.0)
            counts[local_index, MONTHS_DECAY] += compute_decay(age, 15_000_000.0)


@inlined
def compute_decay(distance: float, scale: float) -> float:
    """Return the inverse-square decay weight: 1 at `distance` 0 and 0.25 at `distance == scale`.

    It is cheaper than an exponential, and its heavy tail preserves the order of old posts.
    """
    return (scale / (scale + distance)) ** 2
