"""A queue whose jobs run in order on one thread, together with those that arrived while it was busy."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

J = TypeVar("J")
R = TypeVar("R")


class OverloadError(Exception):
    """The queue is at its capacity."""


class _QueuedJob(NamedTuple):
    run: Callable[[list[Any]], list[Any]]
    job: Any
    batch_key: Hashable
    cost: int
    future: asyncio.Future[Any]


class Batcher:
    """It waits for more jobs only after a batch of several, so a single client has no added latency."""

    def __init__(self, capacity: int, batch_cost: int, batch_idle_timeout: float = 0) -> None:
        """Refuse new jobs while unfinished ones cost `capacity`.

        A batch is full at `batch_cost`, and starts early when no job has arrived for `batch_idle_timeout` seconds.
        """
        self._capacity, self._batch_cost, self._batch_idle_timeout = capacity, batch_cost, batch_idle_timeout
        self._jobs: deque[_QueuedJob] = deque()
        self._executor = ThreadPoolExecutor(1)
        self._drain_task: asyncio.Task[None] | None = None
        self.load = 0

    async def submit(self, run: Callable[[list[J]], list[R]], job: J, cost: int = 1, batch_key: Hashable = None) -> R:
        """Queue a job. Adjacent ones with the same `run` and `batch_key` share a call, which must be idempotent."""
        if self.load >= self._capacity:
            raise OverloadError
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._jobs.append(_QueuedJob(run, job, (run, batch_key), cost, future))
        self.load += cost
        self._drain_task = self._drain_task or asyncio.create_task(self._drain_queue())
        return await future

    def close(self) -> None:
        self._executor.shutdown()

    async def _drain_queue(self) -> None:
        while self._jobs:
            batch = self._pop_batch()
            results = await asyncio.get_running_loop().run_in_executor(self._executor, _run_batch, batch)
            for queued, result in zip(batch, results, strict=True):
                self.load -= queued.cost
                if queued.future.cancelled():
                    continue
                if isinstance(result, Exception):
                    queued.future.set_exception(result)
                else:
                    queued.future.set_result(result)
            if len(batch) > 1:
                await self._wait_for_jobs()
        self._drain_task = None

    async def _wait_for_jobs(self) -> None:
        """Clients just served are likely to send again, and one large batch costs less than two small ones."""
        previous_load = -1
        while previous_load < self.load < self._batch_cost:
            previous_load = self.load
            await asyncio.sleep(self._batch_idle_timeout)

    def _pop_batch(self) -> list[_QueuedJob]:
        batch = [self._jobs.popleft()]
        cost = batch[0].cost
        while self._jobs and self._jobs[0].batch_key == batch[0].batch_key and cost < self._batch_cost:
            batch.append(self._jobs.popleft())
            cost += batch[-1].cost
        return batch


def _run_batch(batch: list[_QueuedJob]) -> list[Any]:
    """Return a result or an exception for each job. A failed batch is retried job by job, to isolate the failure."""
    try:
        return batch[0].run([queued.job for queued in batch])
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [result for queued in batch for result in _run_batch([queued])]
