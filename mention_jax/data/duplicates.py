"""Find the posts that share an id, by sorting 64-bit hashes instead of holding all ids in a hash table."""

from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mention_jax.data.large_tables import BATCH_ROWS, Rows, take_rows
from mention_jax.errors import MentionError
from mention_jax.runtime.mapped_tables import iterate_chunks

_COMPARED_COLUMNS = ("id", "author", "time", "text")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BYTE_MASKS = np.array([(1 << 8 * byte_count) - 1 for byte_count in range(9)], np.uint64)


def find_redundant_rows(posts: pa.Table) -> Rows:
    """Return the rows of all but one copy of each post. The first private copy is kept, or else the first copy."""
    for seed in count():
        chunks = iterate_chunks(posts.select(["id"]), BATCH_ROWS)
        rows, group_starts = group_equal_keys(
            np.concatenate([_hash_strings(chunk["id"].combine_chunks(), seed) for chunk in chunks])
        )
        if not len(rows):
            return rows
        rows = rows[np.lexsort((~posts["private"].to_numpy()[rows], group_starts))]
        redundant = np.flatnonzero(group_starts != np.arange(len(rows)))
        redundant = redundant[np.argsort(rows[redundant])]
        if _compare_copies(posts, rows[redundant], rows[group_starts[redundant]]):
            break
    return rows[redundant]


def group_equal_keys(keys: np.ndarray, *secondary_keys: np.ndarray) -> tuple[Rows, Rows]:
    """Return the rows whose value in `keys` is repeated, and for each the index at which its group starts among them.

    A group has the rows that are equal in `keys` and in all `secondary_keys`, in ascending order.
    """
    ascending = np.sort(keys)
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    del ascending
    if not len(repeated):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    rows = np.flatnonzero(repeated.take(np.searchsorted(repeated, keys), mode="clip") == keys)
    rows = rows[np.lexsort([column[rows] for column in (*secondary_keys, keys)])]
    is_start = np.r_[True, np.any([np.diff(column[rows]) != 0 for column in (keys, *secondary_keys)], axis=0)]
    return rows, np.maximum.accumulate(np.arange(len(rows)) * is_start)


def _compare_copies(posts: pa.Table, rows: Rows, kept_rows: Rows) -> bool:
    """Return whether the ids are pairwise equal; if not, two hashes collide. Raise if two copies differ."""
    copies, kept = (take_rows(posts.select(_COMPARED_COLUMNS), indices) for indices in (rows, kept_rows))
    for copy_chunk, kept_chunk in zip(
        iterate_chunks(copies, BATCH_ROWS), iterate_chunks(kept, BATCH_ROWS), strict=True
    ):
        for name in _COMPARED_COLUMNS:
            if conflicting_ids := copy_chunk["id"].filter(pc.not_equal(copy_chunk[name], kept_chunk[name])):
                if name == "id":
                    return False
                raise MentionError(f"two posts share the id {conflicting_ids[0].as_py()!r} but differ in {name}")
    return True


def _hash_strings(strings: pa.StringArray, seed: int) -> NDArray[np.uint64]:
    """Hash all strings at once, 8 bytes at a time."""
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset)
    content = data[int(offsets[0]) : int(offsets[-1])].to_pybytes() + bytes(8)
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))  # the word at each byte offset
    starts, lengths, rows = offsets[:-1] - offsets[0], np.diff(offsets), np.arange(len(strings))
    hashes = (lengths.astype(np.uint64) + np.uint64(seed << 32)) * _MULTIPLIER
    while len(rows):
        mixed = (hashes[rows] ^ (words[starts] & _BYTE_MASKS[np.minimum(lengths, 8)])) * _MULTIPLIER
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _MULTIPLIER
        hashes[rows] = mixed ^ (mixed >> np.uint64(29))
        is_longer = lengths > 8
        starts, lengths, rows = starts[is_longer] + 8, lengths[is_longer] - 8, rows[is_longer]
    return hashes
