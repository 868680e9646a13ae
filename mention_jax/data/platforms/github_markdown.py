"""Find the mentions in GitHub Flavored Markdown: those in rendered text, outside code, quotes and links."""

import re
from functools import cache
from typing import TYPE_CHECKING

from mention_jax.text.mentions import BROADCAST_HANDLES

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# A slash after the login makes it a team or a package, and an inner dot a file or a host name.
_CANDIDATE = re.compile(
    r"@(?<![A-Za-z0-9@`\\].)([A-Za-z0-9](?:[A-Za-z0-9]|[_\-](?=[A-Za-z0-9])){0,38}+)(?![A-Za-z0-9/@]|\.[^\W_])"
)
# Everything that can hide a mention starts before it, with one of these.
_MARKUP = re.compile(r"[`<>\[\t]|~~~|    |://|www\.|_@|Original Message")
# A code span or an unindented fenced block that is closed and has no @. After plain text, it hides no mention.
_CLOSED_CODE = re.compile(
    r"`(?:(?<![`\\].)[^`@|\r\n]++`(?!`)|(?<![^\n].)``[\w ]*+\r?\n(?:[^`@]|`(?!``))*+(?<=\n)```(?=\r?\n))", re.DOTALL
)
# Only these can affect an unindented line that follows a blank line.
_MULTI_BLOCK_MARKUP = re.compile(r"```|~~~|<|wrote:|Original Message")
_BLOCK_START = re.compile(r"\n\r?\n(?=\S)")
_IGNORED_ELEMENTS = frozenset({"a", "blockquote", "code", "pre", "script", "style"})
_MARKER_BITS = 20
_HTML_TOKEN = re.compile(
    rf"""
      <!-- (?s:.*?) (?:-->|\Z)
    | < (?P<closing>/?) (?P<element>[A-Za-z][\w\-]*+) (?:[^<>"]++|"[^"]*+")*+ >
    | (?:https?://|www\.) [^\s<]++
    | @ (?<!_@) [\w\-]+? Q (?P<marker>[xX]{{{_MARKER_BITS}}}) Q (?!_)
    # An e-mail reply can quote the earlier message without ">".
    | (?P<reply_header> (?<![^\n>]) (?:
        -{{2,}}+ [ ]? Original[ ]Message
      | On[ ] (?=.*\d) (?=.{{0,200}}?\n?.{{0,200}}?\S@) .{{0,200}}? \n? .{{0,300}}? wrote:
        (?=\n|<br|</p>) (?!(?:\s|</p>)*+<blockquote>)
    ))
    """,
    re.VERBOSE,
)
_BITS_TO_LETTERS, _LETTERS_TO_BITS = str.maketrans("01", "xX"), str.maketrans("xX", "01")


def find_candidates(text: str) -> list[re.Match[str]]:
    """Return the matches that have the form of a mention. Group 1 is the login."""
    return [match for match in _CANDIDATE.finditer(text) if match[1].lower() not in BROADCAST_HANDLES]


def filter_mentions(text: str, candidates: list[re.Match[str]]) -> list[re.Match[str]]:
    """Return the `candidates` that are mentions. Parsing is slow, so only blocks with markup before one are parsed."""
    end = candidates[-1].end()
    if not _has_markup(text, 0, end):
        return candidates
    if "]:" in text:  # a link reference definition applies to the whole document
        return _parse_mentions(text, 0, len(text), candidates)
    mentions, start, index = [], 0, 0
    for block_end in (*(match.end() for match in _BLOCK_START.finditer(text)), len(text)):
        first_index = index
        if block_end <= end and _MULTI_BLOCK_MARKUP.search(text, start, block_end):
            block_end = match.end() if (match := _BLOCK_START.search(text, end)) else len(text)
        while index < len(candidates) and candidates[index].start() < block_end:
            index += 1
        if block_candidates := candidates[first_index:index]:
            if _has_markup(text, start, block_candidates[-1].end()):
                block_candidates = _parse_mentions(text, start, block_end, block_candidates)
            mentions += block_candidates
        if index == len(candidates):
            break
        start = block_end
    return mentions


def _has_markup(text: str, start: int, end: int) -> bool:
    """Return whether markup may affect a candidate in `text[start:end]`, where the last one ends at `end`."""
    if text[end : end + 1] == "_":
        return True
    return bool(_MARKUP.search(text, start, end) and _MARKUP.search(_CLOSED_CODE.sub("code", text[start:end])))


def _parse_mentions(text: str, start: int, end: int, candidates: list[re.Match[str]]) -> list[re.Match[str]]:
    """Render `text[start:end]` with each candidate's index appended to it, since tokens have no source offsets.

    The index is encoded in letter case, which changes neither emphasis nor the matching of link labels.
    """
    pieces: list[str] = []
    for index, candidate in enumerate(candidates):
        pieces += (text[start : candidate.end()], f"Q{index:0{_MARKER_BITS}b}Q".translate(_BITS_TO_LETTERS))
        start = candidate.end()
    indexes, open_elements = set(), dict.fromkeys(_IGNORED_ELEMENTS, 0)
    for token in _HTML_TOKEN.finditer(_create_parser().render("".join(pieces) + text[start:end])):
        if (element := (token["element"] or "").lower()) in open_elements:
            open_elements[element] = max(0, open_elements[element] + (-1 if token["closing"] else 1))
        elif not any(open_elements.values()):
            if token["reply_header"]:
                break
            if token["marker"]:
                indexes.add(int(token["marker"].translate(_LETTERS_TO_BITS), 2))
    return [candidate for index, candidate in enumerate(candidates) if index in indexes]


@cache
def _create_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable(["table", "strikethrough"])
