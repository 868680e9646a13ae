"""The community's pace, size and habits, from its newest posts. One network adapts to any community through them."""

import numpy as np

from mention_jax.features.interactions import RecentRows
from mention_jax.features.user_index import LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import QueryContext
from mention_jax.store.postings import ALL_POSTS, ALL_QUERIES, PostIndex, count_rows

PACE_COUNT, SIZE_COUNT, HABIT_COUNT, AUTHOR_HABIT_COUNT = 8, 5, 9, 4


@inlined
def compute_interval(times: Floats, rows: Ids, count: int, query_time: float) -> float:
    """Return the mean time in seconds between the newest `count` of `rows`, up to the draft; a day if there is none."""
    count = min(count, len(rows))
    return max(query_time - times[rows[len(rows) - count]], 1.0) / count if count else 86_400.0


@compiled
def compute_community_features(
    post_columns: PostColumns,
    post_index: PostIndex,
    context: QueryContext,
    rows: RecentRows,
    user_index: LocalUserIndex,
) -> Floats:
    """Return the paces, sizes, habits and author's habits, each roughly from -2 to 2."""
    features, position = np.empty(PACE_COUNT + SIZE_COUNT + HABIT_COUNT + AUTHOR_HABIT_COUNT, np.float32), 0
    for list_rows in (rows.posts, rows.queries, rows.conversation, rows.author_queries):
        for count in (1, 100):
            features[position] = np.log(compute_interval(post_columns.times, list_rows, count, context.time)) / 3 - 2.5
            position += 1
    for size in (
        count_rows(post_index, context, ALL_POSTS, 0, context.time_cutoff_row),
        count_rows(post_index, context, ALL_QUERIES, 0, context.time_cutoff_row),
        len(rows.channel_posts),
        len(rows.author_queries),
        len(rows.author_mentions),
    ):
        features[position] = np.log1p(min(size, 100_000)) / 3 - 1.5
        position += 1
    _write_habits(post_columns, rows.posts, user_index, features[position:])
    _write_author_habits(post_columns, rows.author_queries[-50:], user_index, features[position + HABIT_COUNT :])
    return features


@compiled
def _write_habits(post_columns: PostColumns, rows: Ids, user_index: LocalUserIndex, habits: Floats) -> None:
    """Write how often a mention in `rows` stood in each relation to the earlier `rows`."""
    authors, channels, local_indices = post_columns.authors, post_columns.channels, user_index.local_indices
    offsets, mention_ids = post_columns.mentions.offsets, post_columns.mentions.values
    # By local index: the position of the user's last post and last mention, and whom they last mentioned.
    last_post, last_mention, last_target = np.full((3, user_index.last_index[0] + 1), -1, np.int32)
    counts, mention_count, query_count = np.zeros(HABIT_COUNT - 2), 0, 0
    for position, row in enumerate(rows):
        writer = local_indices[authors[row]]
        for mention in range(offsets[row], offsets[row + 1]):
            user = local_indices[mention_ids[mention]]
            posted, mentioned = last_post[user], last_mention[user]
            counts[0] += posted >= 0
            counts[1] += posted >= 0 and position - posted <= 5
            counts[2] += posted >= 0 and channels[row] > 0 and channels[rows[posted]] == channels[row]
            counts[3] += mentioned >= 0
            counts[4] += mentioned >= 0 and position - mentioned <= 5
            counts[5] += mentioned >= 0 and authors[rows[mentioned]] == authors[row]
            counts[6] += last_target[user] == writer
            last_mention[user], last_target[writer] = position, user
            mention_count += 1
        last_post[writer], query_count = position, query_count + (offsets[row + 1] > offsets[row])
    for index, count in enumerate(counts):
        habits[index] = 4 * (count + 1) / (mention_count + 3) - 1.5
    habits[HABIT_COUNT - 2] = 4 * (query_count + 1) / (len(rows) + 4) - 1
    habits[HABIT_COUNT - 1] = 2 * np.log((mention_count + 2) / (query_count + 2))


@compiled
def _write_author_habits(post_columns: PostColumns, rows: Ids, user_index: LocalUserIndex, habits: Floats) -> None:
    """Write how often the author's queries in `rows` repeated an earlier mention, and how many users they mention."""
    offsets, mention_ids = post_columns.mentions.offsets, post_columns.mentions.values
    last_mention = np.full(user_index.last_index[0] + 1, -100, np.int32)
    counts, mention_count = np.zeros(AUTHOR_HABIT_COUNT - 1), 0
    for position, row in enumerate(rows):
        for mention in range(offsets[row], offsets[row + 1]):
            user = user_index.local_indices[mention_ids[mention]]
            for index, distance in enumerate((1, 5, 50)):
                counts[index] += position - last_mention[user] <= distance
            last_mention[user], mention_count = position, mention_count + 1
    for index, count in enumerate(counts):
        habits[index] = 4 * (count + 1) / (mention_count + 4) - 1
    habits[AUTHOR_HABIT_COUNT - 1] = 2 * np.log((mention_count + 1) / (len(rows) + 1))
