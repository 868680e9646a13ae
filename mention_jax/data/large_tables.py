"""Table operations in bounded memory. Arrow's own `take` and `sort_by` concatenate each column first."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mention_jax.runtime import mapped_tables
from mention_jax.runtime.mapped_tables import iterate_chunks, release_pages, spool_tables

BATCH_ROWS = 50_000
Rows = NDArray[np.intp]


def set_column(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def map_column(table: pa.Table, name: str, compute: Callable[[pa.Table], pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Replace the column `name` with the results of `compute` for each chunk. The other columns are not copied."""
    if not table.num_rows:
        return table
    chunks = (pa.table({name: compute(chunk)}) for chunk in iterate_chunks(table, BATCH_ROWS))
    return set_column(table, name, spool_tables(chunks)[name])


def find_distinct(column: pa.ChunkedArray) -> list[str]:
    """Return the distinct non-null strings of a column of strings or of lists of strings."""
    distinct = pc.unique(pc.list_flatten(column) if pa.types.is_list(column.type) else column)
    release_pages()
    return distinct.drop_null().to_pylist()


def filter_rows(table: pa.Table, keep_mask: pa.Array | pa.ChunkedArray) -> pa.Table:
    if not table.num_rows:
        return table
    chunks = enumerate(iterate_chunks(table, BATCH_ROWS))
    return spool_tables(chunk.filter(keep_mask.slice(index * BATCH_ROWS, BATCH_ROWS)) for index, chunk in chunks)


def take_rows(table: pa.Table, rows: Rows) -> pa.Table:
    """Return `table.take(rows)`. A large table is read sequentially, in at most two passes."""
    byte_count = table.get_total_buffer_size()
    if not len(rows):
        return table.schema.empty_table()
    if byte_count <= mapped_tables.MAX_RESIDENT_BYTES:
        return table.take(rows)
    block_rows = max(table.num_rows * mapped_tables.MAX_RESIDENT_BYTES // (4 * byte_count), 1)
    blocks = (rows // block_rows).astype(np.min_scalar_type(table.num_rows // block_rows))  # enables radix sort
    if np.all(blocks[:-1] <= blocks[1:]):
        return spool_tables(_take_by_block(table, rows, block_rows))
    order = np.argsort(blocks, kind="stable")
    grouped = spool_tables(_take_by_block(table, rows[order], block_rows))
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    del order
    return spool_tables(
        _merge_runs(grouped, positions[start : start + block_rows]) for start in range(0, len(rows), block_rows)
    )


def _take_by_block(table: pa.Table, rows: Rows, block_rows: int) -> Iterator[pa.Table]:
    """Yield the `rows` of each block of `table`. `rows // block_rows` must be non-decreasing."""
    bounds = np.searchsorted(rows, np.arange(0, table.num_rows + block_rows, block_rows))
    for index, block in enumerate(iterate_chunks(table, block_rows)):
        if bounds[index] < bounds[index + 1]:
            yield block.take(rows[bounds[index] : bounds[index + 1]] - index * block_rows)


def _merge_runs(table: pa.Table, rows: Rows) -> pa.Table:
    """Return `table.take(rows)` for distinct `rows` that form few runs of consecutive indices when sorted."""
    ascending = np.sort(rows)
    runs = np.split(ascending, np.flatnonzero(np.diff(ascending) != 1) + 1)
    merged = pa.concat_tables(table.slice(run[0], len(run)) for run in runs).take(np.searchsorted(ascending, rows))
    release_pages()
    return merged
