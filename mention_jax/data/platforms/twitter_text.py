"""Parse the text of a tweet, for all Twitter formats. The rules are those of twitter/twitter-text."""

import html
import re
from collections.abc import Mapping

from mention_jax.data.platforms.builder import ExportBuilder
from mention_jax.data.platforms.spans import (
    NameMatcher,
    Segments,
    Span,
    find_reply_prefix_end,
    is_in_url,
    split_at_spans,
)
from mention_jax.data.platforms.users import make_handle_key

_ACCENTED = "À-ÖØ-öø-ɏɓɔɖɗəɛɣɨɯɲʉʋʻ\u0300-\u036fḀ-ỿ"
_MENTION = re.compile(
    r"[@＠](?:(?<![A-Za-z0-9_!#$%&*@＠].)|(?<=(?<![A-Za-z0-9_+~.\-])[Rr][Tt].))([A-Za-z0-9_]{1,20}+)"
    rf"(?![@＠{_ACCENTED}]|://)(/[A-Za-z][A-Za-z0-9_\-]{{0,24}})?"
)


def find_mention_spans(text: str, start: int = 0) -> list[Span]:
    """Return the spans of the mentions from `start`. @name/slug is a list, not a user."""
    return [
        (*match.span(), make_handle_key(match[1]))
        for match in _MENTION.finditer(text, start)
        if not (match[2] or is_in_url(text, match.start()))
    ]


def is_retweet(text: str) -> bool:
    return text.startswith("RT @")


def parse_tweet_text(
    builder: ExportBuilder,
    text: str,
    ids: Mapping[str, str] | None,
    is_reply: bool,
    display_start: int | None = None,
    replied_user_id: str | None = None,
) -> str | Segments:
    """Split `text` at its mentions. `ids` maps handle to user id if the tweet has mention entities.

    The entities' offsets are not used, since their unit differs between sources. `display_start`, the length of the
    reply prefix or None if unknown, is valid after unescaping, since nothing before it is escaped.
    """
    text = html.unescape(text)
    if ids == {} or ("@" not in text and "＠" not in text):
        return text
    start = display_start or 0
    # Old replies have a `display_start` of 0 despite their prefix, which starts with the replied user.
    if is_reply and not start and (display_start is None or _starts_with_user(text, ids, replied_user_id)):
        start = find_reply_prefix_end(text)
    if start:
        builder.skip_mentions("reply prefix", text.count("@", 0, start))
    return split_at_spans(
        text, find_mention_spans(text, start) if ids is None else NameMatcher(ids).find_spans(text, start)
    )


def _starts_with_user(text: str, ids: Mapping[str, str] | None, user_id: str | None) -> bool:
    if user_id is None or not (first_mention := _MENTION.match(text)):
        return False
    if ids is None:  # without entities, any handle may be the user's
        return True
    handle = first_mention[1].lower()
    return any(name.lower() == handle and (id == user_id or id.startswith("@")) for name, id in ids.items())
