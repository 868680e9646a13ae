"""A scratch copy of the served model, in memory only, for the page and the OpenAPI page to change."""

from collections.abc import Callable
from threading import Lock

import numpy as np

from mention_jax.errors import MentionError
from mention_jax.persistence.changes import Change, apply_changes
from mention_jax.recommender import Recommender
from mention_jax.server.replica import Replica
from mention_jax.server.service import Service
from mention_jax.store.catalog import Members
from mention_jax.store.compaction import select_rows
from mention_jax.store.context import NO_CUTOFF, PUBLIC_CONTEXT
from mention_jax.store.history import History
from mention_jax.store.postings import ALL_POSTS, BY_CHANNEL, find_visible_users

MAX_COPIED_POSTS = 20_000
MAX_CHANGE_CHARACTERS = 1_000_000  # of all changes to one copy


class ScratchReplica:
    """Copies `source` at first use, and again once `source` has deleted or altered anything."""

    def __init__(self, source: Replica) -> None:
        self._source, self.write_lock, self._copy_lock = source, Lock(), Lock()
        self._copy: Recommender | None = None
        self._copied_version, self._change_characters = (0, 0), 0

    @property
    def recommender(self) -> Recommender:
        with self._copy_lock:
            if self._copy is None or self._copied_version != self._get_source_version():
                with self._source.write_lock:
                    original = self._source.recommender
                    history = _copy_public_posts(original.model.history)
                    with original.lock:  # a query may update the model's caches
                        self._copy = Recommender(original.model.bind_history(history))
                    self._copied_version, self._change_characters = self._get_source_version(), 0
            return self._copy

    def write_changes(self, plan_changes: Callable[[History], list[Change]]) -> None:
        with self.write_lock:
            recommender = self.recommender
            changes = plan_changes(recommender.model.history)
            character_count = self._change_characters + sum(len(repr(change)) for change in changes)
            if character_count > MAX_CHANGE_CHARACTERS:
                raise MentionError(
                    f"the scratch copy takes at most {MAX_CHANGE_CHARACTERS:,} characters of changes; reset it"
                )
            self._change_characters = character_count
            with recommender.lock:
                apply_changes(recommender.model.history, changes)

    def sync_journal(self) -> None:
        self._source.sync_journal()

    def reset(self) -> None:
        with self._copy_lock:
            self._copy = None

    def _get_source_version(self) -> tuple[int, int]:
        """An observe that makes a known post private is no revision, but it deletes a row."""
        history = self._source.recommender.model.history
        return self._source.revision_count, history.row_count - history.size


class ScratchService(Service):
    """Shares the queues of `service`, so their limits hold for both together."""

    replica: ScratchReplica  # type: ignore[assignment]

    def __init__(self, service: Service) -> None:
        self.replica = ScratchReplica(service.replica)
        self.read_queue, self.write_queue = service.read_queue, service.write_queue

    async def reset(self) -> None:
        await self.write_queue.submit(self._run_reset_jobs, None)

    def _run_reset_jobs(self, jobs: list[None]) -> list[None]:
        self.replica.reset()
        return jobs


def _copy_public_posts(history: History) -> History:
    """Return the newest public posts, without the users whom only private posts name. `history` is not modified."""
    catalog, users = history.catalog.copy(), np.arange(len(history.users), dtype=np.int32)
    for user in users[~find_visible_users(history.index, PUBLIC_CONTEXT, users, NO_CUTOFF)].tolist():
        catalog.remove_user(user)
    catalog.members = {channel: each for channel, each in catalog.members.items() if _is_public(history, channel, each)}
    copy = select_rows(history, history.get_rows(ALL_POSTS, 0, PUBLIC_CONTEXT, limit=MAX_COPIED_POSTS), catalog)
    copy.erased_handles = {key: (handle, copy.row_count) for key, (handle, _) in history.erased_handles.items()}
    return copy


def _is_public(history: History, channel: str, members: Members) -> bool:
    channel_id = history.channels.find(channel)
    return not members.is_private and bool(
        channel_id and len(history.get_rows(BY_CHANNEL, channel_id, PUBLIC_CONTEXT, limit=1))
    )
