"""k-nearest-neighbor features: the similarity of earlier posts to a draft, aggregated by related user."""

from typing import NamedTuple

import numpy as np

from mention_jax.features.interactions import compute_decay
from mention_jax.features.term_statistics import Terms, get_term_rows
from mention_jax.features.user_index import ABSENT_INDEX, LocalUserIndex, get_or_add_index
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, QueryContext
from mention_jax.store.postings import PostIndex

# The relation of a user to a post. "The author" is the draft's author.
RELATIONS = ("wrote", "wrote to the author", "mentioned", "mentioned by the author", "mentioned with the author")
WROTE, WROTE_TO_AUTHOR, MENTIONED, MENTIONED_BY_AUTHOR, MENTIONED_WITH_AUTHOR = range(len(RELATIONS))
HORIZONS = (np.inf, 3_000_000.0, 200_000.0)  # decay scales of a post's score, in seconds
ALL_TIME, WEEKS, DAYS = range(len(HORIZONS))
SUM, MAX = range(2)
_PACED_HORIZONS = (20.0, 300.0, 5_000.0)
PACED_SHAPE = (2, len(_PACED_HORIZONS))
NEAREST_COUNT = 4  # nearest posts stored for each user


class Similarities(NamedTuple):
    """An open-addressing hash table from a post's row to its similarity, an approximate TF-IDF cosine."""

    rows: Ids
    values: Floats
    max_similarity: float
    similar_buckets: np.ndarray  # of the posts whose similarity exceeds max_similarity / 12, in order of insertion


@inlined
def find_bucket(keys: Ids, key: int) -> int:
    """Return the bucket that contains `key`, or the empty bucket where it would be inserted."""
    bucket = (key * 40_503) & (len(keys) - 1)
    while keys[bucket] != key and keys[bucket] != NO_ROW:
        bucket = (bucket + 1) & (len(keys) - 1)
    return bucket


@compiled
def compute_similarities(
    post_columns: PostColumns, post_index: PostIndex, context: QueryContext, terms: Terms
) -> Similarities:
    """The order of insertion, unlike that of the buckets, does not depend on the rows of hidden or deleted posts."""
    capacity, posting_count = 2, 0
    row_lists = [get_term_rows(post_index, context, terms, term) for term in range(len(terms.words))]
    for word_rows in row_lists:
        posting_count += len(word_rows)
    while capacity < 1.5 * posting_count + 1:
        capacity *= 2
    rows, values = np.full(capacity, NO_ROW, np.int32), np.zeros(capacity, np.float32)
    norm, offsets = np.sqrt((terms.idf_weights**2).sum()), post_columns.words.offsets
    buckets, bucket_count = np.empty(posting_count + 1, np.int64), 0
    for term, word_rows in enumerate(row_lists):
        for row in word_rows:
            bucket = buckets[bucket_count] = find_bucket(rows, row)
            bucket_count += rows[bucket] == NO_ROW
            # A post's own norm would change with every later post, so its length approximates the norm.
            length = min(offsets[row + 1] - offsets[row], 64)
            rows[bucket] = row
            values[bucket] += 2 * terms.idf_weights[term] ** 2 / (norm * np.sqrt(length + 4))
    max_similarity, similar_count = values.max(), 0
    for bucket in buckets[:bucket_count]:
        buckets[similar_count] = bucket
        similar_count += values[bucket] > max_similarity / 12
    return Similarities(rows, values, max_similarity, buckets[:similar_count])


@compiled
def compute_knn_features(
    post_columns: PostColumns, context: QueryContext, similarities: Similarities, user_index: LocalUserIndex
) -> tuple[Floats, Ids]:
    """Return the features, [local users, relations, horizons, 2], and each user's nearest rows.

    The rows are [local users, NEAREST_COUNT], nearest first.
    """
    capacity, offsets, mention_ids = (
        len(user_index.user_ids),
        post_columns.mentions.offsets,
        post_columns.mentions.values,
    )
    features = np.zeros((capacity, len(RELATIONS), len(HORIZONS), 2), np.float32)
    nearest_rows, nearest_scores = (
        np.full((capacity, NEAREST_COUNT), NO_ROW, np.int32),
        np.zeros((capacity, NEAREST_COUNT)),
    )
    authors, times, values, threshold = (
        post_columns.authors,
        post_columns.times,
        similarities.values,
        similarities.max_similarity / 4,
    )
    for bucket in similarities.similar_buckets:
        row = similarities.rows[bucket]
        similarity, age = values[bucket], max(context.time - times[row], 0.0)
        decayed_scores = (
            np.float64(similarity),
            similarity * compute_decay(age, HORIZONS[WEEKS]),
            similarity * compute_decay(age, HORIZONS[DAYS]),
        )
        total_score = decayed_scores[ALL_TIME] + decayed_scores[WEEKS] + decayed_scores[DAYS]
        if total_score < threshold:
            continue
        author, start, end = authors[row], offsets[row], offsets[row + 1]
        mentions_author = False
        for position in range(start, end):
            mentions_author |= mention_ids[position] == context.author
        mention_relation = (
            MENTIONED_BY_AUTHOR if author == context.author else MENTIONED_WITH_AUTHOR if mentions_author else MENTIONED
        )
        for position in range(start - 1, end):  # the author, then each mention
            local_index = get_or_add_index(user_index, author if position < start else mention_ids[position])
            relation = mention_relation if position >= start else WROTE_TO_AUTHOR if mentions_author else WROTE
            for horizon in range(len(HORIZONS)):
                score = decayed_scores[horizon]
                features[local_index, relation, horizon, SUM] += score * similarity * similarity
                features[local_index, relation, horizon, MAX] = max(
                    features[local_index, relation, horizon, MAX], score
                )
            _insert_nearest(
                nearest_rows, nearest_scores, local_index, row, total_score * (1 + 0.5 * (relation != WROTE))
            )
    return features, nearest_rows


@compiled
def compute_peer_features(
    post_columns: PostColumns,
    context: QueryContext,
    similarities: Similarities,
    user_index: LocalUserIndex,
    peer_weights: Floats,
) -> Floats:
    """Return [local users, peer groups, horizons]: scores of the users mentioned in similar posts.

    Each post is weighted by the `peer_weights` of its author.
    """
    features = np.zeros((*peer_weights.shape, len(HORIZONS)), np.float32)
    offsets, mention_ids, local_indices, threshold = (
        post_columns.mentions.offsets,
        post_columns.mentions.values,
        user_index.local_indices,
        similarities.max_similarity / 8,
    )
    for bucket in similarities.similar_buckets:
        row = similarities.rows[bucket]
        if similarities.values[bucket] <= threshold or offsets[row] == offsets[row + 1]:
            continue
        post_author_index, age = (
            local_indices[post_columns.authors[row]],
            max(context.time - post_columns.times[row], 0.0),
        )
        score = 3 * similarities.values[bucket] ** 2 / (offsets[row + 1] - offsets[row])
        decayed_scores = (
            score,
            score * compute_decay(age, HORIZONS[WEEKS]),
            score * compute_decay(age, HORIZONS[DAYS]),
        )
        for position in range(offsets[row], offsets[row + 1]):
            for peer_group in range(peer_weights.shape[1]):
                for horizon in range(len(decayed_scores)):
                    features[local_indices[mention_ids[position]], peer_group, horizon] += (
                        decayed_scores[horizon] * peer_weights[post_author_index, peer_group]
                    )
    features[ABSENT_INDEX] = 0
    return features


@compiled
def compute_paced_features(
    post_columns: PostColumns,
    context: QueryContext,
    similarities: Similarities,
    user_index: LocalUserIndex,
    query_interval: float,
) -> Floats:
    """Return [local users in use, PACED_SHAPE]: the summed scores of the similar posts that a user wrote, then of those
    that mention them. A score decays over multiples of `query_interval`, and is shared between a post's mentions.
    """
    features = np.zeros((user_index.last_index[0] + 1, *PACED_SHAPE), np.float32)
    offsets, mention_ids, local_indices = (
        post_columns.mentions.offsets,
        post_columns.mentions.values,
        user_index.local_indices,
    )
    for bucket in similarities.similar_buckets:
        row, similarity = similarities.rows[bucket], float(similarities.values[bucket] / similarities.max_similarity)
        if similarity < 1 / 4:
            continue
        age, start, end = (
            np.maximum(context.time - post_columns.times[row], 0.0) / query_interval,
            offsets[row],
            offsets[row + 1],
        )
        for horizon, scale in enumerate(_PACED_HORIZONS):
            score = similarity**3 * compute_decay(age, scale)
            features[local_indices[post_columns.authors[row]], 0, horizon] += score
            for position in range(start, end):
                features[local_indices[mention_ids[position]], 1, horizon] += score / (end - start)
    features[ABSENT_INDEX] = 0
    return features


@inlined
def _insert_nearest(rows: Ids, scores: Floats, local_index: int, row: int, score: float) -> None:
    rank = NEAREST_COUNT - 1
    if score > scores[local_index, rank]:
        while rank > 0 and score > scores[local_index, rank - 1]:
            rows[local_index, rank], scores[local_index, rank] = (
                rows[local_index, rank - 1],
                scores[local_index, rank - 1],
            )
            rank -= 1
        rows[local_index, rank], scores[local_index, rank] = row, score
