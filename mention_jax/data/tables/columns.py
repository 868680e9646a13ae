"""Select a table's columns by normalized name."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from mention_jax.errors import MentionError


class ColumnSelection(NamedTuple):
    """Normalized names of the columns to read. A dotted name is a path into nested values."""

    required: Collection[str]
    optional: Collection[str] = ()
    header: Sequence[str] = ()  # column names for delimited text without a header row

    def select_names(self, names: Sequence[str]) -> list[str]:
        if missing := [name for name in self.required if name not in names]:
            raise MissingColumnsError(missing, names)
        selected = [name for name in dict.fromkeys((*self.required, *self.optional)) if name in names]
        if duplicate := next((name for name in selected if names.count(name) > 1), None):
            raise MentionError(f"two columns are named {duplicate}")
        return selected


class MissingColumnsError(MentionError):
    def __init__(self, missing: Sequence[str], found: Sequence[str]) -> None:
        super().__init__(f"no column named {' or '.join(missing)}; found: {', '.join(found)[:200] or 'nothing'}")
        self.missing = missing


@lru_cache(1 << 10)
def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
