"""A candidate's post memory for one draft: slots for their nearest and their latest posts, with features of each."""

import numpy as np

from mention_jax.features.interactions import InteractionType, compute_decay
from mention_jax.features.knn import NEAREST_COUNT, Similarities, find_bucket
from mention_jax.features.phrases import PhraseQuery, compute_overlap
from mention_jax.features.user_index import LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, QueryContext

# For each latest-post slot: the interaction type that fills it, and the fallback type if that has no post.
_LATEST_SLOT_TYPES = np.array(
    [
        (InteractionType.MENTIONED_BY_AUTHOR, InteractionType.MENTIONED_BY_AUTHOR),
        (InteractionType.MENTIONED_AUTHOR, InteractionType.MENTIONED_AUTHOR),
        (InteractionType.POSTED_IN_CHANNEL, InteractionType.POSTED_ANYWHERE),
        (InteractionType.MENTIONED_IN_CHANNEL, InteractionType.MENTIONED_ANYWHERE),
    ]
)
SLOT_COUNT = NEAREST_COUNT + len(_LATEST_SLOT_TYPES)
(
    IS_FILLED, IS_LATEST, SIMILARITY, ROOT_SIMILARITY, WROTE, MENTIONED, BY_AUTHOR, MENTIONS_AUTHOR, SAME_CHANNEL,
    IS_PARENT, INVERSE_MENTION_COUNT, LENGTH, LOG_AGE, MINUTES_DECAY, HOURS_DECAY, DAYS_DECAY,
    UNIGRAM_OVERLAP, BIGRAM_OVERLAP, PHRASE_WEIGHT,
) = range(19)  # fmt: skip
COLUMN_COUNT = 19
AGE_COLUMNS = [IS_LATEST, LOG_AGE, MINUTES_DECAY, HOURS_DECAY, DAYS_DECAY]


@compiled
def write_memory_rows(user_index: LocalUserIndex, nearest_rows: Ids, newest_rows: Ids, users: Ids, rows: Ids) -> None:
    """Fill `rows`, [users, SLOT_COUNT], with rows of the history, and NO_ROW for an empty slot."""
    for candidate, user in enumerate(users):
        nearest, newest = nearest_rows[user_index.local_indices[user]], newest_rows[user_index.local_indices[user]]
        for slot in range(NEAREST_COUNT):
            rows[candidate, slot] = nearest[slot]
        for slot in range(len(_LATEST_SLOT_TYPES)):
            row = newest[_LATEST_SLOT_TYPES[slot, 0]]
            rows[candidate, NEAREST_COUNT + slot] = newest[_LATEST_SLOT_TYPES[slot, 1]] if row == NO_ROW else row


@compiled
def write_slot_features(
    post_columns: PostColumns,
    context: QueryContext,
    phrase_query: PhraseQuery,
    similarities: Similarities,
    users: Ids,
    rows: Ids,
    features: Floats,
) -> None:
    """Fill the zeroed `features`, [users, SLOT_COUNT, COLUMN_COUNT]. An empty slot stays zero."""
    offsets, mention_ids, word_offsets, words = (
        post_columns.mentions.offsets,
        post_columns.mentions.values,
        post_columns.words.offsets,
        post_columns.words.values,
    )
    for candidate, user in enumerate(users):
        for slot in range(SLOT_COUNT):
            row, slot_index = rows[candidate, slot], (candidate, slot)
            if row == NO_ROW:
                continue
            similarity, age = (
                similarities.values[find_bucket(similarities.rows, row)],
                max(context.time - post_columns.times[row], 0.0),
            )
            for position in range(offsets[row], offsets[row + 1]):
                features[(*slot_index, MENTIONED)] += mention_ids[position] == user
                features[(*slot_index, MENTIONS_AUTHOR)] += mention_ids[position] == context.author
            features[(*slot_index, IS_FILLED)], features[(*slot_index, IS_LATEST)] = 1, slot >= NEAREST_COUNT
            features[(*slot_index, SIMILARITY)], features[(*slot_index, ROOT_SIMILARITY)] = (
                4 * similarity,
                3 * np.sqrt(similarity),
            )
            features[(*slot_index, WROTE)], features[(*slot_index, BY_AUTHOR)] = (
                post_columns.authors[row] == user,
                post_columns.authors[row] == context.author,
            )
            features[(*slot_index, SAME_CHANNEL)], features[(*slot_index, IS_PARENT)] = (
                post_columns.channels[row] == context.channel,
                row == context.parent_row,
            )
            features[(*slot_index, INVERSE_MENTION_COUNT)] = 2 / (1 + offsets[row + 1] - offsets[row])
            features[(*slot_index, LENGTH)] = np.sqrt(min(word_offsets[row + 1] - word_offsets[row], 64)) / 4
            features[(*slot_index, LOG_AGE)], features[(*slot_index, MINUTES_DECAY)] = (
                np.log1p(age) / 4 - 3,
                2 * compute_decay(age, 600.0),
            )
            features[(*slot_index, HOURS_DECAY)], features[(*slot_index, DAYS_DECAY)] = (
                2 * compute_decay(age, 50_000.0),
                2 * compute_decay(age, 1_000_000.0),
            )
            unigram_overlap, bigram_overlap, phrase_weight = compute_overlap(
                phrase_query, words, word_offsets[row], word_offsets[row + 1]
            )
            features[(*slot_index, UNIGRAM_OVERLAP)], features[(*slot_index, BIGRAM_OVERLAP)] = (
                3 * np.sqrt(unigram_overlap),
                3 * np.sqrt(bigram_overlap),
            )
            features[(*slot_index, PHRASE_WEIGHT)] = 2 * np.sqrt(phrase_weight)
