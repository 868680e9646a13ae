"""Changes to a history: planned from a caller's request, stored in the journal, and applied in order."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa

from mention_jax.data.content_ids import compute_content_ids
from mention_jax.data.corpus import SCHEMA
from mention_jax.persistence.directory_changes import DirectoryChange, MembersChange, apply_directory_change
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History
from mention_jax.text.mentions import filter_mentions, find_mentions, normalize_handle, strip_at_sign
from mention_jax.text.redaction import redact_text
from mention_jax.types import Post

OBSERVE, UPDATE, FORGET_POST, FORGET_USER = "observe", "update", "forget_post", "forget_user"
DIRECTORY = "directory"
_POSITIONAL_ID = re.compile(r"row-\d+")  # what model formats 1 and 2 have for a table without ids


class Change(NamedTuple):
    kind: str
    key: str  # a post's id, `hash_handle` of a user, or the channel whose members are set
    post: Post | None = None  # as the history holds it, so that applying it does not depend on the known users
    handle: str | None = None  # of a forgotten user, until a compaction erases it
    directory: DirectoryChange | None = None


def hash_handle(handle: str) -> str:
    """Return a digest that identifies a forgotten user in any model without storing the handle."""
    return sha256(normalize_handle(handle).encode()).hexdigest()


def wrap_directory_change(change: DirectoryChange | None) -> list[Change]:
    key = change.channel if isinstance(change, MembersChange) else ""
    return [Change(DIRECTORY, key, directory=change)] if change else []


def plan_observes(history: History, posts: Iterable[Post]) -> list[Change]:
    """For a known id, the change holds the history's own copy, which becomes private if the new copy is."""
    planned, new_handles = dict[str, tuple[str, Post]](), defaultdict[str | None, set[str]](set)
    for post in posts:
        if post.id not in planned:
            row = history.find_row(post.id)
            planned[post.id] = (
                OBSERVE,
                _normalize_post(history, post, new_handles) if row == NO_ROW else history.get_post(row),
            )
        if post.private and not planned[post.id][1].private:
            planned[post.id] = UPDATE, replace(planned[post.id][1], private=True)
    return [Change(kind, post.id, post) for kind, post in planned.values()]


def plan_updates(history: History, posts: Iterable[Post]) -> list[Change]:
    """Skip a post whose id is unknown. A private post stays private."""
    changes, private_ids = [], set[str]()
    for post in posts:
        if (row := history.find_row(post.id)) != NO_ROW:
            if post.private or history.is_private(row) or post.id in private_ids:
                post = replace(post, private=True)
                private_ids.add(post.id)
            changes.append(Change(UPDATE, post.id, _normalize_post(history, post, defaultdict(set))))
    return changes + plan_alias_forgets(history, changes)


def plan_forgets(history: History, post_ids: Iterable[str], handles: Iterable[str]) -> list[Change]:
    changes = [Change(FORGET_POST, post_id) for post_id in post_ids]
    for given_handle in map(history.resolve_handle, handles):
        profile = history.catalog.profiles.get(history.users.find(given_handle))
        for handle in (given_handle, *(profile.former_handles if profile else ())):
            changes.append(Change(FORGET_USER, hash_handle(handle), handle=strip_at_sign(handle)))
    return changes + plan_alias_forgets(history, changes)


def plan_alias_forgets(history: History, changes: Sequence[Change]) -> list[Change]:
    """For each changed post with a positional id, forget the id that it gets when its table is read again."""
    aliases = []
    for change in changes:
        if _POSITIONAL_ID.fullmatch(change.key) and (row := history.find_row(change.key)) != NO_ROW:
            times, authors = history.columns.times, history.columns.authors
            first_row = int(times[: min(row, len(history.base.id_keys))].searchsorted(times[row]))
            rows = [
                each
                for each in range(first_row, row + 1)
                if authors[each] == authors[row] and times[each] == times[row]
            ]
            posts = [history.get_post(each) for each in rows if not history.index.is_deleted[each]]
            table = pa.table({name: [getattr(post, name) for post in posts] for name in SCHEMA.names}, SCHEMA)
            aliases.append(Change(FORGET_POST, compute_content_ids(table)[-1].as_py()))
    return aliases


def apply_changes(history: History, changes: Sequence[Change], is_new_model: bool = False) -> None:
    """Apply `changes` in order. Applying them again has no further effect.

    A model that is trained later may already hold posts that arrived after a forget. The forget deletes or alters
    them, and their own changes then restore them. If `is_new_model`, such a post stays private if its copy was.
    """
    was_private: dict[str, bool] = {}  # by id, of each post that a forget has deleted or altered
    needs_handles = any(change.kind == FORGET_USER and not change.handle for change in changes)
    handles = {hash_handle(handle): handle for handle in history.users.names if handle} if needs_handles else {}
    for kind, key, post, handle, directory_change in changes:
        row = NO_ROW if kind in (FORGET_USER, DIRECTORY) else history.find_row(key)
        if directory_change:
            apply_directory_change(history, directory_change)
        elif post:
            is_private = history.is_private(row) if row != NO_ROW else is_new_model and was_private.get(key, False)
            if row == NO_ROW or kind == UPDATE or key in was_private:
                history.put_post(replace(post, private=True) if is_private else post)
            elif post.private and not is_private:
                history.put_post(replace(history.get_post(row), private=True))
        elif row != NO_ROW:
            was_private[key] = history.is_private(row)
            history.delete_row(row)
        elif kind == FORGET_USER and (handle := handle or handles.get(key)):
            was_private |= history.delete_user(handle)


@dataclass(frozen=True)
class _Union:
    containers: Sequence[Container[str]]

    def __contains__(self, key: Any) -> bool:
        return any(key in container for container in self.containers)


def _normalize_post(history: History, post: Post, new_handles: defaultdict[str | None, set[str]]) -> Post:
    """List the mentions and redact the text.

    `new_handles` holds the users of earlier posts in the batch: under None if public, and otherwise by channel.
    """
    mentions = post.mentions
    if mentions is None:
        visible = history.get_visible_handles(post.author, post.channel)
        mentions = find_mentions(post.text, _Union((visible, new_handles[None], new_handles[post.channel])))
        if history.catalog.is_complete:
            mentions = [each for each in mentions if history.users.find(each) in history.catalog.profiles]
    author = history.resolve_handle(strip_at_sign(post.author))
    mentions = filter_mentions(map(history.resolve_handle, mentions), author)
    if post.channel or not post.private:
        new_handles[post.channel if post.private else None].update(map(normalize_handle, (author, *mentions)))
    return replace(post, author=author, text=redact_text(post.text), mentions=mentions)
