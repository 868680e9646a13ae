"""Vectorized versions of the functions in `mentions`, for a column of texts.

Compiled code extracts the whitespace-delimited chunks that contain an @ sign. Few are distinct, and the scalar function
runs once on each.
"""

from collections.abc import Callable, Container
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from mention_jax.runtime.arrays import Offsets
from mention_jax.runtime.jit import compiled, inlined
from mention_jax.text.columns import (
    Bytes,
    Spans,
    StringColumn,
    StringLists,
    extract_spans,
    map_distinct,
    transform_spans,
)
from mention_jax.text.mentions import find_mentions, is_plain_handle, strip_handles

T = TypeVar("T")
_MAX_CACHED_LENGTH = 64
_NO_STRINGS = StringColumn.from_strings(())


class MentionFinder:
    """`find_mentions` for columns. It caches results, so it is valid only until `known_handles` changes.

    `has_irregular_handles` must be true if `is_irregular_handle` is true for any of `known_handles`.
    """

    def __init__(self, known_handles: Container[str], has_irregular_handles: bool) -> None:
        self._find_mentions, self.has_irregular_handles = (
            _cache_short_inputs(partial(find_mentions, known_handles=known_handles)),
            has_irregular_handles,
        )

    def find_column(self, texts: StringColumn) -> StringLists:
        if not _has_at_sign(texts):
            return StringLists(np.zeros(len(texts.offsets), np.int64), _NO_STRINGS)
        spans, span_offsets = _find_at_sign_spans(texts, self.has_irregular_handles)
        results, codes = map_distinct(self._find_mentions, extract_spans(texts.data, spans))
        by_span = StringLists.from_lists(results).take(codes)
        return StringLists(by_span.offsets[span_offsets], by_span.strings)


def strip_handle_column(texts: StringColumn, mentions: StringLists) -> StringColumn:
    """Return `strip_handles(text, mentions)` for each row."""
    if not _has_at_sign(texts):
        return texts
    if mentions.strings.size:
        is_plain, codes = map_distinct(is_plain_handle, mentions.strings)
        if not all(is_plain):  # such as "Ann Lee", which no pattern finds
            rows = np.unique(np.searchsorted(mentions.offsets, np.flatnonzero(~np.array(is_plain)[codes]), "right") - 1)
            rows = rows[np.diff(_find_at_sign_spans(texts, True)[1])[rows] > 0]
            stripped = (strip_handles(texts.get_string(row), mentions.get_row(row)) for row in rows.tolist())
            texts = texts.replace_rows(rows, stripped)
    return transform_spans(_strip_plain_handles, texts, _find_at_sign_spans(texts, False)[0])


def _has_at_sign(texts: StringColumn) -> bool:
    data = texts.data.tobytes()
    return b"@" in data or (b"\xef" in data and "＠".encode() in data)


def _cache_short_inputs(function: Callable[[str], T]) -> Callable[[str], T]:
    cached = lru_cache(1 << 16)(function)
    return lambda text: cached(text) if len(text) <= _MAX_CACHED_LENGTH else function(text)


_strip_plain_handles = _cache_short_inputs(strip_handles)


@inlined
def _has_sequence(text: Bytes, position: int, first: int, second: int, third: int) -> bool:
    if text[position] != first or position + 2 >= len(text):
        return False
    return text[position + 1] == second and text[position + 2] == third


@compiled
def _find_at_sign_spans(texts: StringColumn, whole_rows: bool) -> tuple[Spans, Offsets]:
    """Return the chunks that contain either @ sign, and each row's offset among them.

    Code and links affect mentions outside their chunk, so a row with a backtick or a link in such a chunk is one span.
    """
    spans = np.empty((len(texts.data) // 2 + len(texts.offsets), 2), np.int64)
    offsets, span_count = np.zeros(len(texts.offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        base = texts.offsets[row]
        text, position, is_whole_row = texts.data[base : texts.offsets[row + 1]], 0, whole_rows
        may_have_at_sign = False
        for index in range(len(text)):  # vectorized, and most rows end here
            may_have_at_sign |= (text[index] == ord("@")) | (text[index] == 0xEF)
        while may_have_at_sign and position < len(text):
            if text[position] == ord("@") or _has_sequence(text, position, 0xEF, 0xBC, 0xA0):
                while position > 0 and text[position - 1] > ord(" "):
                    position -= 1
                spans[span_count, 0] = base + position
                while position < len(text) and text[position] > ord(" "):
                    is_whole_row |= _has_sequence(text, position, ord(":"), ord("/"), ord("/"))
                    position += 1
                spans[span_count, 1] = base + position
                span_count += 1
            position += 1
        if span_count > offsets[row]:
            for index in range(len(text)):
                is_whole_row |= text[index] == ord("`")
            if is_whole_row:
                span_count = offsets[row] + 1
                spans[span_count - 1, 0], spans[span_count - 1, 1] = base, base + len(text)
        offsets[row + 1] = span_count
    return spans[:span_count], offsets
