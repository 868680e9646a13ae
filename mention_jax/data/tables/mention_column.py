"""Build the `mentions` column of a staged table, from typed lists, cells of text, or the posts' texts."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.assembly import ReadStatistics, build_filtered_lists
from mention_jax.data.tables.handle_lists import HANDLE_LIST_TYPE, parse_handle_list, strip_at_signs
from mention_jax.text.mentions import create_mention_finder, normalize_handle, strip_at_sign, strip_discriminator
from mention_jax.types import MAX_NAME_LENGTH


class MentionColumnBuilder:
    def __init__(self, authors: Sequence[str], extra_keys: Iterable[str], statistics: ReadStatistics) -> None:
        self._known_handles, self._statistics = {*map(normalize_handle, authors), *extra_keys}, statistics
        self._authors_by_alias = _map_aliases(authors, self._known_handles)
        self._find_handles = create_mention_finder(self._known_handles | self._authors_by_alias.keys())

    def build_column(self, posts: pa.Table) -> pa.Array:
        """Return each post's typed list, or else the handles in its `mention_cell`, or else those in its text."""
        lists = posts["mentions"].combine_chunks()
        if posts["mention_cell"].null_count < posts.num_rows:
            lists = _coalesce_lists(lists, self._parse_cells(posts["mention_cell"].combine_chunks()))
        if lists.null_count:
            texts = posts["text"]
            if posts["unredacted_text"].null_count < posts.num_rows:
                texts = pc.coalesce(posts["unredacted_text"], texts)
            lists = _coalesce_lists(lists, self._parse_texts(texts, pc.is_null(lists)))
        return _normalize_lists(lists, posts["author"].combine_chunks())

    def _parse_cells(self, cells: pa.Array) -> pa.Array:
        encoded = cells.dictionary_encode()
        lists = (parse_handle_list(cell, self._known_handles) for cell in encoded.dictionary.to_pylist())
        return pa.array([list(map(strip_at_sign, handles)) for handles in lists], HANDLE_LIST_TYPE).take(
            encoded.indices
        )

    def _parse_texts(self, texts: pa.ChunkedArray, row_mask: pa.Array) -> pa.Array:
        may_mention = pc.and_(row_mask, pc.match_substring_regex(texts, "[@＠]")).to_numpy()
        found = map(self._find_handles, texts.filter(may_mention).to_numpy().tolist())
        lists = pa.array(
            [(), *(map(self._resolve_aliases, found) if self._authors_by_alias else found)], HANDLE_LIST_TYPE
        )
        is_too_long = pc.greater(pc.utf8_length(lists.values), MAX_NAME_LENGTH).to_numpy(zero_copy_only=False)
        if is_too_long.any():
            self._statistics.skipped_mentions["too long"] += int(is_too_long.sum())
            lists = build_filtered_lists(lists, lists.values, ~is_too_long)
        return lists.take(np.cumsum(may_mention) * may_mention)

    def _resolve_aliases(self, handles: list[str]) -> list[str]:
        resolved = [self._authors_by_alias.get(normalize_handle(handle), handle) for handle in handles]
        self._statistics.skipped_mentions["ambiguous name"] += resolved.count(None)
        return list(filter(None, resolved))


def _map_aliases(authors: Iterable[str], known_handles: set[str]) -> dict[str, str | None]:
    """Map "ann" to the author "Ann#1234", whom Discord's CSV export mentions as @Ann, or to None if several match."""
    authors_by_alias: dict[str, str | None] = {}
    for author in (author for author in authors if "#" in author):
        if (alias := normalize_handle(strip_discriminator(author))) not in known_handles:
            first_author = authors_by_alias.setdefault(alias, author)
            if first_author and normalize_handle(first_author) != normalize_handle(author):
                authors_by_alias[alias] = None
    return authors_by_alias


def _coalesce_lists(lists: pa.Array, fallbacks: pa.Array) -> pa.Array:
    return fallbacks if lists.null_count == len(lists) else pc.coalesce(lists, fallbacks)


def _normalize_lists(lists: pa.Array, authors: pa.Array) -> pa.Array:
    """Remove from each list the @ signs, blank handles, duplicates and the author."""
    handles = strip_at_signs(lists.flatten().fill_null(""))
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).to_numpy())
    keys = _normalize_handles(pa.concat_arrays([handles, authors.take(rows)]))
    handle_ids, author_ids = keys.dictionary_encode().indices.to_numpy().reshape(2, -1)
    is_first = np.zeros(len(rows), np.bool_)
    is_first[np.unique(rows * len(keys) + handle_ids, return_index=True)[1]] = True
    is_named = pc.binary_length(keys[: len(rows)]).to_numpy() > 0
    return build_filtered_lists(lists, handles, is_first & is_named & (handle_ids != author_ids))


def _normalize_handles(handles: pa.Array) -> pa.Array:
    """Return `normalize_handle` of each. Only those with a leading @, whitespace or non-ASCII text need Python."""
    needs_python = pc.match_substring_regex(handles, "^@|[^!-~]")
    encoded = handles.filter(needs_python).dictionary_encode()
    keys = pa.array(map(normalize_handle, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
    return pc.replace_with_mask(pc.ascii_lower(handles), needs_python, keys)
