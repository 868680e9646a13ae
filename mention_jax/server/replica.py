"""A server's copy of a model directory: it journals each change, compacts, and follows other processes' saves."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread

from filelock import FileLock, Timeout

from mention_jax.errors import MentionError
from mention_jax.persistence.changes import OBSERVE, Change, apply_changes
from mention_jax.persistence.journal import Cursor, Journal, JournalError
from mention_jax.persistence.manifest import JOURNAL_NAME, MANIFEST_NAME, read_manifest
from mention_jax.persistence.model_directory import load_model, open_journal, replay_journal, save_model
from mention_jax.recommender import Recommender
from mention_jax.server.warm_up import warm_up_model
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History

POLL_SECONDS = 1.0
# The wait after a compaction is this many times its duration, within these bounds.
MIN_COMPACTION_SECONDS, MAX_COMPACTION_SECONDS, _COMPACTION_RATIO = 60.0, 3_600.0, 20
_logger = logging.getLogger(__name__)


class Replica:
    """With a journal outside the model directory, it never writes to the directory."""

    def __init__(self, model_directory: Path, journal: Journal, is_external: bool, precision: str) -> None:
        self._directory, self._journal, self._is_external, self._precision = (
            model_directory,
            journal,
            is_external,
            precision,
        )
        self.write_lock = Lock()  # guards the journal, and blocks changes to the history but not suggestions
        self.revision_count = 0  # of reloads, and of changes other than observes
        self._maintenance_lock = Lock()  # one reload or compaction at a time
        self.is_reload_requested = False  # a signal handler may set it; the maintenance thread clears it
        self._loaded_stamp = self._synced_stamp = self._get_manifest_stamp()
        self.recommender, self._cursor = self._load_recommender()
        self._apply_journal()

    def write_changes(self, plan_changes: Callable[[History], list[Change]]) -> None:
        """Store the planned changes and then apply them. If they cannot be stored, nothing changes."""
        with self.write_lock:
            history = self.recommender.model.history
            with self._journal.begin(writes=True):
                others, cursor = self._journal.read_changes(self._cursor, history)
                self._apply_changes(others, cursor)
                # A known post is stored too if the journal lacks it, since the next model may lack it as well.
                changes = [
                    change
                    for change in plan_changes(history)
                    if change.kind != OBSERVE
                    or history.find_row(change.key) == NO_ROW
                    or not self._journal.has_post(change.key)
                ]
                cursor = self._journal.append(changes, cursor)
            self._apply_changes(changes, cursor)

    def sync_journal(self) -> None:
        """If another process has saved, apply what it forgot or edited now, without waiting for `reload`."""
        if (stamp := self._get_manifest_stamp()) != self._synced_stamp:
            with self.write_lock, suppress(JournalError):
                self._apply_journal()
                self._synced_stamp = stamp

    def reload(self) -> None:
        """Switch to the directory's current base. Requests use the old one until the new one is warm."""
        with self._maintenance_lock:
            self._loaded_stamp = self._get_manifest_stamp()
            recommender, cursor = self._load_recommender()
            warm_up_model(recommender.model)
            with self.write_lock:
                self._cursor = replay_journal(self._journal, cursor, recommender.model.history)
                self.recommender = recommender
                self.revision_count += 1

    def compact(self) -> None:
        """If the journal needs it, fold it into a new base, which erases deleted text from the disk."""
        with self.write_lock, self._journal.begin():
            is_needed = self._journal.needs_compaction()
        if is_needed and self._is_external:
            with self.write_lock:
                self._journal.compact(self.recommender.model.history, self._cursor)
        elif is_needed:
            loaded = load_model(self._directory)
            save_model(loaded.model, loaded.build_save_state(), self._directory, overwrite=False, is_compaction=True)

    def run_maintenance(self, is_stopped: Event) -> None:
        deadline = time.monotonic() + MIN_COMPACTION_SECONDS
        while not is_stopped.wait(POLL_SECONDS):
            try:
                if (start := time.monotonic()) >= deadline:
                    deadline = start + MIN_COMPACTION_SECONDS
                    with self._maintenance_lock:
                        self.compact()
                    wait_seconds = min(_COMPACTION_RATIO * (time.monotonic() - start), MAX_COMPACTION_SECONDS)
                    deadline = max(deadline, time.monotonic() + wait_seconds)
                if self.is_reload_requested or self._get_manifest_stamp() != self._loaded_stamp:
                    self.is_reload_requested = False
                    self.reload()
            except Exception as error:
                _logger.error(
                    "%s; the current model stays in service", error, exc_info=not isinstance(error, MentionError)
                )

    def _load_recommender(self) -> tuple[Recommender, Cursor]:
        model, _, cursor = load_model(self._directory)
        if self._is_external:
            with self.write_lock:
                cursor = replay_journal(self._journal, cursor, model.history, is_new_model=True)
        return Recommender(model.with_precision(self._precision)), cursor

    def _apply_journal(self) -> None:
        with self._journal.begin():
            changes, cursor = self._journal.read_changes(self._cursor, self.recommender.model.history)
        self._apply_changes(changes, cursor)

    def _apply_changes(self, changes: list[Change], cursor: Cursor) -> None:
        if changes:
            with self.recommender.lock:
                apply_changes(self.recommender.model.history, changes)
            self.revision_count += sum(change.kind != OBSERVE for change in changes)
        self._cursor = cursor

    def _get_manifest_stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._directory / MANIFEST_NAME)  # noqa: PTH116
            return status.st_ino, status.st_mtime_ns
        return None


@contextmanager
def open_replica(model_directory: Path, journal_path: Path | None, precision: str) -> Iterator[Replica]:
    """Yield a replica with its maintenance thread running. One server at a time may have a journal."""
    read_manifest(model_directory)  # fails before a journal is created beside a missing model
    own_path = model_directory / JOURNAL_NAME
    path, is_stopped = journal_path or own_path, Event()
    with _lock_journal(path), open_journal(path, model_directory) as journal:
        replica = Replica(model_directory, journal, path.resolve() != own_path.resolve(), precision)
        thread = Thread(target=replica.run_maintenance, args=[is_stopped], name="mention-jax-maintenance")
        thread.start()
        try:
            yield replica
        finally:
            is_stopped.set()
            thread.join()


@contextmanager
def _lock_journal(path: Path) -> Iterator[None]:
    lock = FileLock(f"{path.resolve()}.lock", blocking=False)
    try:
        path.resolve().parent.stat()  # FileLock would create a mistyped directory
        lock.acquire()
    except Timeout:
        raise JournalError(
            f"another server has the journal {path} open; stop it, or choose another --journal"
        ) from None
    except OSError as error:
        raise JournalError(f"cannot write the journal {path}: {error.strerror}; choose a file with --journal") from None
    try:
        yield
    finally:
        lock.release()
