"""The visibility and the name of each Discord channel. A log does not record who can read its channel."""

from collections.abc import Collection, Sequence
from unicodedata import normalize

from mention_jax.data.platforms.builder import Record
from mention_jax.data.platforms.channels import NameRequest, assign_channel_names
from mention_jax.errors import MentionError

_DIRECT_MESSAGE_GUILD_ID = "0"
# The exporter writes a type's name, or its number if it has no name for it.
_PRIVATE_TYPE_NUMBERS, _THREAD_TYPE_NUMBERS = ("1", "3", "12"), ("10", "11", "12")


class Guild(Record):
    id: str


class Channel(Record, rename="camel"):
    id: str
    name: str
    type: str | int = ""
    category_id: str | None = None  # for a thread, the id of its parent channel
    category: str | None = None

    def is_thread(self) -> bool:
        return "Thread" in str(self.type) or str(self.type) in _THREAD_TYPE_NUMBERS


class ChannelRegistry:
    def __init__(self) -> None:
        self._channels: dict[str, Channel] = {}
        self._private_ids: set[str] = set()  # direct messages and private threads

    def add_channel(self, guild: Guild, channel: Channel) -> None:
        self._channels[channel.id], type = channel, str(channel.type)
        if (
            guild.id == _DIRECT_MESSAGE_GUILD_ID
            or type.startswith("Direct")
            or "Private" in type
            or type in _PRIVATE_TYPE_NUMBERS
        ):
            self._private_ids.add(channel.id)
        if channel.is_thread() and channel.category_id:  # the parent may have no log; a forum never has one
            self._channels.setdefault(channel.category_id, Channel(channel.category_id, channel.category or ""))

    def is_private(self, id: str) -> bool:
        return id in self._private_ids

    def find_public_ids(self, public_channels: Sequence[str]) -> set[str]:
        """Return the ids of the channels that `public_channels` names, and of their public threads."""
        channels = [channel for id, channel in self._channels.items() if id not in self._private_ids]
        named_ids = {id for name in public_channels for id in _find_channel_ids(name, channels)}
        return named_ids | {
            channel.id for channel in channels if channel.is_thread() and channel.category_id in named_ids
        }

    def assign_names(self, public_ids: Collection[str]) -> dict[str, str]:
        """Map each id to a distinct name. Of two equally ranked channels, the older keeps the name."""
        requests = {}
        for id in sorted(self._channels, key=lambda id: (len(id), id)):  # ids increase with creation time
            channel = self._channels[id]
            rank = 4 if id in self._private_ids else 2 * channel.is_thread() + (id not in public_ids)
            requests[id] = NameRequest(rank, channel.name.strip() or id, id)
        return assign_channel_names(requests)


def _find_channel_ids(name: str, channels: Sequence[Channel]) -> list[str]:
    """Return the ids that one item of `public_channels` selects. Any member can name a thread, so only its id does."""
    if (key := _normalize_name(name)) == "*" and "#" not in name:
        return [channel.id for channel in channels]
    ids = [channel.id for channel in channels if channel.id == key] or [
        channel.id for channel in channels if not channel.is_thread() and _normalize_name(channel.name) == key
    ]
    if not ids:
        raise MentionError(f"public_channels: {name!r} is not the name or id of a server channel in the Discord logs")
    if len(ids) > 1:
        raise MentionError(f"public_channels: {name!r} matches the channels {', '.join(ids)}; pass ids instead")
    return ids


def _normalize_name(name: str) -> str:
    return normalize("NFC", name).strip().removeprefix("#").casefold()
