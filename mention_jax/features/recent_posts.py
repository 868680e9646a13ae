"""The draft's overlap with the newest posts around its author, whether or not they share a rare word with it."""

import numpy as np

from mention_jax.features.interactions import compute_decay
from mention_jax.features.phrases import PhraseQuery, compute_overlap
from mention_jax.features.user_index import ABSENT_INDEX, LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns

# The posts that the author wrote with a mention credit their mentions. The others credit their authors.
AUTHOR_QUERIES, CONVERSATION, MENTIONS_OF_AUTHOR = range(3)
MAX_OVERLAP, DECAYED_OVERLAP, SUM_OVERLAP, MAX_BIGRAM, SAME_OPENING, SHARE, FIRST_MENTION = range(7)
SOURCE_COUNT, COLUMN_COUNT = 3, 7
_MAX_POSTS = (100, 40, 20)


@compiled
def compute_recent_post_features(
    post_columns: PostColumns, row_lists: tuple[Ids, Ids, Ids], phrase_query: PhraseQuery, user_index: LocalUserIndex
) -> Floats:
    """Return [local users in use, sources, columns]. `row_lists` has each source's rows, oldest first."""
    features = np.zeros((user_index.last_index[0] + 1, SOURCE_COUNT, COLUMN_COUNT), np.float32)
    offsets, word_offsets, words = post_columns.mentions.offsets, post_columns.words.offsets, post_columns.words.values
    for source, rows in enumerate(row_lists):
        users = post_columns.mentions.values if source == AUTHOR_QUERIES else post_columns.authors
        for rank in range(min(len(rows), _MAX_POSTS[source])):
            row, weight = rows[len(rows) - 1 - rank], compute_decay(rank, 10.0)
            first_word, end_word, opening = word_offsets[row], word_offsets[row + 1], 0.0
            overlap, bigram_overlap, _ = compute_overlap(phrase_query, words, first_word, end_word)
            for position in range(min(end_word - first_word, len(phrase_query.words), 8)):
                if words[first_word + position] != phrase_query.words[position]:
                    break
                opening += phrase_query.idf_weights[position]
            start, end = (offsets[row], offsets[row + 1]) if source == AUTHOR_QUERIES else (row, row + 1)
            for position in range(start, end):
                index = (user_index.local_indices[users[position]], source)
                features[(*index, MAX_OVERLAP)] = max(features[(*index, MAX_OVERLAP)], overlap)
                features[(*index, DECAYED_OVERLAP)] += weight * overlap * overlap
                features[(*index, SUM_OVERLAP)] += 10 * overlap**3 / (end - start)
                features[(*index, MAX_BIGRAM)] = max(features[(*index, MAX_BIGRAM)], bigram_overlap)
                features[(*index, SAME_OPENING)] += np.sqrt(weight) * opening * opening
                features[(*index, SHARE)] += weight / (end - start)
                features[(*index, FIRST_MENTION)] += weight * (position == start)
    features[ABSENT_INDEX] = 0
    return features
