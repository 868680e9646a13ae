"""Arrow tables that are mapped from files, so that they need not fit in memory."""

import mmap
from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import TemporaryFile, gettempdir
from typing import IO
from weakref import WeakSet

import pyarrow as pa

from mention_jax.errors import FileError

MAX_RESIDENT_BYTES = 1 << 29
_mappings = WeakSet[mmap.mmap]()


def map_table(file: IO[bytes]) -> pa.Table:
    """Return the table in an Arrow IPC file, without reading its columns. `file` may then be closed."""
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return pa.ipc.open_file(pa.py_buffer(mapping)).read_all()


def release_pages() -> None:
    """Drop the mapped tables' pages from the resident set. They stay in the page cache, and fault in when read."""
    for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else ():  # Windows has no madvise
        mapping.madvise(mmap.MADV_DONTNEED)


def iterate_chunks(table: pa.Table, row_count: int) -> Iterator[pa.Table]:
    """Yield consecutive slices of `table`. Mapped pages are released after each."""
    for start in range(0, table.num_rows, row_count):
        yield table.slice(start, row_count)
        release_pages()


def spool_tables(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate one or more tables: in memory up to MAX_RESIDENT_BYTES, and otherwise in a temporary file.

    The file has no name, and only its owner can read it.
    """
    remaining, resident, byte_count = iter(tables), list[pa.Table](), 0
    for table in remaining:
        resident.append(table)
        if (byte_count := byte_count + table.nbytes) > MAX_RESIDENT_BYTES:
            break
    else:
        return pa.concat_tables(resident)
    with TemporaryFile(buffering=0) as file, pa.ipc.new_file(file, resident[0].schema) as writer:
        for table in chain((resident.pop(0) for _ in range(len(resident))), remaining):
            try:
                writer.write_table(table)
            except OSError as error:
                raise FileError(f"cannot write a temporary file in {gettempdir()}: {error}; set TMPDIR") from None
        writer.close()
        return map_table(file)
