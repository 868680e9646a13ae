"""A state directory: a compact history in files that can be mapped, and a model's weights."""

import json
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
import pyarrow as pa

from mention_jax.data.corpus import BATCH_ROWS
from mention_jax.data.directory import Directory
from mention_jax.models.base import Weights
from mention_jax.persistence.manifest import Manifest
from mention_jax.persistence.migrations import migrate_posts, migrate_weights
from mention_jax.runtime.arrays import NO_IDS, Ragged, count_spare
from mention_jax.runtime.files import create_file, sync_directory
from mention_jax.runtime.mapped_tables import iterate_chunks, map_table
from mention_jax.store import postings
from mention_jax.store.catalog import Catalog
from mention_jax.store.columns import PostColumns
from mention_jax.store.history import RAW_SCHEMA, Base, History
from mention_jax.store.indexing import LIST_COUNT

_POSTS, _NAMES, _WEIGHTS = "posts.arrow", "names.json", "weights.npz"
_SCALAR_TYPES = {
    "times": "<f8",
    "ordinals": "<i4",
    "authors": "<i4",
    "channels": "<i4",
    "scopes": "<i4",
    "digests": "<u4",
}
_RAGGED_TYPES = {"mention_offsets": "<i8", "mentions": "<i4", "word_offsets": "<i8", "words": "<i4"}
_INDEX_TYPES = {"id_keys": "<u8", "lists": "<i4", "base_rows": "<i4", "counters": "<i8", "totals": "<i4"}
_ARRAY_TYPES = _SCALAR_TYPES | _RAGGED_TYPES | _INDEX_TYPES


def write_state(history: History, weights: Weights, directory: Path) -> dict[str, Any]:
    """Write a compact history to a new directory. Return the manifest's entries for its files."""
    directory.mkdir(0o700)
    with create_file(directory / _POSTS) as file, pa.ipc.new_file(file, RAW_SCHEMA) as writer:
        for chunk in iterate_chunks(history.base.raw_columns, BATCH_ROWS):
            writer.write_table(chunk.cast(RAW_SCHEMA).combine_chunks())
    user_directory = msgspec.structs.asdict(history.catalog.get_directory())
    names = {"users": history.users.names, "channels": history.channels.names, "words": history.words.names}
    with create_file(directory / _NAMES) as file:
        file.write(msgspec.json.encode(names | user_directory))
    with create_file(directory / _WEIGHTS) as file:
        np.savez(file, allow_pickle=False, **weights)
    for name, array in zip(_ARRAY_TYPES, _list_arrays(history), strict=True):
        # The spare capacity is a hole in the file. Appends land in private copies of its pages.
        shape = array.shape if name in ("lists", "counters") else (len(array) + count_spare(len(array)),)
        with create_file(directory / f"{name}.npy") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": _ARRAY_TYPES[name], "fortran_order": False, "shape": shape}
            )
            end = file.tell() + array.itemsize * int(np.prod(shape))
            file.write(array.astype(_ARRAY_TYPES[name], copy=False).data)
            file.truncate(end)
    sync_directory(directory)
    paths = sorted(directory.iterdir())
    return {
        "checksums": {path.name: _compute_checksum(path) for path in paths},
        "stamps": {path.name: _get_stamp(path) for path in paths},
    }


def read_state(directory: Path, manifest: Manifest, catalog: Catalog | None = None) -> tuple[History, Weights]:
    """Map the files. Their contents are verified unless they are untouched since they were written."""
    is_legacy = manifest["version"] < 3
    names = [_POSTS, _NAMES, _WEIGHTS, *(f"{name}.npy" for name in _ARRAY_TYPES if not is_legacy)]
    changed_names = [name for name in names if _get_stamp(directory / name) != manifest.get("stamps", {}).get(name)]
    for name in changed_names:
        if _compute_checksum(directory / name) != manifest["checksums"][name]:
            raise ValueError(f"{name} does not match its checksum")
    if catalog is None:
        stored = json.loads((directory / _NAMES).read_bytes())
        catalog = Catalog(stored["users"], stored["channels"], stored["words"])
        catalog.add_directory(msgspec.convert(stored, Directory))
    with (directory / _POSTS).open("rb") as file:
        posts = map_table(file)
    for chunk in iterate_chunks(posts, BATCH_ROWS) if changed_names else ():
        chunk.validate(full=True)
    with np.load(directory / _WEIGHTS, allow_pickle=False) as archive:
        weights = migrate_weights(manifest["version"], manifest["model"], dict(archive))
    if is_legacy:
        return migrate_posts(posts, catalog), weights
    arrays = {name: np.asarray(np.load(directory / f"{name}.npy", "c", allow_pickle=False)) for name in _ARRAY_TYPES}
    if changed_names:
        _check_bounds(arrays, posts, catalog)
    *scalars, mention_offsets, mentions, word_offsets, words, id_keys, lists, base_rows, counters, totals = (
        arrays.values()
    )
    post_columns = PostColumns._make((*scalars, Ragged(mention_offsets, mentions), Ragged(word_offsets, words)))
    masks = (np.zeros(len(post_columns.times), np.bool_), catalog.find_listed_users())
    index = postings.PostIndex(lists, base_rows, NO_IDS, counters, totals, *masks, post_columns)
    return History(Base(posts, id_keys[: len(posts)], index), catalog), weights


def _list_arrays(history: History) -> list[np.ndarray]:
    """Return the arrays of _ARRAY_TYPES, without spare capacity."""
    index, row_count = history.index, history.row_count
    arrays: list[Any] = [column[:row_count] for column in history.columns[: len(_SCALAR_TYPES)]]
    for lists in (history.columns.mentions, history.columns.words):
        arrays += [lists.offsets[: row_count + 1], lists.values[: lists.offsets[row_count]]]
    base_rows = index.base_rows[: index.lists[:, postings.BASE_LENGTH].sum(dtype=np.int64)]
    totals = index.totals[: postings.KIND_COUNT * history.catalog.count_ids() + 1]
    return [*arrays, history.base.id_keys, index.lists, base_rows, index.counters, totals]


def _check_bounds(arrays: dict[str, np.ndarray], posts: pa.Table, catalog: Catalog) -> None:
    """Compiled code checks no bounds, so no number in a file may point outside its array."""
    row_count, lists = len(posts), arrays["lists"]
    min_lengths = dict.fromkeys((*_SCALAR_TYPES, "id_keys", "mention_offsets", "word_offsets"), row_count + 1)
    min_lengths |= {"counters": 3, "totals": postings.KIND_COUNT * catalog.count_ids() + 1}
    for name, array in arrays.items():
        is_valid = array.dtype == _ARRAY_TYPES[name] and array.shape[1:] == (8,) * (name == "lists") and array.ndim
        if not (is_valid and len(array) >= min_lengths.get(name, 1)):
            raise ValueError(f"{name}.npy has the type {array.dtype} and the shape {array.shape}")
    lengths = lists[:, postings.BASE_LENGTH].astype(np.int64)
    list_count = np.count_nonzero(lists[:, postings.CODE])
    ranges = {  # each array's values, and their exclusive upper bound
        "authors": (arrays["authors"], len(catalog.users)),
        "mentions": (arrays["mentions"], len(catalog.users)),
        "channels": (arrays["channels"], len(catalog.channels)),
        "words": (arrays["words"], len(catalog.words)),
        "id_keys": (arrays["id_keys"].view("<u4")[::2], max(row_count, 1)),
        "base_rows": (arrays["base_rows"], max(row_count, 1)),
        "mention_offsets": (arrays["mention_offsets"], len(arrays["mentions"])),
        "word_offsets": (arrays["word_offsets"], len(arrays["words"])),
        "lists": (
            np.r_[lists[:, postings.BASE_START], lengths, lists[:, postings.BASE_START] + lengths],
            len(arrays["base_rows"]),
        ),
    }
    for name, (values, end) in ranges.items():
        is_sorted = not name.endswith("offsets") or (values[:row_count] <= values[1 : row_count + 1]).all()
        if not (is_sorted and 0 <= values.min() <= values.max() < end):
            raise ValueError(f"{name}.npy has a value out of range")
    is_table = len(lists).bit_count() == 1 and arrays["counters"][LIST_COUNT] == list_count <= len(lists) // 2
    has_delta = arrays["counters"][1] or lists[:, postings.DELTA_START : postings.LAST_VISIT].any()
    if not is_table or has_delta or posts.schema != RAW_SCHEMA:
        raise ValueError(f"lists.npy and {_POSTS} are not those of a compact history")


def _get_stamp(path: Path) -> list[int]:
    """Return what changes when a file is written, copied or unpacked. On POSIX, no call can set the change time."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = crc32(block, checksum)
    return checksum
