"""The interface between a model and the training driver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

Params = dict[str, Any]  # arrays, or trees of them, by name


class Batch(NamedTuple):
    """One process's part of a step's input."""

    shards: Any  # a tree of arrays with an entry on the first axis for each requested entry that exists
    examples: int  # in the whole step


class Epoch(NamedTuple):
    """A step's entries are split across devices. The driver pads with zeros, which must add no loss."""

    steps: int
    entry_count: int  # maximum per step
    # Takes a step and ascending entry indices. It must be deterministic, so that a run can resume.
    build_batch: Callable[[int, np.ndarray], Batch]


def build_shuffled_epochs(arrays: Any, size: int, seed: int) -> Callable[[int], Epoch]:
    """Return a builder of shuffled epochs of `size` examples per batch. `arrays` is a tree with a row per example."""

    def build_epoch(epoch_index: int) -> Epoch:
        order = np.random.default_rng((seed, epoch_index)).permutation(len(jax.tree.leaves(arrays)[0]))

        def build_batch(step: int, entries: np.ndarray) -> Batch:
            example_indices = order[step * size : (step + 1) * size]
            return Batch(
                jax.tree.map(itemgetter(example_indices[entries[entries < len(example_indices)]]), arrays),
                len(example_indices),
            )

        return Epoch(-(-len(order) // size), size, build_batch)

    return build_epoch


@dataclass(frozen=True)
class Task:
    name: str
    params: Params
    optimizer: Any  # an optax transformation for each entry of params; for a table, it must be row-wise
    # Maps (params with tables restricted to the batch's rows, one device's shard, (constants, its sharded constants))
    # to that device's additive part of the loss and of the gradients.
    gradients: Callable[[Params, Any, Any], tuple[Any, Params]]
    build_epoch: Callable[[int], Epoch]
    epochs: int
    max_steps: int = 0  # 0 sets no limit
    validate: Callable[[Params], float] | None = None  # higher is better
    patience: int = 2  # epochs without a better validation score before stopping
    score_tolerance: float = 0.0  # how far below the best validation score a later epoch still counts as better
    constants: Any = field(default_factory=tuple)  # arrays that every device needs at every step
    sharded_constants: Any = field(default_factory=tuple)  # the same, with a first axis of all devices
    compiler_options: Mapping[str, str] = field(default_factory=dict)
    # For each embedding table, the field of `shards` that holds its ids. A step reads, exchanges and updates only the
    # rows that they touch, and `gradients` gets the ids as positions among those rows.
    table_inputs: Mapping[str, str] = field(default_factory=dict)
    steps_per_call: int = 16
    unit: str = "queries"
    updates_all_rows: bool = False  # the optimizer also sees untouched rows, with a zero gradient, and so decays them


@dataclass(frozen=True)
class RunOptions:
    """Where a fit keeps its checkpoints and its metrics log, if anywhere, and whether it reports progress."""

    checkpoints: Path | None = None
    quiet: bool = False
    checkpoint_seconds: float = 60.0
    log_directory: Path | None = None
