"""Drafts as columns of strings, and the filters that follow from them and from the user directory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mention_jax.runtime.arrays import NO_IDS, Floats, Ids, Mask, Offsets, Ragged
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.store.catalog import HAS_PROFILE, IS_BOT, IS_INACTIVE, Members
from mention_jax.store.context import NO_CUTOFF, Contexts, get_context
from mention_jax.store.history import History
from mention_jax.store.id_map import UNKNOWN, IdMap
from mention_jax.store.name_index import NO_NAMES, NameIndex
from mention_jax.store.name_search import NameTable, matches_prefix
from mention_jax.store.postings import find_visible_users
from mention_jax.store.split import HeldOutDraft
from mention_jax.text.columns import Bytes, StringColumn, StringLists, map_distinct
from mention_jax.text.mentions import normalize_handle, strip_at_sign
from mention_jax.text.name_folding import fold_prefix
from mention_jax.types import Draft

_STRING_FIELDS = ("text", "author", "channel", "reply_to", "prefix")
ANY_USER, MEMBERS, NON_MEMBERS = range(3)
_NO_HANDLES = StringColumn.from_strings(())
_NO_MEMBERS = Ragged.create_empty(1)


class DraftColumns(NamedTuple):
    """The fields of `Draft`. A missing string is empty, and a missing time is NaN."""

    texts: StringColumn
    authors: StringColumn
    channels: StringColumn
    reply_to: StringColumn
    prefixes: StringColumn
    times: Floats  # seconds since 1970
    has_candidates: Mask
    candidates: StringLists
    excluded: StringLists
    is_held_out: Mask

    @classmethod
    def from_drafts(cls, drafts: Sequence[Draft]) -> "DraftColumns":
        string_columns = (
            StringColumn.from_strings([getattr(draft, name) or "" for draft in drafts]) for name in _STRING_FIELDS
        )
        other_columns = (
            np.array([np.nan if draft.time is None else draft.time.timestamp() for draft in drafts]),
            np.array([draft.candidates is not None for draft in drafts], np.bool_),
            StringLists.from_lists([draft.candidates or () for draft in drafts]),
            StringLists.from_lists([draft.exclude for draft in drafts]),
            np.array([isinstance(draft, HeldOutDraft) for draft in drafts], np.bool_),
        )
        return cls._make((*string_columns, *other_columns))

    @classmethod
    def from_table(cls, table: pa.Table) -> "DraftColumns":
        """Convert a table that `validate_drafts` returned."""
        other_columns = (
            table["time"].cast(pa.int64()).to_numpy() / 1e6,
            table["candidates"].is_valid().to_numpy().copy(),
            StringLists.from_arrow(table["candidates"]),
            StringLists.from_arrow(table["exclude"]),
            np.zeros(table.num_rows, np.bool_),
        )
        return cls._make((*(StringColumn.from_arrow(table[name]) for name in _STRING_FIELDS), *other_columns))


class Filters(NamedTuple):
    """Each array and list is by query, unless its comment says otherwise."""

    has_candidates: Mask  # a query without candidates needs retrieval
    # Already filtered. An id from the history's user count upward is that count plus an index of `unknown_handles`.
    candidates: Ragged
    excluded: Ragged
    prefixes: StringColumn  # folded
    prefix_lengths: Ids  # as typed
    exact_users: Ids  # the eligible user whose handle is the prefix, or UNKNOWN
    blocked_statuses: Ids  # see `is_admitted`
    member_modes: Ids  # ANY_USER, MEMBERS or NON_MEMBERS; only for retrieval
    member_rows: Ids
    members: Ragged  # by a value of `member_rows`; sorted, and row 0 is empty
    unknown_handles: StringColumn  # see `candidates`

    @classmethod
    def from_candidates(cls, candidates: Ragged, has_candidates: bool) -> "Filters":
        """Return filters that ignore the directory, as a past query must."""
        size = len(candidates.offsets) - 1
        empty_lists, no_prefixes = (
            Ragged.create_empty(size),
            StringColumn(np.zeros(size + 1, np.int64), _NO_HANDLES.data),
        )
        zeros = np.zeros((5, size), np.int32)
        return cls._make(
            (np.full(size, has_candidates), candidates, empty_lists, no_prefixes, *zeros, _NO_MEMBERS, _NO_HANDLES)
        )

    @classmethod
    def from_drafts(
        cls, history: History, drafts: DraftColumns, contexts: Contexts, mentions: StringLists, mentioned: Ragged
    ) -> "Filters":
        """Build the filters. `mentions` has the handles in each draft's text, and `mentioned` the known ones' ids."""
        filters = cls.from_candidates(Ragged(drafts.candidates.offsets, NO_IDS), False).with_prefixes(drafts.prefixes)
        filters = filters._replace(
            has_candidates=drafts.has_candidates,
            excluded=Ragged(drafts.excluded.offsets, history.users.find_column(drafts.excluded.strings)),
            blocked_statuses=np.where(filters.prefix_lengths, 0, IS_BOT).astype(np.int32)
            | IS_INACTIVE
            | HAS_PROFILE * history.catalog.is_complete,
        )
        if drafts.candidates.offsets[-1]:
            filters = filters._with_candidates(history, drafts, contexts, mentions, mentioned)
        if len(filters.prefixes.data):
            filters = filters._replace(exact_users=filters._find_exact_users(history, drafts, contexts, mentioned))
        return filters

    def with_prefixes(self, prefixes: StringColumn) -> "Filters":
        if not len(prefixes.data):
            return self
        pairs, codes = map_distinct(lambda prefix: (fold_prefix(prefix), len(prefix.strip(" @＠"))), prefixes)
        lengths = np.array([max(length, 1) * bool(folded) for folded, length in pairs], np.int32)
        folded_prefixes = StringColumn.from_strings(folded for folded, _ in pairs)
        return self._replace(prefixes=folded_prefixes.take(codes), prefix_lengths=lengths[codes])

    def with_members(self, members: Sequence[Members | None]) -> "Filters":
        """Restrict retrieval to each query's `members`, where they are known."""
        distinct = {id(each): each.users for each in members if each}
        rows_by_id = {key: row for row, key in enumerate(distinct, 1)}
        rows = np.array([rows_by_id.get(id(each), 0) for each in members], np.int32)
        modes = np.where((rows > 0) & ~self.has_candidates, MEMBERS, ANY_USER).astype(np.int32)
        return self._replace(
            member_modes=modes, member_rows=rows, members=Ragged.from_rows([NO_IDS, *distinct.values()])
        )

    def take(self, rows: np.ndarray) -> "Filters":
        by_query = (column.take(rows) for column in self[:-2])  # type: ignore[attr-defined]
        return Filters._make((*by_query, self.members, self.unknown_handles))

    def _with_candidates(
        self, history: History, drafts: DraftColumns, contexts: Contexts, mentions: StringLists, mentioned: Ragged
    ) -> "Filters":
        user_count, candidates = len(history.users), history.find_visible_ids(contexts, drafts.candidates)
        skipped, authors = self.excluded, contexts.authors
        # Unknown and hidden handles get temporary ids, so they too are dropped if repeated, excluded or mentioned.
        temporary_map = IdMap(key=normalize_handle)
        if not candidates.values.all():

            def find_ids(handles: StringLists) -> Ragged:
                ids = history.find_visible_ids(contexts, handles)
                rows = np.flatnonzero(ids.values == UNKNOWN)
                temporary_ids, codes = map_distinct(temporary_map.add, handles.strings.take(rows))
                ids.values[rows] = user_count + np.array(temporary_ids, np.int32)[codes]
                return ids

            candidates, mentioned, skipped = map(find_ids, (drafts.candidates, mentions, drafts.excluded))
            authors = find_ids(StringLists(np.arange(len(authors) + 1), drafts.authors)).values
        names = temporary_names = NO_NAMES
        if len(self.prefixes.data):
            names, temporary_names = (
                history.catalog.prefix_index.get_table(),
                NameIndex.for_prefixes(temporary_map, {}).get_table(),
            )
        is_match = _match_candidates(
            self, candidates, history.catalog.get_statuses()[:user_count], names, temporary_names
        )
        id_count = user_count + len(temporary_map)
        filtered, positions = _filter_candidates(
            candidates, is_match, authors, mentioned, skipped, user_count, id_count
        )
        if not len(positions):
            return self._replace(candidates=filtered)
        handles, codes = map_distinct(strip_at_sign, drafts.candidates.strings.take(positions))
        return self._replace(candidates=filtered, unknown_handles=StringColumn.from_strings(handles).take(codes))

    def _find_exact_users(self, history: History, drafts: DraftColumns, contexts: Contexts, mentioned: Ragged) -> Ids:
        users = history.users.find_column(drafts.prefixes)
        for query in np.flatnonzero(users).tolist():
            user = users[query]
            if self.has_candidates[query]:
                users[query] *= user in self.candidates.get_row(query)
                continue
            skipped = (contexts.authors[query], *mentioned.get_row(query), *self.excluded.get_row(query))
            is_allowed = is_admitted.py_func(history.catalog.get_statuses()[user], self.blocked_statuses[query])
            members = history.catalog.members.get(drafts.channels.get_string(query))
            is_known = find_visible_users(history.index, get_context(contexts, query), users[[query]], NO_CUTOFF)[0]
            users[query] *= user not in skipped and is_allowed and (is_known or bool(members and user in members.users))
        return users


@inlined
def is_admitted(status: int, blocked_statuses: int) -> bool:
    """Return whether `status` has none of the blocked bits. A blocked HAS_PROFILE bit is instead required."""
    return not (status ^ HAS_PROFILE) & blocked_statuses


@compiled
def _match_candidates(
    filters: Filters, candidates: Ragged, statuses: Bytes, names: NameTable, temporary_names: NameTable
) -> Mask:
    """Return whether each candidate's status and names pass. Ids beyond `statuses` are those of `temporary_names`."""
    is_match = np.empty(len(candidates.values), np.bool_)
    for query, blocked_statuses in enumerate(filters.blocked_statuses):
        prefix = filters.prefixes.data[filters.prefixes.offsets[query] : filters.prefixes.offsets[query + 1]]
        for position in range(candidates.offsets[query], candidates.offsets[query + 1]):
            user = candidates.values[position]
            is_match[position] = is_admitted(statuses[user] if user < len(statuses) else np.uint8(0), blocked_statuses)
            if len(prefix) and is_match[position]:
                table, row = (
                    (names, np.int64(user)) if user < len(statuses) else (temporary_names, user - len(statuses))
                )
                is_match[position] = matches_prefix(table.data, table.spans[row, 0], table.spans[row, 1], prefix)
    return is_match


@compiled
def _filter_candidates(
    candidates: Ragged,
    is_match: Mask,
    authors: Ids,
    mentioned: Ragged,
    excluded: Ragged,
    user_count: int,
    id_count: int,
) -> tuple[Ragged, Offsets]:
    """Return the filtered candidates, with unknown ids renumbered from `user_count`, and those ids' input positions."""
    filtered = Ragged(np.zeros(len(authors) + 1, np.int64), np.empty(len(is_match), np.int32))
    unknown_positions, filtered_count, unknown_count = np.empty(len(is_match), np.int64), 0, 0
    skipped_by_query = np.zeros(id_count, np.int32)  # by id: one more than the last query that must skip it
    for query, author in enumerate(authors):
        skipped_by_query[author] = query + 1
        for lists in (mentioned, excluded):
            for position in range(lists.offsets[query], lists.offsets[query + 1]):
                skipped_by_query[lists.values[position]] = query + 1
        for position in range(candidates.offsets[query], candidates.offsets[query + 1]):
            user = candidates.values[position]
            if is_match[position] and skipped_by_query[user] != query + 1:
                skipped_by_query[user] = query + 1
                if user >= user_count:
                    unknown_positions[unknown_count], user = position, user_count + unknown_count
                    unknown_count += 1
                filtered.values[filtered_count] = user
                filtered_count += 1
        filtered.offsets[query + 1] = filtered_count
    return Ragged(filtered.offsets, filtered.values[:filtered_count]), unknown_positions[:unknown_count]
