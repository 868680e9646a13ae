"""The JSON that DiscordChatExporter writes, one object for each channel or thread."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, cycle

from mention_jax.data.json_records import read_records
from mention_jax.data.platforms.builder import AwareDatetime, ExportBuilder, Record, has_keys
from mention_jax.data.platforms.discord_channels import Channel, ChannelRegistry, Guild
from mention_jax.data.platforms.spans import CODE_SPAN, NameMatcher, Span, split_at_spans
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.text.mentions import BROADCAST_HANDLES

_USER_MESSAGE_TYPES = ("Default", "Reply", 0, 19, "0", "19")
_DELETED_USER_NAME = re.compile(r"Deleted User(?: [0-9A-Za-z]{8})?|deleted_user_?[0-9a-f]{12}")
_USER_TOKEN = re.compile(r"<@!?(\d++)>")
_OTHER_TOKEN = re.compile(r"<(?:@&|#)\d++>|<a?(:\w++:)\d++>")  # roles, channels and custom emoji


class User(Record, rename="camel"):
    id: str
    name: str
    nickname: str | None = None
    is_bot: bool = False


class Reference(Record, rename="camel"):
    message_id: str | None = None


class Message(Record, rename="camel"):
    id: str
    timestamp: AwareDatetime
    author: User
    type: str | int = "Default"
    content: str = ""
    mentions: Sequence[User] | None = None  # None in old exports, which have no mention lists
    reference: Reference | None = None
    forwarded_message: Record | None = None


class ChannelLog(Record):
    guild: Guild
    channel: Channel
    messages: list[Message]


def matches_format(_: Source, head: bytes) -> bool:
    return has_keys(head, "guild", "channel", "messages")


def read_export(sources: Sequence[Source], builder: ExportBuilder) -> None:
    # One record is a whole channel, so a schema mismatch raises instead of being skipped.
    channels = ChannelRegistry()
    for source in sources:
        with wrap_file_errors(source.path):
            for log in chain.from_iterable(read_records(source, ChannelLog)):
                channels.add_channel(log.guild, log.channel)
                reader = _LogReader(builder, log, channels.is_private(log.channel.id))
                builder.add_records(log.messages, reader.add_message)
    public_ids = channels.find_public_ids(builder.spec.public_channels)
    builder.channel_names = channels.assign_names(public_ids)
    builder.scoped_channels = builder.channel_names.keys() - public_ids


class _LogReader:
    def __init__(self, builder: ExportBuilder, log: ChannelLog, private: bool) -> None:
        self._builder, self._messages, self._channel, self._private = builder, log.messages, log.channel.id, private

    def add_message(self, message: Message) -> None:
        builder, listed_users = self._builder, message.mentions or ()
        if self._private and not builder.spec.private:  # before the users, whose nicknames here are private too
            return builder.skip_record("private")
        author, text, time = message.author, message.content, message.timestamp.timestamp()
        for user in (author, *listed_users):
            builder.users.upsert_user(user.id, user.name, user.nickname or "", time)
            if user.is_bot:
                builder.users.bot_ids.add(user.id)
            elif "eleted" in user.name and _DELETED_USER_NAME.fullmatch(user.name):
                builder.users.deleted_ids.add(user.id)
        if message.type not in _USER_MESSAGE_TYPES:
            return builder.skip_record("notice")
        if message.forwarded_message is not None:
            return builder.skip_record("repost")
        parent = message.reference.message_id if message.reference else None
        if "<" in text:
            text = _OTHER_TOKEN.sub(r"\1", text)
        if "@" not in text:
            if listed_users:
                builder.skip_mentions("reply ping", len(listed_users))
            return builder.add_post(message.id, author.id, time, text, self._channel, parent, self._private)
        spans = [(token.start(), token.end(), token[1]) for token in _USER_TOKEN.finditer(text)]
        if not spans and message.mentions is None:
            spans = self._author_matcher.find_spans(text)
        elif not spans and listed_users:
            spans = self._find_listed_spans(text, listed_users, parent)
        builder.skip_mentions("reply ping", len(listed_users) - len({id for _, _, id in spans}))
        mentions = [id for _, _, id in builder.filter_spans(CODE_SPAN, text, spans)] if "`" in text else None
        return builder.add_post(
            message.id, author.id, time, split_at_spans(text, spans), self._channel, parent, self._private, mentions
        )

    @cached_property
    def _author_matcher(self) -> NameMatcher:
        """The authors' names, for exports without mention lists. A name shared by two users matches neither."""
        ids: dict[str, str] = {}
        for user in {message.author.id: message.author for message in self._messages}.values():
            for name in (user.name.lower(), (user.nickname or "").lower()):
                ids[name] = user.id if ids.get(name, user.id) == user.id and name not in BROADCAST_HANDLES else ""
        return NameMatcher(ids)

    @cached_property
    def _author_by_message(self) -> dict[str, str]:
        return {message.id: message.author.id for message in self._messages}

    def _find_listed_spans(self, text: str, users: Sequence[User], parent: str | None) -> list[Span]:
        """Return the spans of `users`, whom the exporter writes as @nickname."""
        nicknames = {(user.nickname or user.name).lower(): user.id for user in users}
        spans = NameMatcher({user.name.lower(): user.id for user in users} | nicknames).find_spans(text)
        if len(nicknames) == len(users):
            return spans
        spans_by_nickname: dict[str, list[Span]] = {}
        for span in spans:
            spans_by_nickname.setdefault(text[span[0] + 1 : span[1]], []).append(span)
        resolved_spans = []
        for nickname, group in spans_by_nickname.items():
            ids = [user.id for user in users if (user.nickname or user.name) == nickname] or [group[0][2]]
            if len(ids) > len(group) and parent:  # a reply lists the parent's author without naming them
                ids = [id for id in ids if id != self._author_by_message.get(parent)]
            if len(ids) <= len(group):  # otherwise the log does not determine which user is named
                resolved_spans += [(start, end, id) for (start, end, _), id in zip(group, cycle(ids))]
        return sorted(resolved_spans)
