"""Locate the mentions in a text, so that each can be rewritten as the user's handle."""

import html
import re
from collections.abc import Iterable, Mapping
from string import ascii_letters, digits

from mention_jax.text.mentions import CODE_PATTERN

Span = tuple[int, int, str]  # start, end, and user id
Segments = list[str]  # text, id, text, id, ..., text

CODE_SPAN = re.compile(CODE_PATTERN)
_URL_DELIMITERS = frozenset("/=")  # the characters before an @ sign in a path or a query
_NAME_CHARACTERS = frozenset(ascii_letters + digits + "_")
_EMAIL_DOMAIN = re.compile(r"[\w\-]*+\.\w")
_URL_BEFORE_END = re.compile(r"(?:://|(?<![\w@.\-])[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)++/)[!-~]*+\Z")
_URL_LOOKBEHIND_LENGTH = 256
_LEADING_MENTIONS = re.compile(r"(?:\s*+[@＠][A-Za-z0-9_]++(?:[.@\-]++[A-Za-z0-9_]++)*+)*+")
_LINE_BREAK_TAG = re.compile(r"<br ?/?>|</(?:p|li|blockquote|h\d)>")
_TAG = re.compile(r"<[^<>]*+>")


class NameMatcher:
    """Finds known names after an @, case-insensitively and with the longest match."""

    def __init__(self, ids: Mapping[str, str]) -> None:
        self._ids = {name.lower(): id for name, id in ids.items() if name}
        self._lengths = sorted(set(map(len, ids)), reverse=True) if len(ids) > 1 else [*map(len, ids)]

    def find_spans(self, text: str, start: int = 0) -> list[Span]:
        spans, text = [], text.replace("＠", "@")
        while start := text.find("@", start) + 1:
            if start > 1 and text[start - 2] in _NAME_CHARACTERS and _EMAIL_DOMAIN.match(text, start):
                continue
            if text[start - 2 : start - 1] in _URL_DELIMITERS and is_in_url(text, start - 1):
                continue
            for length in self._lengths:
                end = start + length
                id = self._ids.get(text[start:end].lower()) if end <= len(text) else None
                if id and not (text[end : end + 1] in _NAME_CHARACTERS and text[end - 1].isascii()):
                    spans.append((start - 1, end, id))
                    start = end
                    break
        return spans


def is_in_url(text: str, index: int) -> bool:
    """Return whether the @ sign at `index` is part of a URL, as in https://video.example/@ann."""
    return text[index - 1 : index] in _URL_DELIMITERS and bool(
        _URL_BEFORE_END.search(text, max(index - _URL_LOOKBEHIND_LENGTH, 0), index)
    )


def split_at_spans(text: str, spans: Iterable[Span]) -> Segments:
    segments, position = list[str](), 0
    for start, end, id in spans:
        segments += (text[position:start], id)
        position = end
    segments.append(text[position:])
    return segments


def find_reply_prefix_end(text: str, start: int = 0) -> int:
    """Return the end of the leading mentions, which clients insert in a reply and the author did not choose."""
    return _LEADING_MENTIONS.match(text, start).end()  # type: ignore[union-attr]  # it always matches


def strip_html(markup: str) -> str:
    """Return the text of the HTML subset that platforms allow. Inline tags add no space: a mention spans them."""
    return html.unescape(_TAG.sub("", _LINE_BREAK_TAG.sub("\n", markup))).strip()
