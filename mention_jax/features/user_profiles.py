"""Features from a candidate's own posting lists, which cover users outside the community's newest posts."""

import numpy as np

from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import QueryContext
from mention_jax.store.postings import BY_AUTHOR, BY_MENTION, PostIndex, get_rows

WROTE, MENTIONED = range(2)
# Ages are logarithms, in units of the community's mean time between queries.
EXISTS, NEWEST_AGE, OLDEST_AGE, SAME_TIME_OF_DAY, SAME_CHANNEL, AUTHOR_VARIETY = range(6)
RELATION_COUNT, COLUMN_COUNT = 2, 6
_MAX_POSTS = 8


@compiled
def write_profile_features(
    post_columns: PostColumns,
    post_index: PostIndex,
    context: QueryContext,
    query_interval: float,
    users: Ids,
    features: Floats,
) -> None:
    """Fill the zeroed `features`, [users, relations * columns], from each user's newest posts in each relation."""
    times, authors, channels = post_columns.times, post_columns.authors, post_columns.channels
    for relation, kind in enumerate((BY_AUTHOR, BY_MENTION)):
        start = relation * COLUMN_COUNT
        for candidate, user in enumerate(users):
            rows = get_rows(post_index, context, kind, user, context.time_cutoff_row, _MAX_POSTS)
            if not len(rows):
                continue
            time_of_day_match, channel_count, author_changes = 0.0, 0, 0
            for position, row in enumerate(rows):
                days = (context.time - times[row]) * (1 / 86_400)
                time_of_day_match += 1 - 4 * abs(days - np.floor(days + 0.5))
                channel_count += channels[row] == context.channel
                author_changes += authors[row] != authors[rows[max(position - 1, 0)]]
            features[candidate, start + EXISTS] = 1
            for column, row in ((NEWEST_AGE, rows[-1]), (OLDEST_AGE, rows[0])):
                age = np.float32(0.1 + max(context.time - times[row], 0.0) / query_interval)
                features[candidate, start + column] = np.log(age) / 3 - column
            features[candidate, start + SAME_TIME_OF_DAY] = time_of_day_match / np.sqrt(len(rows))
            features[candidate, start + SAME_CHANNEL] = 2 * (context.channel > 0) * channel_count / len(rows)
            features[candidate, start + AUTHOR_VARIETY] = 2 * author_changes / len(rows)
