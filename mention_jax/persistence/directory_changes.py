"""Changes to the user directory. Each states its result, so it can be replayed on a model that already has it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace as replace_post
from itertools import islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mention_jax.data.directory import Directory, Membership, Profile
from mention_jax.errors import MentionError
from mention_jax.store.catalog import HAS_PROFILE
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History
from mention_jax.store.postings import BY_AUTHOR, KIND_COUNT
from mention_jax.text.mentions import filter_mentions, normalize_handle, normalize_handles, strip_at_signs
from mention_jax.text.redaction import redact_strings
from mention_jax.types import MembersRequest, User


class UsersChange(Struct, frozen=True, tag="update_users", tag_field="kind"):
    profiles: dict[str, Profile]  # without counts and former handles, which the users keep
    is_complete: bool


class RenameChange(Struct, frozen=True, tag="rename_user", tag_field="kind"):
    handle: str
    new_handle: str
    profile: Profile  # after the rename
    channels: tuple[str, ...]  # of which the user is a member
    # The ids of the user's oldest and newest post, each with the user's index among its author and mentions. They tell
    # whether a model that is trained later has the user's posts under `handle`.
    witnesses: dict[str, int]
    end_time: float  # of that newest post; a later post under `handle` is another user's


class MembersChange(Struct, frozen=True, tag="set_channel_members", tag_field="kind"):
    channel: str
    membership: Membership | None


DirectoryChange = UsersChange | RenameChange | MembersChange


def plan_users_change(users: Sequence[User], is_complete: bool) -> UsersChange | None:
    if not (users or is_complete):
        return None
    names = redact_strings([user.name or "" for user in users])
    aliases = iter(redact_strings([alias for user in users for alias in user.aliases]))
    profiles = [
        Profile(
            name,
            aliases=tuple(islice(aliases, len(user.aliases))) if user.aliases else (),
            is_bot=user.is_bot,
            is_active=user.is_active,
        )
        for user, name in zip(users, names, strict=True)
    ]
    return UsersChange(dict(zip(strip_at_signs([user.handle for user in users]), profiles, strict=True)), is_complete)


def plan_rename(history: History, handle: str, new_handle: str) -> RenameChange | None:
    """Return None if the user already has `new_handle`, so that a call can be repeated."""
    catalog, (new_handle,) = history.catalog, strip_at_signs([new_handle])
    user, other_user = history.users.find(handle), catalog.find_current_user(new_handle)
    if not user:
        raise MentionError(f"handle must be a known user; got {handle!r}")
    if history.users.names[user] == new_handle:
        return None
    # A handle that was only mentioned, perhaps just before this call, is merged into the user.
    if other_user not in (0, user) and (
        catalog.get_statuses()[other_user] & HAS_PROFILE
        or history.index.totals[KIND_COUNT * other_user + BY_AUTHOR + 1]
    ):
        raise MentionError(f"new_handle must not be another user's; got {new_handle!r}")
    handle, new_key = history.users.names[user], normalize_handle(new_handle)
    profile = catalog.profiles.get(user) or Profile(
        is_private=normalize_handle(handle) not in history.get_visible_handles()
    )
    former_handles = tuple(each for each in (*profile.former_handles, handle) if normalize_handle(each) != new_key)
    channels = tuple(channel for channel, members in catalog.members.items() if user in members.users)
    rows = history.find_user_rows(user)
    times = history.columns.times[rows]
    witnesses = {
        history.get_cell(row, "id"): _list_users(history, row).index(user)
        for row in (rows[[times.argmin(), times.argmax()]] if len(rows) else rows).tolist()
    }
    end_time = float(times.max() if len(rows) else np.finfo(float).max)
    return RenameChange(
        handle, new_handle, replace(profile, former_handles=former_handles), channels, witnesses, end_time
    )


def plan_members_change(history: History, request: MembersRequest) -> MembersChange:
    handles = tuple(map(history.resolve_handle, strip_at_signs(request.members or ())))
    return MembersChange(request.channel, None if request.members is None else Membership(handles, request.private))


def apply_directory_change(history: History, change: DirectoryChange) -> None:
    catalog = history.catalog
    if isinstance(change, UsersChange):
        catalog.add_directory(Directory(change.profiles, is_complete=change.is_complete))
    elif isinstance(change, RenameChange):
        _apply_rename(history, change)
    else:
        catalog.set_members(change.channel, change.membership)
    history.sync_directory()


def merge_directory_changes(changes: Iterable[DirectoryChange | str]) -> Iterator[DirectoryChange | None]:
    """Take changes and the handles of forgotten users, newest first, and yield what must remain of each change."""
    forgotten_keys, replaced_keys = set[str](), set[str]()
    for change in changes:
        if isinstance(change, str):
            forgotten_keys.add(normalize_handle(change))
        elif isinstance(change, UsersChange):
            keys = normalize_handles(list(change.profiles))
            entries = zip(keys, change.profiles.items(), strict=True)
            profiles = dict(entry for key, entry in entries if key not in forgotten_keys and key not in replaced_keys)
            replaced_keys.update(keys)
            yield replace(change, profiles=profiles) if profiles or change.is_complete else None
        elif isinstance(change, RenameChange):
            key, new_key = normalize_handle(change.handle), normalize_handle(change.new_handle)
            is_forgotten = new_key in forgotten_keys
            (forgotten_keys.add if is_forgotten else forgotten_keys.discard)(key)
            replaced_keys.add(key)
            yield None if is_forgotten else change
        elif membership := change.membership:
            handles = tuple(each for each in membership.handles if normalize_handle(each) not in forgotten_keys)
            yield replace(change, membership=replace(membership, handles=handles))
        else:
            yield change


def _list_users(history: History, row: int) -> list[int]:
    return [int(history.columns.authors[row]), *history.columns.mentions.get_row(row).tolist()]


def _apply_rename(history: History, change: RenameChange) -> None:
    catalog, post_columns = history.catalog, history.columns
    catalog.release_former_handle(change.new_handle)
    user, new_user = catalog.find_current_user(change.handle), catalog.find_current_user(change.new_handle)
    rows = history.find_user_rows(user)
    witness_users = [
        _list_users(history, row)[index : index + 1]
        for post_id, index in change.witnesses.items()
        if (row := history.find_row(post_id)) != NO_ROW
    ]
    is_same_user = not witness_users or [user] in witness_users
    moved_rows = rows[(post_columns.times[rows] <= change.end_time) & is_same_user]
    channels = [channel for channel in change.channels if channel in catalog.members]
    catalog.remove_profile(user)
    catalog.remove_profile(new_user)
    catalog.remove_member(user, channels)
    if user and new_user in (0, user) and len(moved_rows) == len(rows):
        history.rename_user(user, change.new_handle)
    elif user != new_user:
        old_key = normalize_handle(change.handle)
        for post in list(map(history.get_post, moved_rows.tolist())):
            handles = (post.author, *(post.mentions or ()))
            author, *mentions = (change.new_handle if normalize_handle(each) == old_key else each for each in handles)
            history.put_post(replace_post(post, author=author, mentions=filter_mentions(mentions, author)))
        if len(moved_rows) == len(rows):
            catalog.remove_user(user)
    catalog.put_profiles({change.new_handle: change.profile})
    for channel in channels:
        catalog.add_members(channel, [change.new_handle])
