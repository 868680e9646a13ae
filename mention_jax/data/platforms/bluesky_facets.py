"""Locate the mentions of a Bluesky post. Clients compute the facets' byte ranges, and some compute them wrongly."""

import re
from collections.abc import Sequence

import msgspec

from mention_jax.data.platforms.spans import Span, is_in_url

HANDLE = re.compile(r"@(?<![A-Za-z0-9].)[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)++")
_SHORT_NAME = re.compile(r"@[\w\-]++")


class DeclaredMention(msgspec.Struct, gc=False):
    byte_start: int  # -1 if absent
    byte_end: int
    did: str


def locate_mentions(text: str, mentions: Sequence[DeclaredMention]) -> list[Span]:
    """Return the spans, in order, of the `mentions` that `text` shows with an @ sign."""
    encoded = text.encode()
    spans: list[Span] = []
    unresolved: list[DeclaredMention] = []
    for mention in sorted(mentions, key=lambda mention: mention.byte_start) if len(mentions) > 1 else mentions:
        if mention.byte_start < 0 or not encoded.startswith(b"@", mention.byte_start):
            unresolved.append(mention)
        elif (span := _read_span(text, encoded, mention)) and (not spans or spans[-1][1] <= span[0]):
            spans.append(span)
    return sorted(spans + _match_by_position(text, encoded, unresolved, spans)) if unresolved else spans


def _read_span(text: str, encoded: bytes, mention: DeclaredMention) -> Span | None:
    """Return the span of a mention whose range starts at an @ sign. It may cover a name that is not a handle."""
    start, end = mention.byte_start, mention.byte_end
    if len(encoded) != len(text):
        start = len(encoded[:start].decode())
        end = start + len(encoded[mention.byte_start : max(end, 0)].decode(errors="ignore"))
    if handle := HANDLE.match(text, start):
        is_followed_by_sentence = start + 1 < end < handle.end() and text[end] == "."  # as in "@Bob.Thanks"
        return start, end if is_followed_by_sentence else handle.end(), mention.did
    if end > start + 1 and mention.byte_end <= len(encoded) and text.count("@", start, end) == 1:
        return start, start + len(text[start:end].rstrip()), mention.did
    return (start, name.end(), mention.did) if (name := _SHORT_NAME.match(text, start)) else None


def _match_by_position(text: str, encoded: bytes, mentions: list[DeclaredMention], spans: list[Span]) -> list[Span]:
    """Match `mentions`, whose ranges start at no @ sign, to the handles outside `spans`."""
    handles = [
        handle
        for handle in HANDLE.finditer(text)
        if not is_in_url(text, handle.start()) and not any(start <= handle.start() < end for start, end, _ in spans)
    ]
    matched_spans, unmatched_handles = [], []
    for handle in handles:
        prefix = text[: handle.start()]
        # Faulty clients count code points or UTF-16 code units, or omit the @ sign.
        offsets = (len(prefix), len(prefix.encode("utf-16-le")) // 2, len(prefix.encode()) + 1)
        if mention := next((mention for mention in mentions if mention.byte_start in offsets), None):
            mentions.remove(mention)
            matched_spans.append((*handle.span(), mention.did))
        else:
            unmatched_handles.append(handle)
    mentions = [mention for mention in mentions if not _covers_plain_words(encoded, mention)]
    if len(mentions) == len(unmatched_handles):
        pairs = zip(unmatched_handles, mentions, strict=True)
        matched_spans += [(*handle.span(), mention.did) for handle, mention in pairs]
    return matched_spans


def _covers_plain_words(encoded: bytes, mention: DeclaredMention) -> bool:
    """Return whether the range covers whole words without an @ sign, so that it is valid and denotes no handle."""
    start, end = mention.byte_start, mention.byte_end
    if not 0 <= start < end <= len(encoded):
        return False
    covered = encoded[start:end]
    splits_word = (start > 0 and encoded[start - 1 : start + 1].isalnum()) or (
        end < len(encoded) and encoded[end - 1 : end + 1].isalnum()
    )
    return b"@" not in covered and covered == covered.strip() and not splits_word
