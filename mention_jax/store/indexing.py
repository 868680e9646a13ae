"""Builds the base of the posting lists, and adds and deletes rows in time proportional to a post's length."""

import numpy as np

from mention_jax.errors import MentionError
from mention_jax.runtime.arrays import NO_IDS, Ids, Mask, ensure_capacity
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.runtime.progress import track_rows
from mention_jax.store import postings
from mention_jax.store.columns import PUBLIC, PostColumns
from mention_jax.store.postings import (
    BASE_LENGTH,
    BASE_START,
    CODE,
    DELETED_COUNT,
    DELTA_LENGTH,
    DELTA_START,
    KIND_COUNT,
    LAST_VISIT,
    SCOPE,
    PostIndex,
    encode_list,
    find_list,
    is_later,
)

LIST_COUNT, DELTA_ROW_COUNT, VISIT_COUNT = range(3)  # the entries of `PostIndex.counters`
_COUNT, _FILL, _APPEND, _DELETE = range(4)
_CHUNK_ROWS = 500_000
_MAX_ENTRIES = 2**31 - 1


def build_index(post_columns: PostColumns, row_count: int, id_count: int, is_listed: Mask, quiet: bool) -> PostIndex:
    """Index rows that are in time order, by a counting sort. Every key is below `id_count`."""
    lists, totals = np.zeros((64, 8), np.int32), np.zeros(KIND_COUNT * id_count + 1, np.int32)
    is_deleted = np.zeros(len(post_columns.times), np.bool_)
    index = PostIndex(lists, NO_IDS, NO_IDS, np.zeros(3, np.int64), totals, is_deleted, is_listed, post_columns)
    chunks = [range(start, min(start + _CHUNK_ROWS, row_count)) for start in range(0, row_count, _CHUNK_ROWS)]
    for rows in track_rows(chunks, "Counting", row_count, quiet):
        index = _update_index(index, rows, _COUNT)
    lengths = index.lists[:, BASE_LENGTH].astype(np.int64)
    if lengths.sum() > _MAX_ENTRIES:
        raise MentionError(f"the posts need {lengths.sum():,} index entries; the limit is {_MAX_ENTRIES:,}")
    index.lists[:, BASE_START], index.lists[:, BASE_LENGTH] = lengths.cumsum() - lengths, 0
    index = index._replace(base_rows=np.empty(lengths.sum(), np.int32))
    for rows in track_rows(chunks, "Indexing", row_count, quiet):
        index = _update_index(index, rows, _FILL)
    return index


def append_row(index: PostIndex, post_columns: PostColumns, row: int, id_count: int) -> PostIndex:
    """Insert the newest row of `post_columns` in the delta of each of its lists."""
    totals, is_deleted = (
        ensure_capacity(index.totals, KIND_COUNT * id_count + 1),
        ensure_capacity(index.is_deleted, row + 1),
    )
    return _update_index(
        index._replace(totals=totals, is_deleted=is_deleted, columns=post_columns), range(row, row + 1), _APPEND
    )


def delete_row(index: PostIndex, row: int) -> PostIndex:
    index.is_deleted[row] = True
    return _update_index(index, range(row, row + 1), _DELETE)


def _update_index(index: PostIndex, rows: range, operation: int) -> PostIndex:
    row = rows.start
    while True:
        row, delta_rows = _update_lists(index, row, rows.stop, operation)
        if row == rows.stop:
            return index._replace(delta_rows=delta_rows)
        index = index._replace(lists=_double_table(index.lists), delta_rows=delta_rows)


@compiled
def _double_table(lists: Ids) -> Ids:
    doubled = np.zeros((2 * len(lists), lists.shape[1]), np.int32)
    for entry in lists:
        bucket = find_list(doubled, np.int64(entry[SCOPE]), np.int64(entry[CODE]))
        for column in range(len(entry) if entry[CODE] else 0):
            doubled[bucket, column] = entry[column]
    return doubled


@inlined
def _list_codes(post_columns: PostColumns, row: int, codes: np.ndarray) -> tuple[int, int]:
    """Fill `codes`. Return the number that belong to the post's scope, and that number with those that are PUBLIC."""
    author, mentions, words = np.int64(post_columns.authors[row]), post_columns.mentions, post_columns.words
    first, end = mentions.offsets[row], mentions.offsets[row + 1]
    codes[0], codes[1] = encode_list(postings.BY_AUTHOR, author), encode_list(postings.ALL_POSTS, np.int64(0))
    codes[2] = encode_list(postings.BY_CHANNEL, np.int64(post_columns.channels[row]))
    codes[3], codes[4] = encode_list(postings.QUERIES_BY_AUTHOR, author), encode_list(postings.ALL_QUERIES, np.int64(0))
    count = 5 if end > first else 3
    for position in range(first, end):
        codes[count], count = encode_list(postings.BY_MENTION, np.int64(mentions.values[position])), count + 1
    for position in range(words.offsets[row], words.offsets[row + 1]):
        codes[count], count = encode_list(postings.BY_WORD, np.int64(words.values[position])), count + 1
    scoped_count = count
    for position in range(first - 1, end if post_columns.scopes[row] != PUBLIC else first - 1):
        user = author if position < first else np.int64(mentions.values[position])
        codes[count], count = encode_list(postings.PRIVATE_BY_USER, user), count + 1
    return scoped_count, count


@compiled
def _update_lists(index: PostIndex, first_row: int, end_row: int, operation: int) -> tuple[int, Ids]:
    """Apply `operation` to each row's lists. Return the row at which the table needs to grow, and the delta."""
    lists, counters, post_columns, delta_rows = index.lists, index.counters, index.columns, index.delta_rows
    mention_offsets, word_offsets, codes = (
        post_columns.mentions.offsets,
        post_columns.words.offsets,
        np.empty(0, np.int64),
    )
    for row in range(first_row, end_row):
        max_count = (
            6 + 2 * (mention_offsets[row + 1] - mention_offsets[row]) + word_offsets[row + 1] - word_offsets[row]
        )
        if 2 * (counters[LIST_COUNT] + max_count) > len(lists):
            return row, delta_rows
        if max_count > len(codes):
            codes = np.empty(2 * max_count, np.int64)
        scoped_count, count = _list_codes(post_columns, row, codes)
        counters[VISIT_COUNT] += 1
        for position in range(count):
            scope, code = np.int64(post_columns.scopes[row]) * (position < scoped_count), codes[position]
            bucket = find_list(lists, scope, code)
            if lists[bucket, LAST_VISIT] == counters[VISIT_COUNT]:  # a repeated word
                continue
            counters[LIST_COUNT] += lists[bucket, CODE] == 0
            lists[bucket, SCOPE], lists[bucket, CODE], lists[bucket, LAST_VISIT] = scope, code, counters[VISIT_COUNT]
            if operation == _FILL:
                index.base_rows[lists[bucket, BASE_START] + lists[bucket, BASE_LENGTH]] = row
            else:
                index.totals[code] += -1 if operation == _DELETE else 1
            if operation == _APPEND:
                delta_rows = _insert_row(
                    lists[bucket], delta_rows, counters, post_columns.times, post_columns.ordinals, row
                )
            else:
                lists[bucket, DELETED_COUNT if operation == _DELETE else BASE_LENGTH] += 1
    return end_row, delta_rows


@compiled
def _insert_row(entry: Ids, delta_rows: Ids, counters: np.ndarray, times: np.ndarray, ordinals: Ids, row: int) -> Ids:
    """A list's capacity is a power of two. A full list moves to the end of `delta_rows`, which may be reallocated."""
    start, length, end = entry[DELTA_START], entry[DELTA_LENGTH], counters[DELTA_ROW_COUNT]
    if length & (length - 1) == 0:
        counters[DELTA_ROW_COUNT] += max(2 * length, 1)
        if counters[DELTA_ROW_COUNT] > len(delta_rows):
            old_rows, delta_rows = delta_rows, np.empty(2 * counters[DELTA_ROW_COUNT], np.int32)
            for position in range(end):
                delta_rows[position] = old_rows[position]
        for offset in range(length):
            delta_rows[end + offset] = delta_rows[start + offset]
        start = entry[DELTA_START] = end
    position = start + length
    while position > start and is_later(times, ordinals, delta_rows[position - 1], row):
        delta_rows[position], position = delta_rows[position - 1], position - 1
    delta_rows[position], entry[DELTA_LENGTH] = row, length + 1
    return delta_rows
