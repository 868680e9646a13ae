"""A two-way mapping between strings and integer ids."""

from collections.abc import Callable, Iterable
from functools import cached_property
from threading import Lock

import numpy as np

from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.text.columns import StringColumn, StringLists, StringTable, find_strings, map_distinct, remove_string

UNKNOWN = 0


class IdMap:
    """Assigns ids from 1 in order of first appearance. An id never changes, so weights can rely on it."""

    def __init__(self, names: Iterable[str] = ("",), key: Callable[[str], str] = str) -> None:
        self.names = list(names)
        self._table, self._table_lock = StringTable.create_empty(), Lock()
        self._key = key
        self.former_keys = set[str]()  # of `ids`, for names that their ids no longer have
        self._has_removed_strings = False  # in the table, where they stay until it is built again

    @cached_property
    def ids(self) -> dict[str, int]:
        return {self._key(name): name_id for name_id, name in enumerate(self.names) if name}

    def __len__(self) -> int:
        return len(self.names)

    def find(self, name: str | None) -> int:
        return self.ids.get(self._key(name), UNKNOWN) if name else UNKNOWN

    def find_all(self, names: Iterable[str]) -> Ids:
        return np.array([self.ids.get(key, UNKNOWN) for key in map(self._key, names)], np.int32)

    def find_column(self, names: StringColumn) -> Ids:
        """Look up stored spellings in compiled code, and each distinct other spelling by its key."""
        if not len(names.data):
            return np.zeros(names.size, np.int32)
        ids, missing_count = find_strings(self.get_table(), names, UNKNOWN)
        if missing_count and self._key is not str:
            rows = np.flatnonzero(ids == UNKNOWN)
            found, codes = map_distinct(self.find, names.take(rows))
            ids[rows] = np.array(found)[codes]
        return ids

    def get_table(self) -> StringTable:
        """Return the names by id, after appending those added since the last call."""
        if self._table.size < len(self.names):
            with self._table_lock:
                table = self._table.extend(StringColumn.from_strings(self.names[self._table.size :]))
                if self._has_removed_strings and table.buckets is not self._table.buckets:  # growth restored them
                    table = StringTable.create_empty().extend(StringColumn.from_strings(self.names))
                    self._has_removed_strings = False
                self._table = table
        return self._table

    def get_name_lists(self, ids: Ragged) -> StringLists:
        return StringLists(ids.offsets, self.get_table().strings.take(ids.values))

    def add(self, name: str | None) -> int:
        if not name:
            return UNKNOWN
        name_id = self.ids.setdefault(self._key(name), len(self.names))
        if name_id == len(self.names):
            self.names.append(name)
        return name_id

    def add_all(self, names: Iterable[str]) -> None:
        for name in names:
            self.add(name)

    def add_keys(self, keys: Iterable[str], names: Iterable[str]) -> list[int]:
        """Do `add` for names whose keys are already computed."""
        ids, stored_names, added_ids = self.ids, self.names, []
        for key, name in zip(keys, names, strict=True):
            added_ids.append(name_id := ids.setdefault(key, len(stored_names)))
            if name_id == len(stored_names):
                stored_names.append(name)
        return added_ids

    def add_former_name(self, name_id: int, name: str) -> bool:
        """Let `name` find `name_id` too. Return False if it already finds another id."""
        if is_added := self.ids.setdefault(self._key(name), name_id) == name_id and self._key(name) != self._key(
            self.names[name_id]
        ):
            self.former_keys.add(self._key(name))
        return is_added

    def remove_former_name(self, name: str) -> None:
        self.former_keys.remove(self._key(name))
        del self.ids[self._key(name)]

    def add_column(self, names: StringColumn) -> Ids:
        ids, missing_count = find_strings(self.get_table(), names, UNKNOWN)
        if missing_count:
            rows = np.flatnonzero(ids == UNKNOWN)
            added, codes = map_distinct(self.add, names.take(rows))
            ids[rows] = np.array(added)[codes]
        return ids

    def remove(self, name_id: int) -> None:
        """Blank a name. If it is added again, it gets a new id."""
        if self.names[name_id]:
            del self.ids[self._key(self.names[name_id])]
            self.names[name_id] = ""
            if name_id < self._table.size:
                self._has_removed_strings = True
                remove_string(self._table, name_id)

    def rename(self, name_id: int, name: str) -> None:
        """Replace a name with one that no other id has."""
        del self.ids[self._key(self.names[name_id])]
        self.names[name_id], self.ids[self._key(name)], self._table = name, name_id, StringTable.create_empty()
