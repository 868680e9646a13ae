"""Read Parquet, JSON and delimited text as Arrow tables with normalized column names."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from io import FileIO
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from mention_jax.data.json_records import read_records
from mention_jax.data.large_tables import BATCH_ROWS
from mention_jax.data.sources import Source
from mention_jax.data.tables.cells import set_format
from mention_jax.data.tables.columns import ColumnSelection, normalize_column_name
from mention_jax.data.tables.delimited import read_delimited
from mention_jax.errors import MentionError

FORMAT_BY_SUFFIX = {".parquet": "parquet", ".csv": "csv", ".tsv": "tsv", ".txt": "tsv"} | dict.fromkeys(
    (".jsonl", ".ndjson", ".json"), "jsonl"
)


def read_table(source: Source, selection: ColumnSelection, format: str | None = None) -> pa.Table:
    table = pa.concat_tables(read_batches(source, selection, format))
    if _resolve_format(source, format) != "jsonl":
        return table
    non_null_names = (name for name in table.column_names if table[name].null_count < len(table))
    return table.select(selection.select_names(list({*selection.required, *non_null_names}))).combine_chunks()


def read_batches(source: Source, selection: ColumnSelection, format: str | None = None) -> Iterator[pa.Table]:
    """Yield at least one table. All have the same columns."""
    format = _resolve_format(source, format)
    return (set_format(table, format) for table in _READERS[format](source, selection))


def count_rows(source: Source) -> int | None:
    """Return the row count of a Parquet file on disk, or None for other files, which need a full read."""
    with source.open() as file:
        return (
            pq.read_metadata(file).num_rows
            if FORMAT_BY_SUFFIX.get(source.suffix) == "parquet" and _is_on_disk(file)
            else None
        )


@contextmanager
def open_parquet(source: Source) -> Iterator[pq.ParquetFile]:
    with source.open() as file:
        # Parquet needs random access, and a backward seek in a compressed file decompresses it from the start.
        seekable = file if _is_on_disk(file) else pa.BufferReader(file.read())
        yield pq.ParquetFile(seekable, buffer_size=1 << 20, pre_buffer=False)


def _is_on_disk(file: IO[bytes]) -> bool:
    return isinstance(getattr(file, "raw", None), FileIO)


def _resolve_format(source: Source, format: str | None) -> str:
    if not (format := format or FORMAT_BY_SUFFIX.get(source.suffix)):
        raise MentionError(f"unknown file format; a table's suffix must be one of {', '.join(FORMAT_BY_SUFFIX)}")
    return format


def _read_parquet(source: Source, selection: ColumnSelection) -> Iterator[pa.Table]:
    struct_paths = {
        name[:index] for name in selection.required for index, character in enumerate(name) if character == "."
    }
    with open_parquet(source) as parquet:
        batches, schema = map(pa.table, parquet.iter_batches(BATCH_ROWS)), parquet.schema_arrow
        for table in batches if parquet.metadata.num_rows else [schema.empty_table()]:
            while any(
                pa.types.is_struct(field.type) and normalize_column_name(field.name) in struct_paths
                for field in table.schema
            ):
                table = table.flatten()
            table = table.rename_columns(list(map(normalize_column_name, table.column_names)))
            yield table.select(selection.select_names(table.column_names)).replace_schema_metadata(schema.metadata)


def _read_json(source: Source, selection: ColumnSelection) -> Iterator[pa.Table]:
    """Yield tables, with nulls for a key that a batch lacks. Buffer them until all required keys have occurred."""
    tables, seen_keys = [], dict[str, None]()
    for records in read_records(source, dict):
        keys = set().union(*records)
        seen_keys |= dict.fromkeys(sorted(map(normalize_column_name, keys)))
        columns = {name: _extract_values(records, keys, name) for name in (*selection.required, *selection.optional)}
        seen_keys |= dict.fromkeys(name for name, values in columns.items() if values is not None)
        empty = pa.nulls(len(records), pa.string())
        tables.append(
            pa.table(
                {
                    name: empty if values is None else _convert_to_strings(name, values)
                    for name, values in columns.items()
                }
            )
        )
        if all(name in seen_keys for name in selection.required):
            yield from tables
            tables = []
    selection.select_names(list(seen_keys))


def _extract_values(records: list[dict[str, Any]], keys: Iterable[str], name: str) -> list[Any] | None:
    """Return each record's value for the normalized `name`, or None if no record has that key."""
    if columns := [
        [record.get(key) for record in records] for key in sorted(keys) if normalize_column_name(key) == name
    ]:
        return reduce(
            lambda first, other: [
                fallback if value is None else value for value, fallback in zip(first, other, strict=True)
            ],
            columns,
        )
    outer, _, inner = name.partition(".")
    if not inner or (values := _extract_values(records, keys, outer)) is None:
        return None
    nested = [value if isinstance(value, dict) else {} for value in values]
    return _extract_values(nested, set().union(*nested), inner)


def _convert_to_strings(name: str, values: list[Any]) -> pa.Array:
    """Convert JSON values to strings as in a CSV file, so that long ids stay exact and types may vary by row."""
    types = set(map(type, values)) - {type(None)}
    if dict in types:
        raise MentionError(f"{name} holds objects; --columns can name one of their fields, as in {name}.name")
    return pa.array(values if types <= {str} else list(map(_format_cell, values)), pa.string())


def _format_cell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return msgspec.json.encode(value).decode()


_READERS: dict[str, Callable[[Source, ColumnSelection], Iterator[pa.Table]]] = {
    "parquet": _read_parquet,
    "jsonl": _read_json,
    "csv": read_delimited,
    "tsv": read_delimited,
}
