"""The user directory as a corpus carries it: profiles by handle, and the members of channels."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace


class Profile(Struct, frozen=True, omit_defaults=True, gc=False):
    """A user's entry. The fields are keys of names.json, of the journal and of an export."""

    name: str = ""
    counts: Mapping[str, float] = {}  # such as followers
    is_private: bool = False  # known only from private posts, so only drafts that see those may see the user
    aliases: tuple[str, ...] = ()
    former_handles: tuple[str, ...] = ()  # still identify the user, until another user is given one
    is_bot: bool = False
    is_active: bool = True


class Membership(Struct, frozen=True):
    handles: tuple[str, ...]
    is_private: bool = False


class Directory(Struct, frozen=True):
    profiles: Mapping[str, Profile] = {}
    memberships: Mapping[str, Membership] = {}  # by channel
    is_complete: bool = False  # a handle without a profile is not a user

    def drop_statuses(self, keeps_counts: bool) -> "Directory":
        """Return the profiles without statuses. No status or membership has a date, so a past query ignores them."""
        return Directory(
            {
                handle: replace(each, counts=each.counts if keeps_counts else {}, is_bot=False, is_active=True)
                for handle, each in self.profiles.items()
            }
        )

    def make_public(self) -> "Directory":
        return replace(
            self, profiles={handle: replace(each, is_private=False) for handle, each in self.profiles.items()}
        )

    def merge(self, other: "Directory") -> "Directory":
        """Return both directories in one. `other` prevails."""
        return Directory(
            {**self.profiles, **other.profiles},
            {**self.memberships, **other.memberships},
            self.is_complete or other.is_complete,
        )
