"""Tweets of the API's version 1.1, from searches, timelines and streams."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from mention_jax.data.platforms.builder import ExportBuilder, Record, has_keys
from mention_jax.data.platforms.twitter_compliance import (
    ComplianceFields,
    apply_compliance_event,
    has_compliance_events,
)
from mention_jax.data.platforms.twitter_text import is_retweet, parse_tweet_text
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.data.sources import Source

_MONTHS = {
    name: f"{number:02}"
    for number, name in enumerate("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), 1)  # noqa: SIM905
}


class User(Record):
    id_str: str | None = None
    screen_name: str = ""
    name: str | None = None
    protected: bool | None = None
    followers_count: int | None = None
    friends_count: int | None = None
    statuses_count: int | None = None


class Entities(Record):
    user_mentions: list[User] | None = None


class Body(ComplianceFields):
    text: str | None = None
    full_text: str | None = None
    entities: Entities | None = None
    display_text_range: tuple[int, int] | None = None


class Tweet(Body):
    id_str: str = ""
    created_at: str = ""
    user: User | None = None
    extended_tweet: Body | None = None
    in_reply_to_status_id_str: str | None = None
    in_reply_to_user_id_str: str | None = None
    retweeted_status: Record | None = None
    limited_actions: Any = None  # "limit_trusted_friends_tweet" on a Twitter Circle post


class Line(Tweet):
    statuses: list[Tweet] | None = None  # a page of search results
    delete: "Line | None" = None  # a stream's deletion notice
    status: Tweet | None = None


def matches_format(_: Source, head: bytes) -> bool:
    if has_keys(head, "id_str", "created_at", "screen_name", "text|full_text"):
        return True
    return has_compliance_events(head) and not has_keys(head, "data")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    builder.read_sources(sources, Line, partial(_add_line, builder))


def _add_line(builder: ExportBuilder, line: Line) -> None:
    if line.statuses is not None:
        return builder.add_records(line.statuses, partial(add_tweet, builder))
    if line.delete and line.delete.status:
        builder.add_tombstone(line.delete.status.id_str, "deleted")
    if line.user is None:
        apply_compliance_event(builder, line)
    return add_tweet(builder, line)


def add_tweet(builder: ExportBuilder, tweet: Tweet) -> None:
    body, user = tweet.extended_tweet or tweet, tweet.user
    text = body.full_text or body.text
    if text is None or user is None:
        return builder.skip_record("not a post")
    if user.protected:
        builder.restricted_authors.add(_upsert_user(builder, user, 0.0))
    if tweet.retweeted_status is not None or is_retweet(text):
        return builder.skip_record("repost")
    time, ids, parent = parse_timestamp(tweet.created_at), None, tweet.in_reply_to_status_id_str
    if body.entities and body.entities.user_mentions is not None:
        ids = {}
        for mention in body.entities.user_mentions:  # usually empty, and then faster than a comprehension
            ids[mention.screen_name] = _upsert_user(builder, mention, time)
    display_start = body.display_text_range[0] if body.display_text_range else None
    segments = parse_tweet_text(builder, text, ids, bool(parent), display_start, tweet.in_reply_to_user_id_str)
    is_circle = tweet.limited_actions is not None and "trusted_friends" in str(tweet.limited_actions)
    return builder.add_post(tweet.id_str, _upsert_user(builder, user, time), time, segments, None, parent, is_circle)


def parse_timestamp(time: str) -> float:
    """Parse "Fri Sep 18 18:36:15 +0000 2020" to Unix seconds. strptime is ten times slower and locale-dependent."""
    if not (month := _MONTHS.get(time[4:7])):
        raise ValueError(f"cannot read the time {time!r}")
    return datetime.fromisoformat(f"{time[26:]}-{month}-{time[8:10]}T{time[11:19]}{time[20:25]}").timestamp()


def _upsert_user(builder: ExportBuilder, user: User, time: float) -> str:
    if user.id_str in (None, "", "-1"):  # archives give -1 to every deleted account
        return user.screen_name and make_handle_key(user.screen_name)
    counts = None
    if user.followers_count is not None:
        counts = {"followers": user.followers_count, "friends": user.friends_count, "posts": user.statuses_count}
    builder.users.upsert_user(id := str(user.id_str), user.screen_name, user.name or "", time, counts)
    return id
