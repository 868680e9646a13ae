"""Convert a table's cells to strings and names, by the conventions of the format that the table was read from."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.assembly import check_length
from mention_jax.data.tables.missing_values import EMPTY, MARKERS, SYMBOL_MARKERS, replace_with_null
from mention_jax.errors import MentionError
from mention_jax.types import MAX_NAME_LENGTH

_ROUNDED_NUMBER = r"^\d([.,]\d+)?[eE]\+\d+$"
_WHOLE_FLOAT = r"^(\d+)\.0$"
_TRUE_VALUES, _FALSE_VALUES = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_FORMAT_KEY, _EXACT = b"mention_jax.format", b"exact"
EXACT_METADATA = {_FORMAT_KEY: _EXACT}  # marks a Parquet file whose names need no repair


def set_format(table: pa.Table, format: str) -> pa.Table:
    """Record in the schema's metadata that `table` was read from `format`, unless it has EXACT_METADATA."""
    is_exact = (table.schema.metadata or {}).get(_FORMAT_KEY) == _EXACT
    return table if is_exact else table.replace_schema_metadata({_FORMAT_KEY: format})


def is_delimited(table: pa.Table) -> bool:
    """Return whether `table` was read from delimited text, which has no null, so that a word may stand for it."""
    return _get_format(table) in (b"csv", b"tsv")


def is_json(table: pa.Table) -> bool:
    return _get_format(table) == b"jsonl"


def has_exact_strings(table: pa.Table, name: str) -> bool:
    """Return whether `name` is a column of a server's export or of a table in memory, which needs no repair."""
    column_type = get_column(table, name).type
    value_type = column_type.value_type if pa.types.is_dictionary(column_type) else column_type
    return _get_format(table) == _EXACT and not pa.types.is_floating(value_type)


def _get_format(table: pa.Table) -> bytes:
    return (table.schema.metadata or {}).get(_FORMAT_KEY, _EXACT)


def replace_view_dictionaries(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Recast Polars' categorical columns, and lists of them. Arrow cannot decode a dictionary of string views."""
    is_list = pa.types.is_large_list(column.type)
    cell_type = column.type.value_type if is_list else column.type
    if not (pa.types.is_dictionary(cell_type) and pa.types.is_string_view(cell_type.value_type)):
        return column
    cell_type = pa.dictionary(cell_type.index_type, pa.large_string())
    return column.cast(pa.large_list(cell_type) if is_list else cell_type)


def get_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return the column `name`, or nulls if there is none."""
    column = table[name] if name in table.column_names else pa.chunked_array([pa.nulls(table.num_rows)])
    if pa.types.is_nested(column.type):
        raise MentionError(f"the column {name} holds {column.type}, not single values")
    return column


def read_strings(table: pa.Table, name: str, limit: int) -> pa.ChunkedArray:
    """Return a column as strings of at most `limit` characters."""
    column = get_column(table, name)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowInvalid):  # integers with nulls are often stored as floats
            exact = column.cast(pa.int64())
            column = exact if (pc.max(exact).as_py() or 0) < 2**53 else column
    strings = column.cast(pa.large_string())
    check_length(name, strings, limit)
    return strings


def read_names(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return a column of ids or handles as strings, with null for an empty cell and for one of SYMBOL_MARKERS."""
    names = read_strings(table, name, MAX_NAME_LENGTH)
    if names.null_count == len(names):
        return names
    if has_exact_strings(table, name):
        return replace_with_null(names, EMPTY)
    names = pc.utf8_trim_whitespace(names)
    if (signed := names.filter(pc.match_substring(names, "+"))) and (
        rounded := signed.filter(pc.match_substring_regex(signed, _ROUNDED_NUMBER))
    ):
        raise MentionError(f"the {name} {rounded[0]} has been rounded as a number; export that column as text")
    # An integer column with nulls is often written as floats, and "12.0" must still match the id "12".
    if pc.any(pc.ends_with(names, ".0")).as_py():
        names = pc.replace_substring_regex(names, _WHOLE_FLOAT, r"\1")
    return replace_with_null(names, EMPTY | SYMBOL_MARKERS)


def read_values(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return a column that holds no names, such as counts, as strings, with null for any marker of a missing value."""
    return replace_with_null(pc.utf8_trim_whitespace(read_names(table, name)), EMPTY | MARKERS)


def read_booleans(table: pa.Table, name: str, default: bool = False) -> pa.ChunkedArray:
    column = get_column(table, name)
    if pa.types.is_boolean(column.type) or column.null_count == len(column):
        return column.cast(pa.bool_()).fill_null(default)
    cells = column.cast(pa.large_string())
    distinct = pc.unique(cells)
    values = pc.utf8_lower(read_values(pa.table({name: distinct}), name)).fill_null(str(default).lower()).to_pylist()
    values = [value.removesuffix(".0") for value in values]
    if invalid_values := set(values) - {*_TRUE_VALUES, *_FALSE_VALUES}:
        raise MentionError(f"{name} must be true or false, not {min(invalid_values)!r}")
    return pc.is_in(cells, distinct.filter([value in _TRUE_VALUES for value in values]))
