"""Read CSV and other delimited text, including the irregular files that spreadsheets and scripts write."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO, TextIOWrapper
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mention_jax.data.sources import Source
from mention_jax.data.tables.columns import ColumnSelection, normalize_column_name
from mention_jax.errors import MentionError
from mention_jax.types import MAX_TEXT_LENGTH

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 50
_ENDS_IN_LINE_FEED, _LONE_CARRIAGE_RETURN = re.compile(rb"[^\r\n]*+\r*+\n"), re.compile(rb"\r(?=[^\r\n])")
_MAX_HEADER_LENGTH = 100_000
_BLOCK_BYTES = 1 << 23
_BATCH_CELLS = 50_000


def read_delimited(source: Source, selection: ColumnSelection) -> Iterator[pa.Table]:
    """Yield tables, parsed by Arrow while the blocks are regular and by `csv` from the first irregular block."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_LENGTH))
    with source.open() as file:
        blocks = _read_blocks(file)
        content = next(blocks)
        head_lines = list(islice(_decode_lines(content), MAX_TITLE_LINES))
        if not head_lines:
            raise MentionError("the file is empty")
        line_count, separator, names = _find_header(head_lines, selection)
        positions = {name: names.index(name) for name in selection.select_names(names)}
        for block in chain([content[len("".join(head_lines[:line_count]).encode()) :]], blocks):
            if not (columns := _parse_regular_block(pa.py_buffer(block), separator, names)):
                break
            yield pa.table({name: columns[index] for name, index in positions.items()})
            line_count += block.count(b"\n")
        else:
            return
        lines = chain.from_iterable(map(_decode_lines, chain([block], blocks)))
        reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for batch in _batch_cells(reader, names):
                cells = pa.array(batch, pa.large_string())
                yield pa.table(
                    {name: cells.take(np.arange(index, len(cells), len(names))) for name, index in positions.items()}
                )
        except csv.Error as error:
            cause = f"{error}; check its quotes, and that the file is not truncated"
            raise MentionError(f"line {line_count + reader.line_num}: {cause}") from None


def _read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield at least one block of whole lines. It ends outside quotes if a line within a cell's length does."""
    content = file.read(_BLOCK_BYTES).removeprefix(BOM_UTF8)
    line_end = b"\n" if _ENDS_IN_LINE_FEED.match(content) else b"\r"
    while True:
        next_content = file.read(_BLOCK_BYTES)
        end = _find_row_end(content, line_end) if next_content else len(content)
        if end or not next_content:
            # Where rows end in line feeds, a lone carriage return is part of a cell, which some writers do not quote.
            block = content[:end]
            yield _LONE_CARRIAGE_RETURN.sub(b" ", block) if line_end == b"\n" and b"\r" in block else block
        if not next_content:
            return
        content = content[end:] + next_content


def _find_row_end(content: bytes, line_end: bytes) -> int:
    last_end = end = content.rfind(line_end) + 1
    quote_count = content.count(b'"', 0, end)
    while quote_count % 2 and last_end - end < MAX_TEXT_LENGTH:
        start = content.rfind(line_end, 0, end - 1) + 1
        quote_count, end = quote_count - content.count(b'"', start, end), start
    return end if end and quote_count % 2 == 0 else last_end


def _decode_lines(block: bytes) -> Iterator[str]:
    return TextIOWrapper(BytesIO(block), "utf-8", newline="")


def _parse_regular_block(rows: pa.Buffer, separator: str, names: list[str]) -> list[pa.ChunkedArray] | None:
    """Parse with Arrow, or return None if any row is irregular.

    Arrow is several times faster than `csv` but misreads stray quotes.
    """
    cell = rf'(?:"(?:[^"]|"")*"|[^" {separator}\r\n][^{separator}\r\n]*)?'
    block_array = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, rows.size], np.int64)), rows]
    )
    if not pc.match_substring_regex(block_array, rf"^{cell}(?:(?:[{separator}]|\r?\n){cell})*$")[0].as_py():
        return None
    column_names = list(map(str, range(len(names))))
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(rows),
            pa.csv.ReadOptions(column_names=column_names, block_size=1 << 24),
            pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    candidate_rows = table.filter(
        pc.is_in(pc.utf8_slice_codeunits(table[0], 0, 1), pa.array(_get_ignorable_starts(names)))
    )
    has_ignorable_row = any(
        _is_ignorable_row(row, names) for row in zip(*candidate_rows.to_pydict().values(), strict=True)
    )
    return None if has_ignorable_row else table.columns


def _batch_cells(rows: Iterable[list[str]], names: list[str]) -> Iterator[list[str]]:
    """Yield batches of whole rows as flat lists of cells, without empty rows and repeated headers."""
    width, min_width = len(names), max(position for position, name in enumerate(names, 1) if name)
    cells, ignorable_starts = list[str](), _get_ignorable_starts(names)
    for row in rows:
        if len(row) != width or row[0][:1] in ignorable_starts:
            if _is_ignorable_row(row, names):
                continue
            if len(row) < min_width or any(row[width:]):
                raise csv.Error(f"the row has {len(row)} cells where the header has {min_width}")
            row = (row + [""] * (width - len(row)))[:width]
        cells += row
        if len(cells) > _BATCH_CELLS:
            yield cells
            cells = []
    yield cells


def _get_ignorable_starts(names: list[str]) -> set[str]:
    """Return the possible first characters of an ignorable row. Concatenated files contain byte order marks."""
    return {"", " ", "\t", "\ufeff", names[0][:1], names[0][:1].upper()}


def _is_ignorable_row(row: Sequence[str], names: list[str]) -> bool:
    """Return whether `row` is empty or repeats the header."""
    if not any(map(str.strip, row)):
        return True
    normalized = (normalize_column_name(cell.lstrip("\ufeff").strip('"')) for cell in row)
    return len(row) == len(names) and all(map(str.__eq__, normalized, names))


def _find_header(head_lines: list[str], selection: ColumnSelection) -> tuple[int, str, list[str]]:
    """Return the line number, separator and names of the first line that has the most required columns."""
    head_lines, required = [line[:_MAX_HEADER_LENGTH] for line in head_lines], set(selection.required)
    if selection.header:
        first_lines = head_lines[
            : MAX_TEXT_LENGTH // _MAX_HEADER_LENGTH
        ]  # a cell may span lines, up to csv's field size limit
        return (
            0,
            min(
                SEPARATORS,
                key=lambda separator: abs(len(_parse_first_row(first_lines, separator)) - len(selection.header)),
            ),
            [*selection.header],
        )
    best_header = (-1, 0, "")
    for line_number, line in enumerate(head_lines, 1):
        for separator in SEPARATORS:
            match_count = len(
                required.intersection(normalize_column_name(cell.strip().strip('"')) for cell in line.split(separator))
            )
            best_header = max(best_header, (match_count, line_number, separator), key=lambda candidate: candidate[0])
        if best_header[0] == len(required):
            break
    _, line_number, separator = best_header
    return (
        line_number,
        separator,
        list(map(normalize_column_name, _parse_first_row(head_lines[line_number - 1 : line_number], separator))),
    )


def _parse_first_row(lines: list[str], separator: str) -> list[str]:
    return next(filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True)), [])
