"""Columns of UTF-8 strings in Arrow's layout, as plain arrays that compiled code can read."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mention_jax.runtime.arrays import Ids, Offsets, Ragged, compute_offsets, ensure_capacity
from mention_jax.runtime.jit import compiled, inlined

T = TypeVar("T")
Bytes = NDArray[np.uint8]
Spans = NDArray[np.int64]  # [spans, 2]: start and end in a column's data; ascending, and each within one row
NOT_FOUND = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_NO_BYTES = np.zeros(0, np.uint8)


class StringColumn(NamedTuple):
    """String `index` is `data[offsets[index] : offsets[index + 1]]`.

    Both arrays are writable, because Numba compiles a function again for read-only arguments.
    """

    offsets: Offsets
    data: Bytes

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> "StringColumn":
        encoded = list(map(str.encode, strings))
        if not (data := bytearray().join(encoded)):
            return cls(np.zeros(len(encoded) + 1, np.int64), _NO_BYTES)
        return cls(compute_offsets(encoded), np.frombuffer(data, np.uint8))

    @classmethod
    def from_arrow(cls, strings: pa.Array | pa.ChunkedArray) -> "StringColumn":
        """Convert null to the empty string."""
        array = _combine_chunks(strings.cast(pa.large_string()).fill_null(""))
        if not len(array):
            return cls.from_strings(())
        _, offset_buffer, data = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
        return cls(offsets - offsets[0], np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]].copy())

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def to_arrow(self) -> pa.Array:
        return pa.LargeStringArray.from_buffers(self.size, pa.py_buffer(self.offsets), pa.py_buffer(self.data))

    def get_string(self, index: int) -> str:
        return str(self.data.data[self.offsets[index] : self.offsets[index + 1]], "utf-8")

    def get_strings(self, start: int = 0, end: int | None = None) -> list[str]:
        offsets = self.offsets[start : None if end is None else end + 1]
        data = self.data[offsets[0] : offsets[-1]].tobytes()
        return [data[first:last].decode() for first, last in pairwise((offsets - offsets[0]).tolist())]

    def take(self, indices: np.ndarray) -> "StringColumn":
        return _take_strings(self, indices.astype(np.int64, copy=False))

    def replace_rows(self, rows: np.ndarray, strings: Iterable[str]) -> "StringColumn":
        """Return a copy with `strings` at the ascending `rows`, which must not be empty strings."""
        spans = np.stack([self.offsets[rows], self.offsets[rows + 1]], axis=1)
        return replace_spans(self, spans, StringColumn.from_strings(strings), np.arange(len(rows)))


class StringLists(NamedTuple):
    """Row `index` holds the strings from `offsets[index]` to `offsets[index + 1]`."""

    offsets: Offsets
    strings: StringColumn

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[str]]) -> "StringLists":
        return cls(compute_offsets(lists), StringColumn.from_strings(chain.from_iterable(lists)))

    @classmethod
    def from_arrow(cls, lists: pa.Array | pa.ChunkedArray) -> "StringLists":
        """Convert null to the empty list."""
        array = _combine_chunks(lists)
        offsets = np.zeros(len(array) + 1, np.int64)
        np.cumsum(array.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
        return cls(offsets, StringColumn.from_arrow(array.flatten()))

    def get_rows(self) -> list[list[str]]:
        strings = self.strings.get_strings()
        return [strings[start:end] for start, end in pairwise(self.offsets.tolist())]

    def take(self, rows: np.ndarray) -> "StringLists":
        indices = Ragged(self.offsets, np.arange(self.strings.size, dtype=np.int32)).take(rows)
        return StringLists(indices.offsets, self.strings.take(indices.values))

    def get_row(self, index: int) -> list[str]:
        return self.strings.get_strings(self.offsets[index], self.offsets[index + 1])


class StringTable(NamedTuple):
    """An open-addressing hash table from a string to its index in `strings`, whose arrays may have spare capacity."""

    strings: StringColumn
    buckets: Ids  # an index or NOT_FOUND; the length is a power of two
    size: int

    @classmethod
    def create_empty(cls) -> "StringTable":
        return cls(StringColumn.from_strings(()), np.full(2, NOT_FOUND, np.int32), 0)

    def extend(self, strings: StringColumn) -> "StringTable":
        """Append strings in amortized constant time each. A repeated string keeps its first index."""
        size, byte_count = self.size + strings.size, self.strings.offsets[self.size]
        offsets = ensure_capacity(self.strings.offsets, size + 1)
        data = ensure_capacity(self.strings.data, byte_count + len(strings.data))
        offsets[self.size : size + 1], data[byte_count : byte_count + len(strings.data)] = (
            byte_count + strings.offsets,
            strings.data,
        )
        buckets, first_added = self.buckets, self.size
        if 2 * size > len(buckets):
            buckets, first_added = np.full(1 << (2 * size).bit_length(), NOT_FOUND, np.int32), 0
        table = StringTable(StringColumn(offsets, data), buckets, size)
        _insert_strings(table, first_added)
        return table


def map_distinct(function: Callable[[str], T], column: StringColumn) -> tuple[list[T], Offsets]:
    """Call `function` once for each distinct string. Return the results, and each row's index among them."""
    distinct, codes = _encode_dictionary(column)
    return list(map(function, distinct.get_strings())), codes


def transform_spans(function: Callable[[str], str], column: StringColumn, spans: Spans) -> StringColumn:
    """Replace the text of each span with `function(text)`, which runs once for each distinct text."""
    if not len(spans):
        return column
    results, codes = map_distinct(function, extract_spans(column.data, spans))
    return replace_spans(column, spans, StringColumn.from_strings(results), codes)


@inlined
def copy_bytes(source: Bytes, start: int, end: int, target: Bytes, position: int) -> int:
    """Copy `source[start:end]` to `target` at `position`, and return the position after it."""
    source, target = source[start:end], target[position:]
    for offset in range(len(source)):
        target[offset] = source[offset]
    return position + end - start


@inlined
def _load_word(data: Bytes, start: int, end: int) -> np.uint64:
    """Return the first 8 bytes of `data[start:end]` as one integer, padded with zeros."""
    word, first = np.uint64(0), np.uint64(start)
    if start + 8 > len(data):
        for offset in range(np.uint64(end - start)):
            word |= np.uint64(data[first + offset]) << np.uint64(8) * offset
        return word
    for offset in range(np.uint64(8)):  # compiles to one load
        word |= np.uint64(data[first + offset]) << np.uint64(8) * offset
    return word & (~np.uint64(0) >> np.uint64(8 * max(8 - end + start, 0)))


@inlined
def _compute_home_bucket(table: StringTable, data: Bytes, start: int, end: int) -> np.uint64:
    digest = np.uint64(0)
    for position in range(start, end, 8):
        digest = (digest ^ _load_word(data, position, end)) * _HASH_MULTIPLIER
        digest ^= digest >> np.uint64(32)
    return (digest * _HASH_MULTIPLIER >> np.uint64(32)) & np.uint64(len(table.buckets) - 1)


@inlined
def _equals_string(strings: StringColumn, index: int, data: Bytes, start: int, end: int) -> bool:
    stored_start, stored_end = strings.offsets[np.uint64(index)], strings.offsets[np.uint64(index + 1)]
    if stored_end - stored_start != end - start:
        return False
    for offset in range(0, end - start, 8):
        if _load_word(strings.data, stored_start + offset, stored_end) != _load_word(data, start + offset, end):
            return False
    return True


@inlined
def _find_bucket(table: StringTable, data: Bytes, start: int, end: int) -> np.uint64:
    """Return the bucket that holds `data[start:end]`, or the empty bucket where it belongs."""
    bucket, mask = _compute_home_bucket(table, data, start, end), np.uint64(len(table.buckets) - 1)
    while table.buckets[bucket] != NOT_FOUND and not _equals_string(
        table.strings, table.buckets[bucket], data, start, end
    ):
        bucket = (bucket + np.uint64(1)) & mask
    return bucket


@inlined
def find_string(table: StringTable, data: Bytes, start: int, end: int) -> int:
    """Return the index of `data[start:end]` in the table, or NOT_FOUND."""
    return table.buckets[_find_bucket(table, data, start, end)]


@compiled
def remove_string(table: StringTable, index: int) -> None:
    """Point the string's bucket at string 0, which keeps other strings' probe sequences whole."""
    offsets = table.strings.offsets
    table.buckets[_find_bucket(table, table.strings.data, offsets[index], offsets[index + 1])] = 0


@compiled
def find_strings(table: StringTable, column: StringColumn, default: int) -> tuple[Ids, int]:
    """Return each string's index in the table, or `default`, and the number of strings not found."""
    indices, missing_count = np.empty(len(column.offsets) - 1, np.int32), 0
    for row in range(len(indices)):  # a separate pass, so that its cache misses overlap
        indices[row] = table.buckets[
            _compute_home_bucket(table, column.data, column.offsets[row], column.offsets[row + 1])
        ]
    for row in range(len(indices)):
        index, start, end = indices[row], column.offsets[row], column.offsets[row + 1]
        if index != NOT_FOUND and not _equals_string(table.strings, index, column.data, start, end):
            index = find_string(table, column.data, start, end)
        indices[row] = default if index == NOT_FOUND else index
        missing_count += index == NOT_FOUND
    return indices, missing_count


@compiled
def extract_spans(data: Bytes, spans: Spans) -> StringColumn:
    offsets = np.zeros(len(spans) + 1, np.int64)
    for index in range(len(spans)):
        offsets[index + 1] = offsets[index] + spans[index, 1] - spans[index, 0]
    extracted = np.empty(offsets[-1], np.uint8)
    for index in range(len(spans)):
        copy_bytes(data, spans[index, 0], spans[index, 1], extracted, offsets[index])
    return StringColumn(offsets, extracted)


@compiled
def _take_strings(column: StringColumn, indices: Offsets) -> StringColumn:
    spans = np.empty((len(indices), 2), np.int64)
    for position, index in enumerate(indices):
        spans[position, 0], spans[position, 1] = column.offsets[index], column.offsets[index + 1]
    return extract_spans(column.data, spans)


@compiled
def replace_spans(column: StringColumn, spans: Spans, replacements: StringColumn, codes: Offsets) -> StringColumn:
    """Replace each non-empty span with the string of `replacements` at its entry of `codes`."""
    byte_count = len(column.data)
    for index, code in enumerate(codes):
        byte_count += replacements.offsets[code + 1] - replacements.offsets[code] - spans[index, 1] + spans[index, 0]
    offsets, data = np.zeros(len(column.offsets), np.int64), np.empty(byte_count, np.uint8)
    index = position = 0
    for row in range(len(offsets) - 1):
        start, end = column.offsets[row], column.offsets[row + 1]
        while index < len(spans) and spans[index, 0] < end:
            position = copy_bytes(column.data, start, spans[index, 0], data, position)
            first, last = replacements.offsets[codes[index]], replacements.offsets[codes[index] + 1]
            position = copy_bytes(replacements.data, first, last, data, position)
            start, index = spans[index, 1], index + 1
        position = copy_bytes(column.data, start, end, data, position)
        offsets[row + 1] = position
    return StringColumn(offsets, data)


@compiled
def join_lines(column: StringColumn) -> StringColumn:
    """Return the column with a line feed after each string."""
    offsets, data = column.offsets.copy(), np.empty(len(column.data) + len(column.offsets) - 1, np.uint8)
    for row in range(len(offsets) - 1):
        end = copy_bytes(column.data, column.offsets[row], column.offsets[row + 1], data, offsets[row])
        data[end], offsets[row + 1] = ord("\n"), end + 1
    return StringColumn(offsets, data)


@compiled
def _encode_dictionary(column: StringColumn) -> tuple[StringColumn, Offsets]:
    row_count, bucket_count = len(column.offsets) - 1, 2
    while bucket_count < 2 * row_count:
        bucket_count *= 2
    distinct = StringColumn(np.zeros(row_count + 1, np.int64), np.empty(len(column.data), np.uint8))
    table = StringTable(distinct, np.full(bucket_count, NOT_FOUND, np.int32), 0)
    codes, size = np.empty(row_count, np.int64), 0
    for row in range(row_count):
        start, end = column.offsets[row], column.offsets[row + 1]
        bucket = _find_bucket(table, column.data, start, end)
        if table.buckets[bucket] == NOT_FOUND:
            distinct.offsets[size + 1] = copy_bytes(column.data, start, end, distinct.data, distinct.offsets[size])
            table.buckets[bucket] = size
            size += 1
        codes[row] = table.buckets[bucket]
    return StringColumn(distinct.offsets[: size + 1], distinct.data), codes


@compiled
def _insert_strings(table: StringTable, first_index: int) -> None:
    offsets = table.strings.offsets
    for index in range(first_index, table.size):
        bucket = _find_bucket(table, table.strings.data, offsets[index], offsets[index + 1])
        if table.buckets[bucket] == NOT_FOUND:
            table.buckets[bucket] = index


def _combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
