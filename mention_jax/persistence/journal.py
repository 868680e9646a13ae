"""A log of changes in SQLite, which outlives any one model in its directory. docs/storage.md describes the format."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import msgspec

from mention_jax.errors import MentionError
from mention_jax.persistence.changes import DIRECTORY, FORGET_POST, FORGET_USER, OBSERVE, UPDATE, Change
from mention_jax.persistence.directory_changes import DirectoryChange, merge_directory_changes
from mention_jax.persistence.migrations import migrate_journal
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History
from mention_jax.text.handle_removal import find_handle_substrings
from mention_jax.text.mentions import normalize_handle
from mention_jax.types import Post

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"mjax")
_SCHEMA = (
    "CREATE TABLE changes (sequence INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT)",
    "CREATE INDEX changes_by_key ON changes (key)",
    "CREATE TABLE status (id TEXT NOT NULL, compacted_sequence INTEGER NOT NULL)",
)
_POST_KINDS = f"kind IN ('{OBSERVE}', '{UPDATE}')"
_BUSY_TIMEOUT_SECONDS = 60
_MAX_UNCOMPACTED_POSTS = 10_000


class JournalError(MentionError):
    """A failure of the journal's file or disk, and not of a request."""


class Cursor(NamedTuple):
    """A position in one journal: a history has the changes up to `sequence`."""

    journal_id: str = ""
    sequence: int = 0


class Journal:
    """A connection for one thread at a time. Several processes may have one. Use it inside `begin`."""

    def __init__(self, path: Path, creates: bool = False) -> None:
        self._path = path
        with self._wrap_errors():
            if creates and not path.exists():
                path.touch(0o600)
            uri = f"{path.resolve().as_uri()}?mode=rw"
            self._database = sqlite3.connect(
                uri, _BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            self.close = self._database.close
            # SQLite's default rollback journal stays, since a write-ahead log would keep forgotten text.
            self._database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")

    @contextmanager
    def begin(self, writes: bool = False) -> Iterator[None]:
        """Run a transaction. Its changes are on the disk when the block ends."""
        with self._wrap_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def upgrade(self, load_history: Callable[[], History | None]) -> None:
        """Create the tables, or migrate format 1 against the history that it was written for."""
        with self.begin(writes=True):
            if (version := self._read_version()) < FORMAT_VERSION:
                changes = migrate_journal(self._database, load_history()) if version else []
                for table in ("posts", "forgotten_posts", "forgotten_users"):
                    self._database.execute(f"DROP TABLE IF EXISTS {table}")
                for statement in _SCHEMA:
                    self._database.execute(statement)
                journal_id = _derive_journal_id(changes) if changes else uuid4().hex
                self._database.execute("INSERT INTO status VALUES (?, 0)", (journal_id,))
                self.append(changes, Cursor(journal_id))
            # Written every time, so that a file that cannot be written fails before any request.
            self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def read_changes(self, cursor: Cursor, history: History | None) -> tuple[list[Change], Cursor]:
        """Return the changes after `cursor`, or all if it is another journal's, and the cursor after them."""
        if (version := self._read_version()) < FORMAT_VERSION:
            changes = migrate_journal(self._database, history) if version else []
            return changes, Cursor(_derive_journal_id(changes), len(changes))
        (journal_id,) = self._database.execute("SELECT id FROM status").fetchone()
        sequence = cursor.sequence if cursor.journal_id == journal_id else 0
        rows = self._database.execute("SELECT * FROM changes WHERE sequence > ? ORDER BY 1", (sequence,)).fetchall()
        return [_decode_change(*row[1:]) for row in rows], Cursor(journal_id, rows[-1][0] if rows else sequence)

    def append(self, changes: Sequence[Change], cursor: Cursor) -> Cursor:
        """Append after `cursor`, which is at the end. A change of a post erases that post's earlier copies."""
        for sequence, (kind, key, post, handle, directory_change) in enumerate(changes, cursor.sequence + 1):
            deletion = f"DELETE FROM changes WHERE key = ? AND {_POST_KINDS}"
            if kind == DIRECTORY:  # only a channel's members have a key
                self._database.execute("DELETE FROM changes WHERE key = ? AND key != '' AND kind = ?", (key, kind))
            elif kind != FORGET_USER and self._database.execute(deletion, (key,)).rowcount and kind == OBSERVE:
                kind = UPDATE  # a model may hold a copy that only the erased change would have replaced
            value = (
                _encode_post(post)
                if post
                else _encode_directory_change(directory_change)
                if directory_change
                else handle
            )
            row = (sequence, kind, key, value)
            self._database.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", row)
        return Cursor(cursor.journal_id, cursor.sequence + len(changes))

    def has_post(self, post_id: str) -> bool:
        return self._has_row(f"key = ? AND {_POST_KINDS}", post_id)

    def has_forget(self, keys: Iterable[str]) -> bool:
        return any(self._has_row(f"key = ? AND kind IN ('{FORGET_POST}', '{FORGET_USER}')", key) for key in keys)

    def needs_compaction(self) -> bool:
        """Return whether anything was deleted or replaced since the last compaction, or many posts were added."""
        query = (
            "SELECT count(*), total(kind != ?) FROM changes WHERE sequence > (SELECT compacted_sequence FROM status)"
        )
        change_count, deletion_count = self._database.execute(query, (OBSERVE,)).fetchone()
        return deletion_count > 0 or change_count >= _MAX_UNCOMPACTED_POSTS

    def compact(self, history: History, cursor: Cursor) -> None:
        """Erase forgotten users from the changes up to `cursor`, which `history` has. Call it outside `begin`."""
        with self.begin(writes=True):
            if not self.needs_compaction():
                return
            query = "SELECT value FROM changes WHERE kind = ? AND value NOTNULL AND sequence <= ?"
            handles = {
                normalize_handle(each): each
                for (each,) in self._database.execute(query, (FORGET_USER, cursor.sequence))
            }
            query = f"SELECT sequence, key, value FROM changes WHERE {_POST_KINDS} AND sequence <= ?"
            rows = self._database.execute(query, (cursor.sequence if handles else 0,))
            # In JSON, a backslash could hide a handle.
            for sequence, key, _ in [row for row in rows if "\\" in row[2] or find_handle_substrings(row[2], handles)]:
                if (row := history.find_row(key)) == NO_ROW:
                    update = "UPDATE changes SET kind = ?, value = NULL WHERE sequence = ?"
                    self._database.execute(update, (FORGET_POST, sequence))
                else:
                    value = _encode_post(history.get_post(row))
                    self._database.execute("UPDATE changes SET value = ? WHERE sequence = ?", (value, sequence))
            self._compact_directory(cursor)
            self._database.execute(
                "UPDATE changes SET value = NULL WHERE kind = ? AND sequence <= ?", (FORGET_USER, cursor.sequence)
            )
        with self._wrap_errors():
            # Deleting a row zeroes it, but not the copies that SQLite left when it moved the row.
            self._database.execute("VACUUM")
            self._database.execute("UPDATE status SET compacted_sequence = ?", (cursor.sequence,))

    def _compact_directory(self, cursor: Cursor) -> None:
        """Drop the entries of users who were later forgotten or updated."""
        condition = "kind IN (?, ?) AND value NOTNULL AND sequence <= ?"
        query = f"SELECT sequence, kind, value FROM changes WHERE {condition} ORDER BY 1 DESC"
        rows = self._database.execute(query, (DIRECTORY, FORGET_USER, cursor.sequence)).fetchall()
        changes = (_decode_directory_change(value) if kind == DIRECTORY else value for _, kind, value in rows)
        sequences = [sequence for sequence, kind, _ in rows if kind == DIRECTORY]
        for sequence, change in zip(sequences, merge_directory_changes(changes), strict=True):
            if change:
                update = "UPDATE changes SET value = ? WHERE sequence = ?"
                self._database.execute(update, (_encode_directory_change(change), sequence))
            else:
                self._database.execute("DELETE FROM changes WHERE sequence = ?", (sequence,))

    def _has_row(self, condition: str, key: str) -> bool:
        return bool(self._database.execute(f"SELECT 1 FROM changes WHERE {condition}", (key,)).fetchone())

    def _read_version(self) -> int:
        """Return 0 for an empty file."""
        header = "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_master)"
        application, version, table_count = self._database.execute(header).fetchone()
        if application != _APPLICATION_ID and (application or version or table_count):
            raise ValueError("it is another program's database")
        if version > FORMAT_VERSION:
            raise ValueError(f"it has format {version}, from a newer mention_jax; upgrade")
        return version if table_count else 0

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except MentionError:
            raise
        except OSError as error:
            raise JournalError(
                f"cannot write the journal {self._path}: {error.strerror}; choose a file with --journal"
            ) from None
        except (sqlite3.Error, ValueError, TypeError, LookupError) as error:
            raise JournalError(f"cannot use the journal {self._path}: {error}") from None


def _derive_journal_id(changes: Sequence[Change]) -> str:
    """Return the id of a journal that is migrated to `changes`, so that a cursor from before it stays valid."""
    return sha256(repr([change[:4] for change in changes]).encode()).hexdigest()[:32]


def _encode_post(post: Post) -> str:
    return json.dumps(asdict(post), ensure_ascii=False, default=datetime.isoformat)


def _encode_directory_change(change: DirectoryChange) -> str:
    return msgspec.json.encode(change).decode()


def _decode_directory_change(value: str) -> DirectoryChange:
    return msgspec.json.decode(value, type=DirectoryChange)  # type: ignore[arg-type]


def _decode_change(kind: str, key: str, value: str | None) -> Change:
    if kind == DIRECTORY:
        return Change(kind, key, directory=_decode_directory_change(value or ""))
    if kind not in (OBSERVE, UPDATE):
        return Change(kind, key, handle=value)
    fields = json.loads(value or "")
    return Change(kind, key, Post(**fields | {"time": datetime.fromisoformat(fields["time"])}))
