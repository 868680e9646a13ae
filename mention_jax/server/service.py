"""A replica behind two queues, so that suggestions never wait for the disk."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from mention_jax.errors import MentionError
from mention_jax.persistence.changes import Change, plan_forgets, plan_observes, plan_updates, wrap_directory_change
from mention_jax.persistence.directory_changes import DirectoryChange
from mention_jax.recommender import Recommender
from mention_jax.server.batcher import Batcher
from mention_jax.server.overview import Overview, build_overview
from mention_jax.server.replica import Replica, open_replica
from mention_jax.store.context import NO_ROW
from mention_jax.store.history import History
from mention_jax.types import Draft, ForgetRequest, Post, Suggestion

# A unit of read cost is one plain draft, and a unit of write cost is one post or one forget.
READ_CAPACITY, WRITE_CAPACITY = 1_000, 2_000
_CANDIDATES_PER_UNIT, _NAMES_PER_UNIT = 100, 50
_DirectoryJob = Callable[[History], DirectoryChange | None]
_UNITS_PER_BATCH, _BATCH_IDLE_TIMEOUT = 64, 0.002


class _RecommendJob(NamedTuple):
    drafts: Sequence[Draft]
    k: int
    explain: bool


class Service:
    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.read_queue = Batcher(READ_CAPACITY, _UNITS_PER_BATCH, _BATCH_IDLE_TIMEOUT)
        self.write_queue = Batcher(WRITE_CAPACITY, WRITE_CAPACITY)

    @property
    def recommender(self) -> Recommender:
        return self.replica.recommender

    async def recommend(self, drafts: Sequence[Draft], k: int, explain: bool) -> list[list[Suggestion]]:
        cost = sum(1 + len(draft.candidates or ()) // _CANDIDATES_PER_UNIT + k * explain for draft in drafts)
        job = _RecommendJob(drafts, k, explain)
        return await self.read_queue.submit(self._run_recommend_jobs, job, max(cost, 1), (k, explain))

    async def observe(self, posts: Sequence[Post]) -> int:
        """Return the number of new posts."""
        return await self.write_queue.submit(self._run_observe_jobs, posts, max(len(posts), 1))

    async def update_post(self, post: Post) -> bool:
        """Return whether the post's id was known."""
        return await self.write_queue.submit(self._run_update_jobs, post)

    async def forget(self, request: ForgetRequest) -> bool:
        """Return whether the post or user was known. Either way, no later model brings it back."""
        return await self.write_queue.submit(self._run_forget_jobs, request)

    async def change_directory(self, plan_change: _DirectoryJob, name_count: int = 0) -> None:
        await self.write_queue.submit(self._run_directory_jobs, plan_change, 1 + name_count // _NAMES_PER_UNIT)

    async def reload(self) -> None:
        await asyncio.to_thread(self.replica.reload)

    async def get_overview(self) -> Overview:
        return await self.write_queue.submit(self._run_overview_jobs, None)

    def close(self) -> None:
        self.read_queue.close()
        self.write_queue.close()

    def _run_recommend_jobs(self, jobs: list[_RecommendJob]) -> list[list[list[Suggestion]]]:
        self.replica.sync_journal()
        drafts = [draft for job in jobs for draft in job.drafts]
        results = iter(self.recommender.recommend_many(drafts, jobs[0].k, explain=jobs[0].explain))
        return [list(islice(results, len(job.drafts))) for job in jobs]

    def _run_observe_jobs(self, jobs: list[Sequence[Post]]) -> list[int]:
        counts, new_ids = [], set[str]()

        def plan_changes(history: History) -> list[Change]:
            for posts in jobs:
                added_ids = {post.id for post in posts if history.find_row(post.id) == NO_ROW} - new_ids
                counts.append(len(added_ids))
                new_ids.update(added_ids)
            return plan_observes(history, chain.from_iterable(jobs))

        self.replica.write_changes(plan_changes)
        return counts

    def _run_update_jobs(self, posts: list[Post]) -> list[bool]:
        found: list[bool] = []

        def plan_changes(history: History) -> list[Change]:
            found.extend(history.find_row(post.id) != NO_ROW for post in posts)
            return plan_updates(history, posts)

        self.replica.write_changes(plan_changes)
        return found

    def _run_forget_jobs(self, jobs: list[ForgetRequest]) -> list[bool]:
        found: list[bool] = []

        def plan_changes(history: History) -> list[Change]:
            found.extend(history.find_row(job.post) != NO_ROW or history.users.find(job.user) > 0 for job in jobs)
            return plan_forgets(history, (job.post for job in jobs if job.post), (job.user for job in jobs if job.user))

        self.replica.write_changes(plan_changes)
        return found

    def _run_directory_jobs(self, jobs: list[_DirectoryJob]) -> list[MentionError | None]:
        """Each job is planned after the previous one is applied. One that fails must not make the others run again."""
        errors: list[MentionError | None] = []
        for plan_change in jobs:
            try:
                self.replica.write_changes(lambda history, plan=plan_change: wrap_directory_change(plan(history)))  # type: ignore[misc]
                errors.append(None)
            except MentionError as error:
                errors.append(error)
        return errors

    def _run_overview_jobs(self, jobs: list[None]) -> list[Overview]:
        with self.replica.write_lock:
            return [build_overview(self.recommender.model)] * len(jobs)


@contextmanager
def open_service(
    model_directory: Path, journal_path: Path | None = None, precision: str = "float32"
) -> Iterator[Service]:
    """Yield a service for a saved model. `journal_path` replaces the directory's own journal for new changes."""
    with open_replica(model_directory, journal_path, precision) as replica, closing(Service(replica)) as service:
        yield service
