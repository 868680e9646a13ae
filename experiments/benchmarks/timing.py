"""Timing, memory and process isolation helpers for the benchmarks."""

import resource
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Timings = dict[str, float]
_timers: list[Callable[[], Timings]] = []  # In a `BenchmarkWorker` process, holds that worker's timing function.


def time_call(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    """Return the wall time of one call, in seconds."""
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def measure_median_ms(function: Callable[[T], object], inputs: Iterable[T], warm_up_count: int = 2) -> float:
    """Return the median wall time of `function` over `inputs` in ms, excluding the first `warm_up_count` calls."""
    return float(np.median([time_call(function, item) for item in inputs][warm_up_count:])) * 1e3


def get_peak_memory_gb() -> float:
    """Return this process's peak resident set size in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1_024 / 1e9


def run_in_subprocess(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a new process, so that it shares no threads, caches or memory with other measurements."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


class BenchmarkWorker(ProcessPoolExecutor):
    """A process that runs its setup once, asynchronously, and then times one round per request."""

    def __init__(self, setup: Callable[..., tuple[Any, Callable[[], Timings]]], *args: Any) -> None:
        """Start `setup(*args)`, which returns a result to verify and a function that times one round."""
        super().__init__(1, get_context("spawn"))
        self._setup_future = self.submit(_register_timer, setup, *args)

    def wait_until_ready(self) -> Any:
        return self._setup_future.result()

    def time_round(self) -> Timings:
        return self.submit(_run_timer).result()


def _register_timer(setup: Callable[..., tuple[T, Callable[[], Timings]]], *args: Any) -> T:
    result, timer = setup(*args)
    _timers.append(timer)
    return result


def _run_timer() -> Timings:
    return _timers[0]()
