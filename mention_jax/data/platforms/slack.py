"""A Slack workspace export: one directory per conversation, with one file per day."""

import html
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from math import inf

from mention_jax.data.directory import Membership
from mention_jax.data.platforms.builder import ExportBuilder, Record, has_keys
from mention_jax.data.platforms.slack_conversations import (
    LIST_FILES,
    PUBLIC_FILE,
    list_metadata_levels,
    resolve_channels,
)
from mention_jax.data.platforms.spans import CODE_SPAN, split_at_spans
from mention_jax.data.sources import Source

_USER_FILES = ("users.json", "org_users.json")
_METADATA_FILES = (*_USER_FILES, *LIST_FILES)
_DAY_FILE = re.compile(r"\d{4}-\d\d-\d\d\.json")
_USER_MESSAGE_SUBTYPES = frozenset({None, "thread_broadcast", "reply_broadcast", "me_message", "file_share"})
_SLACKBOT = "USLACKBOT"
_USER_TOKEN = re.compile(r"<@([A-Z0-9]++)(?:\|([^<>]*+))?>")
_OTHER_TOKEN = re.compile(r"<(?!@)([^<>|]*+)(?:\|([^<>]*+))?>")


class Names(Record):
    name: str | None = None
    real_name: str | None = None
    display_name: str | None = None


class User(Names):
    id: str = ""
    profile: Names | None = None
    is_bot: bool = False
    deleted: bool = False


class Message(Record):
    ts: str
    text: str | None = None
    user: str | None = None
    subtype: str | None = None
    bot_id: str | None = None
    thread_ts: str | None = None
    user_profile: Names | None = None


def matches_format(source: Source, head: bytes) -> bool:
    if source.name in _METADATA_FILES:
        return bool(source.find_sibling(PUBLIC_FILE) and any(map(source.find_sibling, _USER_FILES))) or has_keys(
            head, "real_name"
        )
    if _DAY_FILE.fullmatch(source.name):
        return has_keys(head, "ts", "text") or bool(source.find_sibling(PUBLIC_FILE, levels_up=1))
    return has_keys(head, "ts", "text", "user", "client_msg_id|thread_ts|user_profile|subtype|blocks|team|type")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    builder.users.bot_ids.add(_SLACKBOT)
    day_files = [source for source in sources if source.name not in _METADATA_FILES]
    directories = [list(files) for _, files in groupby(day_files, lambda source: source.path.parent)]
    workspaces = {files[0].path.parent.parent: files[0] for files in directories}
    users = [source for source in sources if source.name in _USER_FILES]
    users += [
        sibling
        for day_file in workspaces.values()
        for level in list_metadata_levels(day_file)
        for name in _USER_FILES
        if (sibling := day_file.find_sibling(name, levels_up=level))
    ]
    human_ids: set[str] = set()
    add_user = partial(_add_user, builder, human_ids)
    builder.read_sources({source.path: source for source in users}.values(), User, add_user)
    channels = resolve_channels([files[0] for files in directories], builder)
    for files, (channel, private, member_ids) in zip(directories, channels, strict=True):
        if member_ids and (builder.spec.private or not private):
            builder.memberships[channel] = Membership(member_ids, private)
        builder.read_sources(files, Message, partial(_add_message, builder, human_ids, channel, private))


def _add_user(builder: ExportBuilder, human_ids: set[str], user: User) -> None:
    _upsert_user(builder, user.id, user.name or "", user.profile or user, inf)
    if user.id:
        builder.users.member_ids.add(user.id)
        (builder.users.bot_ids if user.is_bot else human_ids).add(user.id)
        builder.users.other_names[user.id] = [user.real_name or "", (user.profile or user).real_name or ""]
        (builder.users.deactivated_ids.add if user.deleted else builder.users.deactivated_ids.discard)(user.id)


def _upsert_user(builder: ExportBuilder, id: str, handle: str, names: Names, time: float) -> None:
    display_name = names.display_name if names.display_name != handle else None
    builder.users.upsert_user(id, handle, display_name or names.real_name or "", time)


def _add_message(builder: ExportBuilder, human_ids: set[str], channel: str, private: bool, message: Message) -> None:
    # A message that a user sends through an app has the app's bot_id too.
    if (message.bot_id and message.user not in human_ids) or message.subtype == "bot_message":
        return builder.skip_record("bot")
    if message.subtype not in _USER_MESSAGE_SUBTYPES:
        return builder.skip_record("notice")
    ts, thread, text = message.ts, message.thread_ts, message.text or ""
    time = float(ts)
    # Users of other workspaces are not in users.json.
    if message.user and message.user not in builder.users.member_ids and (names := message.user_profile):
        _upsert_user(builder, message.user, names.name or "", names, time)
    parent = f"{channel}/{thread}" if thread and thread != ts else None
    if "<" in text:
        text = _OTHER_TOKEN.sub(_render_token, text)
    if "<@" not in text:
        return builder.add_post(f"{channel}/{ts}", message.user, time, html.unescape(text), channel, parent, private)
    spans = []
    for token in _USER_TOKEN.finditer(text):
        spans.append((token.start(), token.end(), token[1]))
        if token[2]:
            builder.users.upsert_user(token[1], token[2])
    segments = split_at_spans(text, spans)
    if "&" in text:
        segments[::2] = map(html.unescape, segments[::2])
    mentioned_ids = [id for _, _, id in builder.filter_spans(CODE_SPAN, text, spans)] if "`" in text else None
    return builder.add_post(f"{channel}/{ts}", message.user, time, segments, channel, parent, private, mentioned_ids)


def _render_token(token: re.Match[str]) -> str:
    """Return the displayed text of a link, channel or broadcast token."""
    target, label = token.groups()
    if target.startswith("#"):
        return f"#{label}" if label else ""
    if target.startswith("!"):
        return f"@{target[1:]}" if target[1:].isalpha() else label or ""
    return f"{label} {target}" if label and label not in target else target.removeprefix("mailto:")
