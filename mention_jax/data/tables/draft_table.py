"""Any table with the fields of `Draft` as columns, validated a column at a time."""

import reprlib
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.large_tables import set_column
from mention_jax.data.tables.cells import is_delimited, read_strings, replace_view_dictionaries
from mention_jax.data.tables.columns import ColumnSelection, normalize_column_name
from mention_jax.data.tables.handle_lists import parse_handle_list
from mention_jax.data.tables.missing_values import MARKERS, WORD_MARKERS, find_values, replace_with_null
from mention_jax.data.tables.times import parse_times
from mention_jax.errors import MentionError
from mention_jax.text.mentions import normalize_handle
from mention_jax.types import MAX_NAME_LENGTH, MAX_TEXT_LENGTH

T = TypeVar("T")
BATCH_ROWS = 8_192
DRAFT_COLUMNS = ColumnSelection(("author", "text"), ("channel", "reply_to", "time", "prefix", "candidates", "exclude"))
_HANDLE_LISTS = pa.large_list(pa.large_string())
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, pa.ArrowException)  # MentionError is a ValueError


def validate_drafts(tables: Iterable[Any], known_handles: Container[str]) -> Iterator[pa.Table]:
    """Yield non-empty tables of at most BATCH_ROWS rows with every draft column. Errors count rows from 1.

    `known_handles` holds handle keys, and decides whether a space in a cell of text separates two handles.
    """
    converters: dict[str, Callable[[pa.ChunkedArray], Any]] = {
        "author": _convert_authors,
        "text": partial(_convert_strings, "text", MAX_TEXT_LENGTH),
        **{name: partial(_convert_strings, name, MAX_NAME_LENGTH) for name in ("channel", "reply_to", "prefix")},
        "time": partial(parse_times, date_examples=[]),
        **{name: partial(_convert_handle_lists, name, known_handles) for name in ("candidates", "exclude")},
    }
    first_row = 1
    for drafts in tables:
        table = _select_columns(drafts, first_row)
        table = _replace_markers(table, known_handles) if is_delimited(table) else table
        for start in range(0, table.num_rows, BATCH_ROWS):
            batch = table.slice(start, BATCH_ROWS)
            yield pa.table(
                {
                    name: convert_column(name, convert, batch[name], first_row + start)
                    for name, convert in converters.items()
                }
            )
        first_row += table.num_rows


def convert_column(name: str, convert: Callable[[Any], T], column: Any, first_row: int) -> T:
    """Return `convert(column)`, or raise an error that names the first row at which it fails in the same way."""

    def find_error(row_count: int) -> str:
        try:
            convert(column[:row_count])
        except _CONVERSION_ERRORS as error:
            return str(error)
        return ""

    try:
        return convert(column)
    except _CONVERSION_ERRORS as error:
        message = str(error)
    index = bisect_left(range(1, len(column)), True, key=lambda row_count: find_error(row_count) == message)
    raise MentionError(f"row {first_row + index}, column {name}: {message.splitlines()[0][:200]}")


def _select_columns(drafts: Any, first_row: int) -> pa.Table:
    try:
        table = pa.table(drafts)
    except _CONVERSION_ERRORS as error:
        for name, values in drafts.items() if hasattr(drafts, "items") else ():
            if isinstance(values, Sequence) or hasattr(values, "__array__"):
                convert_column(name, pa.array, values, first_row)
        raise MentionError(
            f"drafts must be a table, such as a dict of columns; got {reprlib.repr(drafts)}: {error}"
        ) from None
    metadata, table = table.schema.metadata, table.rename_columns(list(map(normalize_column_name, table.column_names)))
    selected = DRAFT_COLUMNS.select_names(table.column_names)
    names = (*DRAFT_COLUMNS.required, *DRAFT_COLUMNS.optional)
    return pa.table(
        {
            name: replace_view_dictionaries(table[name]) if name in selected else pa.nulls(table.num_rows)
            for name in names
        },
        metadata=metadata,
    )


def _replace_markers(table: pa.Table, known_handles: Container[str]) -> pa.Table:
    """Replace the markers of a missing value in delimited text with nulls. A known handle is not a marker."""
    strings = {name: table[name].cast(pa.large_string()) for name in ("author", *DRAFT_COLUMNS.optional)}
    used_markers = frozenset().union(*(find_values(strings[name], MARKERS) for name in ("channel", "reply_to", "time")))
    known_words = {word for word in WORD_MARKERS if normalize_handle(word) in known_handles}
    names = {
        "author": known_words,
        "prefix": set(filter(str.islower, WORD_MARKERS)) - used_markers,  # nan starts Nancy
        **dict.fromkeys(("candidates", "exclude"), known_words - used_markers),
    }
    for name, column in strings.items():
        table = set_column(table, name, replace_with_null(column, MARKERS.difference(names.get(name, ()))))
    return set_column(table, "text", pc.if_else(pc.equal(table["text"], r"\N"), "", table["text"]))


def _convert_strings(name: str, max_length: int, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), pa.large_string())])
    strings = read_strings(pa.table({name: column}), name, max_length)
    strings.validate(full=True)  # Parquet readers do not check UTF-8
    return strings


def _convert_authors(column: pa.ChunkedArray) -> pa.ChunkedArray:
    authors = _convert_strings("author", MAX_NAME_LENGTH, column)
    if authors.null_count:
        raise MentionError("the author is missing")
    return authors


def _convert_handle_lists(
    name: str, known_handles: Container[str], column: pa.ChunkedArray
) -> pa.ChunkedArray | pa.Array:
    """Convert to lists of handles; null means no list. A string cell is split like a corpus's `mentions` cell."""
    if column.null_count == len(column):
        return pa.nulls(len(column), _HANDLE_LISTS)
    if not pa.types.is_nested(column.type):
        cells = _convert_strings(name, MAX_TEXT_LENGTH, column).combine_chunks().dictionary_encode()
        lists = [
            parse_handle_list(cell, known_handles, name) if cell.strip() else None
            for cell in cells.dictionary.to_pylist()
        ]
        return pa.array(lists, _HANDLE_LISTS).take(cells.indices)
    if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
        raise MentionError(f"expected a list of handles, not {column.type}")
    lists = column.cast(_HANDLE_LISTS)
    handles = _convert_strings("handle", MAX_NAME_LENGTH, pc.list_flatten(lists))
    is_blank = pc.or_(pc.equal(pc.binary_length(handles), 0), pc.utf8_is_space(handles))
    if handles.null_count or pc.any(is_blank).as_py():
        raise MentionError("a handle is empty")
    return lists
