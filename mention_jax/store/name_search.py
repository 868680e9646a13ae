"""Compiled searches in users' names: by a prefix of any segment, and by a substring."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mention_jax.runtime.arrays import Ids
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.text.columns import Bytes, Spans

Entries = NDArray[np.int64]  # sorted; a code of four bytes in the high half, and a user id in the low half
CODE_LENGTH = 4
_SPACE, _LINE_FEED = ord(" "), ord("\n")


class NameTable(NamedTuple):
    """A UTF-8 text for each user, and an index of it. The index keeps entries of replaced texts, so verify a match."""

    data: Bytes
    spans: Spans  # by user: the start and end of their text in `data`
    base_entries: Entries
    delta_entries: Entries


@inlined
def _is_separator(byte: int) -> bool:
    """Return whether `byte` is a space or ASCII punctuation, which a prefix may leave out."""
    is_alphanumeric = ((byte >= ord("a")) & (byte <= ord("z"))) | ((byte >= ord("0")) & (byte <= ord("9")))
    return (byte >= _SPACE) & (byte < 0x80) & (not is_alphanumeric)


@inlined
def _starts_segment(data: Bytes, start: int, position: int) -> bool:
    previous = data[max(position - 1, start)]
    return (position == start) | (previous == _LINE_FEED) | _is_separator(previous)


@inlined
def _encode_bytes(data: Bytes, start: int, end: int, skips_separators: bool) -> tuple[int, int]:
    """Return the lowest and highest entry whose code starts with the first bytes of `data[start:end]`."""
    code, length = 0, 0
    while start < end and length < CODE_LENGTH and data[start] != _LINE_FEED:
        if not (skips_separators and _is_separator(data[start])):
            code, length = code << 8 | np.int64(data[start]), length + 1  # type: ignore[assignment]
        start += 1
    shift = 8 * (CODE_LENGTH - length)
    return (code << shift) << 32, (((code + 1 << shift) - 1) << 32) + 0xFFFF_FFFF


@compiled
def list_prefix_entries(data: Bytes, spans: Spans, users: Ids) -> Entries:
    """Return an unsorted entry for each segment of the users' folded names."""
    entries, count = np.empty(len(data), np.int64), 0
    for index, user in enumerate(users):
        start, end = spans[index]
        for position in range(start, end):
            if data[position] > _SPACE and _starts_segment(data, start, position):
                entries[count] = _encode_bytes(data, position, end, True)[0] + user
                count += 1
    return entries[:count]


@compiled
def list_substring_entries(data: Bytes, spans: Spans, users: Ids) -> Entries:
    """Return an unsorted entry for each four bytes of the users' names, and one for the first three of each word."""
    entries, count = np.empty(len(data) * 2, np.int64), 0
    for index, user in enumerate(users):
        start, end = spans[index]
        for position in range(start, end - 1):
            if position + CODE_LENGTH <= end:
                entries[count] = _encode_bytes(data, position, end, False)[0] + user
                count += 1
            if _starts_word(data, start, position):
                entries[count] = _encode_bytes(data, position, min(position + 3, end), False)[0] + user
                count += 1
    return entries[:count]


@inlined
def _starts_word(data: Bytes, start: int, position: int) -> bool:
    return position == start or (data[position - 1] < 0x80 and not ord("a") <= data[position - 1] <= ord("z"))


@compiled
def find_entries(table: NameTable, text: Bytes, is_prefix: bool) -> tuple[Entries, Entries]:
    """Return the base's and the delta's entries for the first bytes of `text`, which is a prefix or a token."""
    low, high = _encode_bytes(text, 0, len(text), is_prefix)
    base, delta, high = table.base_entries, table.delta_entries, high if is_prefix else low + 0xFFFF_FFFF
    if low == 0 and high == -1:  # a prefix of separators alone
        return base, delta
    return (
        base[_count_below(base, low) : _count_below(base, high)],
        delta[_count_below(delta, low) : _count_below(delta, high)],
    )


@inlined
def _count_below(entries: Entries, bound: int) -> int:
    low, high = 0, len(entries)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if entries[middle] < bound else (low, middle)
    return low


@compiled
def matches_prefix(data: Bytes, start: int, end: int, prefix: Bytes) -> bool:
    """Return whether the folded names `data[start:end]` have the folded `prefix` at the start of a segment."""
    for first in range(start, end):
        if data[first] == prefix[0] and _starts_segment(data, start, first):
            position, matched = first, 0
            while matched < len(prefix) and position < end:
                if data[position] == prefix[matched] or (prefix[matched] == _SPACE and _is_separator(data[position])):
                    matched += 1
                elif not _is_separator(data[position]):
                    break
                position += 1
            if matched == len(prefix):
                return True
    return False


@compiled
def find_substring(data: Bytes, start: int, end: int, token: Bytes) -> int:
    """Return the first position of `token` in `data[start:end]`, or -1.

    A token of three bytes must start a word, and one of two bytes must be the last word.
    """
    for first in range(max(start, end - 2) if len(token) == 2 else start, end - len(token) + 1):
        if len(token) >= CODE_LENGTH or _starts_word(data, start, first):
            length = 0
            while length < len(token) and data[first + length] == token[length]:
                length += 1
            if length == len(token):
                return first
    return -1
