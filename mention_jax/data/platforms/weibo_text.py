"""Parse the text of a Weibo post, where nicknames may be Chinese and need not be followed by a delimiter."""

import re
from collections.abc import Container
from functools import lru_cache

from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.spans import NameMatcher, Segments, Span, is_in_url, split_at_spans
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.text.mentions import MAX_UNDELIMITED_HANDLE_LENGTH, find_longest_known_prefix

UTC_OFFSET_SECONDS = 8 * 3_600  # Weibo's times are Beijing time, written without an offset
DEFAULT_REPOST_TEXTS = frozenset({"", "转发微博", "轉發微博", "转发", "Repost", "error"})
_REPOST_CHAIN = re.compile(r"// ?[@＠]|\s(?:原始用户|转发内容)[:：]")
_REPLY_PREFIX = re.compile(r"回[复覆] ?[@＠][\w\-]++ ?[:：]")
_MENTION = re.compile(
    r"[@＠](?![A-Za-z0-9\-]++\.[A-Za-z])"  # not an e-mail address
    rf"([\w\-]{{2,{MAX_UNDELIMITED_HANDLE_LENGTH}}}+)([\s:：])?"
)


def extract_author_text(builder: ExportBuilder, text: str) -> str:
    """Return `text` without its reply prefix and without the repost chain that follows the author's text."""
    if "//" not in text and ":" not in text and "：" not in text:
        return text.strip()
    if repost_chain := _REPOST_CHAIN.search(text):
        builder.skip_mentions("repost chain", text.count("@", repost_chain.start()))
        text = text[: repost_chain.start()]
    text = text.removeprefix("转发理由:")
    if prefix := _REPLY_PREFIX.match(text):
        builder.skip_mentions("reply prefix", 1)
        text = text[prefix.end() :]
    return text.strip()


def parse_weibo_text(text: str, known_handles: Container[str], linked_names: str = "") -> str | Segments:
    """Split `text` at its mentions.

    `linked_names` has the comma-separated nicknames that Weibo linked. It can be empty despite a mention.
    """
    if "@" not in text and "＠" not in text:
        return text
    if linked_names:
        return split_at_spans(text, _build_name_matcher(linked_names).find_spans(text))
    matches = _MENTION.finditer(text)
    return split_at_spans(
        text, [_resolve_span(match, known_handles) for match in matches if not is_in_url(text, match.start())]
    )


@lru_cache(1 << 12)
def _build_name_matcher(linked_names: str) -> NameMatcher:
    return NameMatcher({name: make_handle_key(name) for name in map(str.strip, linked_names.split(","))})


def _resolve_span(match: re.Match[str], known_handles: Container[str]) -> Span:
    candidate, delimiter = match.groups()
    name = (
        candidate
        if delimiter or candidate.isascii()
        else find_longest_known_prefix(candidate, known_handles) or candidate
    )
    return match.start(), match.start() + 1 + len(name), make_handle_key(name)
