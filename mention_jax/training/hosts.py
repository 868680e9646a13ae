"""Multi-process training with `jax.distributed`. Process 0 writes the files and decides when to stop."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from mention_jax.errors import MentionError

T = TypeVar("T")
_HEARTBEAT_TIMEOUT_SECONDS = 20  # without a heartbeat, after which a process counts as failed


@contextmanager
def initialize_distributed(coordinator: str, processes: int, process_id: int) -> Iterator[None]:
    """Start `jax.distributed` for a command that exits afterwards. Process 0 binds to `coordinator` only."""
    if not 0 <= process_id < processes:
        raise MentionError(f"process_id must be from 0 to {processes - 1}, not {process_id}")
    if not coordinator.rpartition(":")[0] or not coordinator.rpartition(":")[2].isdecimal():
        raise MentionError(f"coordinator must be HOST:PORT, not {coordinator!r}")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
    )
    try:
        yield
    except BaseException as error:
        atexit.register(os._exit, 2)  # runs before JAX's own handler, which would wait for the other processes
        if isinstance(error, jax.errors.JaxRuntimeError):
            raise MentionError(f"a device or another process failed; start all again to resume: {error}") from error
        raise


def is_primary_process() -> bool:
    return jax.process_index() == 0


def is_single_process() -> bool:
    return jax.process_count() == 1


def broadcast_from_primary(tree: T) -> T:
    """Return process 0's `tree` on every process."""
    return tree if is_single_process() else multihost_utils.broadcast_one_to_all(tree)


def merge_masks(masks: T) -> T:
    """Return the logical or of every process's tree of masks."""
    if is_single_process() or not jax.tree.leaves(masks):
        return masks
    try:
        gathered = multihost_utils.process_allgather(masks)
    except ValueError as error:  # how JAX reports a failed process here, while a step raises JaxRuntimeError
        raise jax.errors.JaxRuntimeError(str(error)) from error
    return jax.tree.map(lambda stacked: stacked.any(0), gathered)


def check_same_training(fingerprint: str) -> None:
    digests = multihost_utils.process_allgather(np.frombuffer(sha256(fingerprint.encode()).digest(), np.uint8))
    if len(mismatched_processes := np.flatnonzero((digests != digests[0]).any(1))):
        raise MentionError(f"process {mismatched_processes[0]} has other posts or settings than process 0")
