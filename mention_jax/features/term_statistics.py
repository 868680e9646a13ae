"""Term-user co-occurrence: who wrote a draft's terms, and who was mentioned in posts that contain them."""

from typing import NamedTuple

import numpy as np

from mention_jax.features.interactions import compute_decay
from mention_jax.features.user_index import LocalUserIndex, get_or_add_index
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled, inlined, vectorized
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import QueryContext
from mention_jax.store.postings import (
    ALL_POSTS,
    ALL_QUERIES,
    BY_AUTHOR,
    BY_MENTION,
    BY_WORD,
    PostIndex,
    count_rows,
    count_rows_by_key,
    get_rows,
)

WROTE, MENTIONED, MENTIONED_BY_AUTHOR = range(3)
# The columns aggregate a user's share of each term's posts: the IDF-weighted sum, that sum with more weight on the
# first words, the maximum, the sum over recent posts, and the summed log ratio to the user's share of all posts.
SHARE, LEADING_SHARE, MAX_SHARE, RECENT_SHARE, LIFT = range(5)
RELATION_COUNT, COLUMN_COUNT = 3, 5
_MAX_TERMS = 32
_MAX_POSTS_PER_TERM, _MAX_POSTS_PER_FREQUENT_TERM = 600, 200  # the newest are scanned
# A word in a larger share of the posts is frequent. Only a draft's rarest frequent words are terms: at least
# _MIN_FREQUENT_TERMS, and more until the draft has _MIN_TERMS.
_FREQUENT_SHARE = 0.04
_MIN_FREQUENT_TERMS, _MIN_TERMS = 3, 10
_SMOOTHING = 3.0


class Terms(NamedTuple):
    """The rarest distinct words of a draft that also occur in earlier posts."""

    words: Ids
    idf_weights: Floats  # inverse document frequencies, from 0 to 1
    positions: Ids  # in the draft
    post_limits: Ids


@compiled
def select_terms(post_index: PostIndex, context: QueryContext, words: Ids) -> Terms:
    """Select the terms of `words`, ordered by document frequency and then by first position."""
    post_count = count_rows(post_index, context, ALL_POSTS, 0, context.time_cutoff_row)
    ids = np.empty((3, _MAX_TERMS), np.int32)
    terms = Terms(ids[0], np.empty(_MAX_TERMS), ids[1], ids[2])
    frequencies, term_count = count_rows_by_key(post_index, context, BY_WORD, words, context.time_cutoff_row), 0
    for position, frequency in enumerate(frequencies):
        if not frequency:
            continue
        rank, is_repeated = 0, False
        while rank < term_count and frequencies[terms.positions[rank]] <= frequency:
            is_repeated |= terms.words[rank] == words[position]
            rank += 1
        if rank < _MAX_TERMS and not is_repeated:
            term_count = min(term_count + 1, _MAX_TERMS)
            for shifted_rank in range(term_count - 1, rank, -1):
                terms.words[shifted_rank], terms.positions[shifted_rank] = (
                    terms.words[shifted_rank - 1],
                    terms.positions[shifted_rank - 1],
                )
            terms.words[rank], terms.positions[rank] = words[position], position
    rare_count, max_frequency = 0, max(post_count * _FREQUENT_SHARE, _MAX_POSTS_PER_TERM)
    for position in terms.positions[:term_count]:
        rare_count += frequencies[position] <= max_frequency
    term_count = min(term_count, max(rare_count + _MIN_FREQUENT_TERMS, _MIN_TERMS))
    for rank in range(term_count):
        terms.idf_weights[rank] = 1 - np.log(frequencies[terms.positions[rank]]) / np.log(post_count + 2)
        terms.post_limits[rank] = _MAX_POSTS_PER_TERM if rank < rare_count else _MAX_POSTS_PER_FREQUENT_TERM
    return Terms(
        terms.words[:term_count],
        terms.idf_weights[:term_count],
        terms.positions[:term_count],
        terms.post_limits[:term_count],
    )


@compiled
def get_term_rows(post_index: PostIndex, context: QueryContext, terms: Terms, term: int) -> Ids:
    return get_rows(post_index, context, BY_WORD, terms.words[term], context.time_cutoff_row, terms.post_limits[term])


@compiled
def count_term_users(post_index: PostIndex, context: QueryContext, terms: Terms, user_count: int) -> int:
    """Return the number of distinct users that `compute_term_features` touches."""
    authors, mentions, is_seen = post_index.columns.authors, post_index.columns.mentions, np.zeros(user_count, np.bool_)
    for term in range(len(terms.words)):
        for row in get_term_rows(post_index, context, terms, term):
            is_seen[authors[row]] = True
            for position in range(mentions.offsets[row], mentions.offsets[row + 1]):
                is_seen[mentions.values[position]] = True
    return int(np.count_nonzero(is_seen))


@vectorized
def compute_term_features(
    post_columns: PostColumns, post_index: PostIndex, context: QueryContext, terms: Terms, user_index: LocalUserIndex
) -> Floats:
    """Return [local users, relations, columns]. A cell is a local index times RELATION_COUNT, plus a relation."""
    authors, times, (offsets, mention_ids) = post_columns.authors, post_columns.times, post_columns.mentions
    cell_count = len(user_index.user_ids) * RELATION_COUNT
    features, counts = np.zeros((cell_count, COLUMN_COUNT), np.float32), np.zeros((cell_count, 2), np.float32)
    inverse_rates = np.zeros(cell_count, np.float32)  # of each user's share of all posts, computed lazily
    touched_cells, totals = np.empty(cell_count + 1, np.uint32), np.empty(RELATION_COUNT, np.float32)
    post_count = count_rows(post_index, context, ALL_POSTS, 0, context.time_cutoff_row)
    query_count = count_rows(post_index, context, ALL_QUERIES, 0, context.time_cutoff_row)
    for term in range(len(terms.words)):
        rows, touched_count, term_query_count, author_query_count = (
            get_term_rows(post_index, context, terms, term),
            0,
            0,
            0,
        )
        for row in rows:
            author, start, end = authors[row], offsets[row], offsets[row + 1]
            decay_weight = np.float32(compute_decay(max(context.time - times[row], 0.0), 3_000_000.0))
            term_query_count += end > start
            author_query_count += (end > start) & (author == context.author)
            cell = get_or_add_index(user_index, author) * RELATION_COUNT + WROTE
            touched_count = _count_post(counts, touched_cells, touched_count, cell, decay_weight)
            for position in range(start, end):
                cell = get_or_add_index(user_index, mention_ids[position]) * RELATION_COUNT
                touched_count = _count_post(counts, touched_cells, touched_count, cell + MENTIONED, decay_weight)
                if author == context.author:
                    touched_count = _count_post(
                        counts, touched_cells, touched_count, cell + MENTIONED_BY_AUTHOR, decay_weight
                    )
        for relation, total in enumerate((len(rows), term_query_count, author_query_count)):
            totals[relation] = total + _SMOOTHING
        weight = np.float32(terms.idf_weights[term] ** 2)
        leading_weight = np.float32(weight * compute_decay(terms.positions[term], 3.0))
        for cell in touched_cells[:touched_count]:
            relation = cell % np.uint32(RELATION_COUNT)
            if inverse_rates[cell] == 0:
                kind, total = (BY_AUTHOR, post_count) if relation == WROTE else (BY_MENTION, query_count)
                user = user_index.user_ids[cell // RELATION_COUNT]
                inverse_rates[cell] = (total + 1) / (
                    count_rows(post_index, context, kind, user, context.time_cutoff_row) + _SMOOTHING
                )
            share = counts[cell, 0] / totals[relation]
            features[cell, SHARE] += weight * share
            features[cell, LEADING_SHARE] += leading_weight * share
            features[cell, MAX_SHARE] = max(features[cell, MAX_SHARE], share)
            features[cell, RECENT_SHARE] += weight * counts[cell, 1] / totals[relation]
            features[cell, LIFT] += weight * np.log(np.float32(1) + share * inverse_rates[cell])
            counts[cell, 0] = counts[cell, 1] = 0
    return features.reshape(-1, RELATION_COUNT, COLUMN_COUNT)


@inlined
def _count_post(counts: Floats, touched_cells: np.ndarray, touched_count: int, cell: int, decay_weight: float) -> int:
    """Return the new `touched_count`. It takes no branch, since a CPU could not predict one."""
    index = np.uint32(cell)
    touched_cells[np.uint32(touched_count)] = index
    touched_count += counts[index, 0] == 0
    counts[index, 0] += np.float32(1)
    counts[index, 1] += decay_weight
    return touched_count
