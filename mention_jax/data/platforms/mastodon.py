"""Mastodon: statuses from the API, and the outbox of an account's archive. A user's id is the full address."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from math import inf
from urllib.parse import urlsplit

from mention_jax.data.json_records import read_records
from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record, has_keys
from mention_jax.data.platforms.spans import NameMatcher, Segments, find_reply_prefix_end, split_at_spans, strip_html
from mention_jax.data.platforms.users import Counts
from mention_jax.data.sources import Source, wrap_file_errors

_ACTOR_FILE = "actor.json"
_PUBLIC = frozenset({"https://www.w3.org/ns/activitystreams#Public", "as:Public", "Public"})
_LOCAL_ONLY_SUFFIXES = ("\N{EYE}</p>", "\N{EYE}\N{VARIATION SELECTOR-16}</p>")  # glitch-soc's marker in an archive
_QUOTE_PREFIX = re.compile(r"(?:RE|QT): ?https?://\S++")  # the server's fallback for clients without quote posts
_MENTION_LINK = re.compile(r'<a [^<>]*?href="([^"<>]*+)"[^<>]*+>@(?:<span>)?([\w.\-]++)(?:</span>)?</a>')


class Account(Record):
    acct: str
    url: str = ""
    display_name: str = ""
    bot: bool | None = None
    suspended: bool | None = None
    followers_count: int | None = None
    following_count: int | None = None
    statuses_count: int | None = None


class Status(Record):
    id: str | int
    created_at: AwareDatetime
    account: Account
    uri: str = ""
    content: str = ""
    spoiler_text: str | None = None
    visibility: str = "public"
    local_only: bool | None = None
    in_reply_to_id: str | int | None = None
    mentions: Sequence[Account] = ()
    reblog: Record | None = None


class Tag(Record):
    type: str = ""
    name: str = ""
    href: str = ""


class Note(Record, rename="camel"):
    id: str = ""
    content: str | None = None
    summary: str | None = None
    in_reply_to: str | None = None
    tag: Sequence[Tag] = ()
    local_only: bool | None = None


class Activity(Record):
    type: str
    actor: str
    published: AwareDatetime
    object: Note | str
    to: str | list[str] = ""
    cc: str | list[str] = ""


class Outbox(Record, rename="camel"):
    ordered_items: list[Activity]


class Actor(Record, rename="camel"):
    id: str
    preferred_username: str
    name: str | None = None


def matches_format(source: Source, head: bytes) -> bool:
    if source.name == _ACTOR_FILE:
        return has_keys(head, "preferredUsername")
    return _is_outbox(head) or has_keys(head, "acct", "content", "created_at")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    reader = _MastodonReader(builder)
    for source in sources:
        with wrap_file_errors(source.path):
            if _is_outbox(source.read_bytes(1 << 16)):
                reader.read_outbox(source)
            elif source.name != _ACTOR_FILE:
                builder.read_sources([source], Status, reader.add_status)
    reader.shorten_local_handles()


def _is_outbox(head: bytes) -> bool:
    return has_keys(head, "orderedItems", "actor")  # likes.json and bookmarks.json have only the first


@lru_cache(1 << 12)
def _parse_host(url: str) -> str:
    return urlsplit(url).netloc.lower()


class _MastodonReader:
    def __init__(self, builder: ExportBuilder) -> None:
        self._builder = builder
        self._local_addresses: set[str] = set()
        self._ids: dict[str, str] = {}  # by URI, since each server and the archive assign different ids to one post

    def add_status(self, status: Status) -> None:
        if status.reblog is not None:
            return self._builder.skip_record("repost")
        account, time = status.account, status.created_at.timestamp()
        counts = {
            "followers": account.followers_count,
            "friends": account.following_count,
            "posts": account.statuses_count,
        }
        author = self._upsert_account(account.acct, account.url, time, account.display_name, counts)
        if account.bot:
            self._builder.users.bot_ids.add(author)
        if account.suspended:
            self._builder.users.deleted_ids.add(author)
        urls = {self._upsert_account(mention.acct, mention.url, time): mention.url for mention in status.mentions}
        parent = None if status.in_reply_to_id is None else str(status.in_reply_to_id)
        text = self._parse_content(status.content, status.spoiler_text, urls, parent is not None)
        id = self._ids.setdefault(status.uri or str(status.id), str(status.id))
        private = bool(status.local_only) or status.visibility not in ("public", "unlisted")
        return self._builder.add_post(id, author, time, text, None, parent, private)

    def read_outbox(self, source: Source) -> None:
        actors = (
            chain.from_iterable(read_records(actor_source, Actor))
            if (actor_source := source.find_sibling(_ACTOR_FILE))
            else ()
        )
        with wrap_file_errors(source.path.with_name(_ACTOR_FILE)):
            actors_by_id = {actor.id: actor for actor in actors}
        for outbox in chain.from_iterable(read_records(source, Outbox)):
            self._builder.add_records(outbox.ordered_items, partial(self._add_activity, actors_by_id))

    def shorten_local_handles(self) -> None:
        """Drop the domain from local handles, as users write them, if all local accounts are on one server."""
        if len({address.partition("@")[2] for address in self._local_addresses}) == 1:
            for address in self._local_addresses:
                self._builder.users.upsert_user(address, address.partition("@")[0], seen_at=inf)

    def _add_activity(self, actors_by_id: Mapping[str, Actor], activity: Activity) -> None:
        note, time = activity.object, activity.published.timestamp()
        if activity.type != "Create" or isinstance(note, str):
            return self._builder.skip_record("repost" if activity.type == "Announce" else "not a post")
        actor = actors_by_id.get(activity.actor) or Actor(activity.actor, activity.actor.rpartition("/")[2])
        author = self._upsert_account(actor.preferred_username, actor.id, time, actor.name or "")
        urls = {
            self._upsert_account(tag.name.lstrip("@"), tag.href, time): tag.href
            for tag in note.tag
            if tag.type == "Mention"
        }
        text = self._parse_content(note.content or "", note.summary, urls, note.in_reply_to is not None)
        is_local_only = bool(note.local_only) or (note.content or "").endswith(_LOCAL_ONLY_SUFFIXES)
        private = is_local_only or all(
            _PUBLIC.isdisjoint([recipients] if isinstance(recipients, str) else recipients)
            for recipients in (activity.to, activity.cc)
        )
        id, parent = self._ids.setdefault(note.id, note.id), note.in_reply_to
        return self._builder.add_post(id, author, time, text, None, parent and self._ids.get(parent, parent), private)

    def _upsert_account(self, acct: str, url: str, time: float, name: str = "", counts: Counts | None = None) -> str:
        address = acct if "@" in acct else f"{acct}@{_parse_host(url)}"
        id = address.lower()
        if "@" not in acct:
            self._local_addresses.add(id)
        self._builder.users.upsert_user(id, address, name, time, counts)
        return id

    def _parse_content(
        self, content: str, content_warning: str | None, urls: Mapping[str, str], is_reply: bool
    ) -> str | Segments:
        heading = f"{content_warning}\n" if content_warning else ""
        if not urls:
            return heading + strip_html(content)
        names = {address.partition("@")[0]: address for address in urls}
        if len(names) < len(urls):  # link text omits the domain, so only the href distinguishes equal usernames
            hosts = {(address.partition("@")[0], _parse_host(url)): address for address, url in urls.items()}
            content = _MENTION_LINK.sub(
                lambda link: "@" + hosts.get((link[2].lower(), _parse_host(link[1])), link[2]), content
            )
        text = strip_html(content)
        spans = NameMatcher(names | {address: address for address in urls}).find_spans(text)
        start = 0
        if is_reply:
            quote = _QUOTE_PREFIX.match(text)
            start = find_reply_prefix_end(text, quote.end() if quote else 0)
        mention_spans = [span for span in spans if span[0] >= start]
        self._builder.skip_mentions("reply prefix", len(urls) - len({id for _, _, id in mention_spans}))
        segments = split_at_spans(text, mention_spans)
        segments[0] = heading + segments[0]
        return segments
