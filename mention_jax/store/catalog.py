"""The names behind a history's ids, and its user directory. A catalog outlives a compaction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mention_jax.data.directory import Directory, Membership, Profile
from mention_jax.runtime.arrays import NO_IDS, Ids, Mask, ensure_capacity
from mention_jax.runtime.threads import map_in_threads
from mention_jax.store.id_map import UNKNOWN, IdMap
from mention_jax.store.name_index import NameIndex
from mention_jax.text.mentions import normalize_handle, normalize_handles

# The bits of a user's status.
HAS_PROFILE, IS_PRIVATE, IS_BOT, IS_INACTIVE = 1, 2, 4, 8
WAS_MEMBER = 16  # of some channel, so the user keeps their id without a post


class Members(NamedTuple):
    users: Ids
    is_private: bool


class Catalog:
    def __init__(
        self, users: Sequence[str] = ("",), channels: Sequence[str] = ("",), words: Sequence[str] = ("",)
    ) -> None:
        self.users, self.channels, self.words = IdMap(users, normalize_handle), IdMap(channels), IdMap(words)
        self.profiles: dict[int, Profile] = {}  # by user
        self.members: dict[str, Members] = {}  # by channel, which may have no post and so no id
        self.is_complete, self._statuses = False, np.zeros(0, np.uint8)
        self.prefix_index = NameIndex.for_prefixes(self.users, self.profiles)
        self.token_index = NameIndex.for_tokens(self.users, self.profiles)

    def copy(self, user_count: int | None = None) -> "Catalog":
        """With `user_count`, the copy has only the first users, and no memberships."""
        catalog, directory = (
            Catalog(self.users.names[:user_count], self.channels.names, self.words.names),
            self.get_directory(),
        )
        if user_count is not None:
            profiles = {handle: each for handle, each in directory.profiles.items() if catalog.users.find(handle)}
            directory = Directory(profiles)
        catalog.add_directory(directory)
        return catalog

    def count_ids(self) -> int:
        return max(len(self.users), len(self.channels), len(self.words))

    def get_statuses(self) -> np.ndarray:
        """Return the status bits by user. The array may have spare capacity."""
        self._statuses = ensure_capacity(self._statuses, len(self.users))
        return self._statuses

    def find_listed_users(self) -> Mask:
        """Return a mask by user: they have a profile that every draft can see."""
        return self.get_statuses() & (HAS_PROFILE | IS_PRIVATE) == HAS_PROFILE

    def find_current_user(self, handle: str) -> int:
        """Return the user who has `handle` now. `users.find` also accepts a former handle."""
        user = self.users.find(handle)
        return user if normalize_handle(self.users.names[user]) == normalize_handle(handle) else UNKNOWN

    def get_directory(self) -> Directory:
        names = self.users.names
        memberships = {
            channel: Membership(tuple(names[user] for user in users.tolist()), is_private)
            for channel, (users, is_private) in self.members.items()
        }
        profiles = {names[user]: profile for user, profile in self.profiles.items()}
        return Directory(profiles, memberships, self.is_complete)

    def add_directory(self, directory: Directory) -> None:
        self.put_profiles(directory.profiles)
        for channel, membership in directory.memberships.items():
            self.set_members(channel, membership)
        self.is_complete |= directory.is_complete

    def put_profiles(self, profiles: Mapping[str, Profile]) -> None:
        """Add or replace the profile of each handle. One that was another user's former handle is a new user.

        A user keeps their former handles, and their counts unless the new profile has some.
        """
        keys = normalize_handles(profiles)
        for key in self.users.former_keys.intersection(keys) if self.users.former_keys else ():
            self.release_former_handle(key)
        users, bits, changed_users = self.users.add_keys(keys, profiles), [], []
        for user, profile in zip(users, profiles.values(), strict=True):
            if profile.former_handles:
                handles = tuple(each for each in profile.former_handles if self.users.add_former_name(user, each))
                profile = replace(profile, former_handles=handles)
            if (old := self.profiles.get(user)) and (old.counts or old.former_handles):
                handles = tuple(dict.fromkeys(old.former_handles + profile.former_handles))
                profile = replace(profile, counts=profile.counts or old.counts, former_handles=handles)
            if profile != old:  # or each repeated import would add to the name indexes
                self.profiles[user] = profile
                changed_users.append(user)
            bits.append(
                IS_PRIVATE * profile.is_private + IS_BOT * profile.is_bot + IS_INACTIVE * (not profile.is_active)
            )
        statuses, ids = self.get_statuses(), np.array(users, np.int32)
        statuses[ids] = statuses[ids] & WAS_MEMBER | HAS_PROFILE | np.array(bits, np.uint8)
        self._mark_changed(changed_users)

    def remove_profile(self, user: int) -> None:
        if profile := self.profiles.pop(user, None):
            for handle in profile.former_handles:
                self.users.remove_former_name(handle)
            self.get_statuses()[user] &= WAS_MEMBER
            self._mark_changed([user])

    def release_former_handle(self, handle: str) -> None:
        """If `handle` is a user's former handle, it no longer identifies them."""
        if (key := normalize_handle(handle)) in self.users.former_keys:
            profile = self.profiles[user := self.users.find(handle)]
            self.users.remove_former_name(handle)
            handles = tuple(each for each in profile.former_handles if normalize_handle(each) != key)
            self.profiles[user] = replace(profile, former_handles=handles)
            self._mark_changed([user])

    def remove_user(self, user: int) -> None:
        self.remove_profile(user)
        if self.get_statuses()[user] & WAS_MEMBER:
            self.remove_member(user, list(self.members))
        self.get_statuses()[user] = 0
        self.users.remove(user)
        self._mark_changed([user])

    def set_members(self, channel: str, membership: Membership | None) -> None:
        self.members.pop(channel, None)
        if membership:
            self.members[channel] = Members(NO_IDS, membership.is_private)
            self.add_members(channel, membership.handles)

    def add_members(self, channel: str, handles: Sequence[str]) -> None:
        users, members = np.array(list(map(self.users.add, handles)), np.int32), self.members[channel]
        self.members[channel] = members._replace(users=np.union1d(members.users, users))
        self.get_statuses()[users] |= WAS_MEMBER

    def remove_member(self, user: int, channels: Iterable[str]) -> None:
        for channel in channels:
            users, is_private = self.members[channel]
            self.members[channel] = Members(users[users != user], is_private)

    def index_names(self) -> None:
        """Do now what the next query would otherwise wait for."""
        map_in_threads(NameIndex.get_table, (self.prefix_index, self.token_index))

    def _mark_changed(self, users: Sequence[int]) -> None:
        for index in (self.prefix_index, self.token_index):
            index.mark_changed(np.array(users, np.int32))
