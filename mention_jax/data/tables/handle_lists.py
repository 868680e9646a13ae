"""Parse a cell that lists handles."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.corpus import SCHEMA
from mention_jax.data.tables.missing_values import MARKERS
from mention_jax.errors import MentionError
from mention_jax.text.mentions import normalize_handle
from mention_jax.types import MAX_NAME_LENGTH

HANDLE_LIST_TYPE = SCHEMA.field("mentions").type
_LIST_SEPARATOR = re.compile(r"[,;|，、\n]|\s(?=[@＠])")


def strip_at_signs(handles: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Remove leading @ signs, except from a handle that has no other character than those and whitespace."""
    stripped = pc.utf8_ltrim(handles, "@＠")
    is_blank = pc.or_(pc.equal(pc.binary_length(stripped), 0), pc.utf8_is_space(stripped))
    return pc.if_else(is_blank, handles, stripped) if pc.any(is_blank).as_py() else stripped


def parse_handle_list(cell: str, known_handles: Container[str], name: str = "mentions") -> list[str]:
    """Return the handles in `cell`: a JSON or Python list literal, or delimited text."""
    items = _split_cell(cell.strip(), known_handles)
    if not isinstance(items, Sequence) or not all(isinstance(item, str | int | None) for item in items):
        raise MentionError(f"{name} must be a list of handles, not {str(items)[:60]}")
    handles = [str(item) for item in items if item is not None and str(item).strip()]
    if any(len(handle) > MAX_NAME_LENGTH for handle in handles):
        raise MentionError(f"a mentioned handle is longer than the limit of {MAX_NAME_LENGTH:,} characters")
    return handles


def _split_cell(cell: str, known_handles: Container[str]) -> object:
    if normalize_handle(cell) in known_handles:
        return [cell]
    if cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(cell)
        cell = cell.strip("[]{}")
        if quoted := re.findall(r"""'([^']*)'|"([^"]*)\"""", cell):
            return [single or double for single, double in quoted]
    parts = _LIST_SEPARATOR.split(cell)
    # Spaces separate handles unless they can be part of one: in a known name, or between other separators.
    parts = cell.split() if len(parts) == 1 and normalize_handle(cell) not in known_handles else parts
    return [part for part in parts if part.strip() not in MARKERS or normalize_handle(part) in known_handles]
