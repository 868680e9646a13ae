"""Updates, sharded over every process's devices, that touch only the embedding rows in the batch."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, pairwise
from operator import add, itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from mention_jax.ops.devices import AXIS, get_backend_config, replicate_tree, shard_leading_axis, use_precision
from mention_jax.runtime.arrays import Ids, Mask
from mention_jax.runtime.jit import compiled
from mention_jax.training.hosts import is_single_process, merge_masks
from mention_jax.training.task import Epoch, Params, Task

_OUT_OF_BOUNDS_ROW = np.iinfo(np.int32).max


class TrainState(NamedTuple):
    params: Params
    optimizer_state: Params  # the optax state for each entry of params

    @classmethod
    def from_task(cls, task: Task) -> "TrainState":
        return cls(task.params, {name: task.optimizer.init(value) for name, value in task.params.items()})


class Call(NamedTuple):
    """This process's input for up to `steps_per_call` updates."""

    shards: Any  # a tree of [steps_per_call, entries, ...]
    touched_rows: dict[str, np.ndarray]  # [steps_per_call, rows] for each of the task's `table_inputs`
    step_count: int
    examples: int


class StepRunner:
    """Runs up to `task.steps_per_call` updates in one call, which amortizes dispatch and memory allocation."""

    def __init__(self, task: Task) -> None:
        self._task, self._constants = task, replicate_tree(task.constants)
        self._is_local = np.array([device in jax.local_devices() for device in jax.devices()])
        local_shards = [
            jax.tree.map(itemgetter(index), task.sharded_constants) for index in np.flatnonzero(self._is_local)
        ]
        self._sharded_constants = shard_leading_axis(local_shards)
        self._run_updates = compile_updates(
            task.gradients, task.optimizer, tuple(task.compiler_options.items()), task.updates_all_rows
        )

    def prefetch_calls(self, epoch: Epoch, first_step: int, end_step: int) -> Iterator[Call]:
        """Yield the calls for a range of steps. A thread builds each while the caller runs the previous one."""
        size = self._task.steps_per_call
        with ThreadPoolExecutor(1, "mention-jax-prefetch") as executor:
            futures = (
                executor.submit(self._build_call, epoch, range(start, min(start + size, end_step)))
                for start in range(first_step, end_step, size)
            )
            for current, _ in pairwise(chain(futures, [None])):
                yield current.result()  # type: ignore[union-attr]

    def __call__(self, state: TrainState, call: Call) -> tuple[TrainState, jax.Array]:
        """Run the updates of `call`, donating `state`. Return the new state and the sum of the losses."""
        shards, rows = call.shards, {}
        for name, is_touched in merge_masks(call.touched_rows).items():
            rows[name], ids = _renumber_ids(getattr(shards, name), is_touched, get_backend_config().min_table_rows)
            shards = shards._replace(**{name: ids})
        rows_by_table = {table: rows[name] for table, name in self._task.table_inputs.items()}
        return self._run_updates(
            state,
            jax.tree.map(_split_by_device, shards),
            rows_by_table,
            np.int32(call.step_count),
            (self._constants, self._sharded_constants),
        )

    def _build_call(self, epoch: Epoch, steps: range) -> Call:
        """Build only the entries of this process's devices."""
        entries = np.flatnonzero(np.repeat(self._is_local, -(-epoch.entry_count // jax.device_count())))
        batches = [epoch.build_batch(step, entries) for step in steps]

        def stack_steps(*arrays: np.ndarray) -> np.ndarray:
            stacked = np.zeros((self._task.steps_per_call, len(entries), *arrays[0].shape[1:]), arrays[0].dtype)
            for target, array in zip(stacked, arrays, strict=False):
                target[: len(array)] = array
            return stacked

        shards = jax.tree.map(stack_steps, *(batch.shards for batch in batches))
        row_counts = {name: len(self._task.params[table]) for table, name in self._task.table_inputs.items()}
        touched_rows = {name: _find_touched_rows(getattr(shards, name), count) for name, count in row_counts.items()}
        return Call(shards, touched_rows, len(steps), sum(batch.examples for batch in batches))


def _split_by_device(array: np.ndarray) -> np.ndarray:
    """Return [local devices, steps, entries, ...]."""
    return array.reshape(len(array), jax.local_device_count(), -1, *array.shape[2:]).swapaxes(0, 1)


@lru_cache(8)
def compile_updates(
    compute_gradients: Callable[..., tuple[jax.Array, Params]],
    optimizer: Any,
    compiler_options: tuple[tuple[str, str], ...] = (),
    updates_all_rows: bool = False,
) -> Callable[..., Any]:
    """Return the compiled update loop. It is cached across fits, so that a sweep compiles once."""

    def run_step(state: TrainState, shard: Any, rows: Params, constants: Any) -> tuple[TrainState, jax.Array]:
        params = {name: _gather_rows(value, rows.get(name)) for name, value in state.params.items()}
        loss, total_gradients = jax.lax.psum(compute_gradients(params, shard, constants), AXIS)
        new_state = TrainState({}, {})
        for name, value in params.items():
            gradient, updated_rows = total_gradients[name], rows.get(name)
            if updates_all_rows and updated_rows is not None:
                value = state.params[name]
                gradient, updated_rows = _scatter_rows(jax.numpy.zeros_like(value), updated_rows, gradient), None
            optimizer_state = state.optimizer_state[name]
            update, new_optimizer_state = optimizer.update(gradient, _gather_rows(optimizer_state, updated_rows), value)
            new_state.params[name] = _scatter_rows(state.params[name], updated_rows, jax.tree.map(add, value, update))
            new_state.optimizer_state[name] = _scatter_rows(optimizer_state, updated_rows, new_optimizer_state)
        return new_state, loss

    def run_steps(
        state: TrainState, shards: Any, rows: Params, step_count: jax.Array, constants: Any
    ) -> tuple[TrainState, jax.Array]:
        def accumulate_step(step: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
            shard, touched_rows = jax.tree.map(itemgetter(step), (shards, rows))
            state, loss = run_step(carry[0], shard, touched_rows, constants)
            return state, carry[1] + loss

        # Set here, because hand-written gradients are traced after any such block inside a loss has ended.
        with use_precision("float32"):
            return jax.lax.fori_loop(0, step_count, accumulate_step, (state, jax.numpy.zeros(())))

    run_updates = jax.pmap(run_steps, AXIS, in_axes=(None, 0, None, None, (None, 0)), out_axes=None, donate_argnums=0)
    # `pmap` takes no options, and inside `jit` it spans only one process's devices.
    if compiler_options and is_single_process():
        return jax.jit(run_updates, donate_argnums=0, compiler_options=dict(compiler_options))
    return run_updates


def _gather_rows(tree: Any, rows: jax.Array | None) -> Any:
    if rows is None:
        return tree
    return jax.tree.map(lambda table: table.at[rows].get(mode="clip") if table.ndim else table, tree)


def _scatter_rows(tree: Any, rows: jax.Array | None, updated: Any) -> Any:
    if rows is None:
        return updated
    return jax.tree.map(
        lambda table, updated_rows: table.at[rows].set(updated_rows, mode="drop") if table.ndim else updated_rows,
        tree,
        updated,
    )


def _find_touched_rows(ids: Ids, row_count: int) -> Mask:
    """Return a mask [steps, row_count] of the rows in `ids` [steps, ...]. Row 0 is always set, so id 0 stays 0."""
    return _mark_rows(ids.reshape(len(ids), -1), row_count)


def _renumber_ids(ids: Ids, is_touched: Mask, min_length: int) -> tuple[Ids, Ids]:
    """Return each step's touched rows, and `ids` as positions among them.

    The rows are padded with an out-of-bounds index to one of four lengths per power of two, to limit recompilation.
    """
    max_row_count = max(min(min_length, is_touched.shape[1]), int(np.count_nonzero(is_touched, axis=1).max()), 4)
    length = max_row_count + -max_row_count % (1 << (max_row_count.bit_length() - 3))
    rows, positions = _compact_ids(ids.reshape(len(ids), -1), is_touched, length)
    return rows, positions.reshape(ids.shape)


@compiled
def _mark_rows(ids: Ids, row_count: int) -> Mask:
    is_touched = np.zeros((len(ids), row_count), np.bool_)
    for step in range(len(ids)):
        is_touched[step, 0] = True
        for row in ids[step]:
            is_touched[step, row] = True
    return is_touched


@compiled
def _compact_ids(ids: Ids, is_touched: Mask, length: int) -> tuple[Ids, Ids]:
    rows, positions = np.full((len(ids), length), _OUT_OF_BOUNDS_ROW, np.int32), np.empty_like(ids)
    position_by_row = np.empty(is_touched.shape[1], np.int32)
    for step in range(len(ids)):
        count = 0
        for row in range(len(position_by_row)):
            if is_touched[step, row]:
                rows[step, count], position_by_row[row] = row, count
                count += 1
        for index in range(ids.shape[1]):
            positions[step, index] = position_by_row[ids[step, index]]
    return rows, positions
