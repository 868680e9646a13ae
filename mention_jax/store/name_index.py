"""Keeps the two `NameTable`s of a catalog up to date: one for typed prefixes, and one for a draft's tokens."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from threading import Lock

import numpy as np

from mention_jax.data.directory import Profile
from mention_jax.runtime.arrays import Ids, ensure_capacity
from mention_jax.store.id_map import IdMap
from mention_jax.store.name_search import Entries, NameTable, list_prefix_entries, list_substring_entries
from mention_jax.text.columns import Bytes, Spans
from mention_jax.text.name_folding import fold_names

NO_NAMES = NameTable(np.zeros(0, np.uint8), np.zeros((0, 2), np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64))
_NO_PROFILE = Profile()
_MAX_DELTA_ENTRIES = 200_000
_ListEntries = Callable[[Bytes, Spans, Ids], Entries]
_BuildText = Callable[[Sequence[str], Sequence[Profile]], str]


class NameIndex:
    """Indexes new and changed users at the next `get_table`."""

    def __init__(
        self, users: IdMap, profiles: Mapping[int, Profile], build_text: _BuildText, list_entries: _ListEntries
    ) -> None:
        self._users, self._profiles, self._build_text, self._list_entries = users, profiles, build_text, list_entries
        self._table, self._lock = NO_NAMES, Lock()
        self._indexed_count = self._byte_count = 0
        self._changed_users = set[int]()

    @classmethod
    def for_prefixes(cls, users: IdMap, profiles: Mapping[int, Profile]) -> "NameIndex":
        return cls(users, profiles, _build_search_text, list_prefix_entries)

    @classmethod
    def for_tokens(cls, users: IdMap, profiles: Mapping[int, Profile]) -> "NameIndex":
        return cls(users, profiles, _build_token_text, list_substring_entries)

    def mark_changed(self, users: Ids) -> None:
        self._changed_users.update(users[users < self._indexed_count].tolist())

    def get_table(self) -> NameTable:
        with self._lock:
            if self._changed_users or self._indexed_count < len(self._users):
                self._add_users([*self._changed_users, *range(self._indexed_count, len(self._users))])
                self._changed_users, self._indexed_count = set(), len(self._users)
            return self._table

    def _add_users(self, users: list[int]) -> None:
        handles, table, ids = [self._users.names[user] for user in users], self._table, np.array(users, np.int32)
        profiles = list(map(self._profiles.get, users, repeat(_NO_PROFILE)))
        added_data, added_spans = _split_texts(self._build_text(handles, profiles))
        start, self._byte_count = self._byte_count, self._byte_count + len(added_data)
        data, spans = ensure_capacity(table.data, self._byte_count), ensure_capacity(table.spans, len(self._users))
        data[start : self._byte_count], spans[ids] = added_data, start + added_spans
        added_entries = self._list_entries(added_data, added_spans, ids)
        added_entries.sort()
        base, delta = (
            table.base_entries,
            _merge_entries(table.delta_entries, added_entries) if len(table.delta_entries) else added_entries,
        )
        if len(delta) > min(len(base), _MAX_DELTA_ENTRIES + len(base) // 16):
            base, delta = _merge_entries(base, delta), NO_NAMES.delta_entries
        self._table = NameTable(data, spans, base, delta)


def _build_search_text(handles: Sequence[str], profiles: Sequence[Profile]) -> str:
    pairs = zip(handles, profiles, strict=True)
    return _join_texts(fold_names((handle, each.name, *each.aliases, *each.former_handles)) for handle, each in pairs)


def _split_texts(joined: str) -> tuple[Bytes, Spans]:
    """Return the bytes of null-terminated texts, and the span of each."""
    data = np.frombuffer(bytearray(joined.encode()), np.uint8)
    ends = np.flatnonzero(data == 0)
    return data, np.stack([np.r_[0, ends[:-1] + 1], ends], 1)


def _build_token_text(handles: Sequence[str], profiles: Sequence[Profile]) -> str:
    texts = (" ".join((handle, *profile.name.split())) for handle, profile in zip(handles, profiles, strict=True))
    return unicodedata.normalize("NFKC", _join_texts(texts)).casefold()


def _join_texts(texts: Iterable[str]) -> str:
    return "\0".join([*(text.replace("\0", " ") for text in texts), ""])


def _merge_entries(left: Entries, right: Entries) -> Entries:
    """A stable sort merges two sorted runs in linear time."""
    merged = np.concatenate([left, right])
    merged.sort(kind="stable")
    return merged
