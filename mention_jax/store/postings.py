"""Posting lists, and the only functions through which features read them.

A list belongs to a scope, a kind and a key, and holds rows in time order. It has a part in the immutable base and a
part in the delta, and a bitmap marks deleted rows. A read merges the lists of the scopes that its query can see, so
no feature can count a private post of another channel.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mention_jax.runtime.arrays import Ids, Mask, Offsets
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.columns import PUBLIC, PostColumns
from mention_jax.store.context import NO_CUTOFF, QueryContext

# The kinds of list. The key is a user, a channel, a word, or 0 for ALL_POSTS and ALL_QUERIES. A query is a post that
# mentions someone. PRIVATE_BY_USER lists the private posts that a user wrote or is mentioned in, for deletion only.
# They are NumPy integers, since Numba compiles a function again for each Python literal.
KIND_COUNT = 8
_KINDS: Any = np.arange(KIND_COUNT)
BY_AUTHOR, QUERIES_BY_AUTHOR, BY_MENTION, BY_CHANNEL, BY_WORD, ALL_POSTS, ALL_QUERIES, PRIVATE_BY_USER = _KINDS
# The columns of `PostIndex.lists`. CODE is from `encode_list`, and 0 marks an empty bucket.
SCOPE, CODE, BASE_START, BASE_LENGTH, DELTA_START, DELTA_LENGTH, DELETED_COUNT, LAST_VISIT = range(8)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_AFTER_ALL_POSTS = 1e300


class PostIndex(NamedTuple):
    """A cutoff row applies only to a compact history, whose rows are all in the base and in time order."""

    lists: Ids  # [buckets, 8]: an open-addressing hash table, at most half full
    base_rows: Ids
    delta_rows: Ids
    counters: Offsets  # see `indexing`
    totals: Ids  # by code: the length of that list summed over all scopes
    is_deleted: Mask  # by row
    is_listed: Mask  # by user: they have a public profile
    columns: PostColumns


@inlined
def encode_list(kind: int, key: int) -> int:
    return KIND_COUNT * key + kind + 1


@inlined
def find_list(lists: Ids, scope: int, code: int) -> int:
    """Return the list's bucket, or the empty one where it belongs, whose lengths are 0."""
    digest = (np.uint64(scope) << np.uint64(32) | np.uint64(code)) * _HASH_MULTIPLIER
    bucket = np.int64(digest >> np.uint64(33)) & (len(lists) - 1)
    while lists[bucket, CODE] != 0 and (lists[bucket, CODE] != code or lists[bucket, SCOPE] != scope):
        bucket = (bucket + 1) & (len(lists) - 1)
    return bucket  # type: ignore[return-value]


@inlined
def _count_base_rows(index: PostIndex, bucket: int, cutoff_row: int) -> int:
    start, low, high = index.lists[bucket, BASE_START], 0, np.int64(index.lists[bucket, BASE_LENGTH])
    while low < high and cutoff_row != NO_CUTOFF:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if index.base_rows[start + middle] < cutoff_row else (low, middle)  # type: ignore[assignment]
    return high  # type: ignore[return-value]


@inlined
def count_scope_rows(index: PostIndex, scope: int, code: int, cutoff_row: int) -> int:
    bucket = find_list(index.lists, scope, code)
    changes = index.lists[bucket, DELTA_LENGTH] - index.lists[bucket, DELETED_COUNT]
    return _count_base_rows(index, bucket, cutoff_row) + changes


@inlined
def count_rows(index: PostIndex, context: QueryContext, kind: int, key: int, cutoff_row: int) -> int:
    """Return the number of the list's rows below `cutoff_row` that the query can see."""
    count = 0
    for position, scope in enumerate((np.int64(PUBLIC), context.channel_scope, context.author_scope)):
        if position == 0 or scope != PUBLIC:
            count += count_scope_rows(index, scope, encode_list(kind, np.int64(key)), cutoff_row)
    return count


@compiled
def count_rows_by_key(index: PostIndex, context: QueryContext, kind: int, keys: Ids, cutoff_row: int) -> Ids:
    counts = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        counts[position] = count_rows(index, context, kind, key, cutoff_row)
    return counts


@partial(compiled, inline="always")
def get_rows(index: PostIndex, context: QueryContext, kind: int, key: int, cutoff_row: int, limit: int) -> Ids:
    """Return the newest `limit` of the rows that `count_rows` counts, oldest first. Do not modify the result."""
    return _get_rows(index, context, encode_list(kind, np.int64(key)), np.int64(cutoff_row), np.int64(limit))


@compiled
def _get_rows(index: PostIndex, context: QueryContext, code: int, cutoff_row: int, limit: int) -> Ids:
    rows = index.base_rows[:0]
    for position, scope in enumerate((np.int64(PUBLIC), context.channel_scope, context.author_scope)):
        if position == 0 or scope != PUBLIC:
            bucket = find_list(index.lists, scope, code)
            start, delta_start = index.lists[bucket, BASE_START], index.lists[bucket, DELTA_START]
            added = index.base_rows[start : start + _count_base_rows(index, bucket, cutoff_row)]
            if index.lists[bucket, DELTA_LENGTH] or index.lists[bucket, DELETED_COUNT]:
                delta = index.delta_rows[delta_start : delta_start + index.lists[bucket, DELTA_LENGTH]]
                added = _merge_rows(index.columns.times, index.columns.ordinals, index.is_deleted, added, delta, limit)
            if not len(rows):
                rows = added[max(len(added) - limit, 0) :]
            elif len(added):
                rows = _merge_rows(index.columns.times, index.columns.ordinals, index.is_deleted, rows, added, limit)
    return rows


@inlined
def is_later(times: np.ndarray, ordinals: Ids, row: int, other_row: int) -> bool:
    return times[row] > times[other_row] or (times[row] == times[other_row] and ordinals[row] > ordinals[other_row])


@compiled
def _merge_rows(times: np.ndarray, ordinals: Ids, is_deleted: Mask, left: Ids, right: Ids, limit: int) -> Ids:
    """Return the newest `limit` rows of two lists, without deleted ones."""
    merged = np.empty(min(limit, len(left) + len(right)), np.int32)
    position, left_end, right_end = len(merged), len(left), len(right)
    while position and left_end + right_end:
        if not right_end or (left_end and is_later(times, ordinals, left[left_end - 1], right[right_end - 1])):
            row, left_end = left[left_end - 1], left_end - 1
        else:
            row, right_end = right[right_end - 1], right_end - 1
        merged[position - 1] = row
        position -= not is_deleted[row]
    return merged[position:]


@inlined
def find_first_appearance(index: PostIndex, context: QueryContext, user: int, cutoff_row: int) -> tuple[float, int]:
    """Return a sort key for when the query first sees `user`. Its time is infinite if the query cannot see them.

    Ties between users are broken by this key and not by id, since private and deleted posts have an effect on ids.
    """
    post_columns, first_row = index.columns, -1
    for position, scope in enumerate((np.int64(PUBLIC), context.channel_scope, context.author_scope)):
        for part in range(4 if position == 0 or scope != PUBLIC else 0):
            bucket = find_list(index.lists, scope, encode_list(BY_AUTHOR if part < 2 else BY_MENTION, np.int64(user)))
            rows, column = (index.delta_rows, DELTA_START) if part % 2 else (index.base_rows, BASE_START)
            for offset in range(index.lists[bucket, column + 1]):
                row = rows[index.lists[bucket, column] + offset]
                if not index.is_deleted[row]:
                    is_first = first_row < 0 or is_later(post_columns.times, post_columns.ordinals, first_row, row)
                    first_row = row if is_first and row < cutoff_row else first_row
                    break
    if first_row < 0:
        is_listed = cutoff_row == NO_CUTOFF and user < len(index.is_listed) and index.is_listed[user]
        return _AFTER_ALL_POSTS if is_listed else np.inf, np.int64(user)  # type: ignore[return-value]
    order, start = np.int64(post_columns.ordinals[first_row]) << 32, post_columns.mentions.offsets[first_row]
    for position in range(start, post_columns.mentions.offsets[first_row + 1]):
        order += (position - start + 1) * (post_columns.mentions.values[position] == user)
    return post_columns.times[first_row], order  # type: ignore[return-value]


@inlined
def is_user_visible(index: PostIndex, context: QueryContext, user: int, cutoff_row: int) -> bool:
    return find_first_appearance(index, context, np.int64(user), cutoff_row)[0] < np.inf


@compiled
def find_visible_users(index: PostIndex, context: QueryContext, users: Ids, cutoff_row: int) -> Mask:
    is_visible = np.empty(len(users), np.bool_)
    for position, user in enumerate(users):
        is_visible[position] = is_user_visible(index, context, user, cutoff_row)
    return is_visible
