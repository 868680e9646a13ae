"""Arrays that grow in constant amortized time, and the names of their types."""

from collections.abc import Iterable, Sequence, Sized
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mention_jax.runtime.jit import compiled

Ids = NDArray[np.int32]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Offsets = NDArray[np.int64]
NO_IDS: Ids = np.zeros(0, np.int32)


def ensure_capacity(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Return the array itself if it has `length` rows, else a longer copy that ends in zeros."""
    if length <= len(array):
        return array
    grown = np.zeros((max(length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def count_spare(length: int) -> int:
    """Return the spare capacity that lets an array of `length` take many appends before it is copied."""
    return length // 16 + 256


def allocate_with_spare(length: int, dtype: Any) -> NDArray[Any]:
    return np.zeros(length + count_spare(length), dtype)


def set_entry(array: NDArray[Any], position: int, value: Any) -> NDArray[Any]:
    array = ensure_capacity(array, position + 1)
    array[position] = value
    return array


def compute_offsets(rows: Iterable[Sized]) -> Offsets:
    return np.array([0, *accumulate(map(len, rows))], np.int64)


class Ragged(NamedTuple):
    """A list of ids for each post: `values[offsets[row] : offsets[row + 1]]`. Either array may have spare capacity."""

    offsets: Offsets
    values: Ids

    @classmethod
    def from_arrow(cls, lists: pa.ChunkedArray) -> "Ragged":
        array = lists.cast(pa.large_list(pa.int32())).combine_chunks()
        offsets = array.offsets.to_numpy()
        return cls(offsets - offsets[0], np.array(array.flatten(), np.int32))

    @classmethod
    def from_rows(cls, rows: Sequence[Ids]) -> "Ragged":
        return cls(compute_offsets(rows), np.concatenate([NO_IDS, *rows]))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(lengths.cumsum(), np.concatenate([part.values for part in parts]))

    @classmethod
    def create_empty(cls, row_count: int) -> "Ragged":
        return cls(np.zeros(row_count + 1, np.int64), NO_IDS)

    @classmethod
    def from_scalars(cls, values: Ids) -> "Ragged":
        return cls(np.arange(len(values) + 1), values)

    def to_arrow(self, count: int) -> pa.Array:
        return pa.LargeListArray.from_arrays(self.offsets[: count + 1], self.values[: self.offsets[count]])

    def get_row(self, row: int) -> Ids:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def get_lengths(self, rows: Ids) -> NDArray[np.int64]:
        return self.offsets[rows + 1] - self.offsets[rows]

    def take(self, rows: np.ndarray) -> "Ragged":
        return _take_rows(self, rows.astype(np.int64, copy=False))

    def filter(self, keep_mask: Mask) -> "Ragged":
        """Keep some of the values. The arrays must have no spare capacity."""
        return Ragged(np.append(0, keep_mask.cumsum())[self.offsets], self.values[keep_mask])

    def get_pairs(self, rows: Ids) -> tuple[Ids, Ids]:
        """Return every id of these rows, with the position in `rows` that it belongs to."""
        taken = self.take(rows)
        return taken.get_row_indices(), taken.values

    def get_row_indices(self) -> Ids:
        """Return the row of each value. The arrays must have no spare capacity."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def append_row(self, row: int, ids: Sequence[int]) -> "Ragged":
        """Append `row`, which follows the last one, in place where there is capacity."""
        start, end = self.offsets[row], self.offsets[row] + len(ids)
        values = ensure_capacity(self.values, end)
        values[start:end] = ids
        return Ragged(set_entry(self.offsets, row + 1, end), values)


@compiled
def get_row(lists: Ragged, row: int) -> Ids:
    """Return `Ragged.get_row` in compiled code."""
    return lists.values[lists.offsets[row] : lists.offsets[row + 1]]


@compiled
def _take_rows(lists: Ragged, rows: Offsets) -> Ragged:
    offsets = np.zeros(len(rows) + 1, np.int64)
    for index, row in enumerate(rows):
        offsets[index + 1] = offsets[index] + lists.offsets[row + 1] - lists.offsets[row]
    values = np.empty(offsets[-1], np.int32)
    for index, row in enumerate(rows):
        for offset in range(offsets[index + 1] - offsets[index]):
            values[offsets[index] + offset] = lists.values[lists.offsets[row] + offset]
    return Ragged(offsets, values)
