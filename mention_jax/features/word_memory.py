"""A candidate's word memory: raw and decayed counts of their co-occurrence with each of a draft's rarest words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mention_jax.features.interactions import compute_decay
from mention_jax.features.term_statistics import Terms, get_term_rows, select_terms
from mention_jax.features.user_index import ABSENT_INDEX, LocalUserIndex
from mention_jax.runtime.arrays import Floats, Ids, Mask, Ragged, get_row
from mention_jax.runtime.jit import compiled, inlined, vectorized
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import QueryContext
from mention_jax.store.id_map import UNKNOWN, IdMap
from mention_jax.store.postings import BY_WORD, PostIndex, count_rows
from mention_jax.text.columns import StringColumn, StringLists, StringTable, find_string
from mention_jax.text.spellings import find_capitalized_tokens, split_compounds

_MAX_JOINED_TOKENS = 4
WORD_COUNT = 24
# Counts of the word's posts that the user wrote or is mentioned in. Peers have embeddings near the draft author's.
(
    WROTE, WROTE_IN_MONTHS, WROTE_IN_DAYS,
    MENTIONED, MENTIONED_IN_MONTHS, MENTIONED_IN_DAYS, MENTIONED_BY_AUTHOR, MENTIONED_BY_PEERS,
) = range(8)  # fmt: skip
COUNT_COLUMNS = 8
# A word's features are each count's total, then each count's concentration on a few users, then these columns.
IS_FILLED, DOCUMENT_FREQUENCY, POSITION_WEIGHT, IS_CAPITALIZED, IS_VARIANT = range(
    2 * COUNT_COLUMNS, 2 * COUNT_COLUMNS + 5
)
FEATURE_COLUMNS = 2 * COUNT_COLUMNS + 5
CODES_PER_UNIT = 32  # a count c is quantized to one byte, as CODES_PER_UNIT * log(1 + 3c)
_ONE_BITS, _DROPPED_BITS = 0x3F80_0000, 15
_BIN_CENTERS = (_ONE_BITS + (2 * np.arange(12 << 8, dtype=np.uint32) + 1 << _DROPPED_BITS - 1)).view(
    np.float32
)  # to 4,096
_CODES = (CODES_PER_UNIT * np.log(_BIN_CENTERS) + 0.5).clip(0, 255).astype(np.uint8)


class Spellings(NamedTuple):
    """Word ids by query."""

    expanded: Ragged  # the draft's words, then the parts of its compounds, then concatenations of adjacent tokens
    capitalized: Ragged

    @classmethod
    def from_texts(cls, word_ids: IdMap, texts: StringColumn, tokens: StringLists, words: Ragged) -> "Spellings":
        strings = texts.get_strings()
        lists = (StringLists.from_lists(list(map(split_compounds, strings))), find_capitalized_tokens(strings))
        parts, capitalized = (Ragged(column.offsets, word_ids.find_column(column.strings)) for column in lists)
        return cls(_expand_words(word_ids.get_table(), tokens.strings, words, parts), capitalized)


class ExpandedTerms(NamedTuple):
    terms: Terms
    is_capitalized: Mask
    is_variant: Mask


@compiled
def select_expanded_terms(
    post_index: PostIndex, context: QueryContext, spellings: Spellings, query: int, word_count: int
) -> ExpandedTerms:
    terms = select_terms(post_index, context, get_row(spellings.expanded, query))
    is_capitalized = np.zeros(len(terms.words), np.bool_)
    capitalized: Ids = get_row(spellings.capitalized, query)
    for term, word in enumerate(terms.words):
        for capitalized_word in capitalized:
            is_capitalized[term] |= capitalized_word == word
    return ExpandedTerms(terms, is_capitalized, terms.positions >= word_count)


@compiled
def _expand_words(table: StringTable, tokens: StringColumn, words: Ragged, parts: Ragged) -> Ragged:
    offsets = np.zeros(len(words.offsets), np.int64)
    values, position = np.empty(_MAX_JOINED_TOKENS * len(words.values) + len(parts.values), np.int32), 0
    for query in range(len(offsets) - 1):
        for lists in (words, parts):
            for word in get_row(lists, query):
                values[position] = word
                position += 1
        for token_count in range(2, _MAX_JOINED_TOKENS + 1):
            for start in range(words.offsets[query], words.offsets[query + 1] - token_count + 1):
                joined_word = find_string(
                    table, tokens.data, tokens.offsets[start], tokens.offsets[start + token_count]
                )
                values[position] = max(joined_word, UNKNOWN)
                position += 1
        offsets[query + 1] = position
    return Ragged(offsets, values[:position])


@compiled
def write_word_memory(
    post_columns: PostColumns,
    post_index: PostIndex,
    context: QueryContext,
    expanded: ExpandedTerms,
    user_index: LocalUserIndex,
    peer_weights: Floats,
    users: Ids,
    quantized_counts: NDArray[np.uint8],
    word_features: Floats,
) -> None:
    """Fill the zeroed `quantized_counts` and `word_features`.

    `quantized_counts` is [users, WORD_COUNT, COUNT_COLUMNS]. `word_features` is [lists, WORD_COUNT, FEATURE_COLUMNS],
    with the same values for every list. `peer_weights` is by local index.
    """
    counts = np.zeros((len(peer_weights), COUNT_COLUMNS), np.float32)
    local_indices, terms = user_index.local_indices, expanded.terms
    candidate_indices, author_index = local_indices[users], local_indices[context.author]
    for term, word in enumerate(terms.words[:WORD_COUNT]):
        rows = get_term_rows(post_index, context, terms, term)
        totals = _count_cooccurrences(post_columns, context, rows, local_indices, peer_weights, counts)
        counts[ABSENT_INDEX] = counts[author_index] = 0
        for candidate, local_index in enumerate(candidate_indices):
            for column in range(COUNT_COLUMNS):
                quantized_counts[candidate, term, column] = _quantize_count(counts[local_index, column])
        squared_sums = _take_squared_sums(counts)
        features = word_features[0, term]
        for column in range(COUNT_COLUMNS):
            features[column] = np.log1p(totals[column]) / 3
            features[COUNT_COLUMNS + column] = 3 * np.sqrt(squared_sums[column]) / (totals[column] + 2)
        features[IS_FILLED], features[DOCUMENT_FREQUENCY] = (
            1,
            np.log1p(count_rows(post_index, context, BY_WORD, word, context.time_cutoff_row)) / 4,
        )
        features[POSITION_WEIGHT] = compute_decay(terms.positions[term], 5.0)
        features[IS_CAPITALIZED], features[IS_VARIANT] = expanded.is_capitalized[term], expanded.is_variant[term]
        for list_index in range(1, len(word_features)):
            for column in range(FEATURE_COLUMNS):
                word_features[list_index, term, column] = features[column]


@inlined
def _quantize_count(count: float) -> int:
    """Look up the code by the exponent and first mantissa bits of 1 + 3 * `count`. A logarithm costs far more."""
    bits = np.float32(np.float32(1) + np.float32(3) * count).view(np.uint32)
    return _CODES[(bits - np.uint32(_ONE_BITS)) >> np.uint32(_DROPPED_BITS)]


@vectorized
def _take_squared_sums(counts: Floats) -> Floats:
    """Return each column's sum of squares, and zero `counts`."""
    squared_sums = np.zeros(COUNT_COLUMNS, np.float32)
    for local_index in range(len(counts)):
        for column in range(COUNT_COLUMNS):
            squared_sums[column] += counts[local_index, column] * counts[local_index, column]
    counts[:] = 0
    return squared_sums


@vectorized
def _count_cooccurrences(
    post_columns: PostColumns,
    context: QueryContext,
    rows: Ids,
    local_indices: Ids,
    peer_weights: Floats,
    counts: Floats,
) -> Floats:
    """Add to `counts`, which is by local index, and return each column's total."""
    authors, times, (offsets, mention_ids) = post_columns.authors, post_columns.times, post_columns.mentions
    totals, increments = np.zeros(COUNT_COLUMNS, np.float32), np.zeros(COUNT_COLUMNS, np.float32)
    for row in rows:
        age, author, start, end = max(context.time - times[row], 0.0), authors[row], offsets[row], offsets[row + 1]
        months_decay, days_decay = compute_decay(age, 10_000_000.0), compute_decay(age, 400_000.0)
        local_index = local_indices[author]
        for column, increment in enumerate((np.float32(1), np.float32(months_decay), np.float32(days_decay))):
            totals[column] += increment
            counts[local_index, column] += increment
        if end > start:
            mention_weight = 1 / np.sqrt(end - start)
            increments[MENTIONED], increments[MENTIONED_IN_MONTHS] = mention_weight, mention_weight * months_decay
            increments[MENTIONED_IN_DAYS] = mention_weight * days_decay
            increments[MENTIONED_BY_AUTHOR] = mention_weight * (months_decay + 0.2) * (author == context.author)
            increments[MENTIONED_BY_PEERS] = mention_weight * (months_decay + 0.2) * peer_weights[local_index]
            for column in range(MENTIONED, COUNT_COLUMNS):
                totals[column] += increments[column]
            for position in range(start, end):
                local_index = local_indices[mention_ids[position]]
                for column in range(MENTIONED, COUNT_COLUMNS):
                    counts[local_index, column] += increments[column]
    return totals
