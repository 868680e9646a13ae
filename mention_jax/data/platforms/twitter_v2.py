"""Tweets of the API's version 2: pages, streams, and twarc's flattened lines."""

from collections.abc import Mapping, Sequence
from functools import partial

from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record, has_keys
from mention_jax.data.platforms.twitter_compliance import (
    ComplianceFields,
    apply_compliance_event,
    has_compliance_events,
)
from mention_jax.data.platforms.twitter_text import is_retweet, parse_tweet_text
from mention_jax.data.platforms.users import make_handle_key
from mention_jax.data.sources import Source

# The API has renamed "tweet" to "post" in field names; both spellings are read.
_V2_KEYS = (
    "__twarc|includes|edit_history_tweet_ids|edit_history_post_ids|referenced_tweets|referenced_posts|note_tweet|"
    "note_post|public_metrics|result_count|reply_settings"
)


class Metrics(Record):
    followers_count: int | None = None
    following_count: int | None = None
    tweet_count: int | None = None
    post_count: int | None = None


class User(Record):
    id: str = ""
    username: str = ""
    name: str = ""
    protected: bool = False
    public_metrics: Metrics | None = None


class Entities(Record):
    mentions: Sequence[User] = ()


class Reference(Record):
    type: str = ""
    id: str | None = None


class Includes(Record):
    users: Sequence[User] = ()


class Body(ComplianceFields):
    text: str | None = None
    entities: Entities | None = None


class Tweet(Body):
    id: str = ""
    created_at: AwareDatetime | None = None
    author_id: str = ""
    author: User | None = None
    display_text_range: tuple[int, int] | None = None
    in_reply_to_user_id: str | None = None
    note_tweet: Body | None = None
    note_post: Body | None = None
    referenced_tweets: Sequence[Reference] = ()
    referenced_posts: Sequence[Reference] = ()
    edit_history_tweet_ids: Sequence[str] = ()
    edit_history_post_ids: Sequence[str] = ()


class Line(Tweet):
    data: Tweet | list[Tweet] | None = None
    includes: Includes | None = None


def matches_format(_: Source, head: bytes) -> bool:
    if has_keys(head, "text", "author_id|edit_history_tweet_ids|edit_history_post_ids", _V2_KEYS):
        return True
    return has_compliance_events(head) and has_keys(head, "data")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    builder.read_sources(sources, Line, partial(_add_line, builder))


def _add_line(builder: ExportBuilder, line: Line) -> None:
    users: dict[str, User] = {}
    for user in line.includes.users if line.includes else ():
        users[user.id] = users[user.username.lower()] = user
        if user.protected:
            builder.restricted_authors.add(_upsert_user(builder, user, 0.0))
    for tweet in line.data if isinstance(line.data, list) else (line.data or line,):
        _add_tweet(builder, tweet, users)


def _add_tweet(builder: ExportBuilder, tweet: Tweet, users: Mapping[str, User]) -> None:
    body = tweet.note_post or tweet.note_tweet or tweet
    if tweet.author and tweet.author.protected:
        builder.restricted_authors.add(_upsert_user(builder, tweet.author, 0.0) or tweet.author_id)
    if body.text is None:
        apply_compliance_event(builder, tweet)
        return builder.skip_record("not a post")
    entries = tweet.referenced_posts or tweet.referenced_tweets
    references = {entry.type: entry.id for entry in entries} if entries else {}
    if "retweeted" in references or "reposted" in references or is_retweet(body.text):
        return builder.skip_record("repost")
    for earlier_id in tweet.edit_history_post_ids or tweet.edit_history_tweet_ids:
        if earlier_id == tweet.id:
            break
        builder.add_tombstone(earlier_id, "replaced by an edit")
    if tweet.created_at is None:
        return builder.skip_record("no time")
    time, ids = tweet.created_at.timestamp(), None
    if body.entities:
        ids = {
            entry.username: _upsert_user(builder, users.get(entry.id or entry.username.lower(), entry), time)
            for entry in body.entities.mentions
        }
    author = tweet.author if tweet.author and tweet.author.id else users.get(tweet.author_id) or User(tweet.author_id)
    display_start = tweet.display_text_range[0] if tweet.display_text_range else None
    if display_start and body is not tweet and not body.text.startswith((tweet.text or "")[:display_start]):
        display_start = 0  # the range refers to `tweet.text`, and this note omits the reply prefix
    text = parse_tweet_text(
        builder, body.text, ids, "replied_to" in references, display_start, tweet.in_reply_to_user_id
    )
    parent = references.get("replied_to")
    return builder.add_post(tweet.id, _upsert_user(builder, author, time), time, text, None, parent)


def _upsert_user(builder: ExportBuilder, user: User, time: float) -> str:
    if not user.id:
        return user.username and make_handle_key(user.username)
    if user.protected:  # also true of a mentioned user in a flattened tweet
        builder.restricted_authors.add(user.id)
    counts = None
    if metrics := user.public_metrics:
        counts = {
            "followers": metrics.followers_count,
            "friends": metrics.following_count,
            "posts": metrics.post_count if metrics.tweet_count is None else metrics.tweet_count,
        }
    builder.users.upsert_user(user.id, user.username, user.name, time, counts)
    return user.id
