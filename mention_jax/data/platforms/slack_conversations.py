"""The visibility and the channel name of each conversation directory in a Slack export."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple
from unicodedata import normalize

from mention_jax.data.platforms.builder import ExportBuilder, Record
from mention_jax.data.platforms.channels import NameRequest, assign_channel_names
from mention_jax.data.sources import Source

PUBLIC_FILE = "channels.json"
LIST_FILES = (PUBLIC_FILE, "groups.json", "dms.json", "mpims.json")
_DIRECT_MESSAGE_NAME = re.compile(r"D[A-Z0-9]{8,}|mpdm-.*")
_GRID_WORKSPACES_DIRECTORY = "teams"


class Conversation(Record):
    id: str | None = None
    name: str | None = None
    is_private: bool | None = None
    is_group: bool | None = None
    is_im: bool | None = None
    is_mpim: bool | None = None
    members: tuple[str, ...] | None = None


class Channel(NamedTuple):
    name: str
    private: bool
    member_ids: tuple[str, ...]


def list_metadata_levels(day_file: Source) -> tuple[int, ...]:
    """Return the `levels_up` of the workspace's directory and, in Enterprise Grid, of the organization's."""
    return (1, 3) if day_file.path.parts[-4:-3] == (_GRID_WORKSPACES_DIRECTORY,) else (1,)


def resolve_channels(day_files: Sequence[Source], builder: ExportBuilder) -> list[Channel]:
    """Return the channel of each day file's directory. `day_files` has one file per directory."""
    lists: dict[PurePath, dict[str, Conversation] | None] = {}
    for day_file in day_files:
        for level in list_metadata_levels(day_file):
            if (directory := day_file.path.parents[min(level, len(day_file.path.parents) - 1)]) not in lists:
                lists[directory] = _read_lists(day_file, level, builder)
    listed = [item for index in lists.values() if index for item in index.items()]
    private_ids = {conversation.id for _, conversation in listed if conversation.is_private and conversation.id}

    def is_private(conversation: Conversation) -> bool:  # another export may list the same id as private
        return bool(conversation.is_private) or conversation.id in private_ids

    # A public channel reserves its name even if none of its files is read.
    requests = {(name, ""): NameRequest(0, name, "2") for name, conversation in listed if not is_private(conversation)}
    keys, member_lists = [], []
    for day_file in day_files:
        name, conversation = _find_conversation(day_file, lists)
        member_lists.append(conversation.members or ())
        if is_private(conversation):
            keys.append((name, conversation.id or str(day_file.path.parent)))
            requests[keys[-1]] = NameRequest(1, name, conversation.id or "private")
        else:
            keys.append((name, ""))
            requests[keys[-1]] = NameRequest(0, name, "2")
    names = assign_channel_names(requests)
    return [Channel(names[key], bool(key[1]), member_ids) for key, member_ids in zip(keys, member_lists, strict=True)]


def _find_conversation(
    day_file: Source, lists: dict[PurePath, dict[str, Conversation] | None]
) -> tuple[str, Conversation]:
    """Return the directory's name and its conversation. An unlisted one is private, unless the export has no lists."""
    name, parents = _normalize_nfc(day_file.path.parent.name), day_file.path.parents
    is_direct_message = bool(_DIRECT_MESSAGE_NAME.fullmatch(name))
    unlisted = Conversation(name if is_direct_message else None, name, is_private=True)
    for level in list_metadata_levels(day_file):
        if (index := lists[parents[min(level, len(parents) - 1)]]) is not None:
            return name, index.get(name, unlisted)
    return name, unlisted if is_direct_message else Conversation(None, name)


def _read_lists(day_file: Source, level: int, builder: ExportBuilder) -> dict[str, Conversation] | None:
    """Return the conversations by name and by id, or None if the directory has no list. A private entry prevails."""
    sources = {name: source for name in LIST_FILES if (source := day_file.find_sibling(name, levels_up=level))}
    index: dict[str, Conversation] = {}
    for file_name, source in sources.items():
        conversations: list[Conversation] = []
        builder.read_sources([source], Conversation, conversations.append)
        for conversation in conversations:
            conversation.is_private = file_name != PUBLIC_FILE or _is_restricted(conversation)
            for key in _list_keys(conversation):
                if conversation.is_private or key not in index:
                    index[key] = conversation
    return index if sources else None


def _is_restricted(conversation: Conversation) -> bool:
    flags = (conversation.is_private, conversation.is_group, conversation.is_im, conversation.is_mpim)
    return any(flags) or any(map(_DIRECT_MESSAGE_NAME.fullmatch, _list_keys(conversation)))


def _list_keys(conversation: Conversation) -> Iterator[str]:
    return map(_normalize_nfc, filter(None, (conversation.name, conversation.id)))


def _normalize_nfc(name: str) -> str:
    return normalize("NFC", name)  # macOS decomposes the accents in directory names
