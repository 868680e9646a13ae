"""Normalize handles, find the mentions in a text, and remove them from it."""

import re
import unicodedata
from collections.abc import Callable, Collection, Container, Iterable
from functools import lru_cache, partial
from itertools import accumulate, filterfalse

import regex

from mention_jax.types import MAX_NAME_LENGTH

# Scripts written without spaces between words.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
BROADCAST_HANDLES = frozenset({"all", "channel", "everyone", "here"})
MAX_UNDELIMITED_HANDLE_LENGTH = 30
MAX_IRREGULAR_HANDLE_LENGTH = 100  # bounds the lookups per @ sign

_NAME = r"[\w\-]++(?:\.[A-Za-z0-9_][A-Za-z0-9_\-]*+)*+"
_HANDLE = regex.compile(rf"[@＠]{_NAME}")
CODE_PATTERN = r"```(?s:.*?)```|`[^`\n]*+`"
_CODE_OR_LINK = re.compile(rf"{CODE_PATTERN}|https?://[!-~]++")
_LINK_WITH_AT_SIGN_HINT = re.compile(r"://[!-9;-?A-~]*+[@:]")  # a cheaper pre-check that rarely matches
# Matches the @ sign first and then looks behind, which is several times faster than testing every position.
_AT_SIGN = r"[@＠](?:(?<![\p{Latin}0-9_!#$%&*@＠].)|(?<=(?<![\w+~.\-])[Rr][Tt].))"
_REGULAR_NAME = regex.compile(rf"{_NAME}(?:@[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)++)?+")
_SIMPLE_NAME = re.compile(r"\w++(?:[.\-]\w++)*+", re.ASCII)  # a subset of regular names that is faster to match
_MENTIONED_NAME = rf"({_REGULAR_NAME.pattern})(?![@＠]|://)"
_ASCII_MENTION = re.compile(
    (_AT_SIGN + _MENTIONED_NAME).replace(r"\p{Latin}", "A-Za-z").replace("＠", "")
)  # `re` is faster
_MENTION_START = regex.compile(rf"{_AT_SIGN}(?:{_MENTIONED_NAME})?")
_ANY_MENTION_START = regex.compile(rf"[@＠]({_NAME})?")
_NAME_CONTINUATION = regex.compile(r"\.?[\w\-]")
_SEARCH_WINDOW = re.compile(r"[^\s@＠][^@＠]*+(?:[@＠][^@＠]*+){0,2}")
# A handle ends where a segment does: not inside a word, except in a script without spaces.
_SEGMENT = regex.compile(rf"(?V1)\s*+(?:[\w--[{UNSPACED_SCRIPTS}\u200d\ufe0f]]++|\S)")
_ASCII_SEGMENT = re.compile(r"\s*+(?:\w++|\S)")
_DISCRIMINATOR = re.compile(r"(?<=.)#[0-9]{4}\Z")
_UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED_SCRIPTS}]")


@lru_cache(1 << 16)
def strip_at_sign(handle: str) -> str:
    """Return the display form of `handle`, without the @ sign and surrounding whitespace."""
    stripped = handle.strip()
    return stripped.lstrip("@＠") or stripped


@lru_cache(1 << 16)
def normalize_handle(handle: str) -> str:
    """Return the comparison key of `handle`, which is equal for all its spellings."""
    return _fold_text(strip_at_sign(handle))


def strip_at_signs(handles: Iterable[str]) -> list[str]:
    """Do `strip_at_sign` for many distinct handles, which would only evict its cache."""
    return [handle.strip().lstrip("@＠") or strip_at_sign(handle) for handle in handles]


def normalize_handles(handles: Iterable[str]) -> list[str]:
    return [handle.lower() if handle.isascii() else _fold_text(handle) for handle in strip_at_signs(handles)]


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(1 << 16)
def is_irregular_handle(key: str) -> bool:
    """Return whether the normalized handle `key` is found only by lookups, as "ann lee", "o'brien" and "c++" are."""
    return not _REGULAR_NAME.fullmatch(key)


def has_irregular_handle(handles: Iterable[str]) -> bool:
    unusual_handles = filterfalse(_SIMPLE_NAME.fullmatch, filter(None, handles))
    return not all(map(_REGULAR_NAME.fullmatch, normalize_handles(unusual_handles)))


def strip_discriminator(handle: str) -> str:
    """Return "Ann" for Discord's "Ann#1234", and any other handle unchanged."""
    return _DISCRIMINATOR.sub("", handle) if "#" in handle else handle


def filter_mentions(handles: Iterable[str], author: str) -> list[str]:
    """Return `handles` without `author` and without duplicates."""
    seen = {normalize_handle(author): author}
    for handle in handles:
        seen.setdefault(normalize_handle(handle), strip_at_sign(handle))
    return list(seen.values())[1:]


def find_mentions(text: str, known_handles: Container[str]) -> list[str]:
    """Return the handles that `text` mentions. `known_handles` has normalized handles, to resolve name ends."""
    names = _find_raw_names(text, known_handles, may_extend=lambda _: True)
    return [handle for name in names if (handle := _resolve_handle(known_handles, name))]


def create_mention_finder(known_handles: Collection[str]) -> Callable[[str], list[str]]:
    """Return a cached `find_mentions`, which is valid while `known_handles` is unchanged."""
    matches = map(_REGULAR_NAME.match, filter(is_irregular_handle, known_handles))
    prefixes = {match[0] if match else "" for match in matches}
    may_extend = (lambda name: normalize_handle(name) in prefixes) if prefixes else None
    resolve_handle = lru_cache(1 << 16)(partial(_resolve_handle, known_handles))
    return lambda text: list(filter(None, map(resolve_handle, _find_raw_names(text, known_handles, may_extend))))


def _find_raw_names(text: str, known_handles: Container[str], may_extend: Callable[[str], bool] | None) -> list[str]:
    """Return the name after each @ sign. `may_extend` tells whether an irregular handle may start with a name."""
    if "@" not in text and "＠" not in text:
        return []
    has_code = "`" in text or bool("://" in text and _LINK_WITH_AT_SIGN_HINT.search(text))
    if may_extend or not text.isascii():
        return _scan_names(text, known_handles, may_extend, has_code)
    return _ASCII_MENTION.findall(_CODE_OR_LINK.sub(" ", text) if has_code else text)


def _scan_names(
    text: str, known_handles: Container[str], may_extend: Callable[[str], bool] | None, has_code: bool
) -> list[str]:
    """Return the names outside code and links. Scan from left to right, since a backtick in a handle starts no code."""
    names, position, code = list[str](), 0, _CODE_OR_LINK.search(text) if has_code else None
    at_signs = text.replace("＠", "@")
    start = at_signs.find("@")
    while start >= 0:
        if code and code.start() < start:
            position = code.end() if code.start() >= position else position
            code = _CODE_OR_LINK.search(text, position)
        elif match := _MENTION_START.match(text, start, code.start() if code else None):
            name, position = match[1], match.end()
            if not name or (may_extend and may_extend(name)) or _continues_when_folded(text[position : position + 2]):
                position = _find_irregular_end(match, known_handles) or position
            if position > start + 1:
                names.append(text[start + 1 : position])
        else:
            position = start + 1
        if position > start:
            start = at_signs.find("@", position)
    return names


@lru_cache(1 << 12)
def _continues_when_folded(following_text: str) -> bool:
    """Return whether a name may go on in `following_text` once normalized, as "Ann™" does, whose key is "anntm"."""
    return not following_text.isascii() and bool(_NAME_CONTINUATION.match(_fold_text(following_text)))


def _find_irregular_end(
    mention: regex.Match[str], known_handles: Container[str], max_length: int = MAX_IRREGULAR_HANDLE_LENGTH
) -> int | None:
    """Return the end of the longest known handle that starts after the @ sign and extends beyond `mention`."""
    start = mention.start() + 1
    # One extra character shows whether a word ends at the length limit.
    if not (match := _SEARCH_WINDOW.match(mention.string, start, start + max_length + 1)):
        return None
    window, min_length = match[0], mention.end() - start
    is_ascii, lower_case = window.isascii(), window.lower()
    for length in reversed([*accumulate(map(len, (_ASCII_SEGMENT if is_ascii else _SEGMENT).findall(window)))]):
        if length <= min_length:
            break
        key = lower_case[:length] if is_ascii else _fold_text(window[:length])
        if key in known_handles and length <= max_length and is_irregular_handle(window[:length]):
            return start + length
    return None


def _resolve_handle(known_handles: Container[str], name: str) -> str:
    """Return the handle that `name` starts with, or "" for a broadcast such as @here."""
    handle = name if normalize_handle(name) in known_handles else _trim_name(name, known_handles)
    return "" if handle.casefold() in BROADCAST_HANDLES else handle


def find_longest_known_prefix(name: str, known_handles: Container[str], min_length: int = 2) -> str | None:
    """Return the longest prefix of `name` that is a known handle, or None."""
    ends = range(min(len(name), MAX_UNDELIMITED_HANDLE_LENGTH), min_length - 1, -1)
    return next((name[:end] for end in ends if normalize_handle(name[:end]) in known_handles), None)


def _trim_name(name: str, known_handles: Container[str]) -> str:
    unspaced_match = None if name.isascii() else _UNSPACED_CHARACTER.search(name)
    if unspaced_match is None:
        return name.rstrip("-")
    prefix = name[: unspaced_match.start()]
    return (
        find_longest_known_prefix(name, known_handles, max(len(prefix), 2))
        or prefix.rstrip("-")
        or (name if len(name) > MAX_NAME_LENGTH else name[:MAX_UNDELIMITED_HANDLE_LENGTH])  # callers reject the former
    )


@lru_cache(1 << 16)
def is_plain_handle(handle: str) -> bool:
    """Return whether the handle's end can be found in a text without a list of handles."""
    return bool(_HANDLE.fullmatch(f"@{handle}"))


def strip_handles(text: str, mentions: Iterable[str] = ()) -> str:
    """Return `text` without any @handle. Those in `mentions` are removed whole, even one such as "@Ann Lee"."""
    if "@" not in text and "＠" not in text:
        return text
    if handles := sorted((handle for handle in mentions if not is_plain_handle(handle)), key=len, reverse=True):
        text = _strip_irregular_handles(text, {*map(normalize_handle, (*handles, *map(strip_discriminator, handles)))})
        folded = text.casefold()
        for handle in handles:  # fediverse addresses, and handles over MAX_IRREGULAR_HANDLE_LENGTH
            if handle.casefold() in folded:
                text = strip_handle(text, handle)
    return _HANDLE.sub(" ", text)


def _strip_irregular_handles(text: str, keys: set[str]) -> str:
    # Normalization keeps the length of ASCII text, and shortens other text at most fourfold.
    max_length = min(max(map(len, keys)) * (1 if text.isascii() else 4), MAX_IRREGULAR_HANDLE_LENGTH)
    pieces, position = [], 0
    for match in _ANY_MENTION_START.finditer(text):
        if match.start() >= position and (end := _find_irregular_end(match, keys, max_length)):
            pieces.append(text[position : match.start()])
            position = end
    return " ".join((*pieces, text[position:]))


def strip_handle(text: str, handle: str) -> str:
    return re.sub(_build_handle_pattern(handle), " ", text)


def _build_handle_pattern(handle: str) -> str:
    """Return a pattern for `re`, since `regex` takes cubic time to compile a long case-insensitive literal."""
    name = strip_discriminator(handle)
    return rf"(?i)[@＠]{re.escape(name)}(?:{handle[len(name) :]}|(?!#[0-9]{{4}}))(?![.\-]?[A-Za-z0-9_])"


def find_mention_starts(text: str, handles: Iterable[str]) -> list[int]:
    """Return the index of each handle's @ in `text`, or `len(text)` for one that does not occur, such as a Cc."""
    matches = (re.search(_build_handle_pattern(handle), text) for handle in handles)
    return [match.start() if match else len(text) for match in matches]
