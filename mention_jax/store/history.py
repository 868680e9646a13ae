"""Every known post: an immutable base, which may be mapped from files, a delta of later posts, and deletions."""

from collections.abc import Container
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mention_jax.runtime.arrays import Ids, Ragged, ensure_capacity
from mention_jax.store import indexing, postings
from mention_jax.store.catalog import HAS_PROFILE, IS_PRIVATE, WAS_MEMBER, Catalog
from mention_jax.store.columns import PUBLIC, PostColumns, compute_post_scopes, compute_scopes
from mention_jax.store.context import NO_CUTOFF, NO_ROW, PUBLIC_CONTEXT, Contexts, QueryContext
from mention_jax.store.postings import KIND_COUNT, PostIndex, find_visible_users, get_rows
from mention_jax.store.visibility import mask_hidden_users
from mention_jax.text.columns import StringLists
from mention_jax.text.handle_removal import remove_handles
from mention_jax.text.mention_columns import MentionFinder
from mention_jax.text.mentions import has_irregular_handle, normalize_handle
from mention_jax.text.tokens import tokenize
from mention_jax.types import Post

RAW_SCHEMA = pa.schema({"id": pa.string(), "text": pa.large_string(), "reply_to": pa.string()})


class Base(NamedTuple):
    """The posts of a compact history, in time order."""

    raw_columns: pa.Table  # RAW_SCHEMA
    id_keys: NDArray[np.uint64]  # sorted: each post's digest in the high half, and its row in the low half
    post_index: PostIndex


class History:
    """Writes append rows and mark others as deleted. `compaction.compact_history` merges them into a new base."""

    def __init__(self, base: Base, catalog: Catalog) -> None:
        self.base, self.catalog, self.index = base, catalog, base.post_index
        self.users, self.channels, self.words = catalog.users, catalog.channels, catalog.words
        self.row_count = self.size = len(base.id_keys)  # with and without deleted rows
        self.changed_authors: list[int] = []  # of each row added or deleted, so that caches can catch up
        self.delta_cells: list[dict[str, Any]] = []  # the raw columns of rows after the base
        # By normalized handle: a deleted user's handle, and the row count at the time. Earlier texts may hold it.
        self.erased_handles: dict[str, tuple[str, int]] = {}
        self._has_private_posts, self._counted_version = False, -1  # a version is a length of `changed_authors`
        self._delta_rows_by_id: dict[str, int] = {}
        self._finder, self._finder_version, self._scanned_user_count = MentionFinder((), False), -1, 0
        self._renamed_handles = list(self.users.former_keys)  # that the finder has not seen

    @property
    def columns(self) -> PostColumns:
        return self.index.columns

    @property
    def is_compact(self) -> bool:
        return not (self.changed_authors or self.erased_handles)

    @property
    def has_private_posts(self) -> bool:
        if self._counted_version != len(self.changed_authors):
            public_count = postings.count_scope_rows(self.index, PUBLIC, int(postings.ALL_POSTS) + 1, NO_CUTOFF)
            self._has_private_posts, self._counted_version = public_count < self.size, len(self.changed_authors)
        return self._has_private_posts

    def get_rows(
        self, kind: int, key: int, context: QueryContext, cutoff_row: int = NO_CUTOFF, limit: int = NO_CUTOFF
    ) -> Ids:
        return get_rows(self.index, context, kind, int(key), int(cutoff_row), limit)

    def find_row(self, post_id: str | None) -> int:
        """Return the row of a post in any scope, or NO_ROW."""
        row = self._delta_rows_by_id.get(post_id or "", NO_ROW)
        if post_id and row == NO_ROW:
            digest, keys = crc32(post_id.encode()) << 32, self.base.id_keys
            first, end = keys.searchsorted(np.array([digest, digest | 0xFFFF_FFFF], np.uint64)).tolist()
            rows = (key & 0xFFFF_FFFF for key in keys[first:end].tolist())
            row = next((row for row in rows if self.get_cell(row, "id") == post_id), NO_ROW)
        return NO_ROW if row == NO_ROW or self.index.is_deleted[row] else row

    def find_user_rows(self, user: int) -> Ids:
        """Return the rows, in any scope, of the posts that `user` wrote or is mentioned in."""
        kinds = (postings.BY_AUTHOR, postings.BY_MENTION, postings.PRIVATE_BY_USER)
        return np.concatenate([self.get_rows(kind, user, PUBLIC_CONTEXT) for kind in kinds])

    def resolve_handle(self, handle: str) -> str:
        """Return the current handle for a former one, and any other handle unchanged."""
        return (
            self.users.names[self.users.find(handle)] if normalize_handle(handle) in self.users.former_keys else handle
        )

    def get_cell(self, row: int, column: str) -> Any:
        """Return a post's value in a column of RAW_SCHEMA."""
        offset = row - len(self.base.id_keys)
        value = self.delta_cells[offset][column] if offset >= 0 else self.base.raw_columns[column][row].as_py()
        if column == "text" and self.erased_handles:
            return remove_handles(
                value, {key: handle for key, (handle, end) in self.erased_handles.items() if row < end}
            )
        return value

    def is_private(self, row: int) -> bool:
        return bool(self.columns.scopes[row] != PUBLIC)

    def get_post(self, row: int) -> Post:
        post_columns, handles = self.columns, self.users.names
        return Post(
            author=handles[post_columns.authors[row]],
            time=datetime.fromtimestamp(post_columns.times[row], UTC),
            mentions=[handles[user] for user in post_columns.mentions.get_row(row)],
            channel=self.channels.names[post_columns.channels[row]] or None,
            private=self.is_private(row),
            **{column: self.get_cell(row, column) for column in RAW_SCHEMA.names},
        )

    def count_public_users(self, cutoff_row: int) -> int:
        """Return a bound on the ids of the users in public posts below `cutoff_row`, or on all ids at the end."""
        if cutoff_row >= self.row_count and not self.has_private_posts:
            return len(self.users)
        post_columns, is_public = self.columns, self.columns.scopes[:cutoff_row] == PUBLIC
        mentions = post_columns.mentions
        positions = np.arange(mentions.offsets[cutoff_row])
        mentioned = mentions.values[
            positions[is_public[mentions.offsets[: cutoff_row + 1].searchsorted(positions, "right") - 1]]
        ]
        return 1 + int(max(post_columns.authors[:cutoff_row].max(initial=0, where=is_public), mentioned.max(initial=0)))

    def get_visible_handles(self, author: str = "", channel: str | None = None) -> Container[str]:
        """Return the normalized handles of the users whom a draft by `author` in `channel` can see."""
        if not self.has_private_posts:
            return self.users.ids
        channel_scope, author_scope = compute_scopes(self.users.find(author), self.channels.find(channel))
        return VisibleHandles(self, PUBLIC_CONTEXT._replace(channel_scope=channel_scope, author_scope=author_scope))

    def find_visible_ids(self, contexts: Contexts, handles: StringLists) -> Ragged:
        """Return the id of each query's handles, or UNKNOWN for a user whom the query cannot see."""
        users = Ragged(handles.offsets, self.users.find_column(handles.strings))
        if self.has_private_posts:
            mask_hidden_users(self.index, contexts, users)
        return users

    def get_mention_finder(self) -> MentionFinder:
        """Return a finder for drafts that see only public posts."""
        if self._finder_version != len(self.changed_authors):
            new_handles, self._scanned_user_count = self.users.names[self._scanned_user_count :], len(self.users)
            has_irregular = self._finder.has_irregular_handles or has_irregular_handle(
                [*new_handles, *self._renamed_handles]
            )
            self._finder = MentionFinder(self.get_visible_handles(), has_irregular)
            self._finder_version, self._renamed_handles = len(self.changed_authors), []
        return self._finder

    def put_post(self, post: Post) -> None:
        """Add a post that lists its mentions, or replace the one that has its id."""
        row, old_row, handles = self.row_count, self.find_row(post.id), post.mentions or ()
        author, *mentioned = (self._add_user(handle, post.private) for handle in (post.author, *handles))
        channel = self.channels.add(post.channel)
        values = (
            post.time.timestamp(),
            row if old_row == NO_ROW else self.columns.ordinals[old_row],
            author,
            channel,
            compute_post_scopes(author, channel, post.private),
            crc32(post.id.encode()),
            mentioned,
            [self.words.add(token) for token in tokenize(post.text, handles)],
        )
        self.index = indexing.append_row(
            self.index, self.columns.append_post(row, values), row, self.catalog.count_ids()
        )
        self.delta_cells.append({name: getattr(post, name) for name in RAW_SCHEMA.names})
        self._delta_rows_by_id[post.id], self.row_count, self.size = row, row + 1, self.size + 1
        self.changed_authors.append(author)
        if old_row != NO_ROW:
            self.delete_row(old_row)

    def delete_row(self, row: int) -> None:
        """Also release the names that no other post uses, since they too could disclose deleted text."""
        self.index, self.size = indexing.delete_row(self.index, row), self.size - 1
        post_columns, author = self.columns, int(self.columns.authors[row])
        self.changed_authors.append(author)
        for user in (author, *post_columns.mentions.get_row(row).tolist()):
            status = self.catalog.get_statuses()[user]
            is_kept = status & WAS_MEMBER or status & (HAS_PROFILE | IS_PRIVATE) == HAS_PROFILE
            if not (is_kept or self._is_used(user, postings.BY_AUTHOR) or self._is_used(user, postings.BY_MENTION)):
                self.catalog.remove_user(user)
        if not self._is_used(channel := int(post_columns.channels[row]), postings.BY_CHANNEL):
            self.channels.remove(channel)
        for word in post_columns.words.get_row(row).tolist():
            if not self._is_used(word, postings.BY_WORD):
                self.words.remove(word)

    def delete_user(self, handle: str) -> dict[str, bool]:
        """Delete a user's posts and profile, and remove their @handle from other posts.

        Return, by id, whether each deleted or altered post was private.
        """
        self.catalog.release_former_handle(handle)
        key, user = normalize_handle(handle), self.users.find(handle)
        self.erased_handles[key] = (self.users.names[user] or handle, self.row_count)
        self.catalog.remove_profile(user)
        self.index.is_listed[user : user + 1] = False
        was_private = {}
        for row in self.find_user_rows(user).tolist():
            was_private[self.get_cell(row, "id")] = self.is_private(row)
            if self.columns.authors[row] == user:
                self.delete_row(row)
            else:
                post = self.get_post(row)
                self.put_post(
                    replace(post, mentions=[each for each in post.mentions or () if normalize_handle(each) != key])
                )
        self.catalog.remove_user(user)
        self._finder_version = -1
        return was_private

    def rename_user(self, user: int, handle: str) -> None:
        self.users.rename(user, handle)
        self._renamed_handles.append(handle)

    def sync_directory(self) -> None:
        """Update what depends on the catalog's directory, after a change to it."""
        totals = ensure_capacity(self.index.totals, KIND_COUNT * self.catalog.count_ids() + 1)
        self.index = self.index._replace(totals=totals, is_listed=self.catalog.find_listed_users())
        self._finder_version = -1

    def _add_user(self, handle: str, is_private: bool) -> int:
        user = self.users.add(handle)
        if (
            self.users.names[user] != handle
            and self.catalog.find_current_user(handle)
            and not is_private
            and normalize_handle(handle) not in self.get_visible_handles()
        ):
            self.users.rename(user, handle)  # the stored spelling came from a private post
        return user

    def _is_used(self, key: int, kind: int) -> bool:
        return bool(self.index.totals[KIND_COUNT * key + kind + 1])


@dataclass(frozen=True)
class VisibleHandles:
    history: History
    context: QueryContext

    def __contains__(self, key: Any) -> bool:
        user = self.history.users.ids.get(key, 0)
        return (
            user > 0 and find_visible_users(self.history.index, self.context, np.array([user], np.int32), NO_CUTOFF)[0]
        )
