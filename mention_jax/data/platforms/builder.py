"""Collect one platform's posts and users, and build the table once all users are known."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.assembly import ReadStatistics, check_length
from mention_jax.data.corpus import SCHEMA
from mention_jax.data.directory import Directory, Membership
from mention_jax.data.json_records import read_records
from mention_jax.data.platforms.channels import redact_channels, rename_channels
from mention_jax.data.platforms.spans import Segments, Span
from mention_jax.data.platforms.users import UserRegistry
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.data.spec import Spec
from mention_jax.text.redaction import redact_column
from mention_jax.types import MAX_NAME_LENGTH, MAX_TEXT_LENGTH

T = TypeVar("T")
AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]
_MAX_TIMESTAMP = 1e11  # the year 5138
_HANDLE_CONTINUATION = re.compile(r"[.\-]?\w")


class Record(msgspec.Struct, gc=False):
    """Base of the JSON schemas. Each declares only the fields that a reader uses; the decoder skips the rest."""


def has_keys(head: bytes, *keys: str) -> bool:
    """Return whether `head`, the start of a JSON file, has all `keys` at any depth. "a|b" matches either key."""
    return all(
        any(f'"{alternative}"{space}:'.encode() in head for alternative in key.split("|") for space in ("", " "))
        for key in keys
    )


class ExportBuilder:
    def __init__(self, platform: str, spec: Spec, statistics: ReadStatistics) -> None:
        self.platform, self.spec, self.statistics, self.users = platform, spec, statistics, UserRegistry()
        # The restrictions apply to posts added earlier or later, since any file may hold another copy of a post.
        self.restricted_ids: set[str] = set()
        self.restricted_authors: set[str] = set()  # user keys
        self.scoped_channels: set[str] = set()  # read without `spec.private`, but their posts are marked private
        self.channel_names: dict[str, str] = {}  # for a reader that passes channel ids to `add_post`
        self.memberships: dict[str, Membership] = {}  # by channel, with user ids as the handles
        self._posts: dict[str, tuple[Any, ...]] = {}
        self._tombstones: dict[str, str] = {}

    def read_sources(self, sources: Iterable[Source], record_type: type[T], add_record: Callable[[T], object]) -> None:
        for source in sources:
            with wrap_file_errors(source.path):
                for records in read_records(source, record_type, self.statistics.skip_malformed):
                    self.add_records(records, add_record)

    def add_records(self, records: Iterable[T], add_record: Callable[[T], object]) -> None:
        for record in records:
            try:
                add_record(record)
            except ValueError as error:
                self.statistics.skip_malformed(
                    "record of another shape", f"a record cannot be read ({str(error)[:80]})"
                )

    def add_post(
        self,
        id: str,
        author: str | None,
        timestamp: float | None,
        text: str | Segments,
        channel: str | None = None,
        reply_to: str | None = None,
        private: bool = False,
        mentions: Sequence[str] | None = None,
    ) -> None:
        """Add a post. `author` and `mentions` are user keys; `mentions` defaults to those in `text`."""
        if private:
            self.restricted_ids.add(id)
        if private and not self.spec.private:
            self.skip_record("private")
        elif not (id and author) or timestamp is None or not 0 <= timestamp < _MAX_TIMESTAMP:
            self.skip_record("no author" if not author else "no time" if id else "no id")
        else:
            if id in self._posts:  # the later copy may be an edit
                self.skip_record("repeated id")
            if mentions is None:
                mentions = text[1::2] if type(text) is list else ()
            self._posts[id] = (author, timestamp, text, mentions, channel, reply_to, private)

    def add_tombstone(self, id: str, reason: str) -> None:
        """Exclude the post `id`, whether it was added earlier or is added later."""
        self._tombstones[id] = reason

    def skip_record(self, reason: str) -> None:
        self.statistics.skipped[reason] += 1

    def skip_mentions(self, reason: str, count: int) -> None:
        if count > 0:
            self.statistics.skipped_mentions[reason] += count

    def filter_spans(self, pattern: re.Pattern[str], text: str, spans: list[Span]) -> list[Span]:
        """Return the `spans` that start in no match of `pattern`, and count the rest as skipped mentions."""
        kept, matches = [], pattern.finditer(text)
        match = next(matches, None)
        for span in spans:
            while match and match.end() <= span[0]:
                match = next(matches, None)
            if not match or span[0] < match.start():
                kept.append(span)
        self.skip_mentions("in code or a quote", len(spans) - len(kept))
        return kept

    def build_table(self, used_handles: dict[str, str]) -> tuple[pa.Table, Directory]:
        """Return the posts and the directory. `used_handles` has other platforms' handles, and is updated in place."""
        for id, reason in self._tombstones.items():
            if self._posts.pop(id, None):
                self.skip_record(reason)
        self._apply_restrictions()
        if not self._posts:
            return SCHEMA.empty_table(), Directory()
        authors, timestamps, texts, mentions, channels, replies, private = zip(*self._posts.values(), strict=True)
        inline_keys = chain.from_iterable(text[1::2] for text in texts if type(text) is list)
        ids = self.users.resolve_keys({*authors, *chain.from_iterable(mentions), *inline_keys, *self.users.member_ids})
        handles = self.users.assign_handles(set(ids.values()), self.platform, used_handles)
        handle_by_key = {key: handles[id] for key, id in ids.items()}
        excluded_ids = {"bot": self.users.bot_ids, "deleted account": self.users.deleted_ids}
        skip_reasons = {handles[id]: reason for reason, ids in excluded_ids.items() for id in ids if id in handles}
        authors = tuple(map(handle_by_key.__getitem__, authors))
        columns = [
            list(self._posts),
            authors,
            np.round(np.array(timestamps) * 1e6).astype(np.int64),
            [text if type(text) is str else _join_segments(text, handle_by_key) for text in texts],
            [
                keys and self._resolve_mentions(keys, author, handle_by_key, skip_reasons)
                for author, keys in zip(authors, mentions, strict=True)
            ],
            channels,
            replies,
            private,
        ]
        posts = pa.table(columns, SCHEMA)
        for reason in sorted(set(skip_reasons.values())):
            excluded = pa.array([handle for handle in skip_reasons if skip_reasons[handle] == reason], pa.string())
            posts = self.statistics.filter_posts(posts, pc.invert(pc.is_in(posts["author"], excluded)), reason)
        if self.scoped_channels:
            is_scoped = pc.is_in(posts["channel"], pa.array(self.scoped_channels, pa.string()))
            posts = posts.set_column(7, "private", pc.or_(posts["private"], is_scoped))
        if self.channel_names:
            posts = rename_channels(posts, self.channel_names)
        memberships = {
            channel: Membership(tuple(handles[id] for id in each.handles if id in handles), each.is_private)
            for channel, each in self.memberships.items()
        }
        return self._validate_and_redact(posts), Directory(self.users.build_profiles(handles), memberships)

    def _apply_restrictions(self) -> None:
        """Mark the posts of `restricted_ids` and `restricted_authors` private, or skip them without `spec.private`."""
        post_ids = self._posts.keys() & self.restricted_ids
        if self.restricted_authors:
            user_ids = self.users.resolve_keys({post[0] for post in self._posts.values()} | self.restricted_authors)
            restricted_users = {user_ids[key] for key in self.restricted_authors}
            post_ids.update(id for id, post in self._posts.items() if user_ids[post[0]] in restricted_users)
        for id in post_ids:
            if not self.spec.private:
                del self._posts[id]
                self.skip_record("private")
            elif not self._posts[id][-1]:
                self._posts[id] = (*self._posts[id][:-1], True)

    def _resolve_mentions(
        self, keys: Sequence[str], author: str, handle_by_key: Mapping[str, str], skip_reasons: Mapping[str, str]
    ) -> list[str]:
        handles = dict.fromkeys(map(handle_by_key.__getitem__, keys))
        handles.pop(author, None)
        if skip_reasons and not skip_reasons.keys().isdisjoint(handles):
            for handle in handles.keys() & skip_reasons.keys():
                self.skip_mentions(skip_reasons[handle], 1)
                del handles[handle]
        return list(handles)

    def _validate_and_redact(self, posts: pa.Table) -> pa.Table:
        for name in ("id", "channel", "reply_to", "text"):
            check_length(name, posts[name], MAX_TEXT_LENGTH if name == "text" else MAX_NAME_LENGTH)
        texts, count = redact_column(posts["text"], fediverse=self.platform == "mastodon")
        self.statistics.redacted += count
        posts = posts.set_column(5, "channel", redact_channels(posts["channel"]))
        return posts.set_column(3, "text", texts)


def _join_segments(segments: Segments, handle_by_key: Mapping[str, str]) -> str:
    """Join `segments`, with spaces that delimit each mention so that it can be found and removed whole."""
    if len(segments) == 1:
        return segments[0]
    pieces = segments.copy()
    for index in range(1, len(segments), 2):
        previous_character = segments[index - 1][-1:]
        prefix = (
            " @"
            if (previous_character.isalnum() and previous_character < "\u2e80")
            or previous_character == "_"
            or (index > 1 and not previous_character)
            else "@"
        )
        pieces[index] = (
            prefix + handle_by_key[segments[index]] + (" " if _HANDLE_CONTINUATION.match(segments[index + 1]) else "")
        )
    return "".join(pieces)
