"""Merges a history's base, delta and deletions into a new base, or into a table of posts. Ids do not change."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.corpus import BATCH_ROWS, SCHEMA
from mention_jax.runtime.mapped_tables import iterate_chunks, release_pages, spool_tables
from mention_jax.store.building import concatenate_columns, index_posts
from mention_jax.store.catalog import Catalog
from mention_jax.store.columns import PUBLIC, PostColumns
from mention_jax.store.history import RAW_SCHEMA, History

_SEARCH_PREFIX_LENGTH = 8  # long enough to filter out most texts, while thousands of handles fit in one pattern


def compact_history(history: History) -> History:
    """Return a history without deleted text. It shares the catalog, so only one of the two may be changed later."""
    return history if history.is_compact else select_rows(history, sort_rows(history), history.catalog)


def copy_history(history: History, max_row_count: int | None = None) -> History:
    """Return an independent copy of all posts, or of those in the first rows."""
    rows = sort_rows(history) if max_row_count is None else np.arange(min(max_row_count, len(history.base.id_keys)))
    return select_rows(history, rows[~history.index.is_deleted[rows]], history.catalog.copy())


def select_public_posts(history: History) -> History:
    rows = sort_rows(history)
    user_count = max(
        history.count_public_users(history.row_count), 1 + np.flatnonzero(history.index.is_listed).max(initial=0)
    )
    return select_rows(history, rows[history.columns.scopes[rows] == PUBLIC], history.catalog.copy(user_count))


def select_rows(history: History, rows: np.ndarray, catalog: Catalog) -> History:
    """Return a compact history of `rows`, which are in time order."""
    raw_columns = spool_tables(_take_raw_columns(history, chunk) for chunk in _split_rows(rows))
    chunks = (_take_columns(history.columns, chunk) for chunk in _split_rows(rows))
    return index_posts(raw_columns, concatenate_columns(chunks, len(rows)), catalog)


def iterate_posts(history: History) -> Iterator[pa.Table]:
    """Yield at least one table with a corpus's columns. Together they hold every post, in time order."""
    sorted_rows = sort_rows(history)
    users, channels = (
        pa.array(history.users.names),
        pa.array([name or None for name in history.channels.names], pa.string()),
    )
    for rows in _split_rows(sorted_rows):
        chunk, raw_columns = _take_columns(history.columns, rows), _take_raw_columns(history, rows)
        columns = {name: raw_columns[name] for name in RAW_SCHEMA.names} | {
            "author": users.take(chunk.authors),
            "time": np.round(chunk.times * 1e6).astype(np.int64),
            "mentions": pa.LargeListArray.from_arrays(chunk.mentions.offsets, users.take(chunk.mentions.values)),
            "channel": channels.take(chunk.channels),
            "private": chunk.scopes != PUBLIC,
        }
        yield pa.table(columns).select(SCHEMA.names).cast(SCHEMA)


def sort_rows(history: History) -> np.ndarray:
    """Return the rows that are not deleted, in time order. Texts that hold a deleted handle are first replaced."""
    _erase_handles(history)
    rows = np.flatnonzero(~history.index.is_deleted[: history.row_count]).astype(np.int32)
    return (
        rows[np.lexsort((history.columns.ordinals[rows], history.columns.times[rows]))] if history.delta_cells else rows
    )


def _erase_handles(history: History) -> None:
    """No list has the posts that hold a handle without mentioning the user, so this scans all texts."""
    if not history.erased_handles:
        return
    prefixes = "|".join({re.escape(handle[:_SEARCH_PREFIX_LENGTH]) for handle, _ in history.erased_handles.values()})
    tables = pa.concat_tables([history.base.raw_columns, pa.Table.from_pylist(history.delta_cells, RAW_SCHEMA)])
    for index, chunk in enumerate(iterate_chunks(tables, BATCH_ROWS)):
        is_match = pc.match_substring_regex(chunk["text"], f"[@＠]({prefixes})", ignore_case=True).to_numpy()
        for row, text in zip(
            (index * BATCH_ROWS + np.flatnonzero(is_match)).tolist(), chunk["text"].filter(is_match), strict=True
        ):
            if not history.index.is_deleted[row] and history.get_cell(row, "text") != text.as_py():
                history.put_post(history.get_post(row))


def _split_rows(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, max(len(rows), 1), BATCH_ROWS):
        yield rows[start : start + BATCH_ROWS]
        release_pages()


def _take_columns(post_columns: PostColumns, rows: np.ndarray) -> PostColumns:
    return PostColumns._make(column.take(rows) for column in post_columns)  # type: ignore[attr-defined]


def _take_raw_columns(history: History, rows: np.ndarray) -> pa.Table:
    """Arrow's `take` would concatenate the whole base, so this slices it first."""
    base, is_delta = history.base.raw_columns, rows >= len(history.base.id_keys)
    base_rows, cells = rows[~is_delta], [history.delta_cells[row - len(base)] for row in rows[is_delta].tolist()]
    first, end = (int(base_rows[0]), int(base_rows[-1]) + 1) if len(base_rows) else (0, 0)
    table = pa.concat_tables([base.slice(first, end - first), pa.Table.from_pylist(cells, RAW_SCHEMA)])
    return table.take(np.where(is_delta, end - first + is_delta.cumsum() - 1, rows - first))
