"""The users of one platform, keyed by the platform's ids. Handles are assigned after all records are read."""

from collections.abc import Collection, Mapping
from itertools import chain, count, islice

import msgspec

from mention_jax.data.directory import Profile
from mention_jax.text.mentions import normalize_handle, strip_at_sign
from mention_jax.text.redaction import redact_strings
from mention_jax.types import MAX_NAME_LENGTH

Counts = Mapping[str, float | None]


class UserRecord(msgspec.Struct, gc=False):
    handle: str
    name: str = ""
    seen_at: float = 0.0
    counts: Counts | None = None


def make_handle_key(handle: str) -> str:
    """Return the key that replaces the id of a user whom a record identifies only by handle."""
    return "@" + handle


class UserRegistry:
    def __init__(self) -> None:
        self.bot_ids: set[str] = set()
        self.deleted_ids: set[str] = set()  # their posts are withdrawn, as the platform withdraws them
        self.deactivated_ids: set[str] = set()  # their posts stay
        self.other_names: dict[str, list[str]] = {}
        self.member_ids: set[str] = set()  # get a profile even if they occur in no post
        self._users: dict[str, UserRecord] = {}
        self._former_handles: dict[str, str] = {}

    def upsert_user(
        self, id: str, handle: str, name: str = "", seen_at: float = 0.0, counts: Counts | None = None
    ) -> None:
        """Insert or update a user. Handles and names change, so the values with the latest `seen_at` are kept."""
        user = self._users.get(id)
        if user is None:
            self._users[id] = UserRecord(handle, name, seen_at, counts)
        elif seen_at >= user.seen_at:
            if handle and handle != user.handle:
                self._former_handles[normalize_handle(user.handle)], user.handle = id, handle
            user.name, user.seen_at, user.counts = name or user.name, seen_at, counts or user.counts
        else:
            if handle != user.handle:
                self._former_handles[normalize_handle(handle)] = id
            if not (user.handle and user.name and user.counts):
                user.handle, user.name = user.handle or handle, user.name or name
                user.counts = user.counts or counts

    def resolve_keys(self, keys: Collection[str]) -> dict[str, str]:
        """Map each key, which is an id or a result of `make_handle_key`, to a user id."""
        oldest_first = sorted(self._users.items(), key=lambda item: item[1].seen_at)
        id_by_handle = self._former_handles | {normalize_handle(user.handle): id for id, user in oldest_first}
        return {
            key: id_by_handle.setdefault(normalize_handle(key), key) if key[:1] == "@" else key for key in sorted(keys)
        }

    def assign_handles(self, ids: Collection[str], platform: str, used_handles: dict[str, str]) -> dict[str, str]:
        """Assign each id a handle not in `used_handles`. On a collision, the user seen last keeps the handle."""
        users = {id: self._users.get(id) or UserRecord("") for id in sorted(ids)}
        order = sorted(users, key=lambda id: -users[id].seen_at)
        preferred_handles = [strip_at_sign(users[id].handle.strip() or id)[: MAX_NAME_LENGTH // 2] for id in order]
        if platform != "mastodon":
            redacted = redact_strings(preferred_handles)
            preferred_handles = [
                old if old == new else _redact_handle(old, new)
                for old, new in zip(preferred_handles, redacted, strict=True)
            ]
        handles, collisions = {}, dict[str, list[tuple[str, str]]]()
        for id, preferred in zip(order, preferred_handles, strict=True):
            if (key := normalize_handle(preferred)) in used_handles:
                collisions.setdefault(key, []).append((id, preferred))
            else:
                handles[id], used_handles[key] = preferred, platform
        for key, colliding_users in collisions.items():
            suffixes = map("-{}".format, chain([platform] if used_handles[key] != platform else [], count(2)))
            for id, preferred in colliding_users:
                handles[id] = next(preferred + suffix for suffix in suffixes if key + suffix not in used_handles)
                used_handles[normalize_handle(handles[id])] = platform
        return handles

    def build_profiles(self, handles: Mapping[str, str]) -> dict[str, Profile]:
        aliases = {id: [*names] for id, names in self.other_names.items()}
        for former_handle, id in self._former_handles.items():
            aliases.setdefault(id, []).append(former_handle)
        listed_ids = self.member_ids | self.bot_ids | aliases.keys()
        users = {id: self._users.get(id) or UserRecord("") for id in handles if id not in self.deleted_ids}
        users = {id: user for id, user in users.items() if user.name or user.counts or id in listed_ids}
        name_lists = [
            [
                user.name,
                *(
                    each
                    for each in dict.fromkeys(aliases.get(id, ()))
                    if each not in ("", user.name) and normalize_handle(each) != normalize_handle(handles[id])
                ),
            ]
            for id, user in users.items()
        ]
        names = iter(redact_strings([name[:MAX_NAME_LENGTH] for name_list in name_lists for name in name_list]))
        return {
            handles[id]: Profile(
                next(names),
                {
                    name: value
                    for name, value in (user.counts or {}).items()
                    if value is not None and 0 <= value < 2**53
                },
                aliases=tuple(islice(names, len(name_list) - 1)),
                is_bot=id in self.bot_ids,
                is_active=id not in self.deactivated_ids,
            )
            for (id, user), name_list in zip(users.items(), name_lists, strict=True)
        }


def _redact_handle(handle: str, redacted: str) -> str:
    """Return the local part of a handle that is an e-mail address, or else `redacted`."""
    return handle.partition("@")[0] if "[email]" in redacted and "@" in handle else redacted
