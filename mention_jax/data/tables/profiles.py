"""The optional users table: a handle, names, statuses, and counts such as followers."""

import math
import re
from collections.abc import Container
from contextlib import suppress

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mention_jax.data.directory import Profile
from mention_jax.data.sources import Source
from mention_jax.data.tables.cells import is_delimited, read_booleans, read_names, read_values
from mention_jax.data.tables.columns import ColumnSelection
from mention_jax.data.tables.files import read_table
from mention_jax.data.tables.missing_values import WORD_MARKERS, replace_with_null
from mention_jax.errors import MentionError
from mention_jax.text.mentions import normalize_handle, strip_at_sign
from mention_jax.text.redaction import redact_strings
from mention_jax.types import MAX_NAME_LENGTH

COUNT_COLUMNS = ("followers", "friends", "mutual", "posts", "reposts", "comments")
_NAME_COLUMNS = ("name", "display_name", "real_name", "full_name", "nickname")  # the first filled one is displayed
_BOT_COLUMNS, _ACTIVE_COLUMNS, _DEACTIVATED_COLUMNS = (
    ("is_bot", "bot"),
    ("is_active", "active"),
    ("deactivated", "deleted"),
)
_STATUS_COLUMNS = (*_BOT_COLUMNS, *_ACTIVE_COLUMNS, *_DEACTIVATED_COLUMNS)
_ALIAS_SEPARATOR = re.compile("[,;|]")


def read_profiles(source: Source, known_handles: Container[str] = ()) -> dict[str, Profile]:
    """In delimited text, a handle such as NULL is a missing value unless it is among the keys in `known_handles`."""
    table = read_table(
        source, ColumnSelection(["handle"], [*_NAME_COLUMNS, "aliases", *_STATUS_COLUMNS, *COUNT_COLUMNS])
    )
    words = WORD_MARKERS if is_delimited(table) else frozenset()
    markers = frozenset(word for word in words if normalize_handle(word) not in known_handles)
    handles = replace_with_null(read_names(table, "handle"), markers).to_pylist()
    name_columns = [
        redact_strings(replace_with_null(read_names(table, column), words).fill_null("").to_pylist())
        for column in _NAME_COLUMNS
    ]
    counts = {column: read_counts(table, column) for column in COUNT_COLUMNS if column in table.column_names}
    is_bot, is_deactivated = (
        np.any([read_booleans(table, column) for column in columns], 0)
        for columns in (_BOT_COLUMNS, _DEACTIVATED_COLUMNS)
    )
    is_active = ~is_deactivated & np.all([read_booleans(table, column, True) for column in _ACTIVE_COLUMNS], 0)
    profiles, alias_lists = {}, _read_aliases(table, words)
    for row, handle in enumerate(handles):
        if handle and handle.strip():
            name, *other_names = dict.fromkeys(filter(None, (column[row] for column in name_columns))) or [""]
            profiles[strip_at_sign(handle)] = Profile(
                name,
                {column: count for column in counts if (count := counts[column][row]) is not None},
                aliases=(*other_names, *alias_lists[row]),
                is_bot=bool(is_bot[row]),
                is_active=bool(is_active[row]),
            )
    return profiles


def merge_profiles(recorded: Profile, listed: Profile) -> Profile:
    """Return a users table's profile, with the names and any bot or deactivated status that an export records."""
    name = listed.name or recorded.name
    aliases = dict.fromkeys((*listed.aliases, recorded.name, *recorded.aliases))
    return replace(
        listed,
        name=name,
        aliases=tuple(alias for alias in aliases if alias not in ("", name)),
        former_handles=recorded.former_handles,
        is_bot=listed.is_bot or recorded.is_bot,
        is_active=listed.is_active and recorded.is_active,
    )


def _read_aliases(table: pa.Table, markers: frozenset[str]) -> list[list[str]]:
    """A cell is a list, or text with commas, semicolons or vertical bars between the aliases."""
    if "aliases" in table.column_names and pa.types.is_nested(table["aliases"].type):
        cells = [cell or [] for cell in table["aliases"].cast(pa.list_(pa.string())).to_pylist()]
    else:
        texts = replace_with_null(read_values(table, "aliases"), markers).fill_null("").to_pylist()
        cells = [_ALIAS_SEPARATOR.split(text) for text in texts]
    lists = [
        [stripped for alias in cell if (stripped := (alias or "").strip(" []'\"")[:MAX_NAME_LENGTH])] for cell in cells
    ]
    redacted = iter(redact_strings([alias for aliases in lists for alias in aliases]))
    return [[next(redacted) for _ in aliases] for aliases in lists]


def read_counts(table: pa.Table, column: str) -> list[float | None]:
    return [None if cell is None else _parse_count(cell, column) for cell in read_values(table, column).to_pylist()]


def _parse_count(cell: str, column: str) -> float:
    with suppress(ValueError):
        if math.isfinite(count := float(cell)) and count >= 0:
            return count
    raise MentionError(f"{column} must be a finite number >= 0, not {cell!r}")
