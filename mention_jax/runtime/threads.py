"""One thread pool for compiled code, which releases the interpreter lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_MAX_THREADS = 16


@cache
def get_thread_count() -> int:
    """Return the number of cores that this process may use. Only Linux reports an affinity."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(core_count or 1, _MAX_THREADS)


def split_for_threads(count: int, max_size: int) -> list[tuple[int, int]]:
    """Return the start and end of groups of at most `max_size`, with one for each thread if `count` allows."""
    size = min(max_size, -(-count // get_thread_count()))
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def map_in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over the thread pool. A single item runs in the caller's thread, with no hand-off."""
    return list(map(function, items) if len(items) < 2 else get_thread_pool().map(function, items))


@cache
def get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_thread_count(), "mention-jax")
