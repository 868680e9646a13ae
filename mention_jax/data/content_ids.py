"""Ids that derive from a post's content. Saved models and journals hold them, so the hash must never change."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mention_jax.data.duplicates import group_equal_keys
from mention_jax.data.large_tables import BATCH_ROWS, filter_rows, set_column
from mention_jax.runtime.mapped_tables import iterate_chunks, spool_tables
from mention_jax.text.mentions import normalize_handle

_DIGEST = np.dtype([("high", "<u8"), ("low", "<u4")])
_CONTENT_COLUMNS = ["author", "time", "text", "channel"]
_SEPARATOR = pa.scalar(":", pa.large_string())


def compute_content_ids(posts: pa.Table) -> pa.Array:
    """Return a 96-bit hash of each post's normalized author, time, text and channel, as 24 hexadecimal digits.

    `posts` has the columns of a finished corpus. Later posts with the same content get the suffixes -2, -3 and so on.
    """
    if not posts.num_rows:
        return pa.array([], pa.string())
    return _build_id_column(_number_copies(digests := _hash_posts(posts))[1], digests).combine_chunks()


def assign_content_ids(posts: pa.Table) -> pa.Table:
    """Replace the null ids with content ids. Such posts with equal content are all private if one of them is."""
    if not posts["id"].null_count:
        return posts
    is_missing = pc.is_null(posts["id"])
    is_complete = posts["id"].null_count == posts.num_rows
    unnamed = posts if is_complete else filter_rows(posts.select([*_CONTENT_COLUMNS, "private"]), is_missing)
    first_rows, copy_numbers = _number_copies(digests := _hash_posts(unnamed))
    ids, is_private = _build_id_column(copy_numbers, digests), unnamed["private"].to_numpy().copy()
    is_private[first_rows[is_private]] = True
    private, missing_mask = posts["private"].to_numpy().copy(), is_missing.to_numpy()
    private[missing_mask] = is_private[first_rows]
    if not is_complete:
        ids = _merge_ids(posts["id"], ids, missing_mask)
    return set_column(set_column(posts, "id", ids), "private", pa.array(private))


def _merge_ids(ids: pa.ChunkedArray, content_ids: pa.ChunkedArray, is_missing: NDArray[np.bool_]) -> pa.ChunkedArray:
    """Fill the nulls of `ids` without copying. They form few runs, since a file has either all its ids or none."""
    chunks, start, used_count = [], 0, 0
    for end in [*(np.flatnonzero(np.diff(is_missing)) + 1).tolist(), len(ids)]:
        chunks += (content_ids.slice(used_count, end - start) if is_missing[start] else ids[start:end]).chunks
        start, used_count = end, used_count + (end - start) * bool(is_missing[start])
    return pa.chunked_array(chunks, pa.string())


def _hash_posts(posts: pa.Table) -> NDArray[np.void]:
    digests, create_hash = bytearray(), blake2b(digest_size=_DIGEST.itemsize).copy
    for chunk in iterate_chunks(posts.select(_CONTENT_COLUMNS), BATCH_ROWS):
        authors = chunk["author"].combine_chunks().dictionary_encode()
        keys = pa.array(map(normalize_handle, authors.dictionary.to_pylist()), pa.string()).take(authors.indices)
        channels = chunk["channel"].fill_null("")
        lengths = (pc.binary_length(keys), pc.binary_length(channels))  # a name may contain the separator
        fields = (chunk["time"].cast(pa.int64()), *lengths, keys, channels, chunk["text"])
        contents = pc.binary_join_element_wise(*(field.cast(pa.large_string()) for field in fields), _SEPARATOR)
        for content in contents.cast(pa.large_binary()).to_numpy().tolist():
            state = create_hash()
            state.update(content)
            digests += state.digest()
    return np.frombuffer(digests, _DIGEST)


def _number_copies(digests: NDArray[np.void]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return for each row the first row with the same digest, and its number among those rows, from 1."""
    first_rows, copy_numbers = np.arange(len(digests), dtype=np.int32), np.ones(len(digests), np.int32)
    rows, group_starts = group_equal_keys(digests["high"], digests["low"])
    first_rows[rows], copy_numbers[rows] = rows[group_starts], np.arange(len(rows)) - group_starts + 1
    return first_rows, copy_numbers


def _build_id_column(copy_numbers: NDArray[np.int32], digests: NDArray[np.void]) -> pa.ChunkedArray:
    chunks = (slice(start, start + BATCH_ROWS) for start in range(0, len(digests), BATCH_ROWS))
    return spool_tables(pa.table({"id": _format_ids(copy_numbers[rows], digests[rows])}) for rows in chunks)["id"]


def _format_ids(copy_numbers: NDArray[np.int32], digests: NDArray[np.void]) -> pa.Array:
    offsets = np.arange(len(digests) + 1, dtype=np.int32) * 2 * _DIGEST.itemsize
    ids = pa.StringArray.from_buffers(
        len(digests), pa.py_buffer(offsets), pa.py_buffer(digests.tobytes().hex().encode())
    )
    if copy_numbers.max() == 1:
        return ids
    return pc.if_else(copy_numbers > 1, pc.binary_join_element_wise(ids, pc.cast(copy_numbers, pa.string()), "-"), ids)
