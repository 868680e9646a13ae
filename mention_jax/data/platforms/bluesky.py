"""A capture of Bluesky's Jetstream, in either envelope. A user's handle is the DID unless an event gives one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from mention_jax.data.platforms.bluesky_facets import HANDLE, DeclaredMention, locate_mentions
from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record, has_keys
from mention_jax.data.platforms.spans import Span, split_at_spans
from mention_jax.data.sources import Source

_POST, _REPOST, _PROFILE = "app.bsky.feed.post", "app.bsky.feed.repost", "app.bsky.actor.profile"
_MENTION = "app.bsky.richtext.facet#mention"
_MIN_TIMESTAMP = datetime(2000, 1, 1, tzinfo=UTC).timestamp()  # imported posts may be years older than Bluesky
_LOW_PRIORITY_SCALE = 1e-6  # scales seen_at, so an identity event overrides handles from text


class Feature(Record):
    type: str = msgspec.field(default="", name="$type")
    did: str = ""


class Range(Record, rename="camel"):
    byte_start: int = -1
    byte_end: int = -1


class Facet(Record):
    index: Range | None = None
    features: Sequence[Feature] = ()


class Entity(Record):
    """The deprecated predecessor of `Facet`."""

    type: str = ""
    value: str = ""


class Link(Record):
    uri: str | None = None
    parent: "Link | None" = None


class Content(Record, rename="camel"):
    text: str = ""
    created_at: str = ""
    facets: Sequence[Facet] | None = None
    entities: Sequence[Entity] | None = None
    reply: Link | None = None
    display_name: str | None = None


class AccountStatus(Record):
    active: bool = True


class Event(Record):
    """Both envelopes: the newer has in `payload` the fields that the older has here, in `commit` and in `identity`."""

    did: str = ""
    time_us: int = 0
    time: AwareDatetime | None = None
    handle: str | None = None
    operation: str = ""
    collection: str = ""
    rkey: str = ""
    record: Content | None = None
    payload: "Event | None" = None
    commit: "Event | None" = None
    identity: "Event | None" = None
    account: AccountStatus | None = None


def matches_format(_: Source, head: bytes) -> bool:
    if b'"app.bsky.' in head:
        return has_keys(head, "did", "collection|$type")
    # A file of a rotated capture may have only account and identity events.
    return b'"did:' in head and has_keys(head, "did", "account|identity", "time_us|payload")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    statuses: dict[str, tuple[float, bool]] = {}  # the time and `active` of each DID's latest account event
    builder.read_sources(sources, Event, partial(_add_event, builder, statuses))
    builder.users.deleted_ids.update(did for did, (_, is_active) in statuses.items() if not is_active)


def _add_event(builder: ExportBuilder, statuses: dict[str, tuple[float, bool]], line: Event) -> None:
    event = line.payload or line
    if not event.did:
        return builder.skip_record("no author")
    change = event.commit or event.identity or event
    if change.collection not in (_POST, _PROFILE, ""):
        return builder.skip_record("repost" if change.collection == _REPOST else "not a post")
    seen_at, record = event.time.timestamp() if event.time else event.time_us / 1e6, change.record
    if event.account and seen_at >= statuses.get(event.did, (seen_at,))[0]:
        statuses[event.did] = seen_at, event.account.active
    if change.handle and change.handle != "handle.invalid":
        builder.users.upsert_user(event.did, change.handle, seen_at=seen_at)
    if change.collection == _PROFILE and record:
        builder.users.upsert_user(event.did, "", record.display_name or "", seen_at * _LOW_PRIORITY_SCALE)
    id = f"at://{event.did}/{_POST}/{change.rkey}"
    if change.collection == _POST and change.operation == "delete":
        builder.add_tombstone(id, "deleted")
    if change.collection != _POST or record is None:
        return builder.skip_record("not a post")
    parent = record.reply.parent.uri if record.reply and record.reply.parent else None
    text = (
        split_at_spans(record.text, _find_mention_spans(builder, record, seen_at))
        if record.facets or record.entities
        else record.text
    )
    return builder.add_post(id, event.did, _resolve_timestamp(record.created_at, seen_at), text, None, parent)


def _resolve_timestamp(created_at: str, seen_at: float) -> float | None:
    """Return the client's `created_at` if it is valid and not after `seen_at`, and otherwise `seen_at`."""
    try:  # `contextlib.suppress` costs more than the parsing
        time = datetime.fromisoformat(created_at)
        if time.tzinfo and _MIN_TIMESTAMP <= (seconds := time.timestamp()) <= (seen_at or seconds):
            return seconds
    except ValueError:
        pass
    return seen_at or None


def _find_mention_spans(builder: ExportBuilder, record: Content, seen_at: float) -> list[Span]:
    """Return the spans of the declared mentions, and record the handles that they show."""
    mentions = [
        DeclaredMention(facet.index.byte_start, facet.index.byte_end, feature.did)
        if facet.index
        else DeclaredMention(-1, -1, feature.did)
        for facet in record.facets or ()
        for feature in facet.features
        if feature.type == _MENTION
    ] or [DeclaredMention(-1, -1, entity.value) for entity in record.entities or () if entity.type == "mention"]
    if not mentions:
        return []
    spans = [span for span in locate_mentions(record.text, mentions) if span[2].startswith("did:")]
    for start, end, did in spans:
        if HANDLE.fullmatch(record.text, start, end):
            builder.users.upsert_user(did, record.text[start + 1 : end], seen_at=seen_at * _LOW_PRIORITY_SCALE)
    builder.skip_mentions("not shown in the text", len(mentions) - len(spans))
    return spans
