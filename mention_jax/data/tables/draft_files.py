"""Read a file of drafts and write a file of results, each streamed in batches."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from mention_jax.data.sources import Source, list_sources, wrap_file_errors
from mention_jax.data.tables.cells import read_names
from mention_jax.data.tables.draft_table import BATCH_ROWS, DRAFT_COLUMNS, convert_column
from mention_jax.data.tables.files import read_batches
from mention_jax.errors import FileError, MentionError

Batches = Iterable[pa.RecordBatch]
_NAME_COLUMNS = ("author", "channel", "reply_to")


@contextmanager
def open_drafts(path: Path) -> Iterator[Source]:
    with ExitStack() as archives:
        sources = list_sources(path, archives)
        if len(sources) != 1:
            raise FileError(f"{path}: the drafts must be one file, not {len(sources)}")
        yield sources[0]


def read_drafts(source: Source) -> Iterator[pa.Table]:
    """Yield tables of BATCH_ROWS rows. Names are normalized as in a corpus, so that they match the history."""
    first_row = 1
    with wrap_file_errors(source.path):
        for table in _rebatch_tables(read_batches(source, DRAFT_COLUMNS)):
            for name in set(_NAME_COLUMNS).intersection(table.column_names):
                names = convert_column(name, lambda rows, name=name: read_names(rows, name), table, first_row)  # type: ignore[misc]
                table = table.set_column(table.column_names.index(name), name, names)
            yield table
            first_row += table.num_rows


def check_output_path(path: Path, drafts_path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise MentionError(f"--out must end in one of {', '.join(_WRITERS)}; got {path}")
    if path.exists() and not (overwrite and path.is_file()):
        raise MentionError(f"{path} already exists; choose another --out, or add --overwrite to replace a file")
    if path.exists() and drafts_path.exists() and path.samefile(drafts_path):
        raise MentionError(f"--drafts and --out are the same file, {path}")


def write_results(batches: Batches, schema: pa.Schema, path: Path) -> None:
    """Write to a temporary file and rename it to `path`, so that a failure leaves `path` unchanged."""
    with TemporaryDirectory(prefix=".mention-jax-", dir=path.parent) as directory:
        partial_path = Path(directory, path.name)
        with partial_path.open("wb") as file:
            _WRITERS[path.suffix.lower()](batches, schema, file)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)


def _rebatch_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    for table in tables:
        pending.append(table)
        while sum(map(len, pending)) >= BATCH_ROWS:
            concatenated = pa.concat_tables(pending)
            yield concatenated.slice(0, BATCH_ROWS)
            pending = [concatenated.slice(BATCH_ROWS)] * (len(concatenated) > BATCH_ROWS)
    if pending:
        yield pa.concat_tables(pending)


def _write_parquet(batches: Batches, schema: pa.Schema, file: IO[bytes]) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_json_lines(batches: Batches, _: pa.Schema, file: IO[bytes]) -> None:
    file.writelines(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in batches)


def _write_csv(batches: Batches, schema: pa.Schema, file: IO[bytes]) -> None:
    """Write each cell as a JSON list, so that a spreadsheet cannot interpret a handle as a formula."""
    text = TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(schema.names)
    for batch in batches:
        columns = ([msgspec.json.encode(cell).decode() for cell in column.to_pylist()] for column in batch.columns)
        writer.writerows(zip(*columns, strict=True))
    text.detach()


_WRITERS: dict[str, Callable[[Batches, pa.Schema, IO[bytes]], None]] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".csv": _write_csv,
}
