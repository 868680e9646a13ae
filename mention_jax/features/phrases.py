"""Unigram, bigram and phrase overlap between a draft and its nearest posts, over all words and not only rare ones."""

from typing import NamedTuple

import numpy as np

from mention_jax.features.interactions import compute_decay
from mention_jax.features.knn import DAYS, HORIZONS, WEEKS, Similarities, find_bucket
from mention_jax.features.user_index import LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, QueryContext
from mention_jax.store.postings import ALL_POSTS, BY_WORD, PostIndex, count_rows

WROTE, MENTIONED, MENTIONED_BY_AUTHOR = range(3)
# The columns: maxima and sums, over posts, of the results of `compute_overlap`.
MAX_UNIGRAM, SUM_UNIGRAM, MAX_BIGRAM, MAX_PHRASE, SUM_PHRASE = range(5)
RELATION_COUNT, COLUMN_COUNT = 3, 5
_MAX_POSTS, _MAX_WORDS = 150, 64


class PhraseQuery(NamedTuple):
    """A draft's first words, with an open-addressing hash table from each word to its first position."""

    words: Ids
    idf_weights: Floats  # from 0 to 1
    norm: float
    keys: Ids
    positions: Ids


@compiled
def build_phrase_query(post_index: PostIndex, context: QueryContext, words: Ids) -> PhraseQuery:
    words, post_count = (
        words[:_MAX_WORDS],
        count_rows(post_index, context, ALL_POSTS, 0, context.time_cutoff_row),
    )
    keys, positions = np.full(8 * _MAX_WORDS, NO_ROW, np.int32), np.zeros(8 * _MAX_WORDS, np.int32)
    idf_weights, squared_norm = np.empty(len(words)), 0.0
    for position in range(len(words) - 1, -1, -1):
        bucket = find_bucket(keys, words[position])
        keys[bucket], positions[bucket] = words[position], position
        document_frequency = count_rows(post_index, context, BY_WORD, words[position], context.time_cutoff_row)
        idf_weights[position] = 1 - np.log1p(document_frequency) / np.log(post_count + 2)
        squared_norm += idf_weights[position] ** 2
    return PhraseQuery(words, idf_weights, np.sqrt(squared_norm) + 0.1, keys, positions)


@inlined
def compute_overlap(phrase_query: PhraseQuery, words: Ids, start: int, end: int) -> tuple[float, float, float]:
    """Return the unigram overlap, bigram overlap and highest phrase weight of the post `words[start:end]`.

    Each overlap approximates a cosine. A phrase is a run of two or more shared words, weighted by its summed IDF.
    """
    end = min(end, start + _MAX_WORDS)
    unigram_overlap = bigram_overlap = phrase_weight = max_phrase_weight = 0.0
    position, matched_bits = -1, 0
    for post_position in range(start, end):
        if 0 <= position < len(phrase_query.words) - 1 and phrase_query.words[position + 1] == words[post_position]:
            position += 1
            phrase_weight += phrase_query.idf_weights[position]
            max_phrase_weight = max(max_phrase_weight, phrase_weight)
            bigram_overlap += (
                phrase_query.idf_weights[position - 1]
                * phrase_query.idf_weights[position]
                * (1 - (matched_bits >> position & 1))
            )
        else:
            bucket = find_bucket(phrase_query.keys, words[post_position])
            position = -1 if phrase_query.keys[bucket] == NO_ROW else phrase_query.positions[bucket]
            if position < 0:
                continue
            phrase_weight = phrase_query.idf_weights[position]
        unigram_overlap += phrase_query.idf_weights[position] ** 2 * (1 - (matched_bits >> position & 1))
        matched_bits |= 1 << position
    return (
        2 * unigram_overlap / (phrase_query.norm * np.sqrt(end - start + 4)),
        bigram_overlap / phrase_query.norm**2,
        max_phrase_weight / 3,
    )


@compiled
def compute_phrase_features(
    post_columns: PostColumns,
    context: QueryContext,
    phrase_query: PhraseQuery,
    similarities: Similarities,
    user_index: LocalUserIndex,
) -> Floats:
    """Return [local users in use, relations, horizons, columns]."""
    features = np.zeros((user_index.last_index[0] + 1, RELATION_COUNT, len(HORIZONS), COLUMN_COUNT), np.float32)
    offsets, mention_ids, word_offsets, words = (
        post_columns.mentions.offsets,
        post_columns.mentions.values,
        post_columns.words.offsets,
        post_columns.words.values,
    )
    for row in _select_nearest_rows(post_columns, context, similarities):
        unigram_overlap, bigram_overlap, phrase_weight = compute_overlap(
            phrase_query, words, word_offsets[row], word_offsets[row + 1]
        )
        author, start, age = post_columns.authors[row], offsets[row], max(context.time - post_columns.times[row], 0.0)
        decay_weights = (1.0, compute_decay(age, HORIZONS[WEEKS]), compute_decay(age, HORIZONS[DAYS]))
        for position in range(start - 1, offsets[row + 1]):  # the author, then each mention
            local_index = user_index.local_indices[author if position < start else mention_ids[position]]
            relation = WROTE if position < start else MENTIONED_BY_AUTHOR if author == context.author else MENTIONED
            for horizon in range(len(decay_weights) if local_index else 0):
                feature_index, weight = (local_index, relation, horizon), decay_weights[horizon]
                features[(*feature_index, MAX_UNIGRAM)] = max(
                    features[(*feature_index, MAX_UNIGRAM)], weight * unigram_overlap
                )
                features[(*feature_index, SUM_UNIGRAM)] += weight * 10 * unigram_overlap**3
                features[(*feature_index, MAX_BIGRAM)] = max(
                    features[(*feature_index, MAX_BIGRAM)], weight * bigram_overlap
                )
                features[(*feature_index, MAX_PHRASE)] = max(
                    features[(*feature_index, MAX_PHRASE)], weight * phrase_weight
                )
                features[(*feature_index, SUM_PHRASE)] += weight * 2 * unigram_overlap * phrase_weight**2
    return features


@compiled
def _select_nearest_rows(post_columns: PostColumns, context: QueryContext, similarities: Similarities) -> Ids:
    """Return the most similar rows, with the similarity of a recent post boosted by a factor of up to 3."""
    rows, scores = similarities.rows[similarities.similar_buckets], similarities.values[similarities.similar_buckets]
    for position, row in enumerate(rows):
        age = max(context.time - post_columns.times[row], 0.0)
        scores[position] *= 1 + compute_decay(age, HORIZONS[WEEKS]) + compute_decay(age, HORIZONS[DAYS])
    dropped_count = len(rows) - _MAX_POSTS
    return rows if dropped_count <= 0 else rows[scores >= np.partition(scores, dropped_count)[dropped_count]]
