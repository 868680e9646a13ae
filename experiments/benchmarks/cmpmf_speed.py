"""CMPMF iteration time at the paper's size, compared with vectorized SciPy with a similarity matrix per cluster."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse
from scipy.special import expit

import mention_jax as mj
from experiments.benchmarks.timing import get_peak_memory_gb, measure_median_ms, run_in_subprocess, time_call
from mention_jax.data.spec import get_bundled_spec_path
from mention_jax.evaluation.report import format_table

_SPEC_PATH = get_bundled_spec_path("cmpmf_size")
_PENALTY_WEIGHT, _LEARNING_RATE = 0.01, 0.05  # The penalty weight is beta, gamma and lambda.
_CHUNK_SIZE = 2_048  # Matrix entries per gather. The peer is fastest when the gathered rows fit in cache.


def write_corpus(directory: Path) -> None:
    pq.write_table(mj.read_corpus(_SPEC_PATH).posts, directory / "posts.parquet")


def time_package(directory: Path) -> dict[str, float]:
    """Time mention_jax, and write the problem and its gradients to `directory` for the peer to reproduce."""
    import jax

    from mention_jax.models.cmpmf.model import Cmpmf
    from mention_jax.models.cmpmf.settings import CmpmfSettings
    from mention_jax.ops.cmpmf import Entries
    from mention_jax.ops.devices import replicate_tree
    from mention_jax.recommender import build_split
    from mention_jax.training.step import StepRunner, TrainState
    from mention_jax.training.task import RunOptions

    settings = CmpmfSettings(context="multiply", negatives=0)  # the published objective, in full-batch steps
    split = build_split(mj.read_corpus(directory / "posts.parquet"), "live", 0)
    split = replace(split, train=np.r_[split.train, split.validation], visible_row_count=split.history.size)
    fit_seconds = time_call(Cmpmf.fit, split, settings, RunOptions(quiet=True))
    peak_memory_gb = get_peak_memory_gb()

    task, users, messages = Cmpmf.build_task(split, settings)
    runner, state = StepRunner(task), replicate_tree(TrainState.from_task(task))
    (steps,) = runner.prefetch_calls(task.build_epoch(0), 0, task.steps_per_call)

    def run_steps(_: int) -> None:
        nonlocal state
        state = jax.block_until_ready(runner(state, steps))[0]

    iteration_ms = measure_median_ms(run_steps, range(4), 1) / task.steps_per_call
    entries: Entries = jax.tree.map(lambda array: array[0], task.sharded_constants)
    compute_gradients = jax.jit(task.gradients, compiler_options=dict(task.compiler_options))
    gradients = compute_gradients(task.params, np.ones(1, np.float32), (task.constants, entries))[1]
    is_mention, problem = entries.labels.ravel() == 1, dict[str, Any]()
    user_rows, message_rows = np.broadcast_arrays(entries.by_message.columns, entries.by_message.rows[:, None])
    for side, clusters, cells in (("U", users, user_rows), ("V", messages, message_rows)):
        directions, *_, membership = jax.device_get(clusters.similarity)
        order = np.sort(clusters.rows)  # by cluster
        for name, blocks in (("", task.params[side]), ("_x", directions), ("_gradient", np.asarray(gradients[side]))):
            problem[side + name] = blocks.reshape(-1, blocks.shape[2])[order]
        problem[f"{side}_cluster"] = membership.argmax(0)[order // directions.shape[1]]
        problem[f"{side}_cells"] = np.searchsorted(order, cells.ravel()[is_mention])
    np.savez(directory / "problem.npz", multipliers=entries.multipliers.ravel()[is_mention], **problem)
    return {
        "iteration_ms": iteration_ms,
        "fit_s": fit_seconds,
        "peak_gb": peak_memory_gb,
        "mentions": int(is_mention.sum()),
    }


def time_peer(directory: Path) -> dict[str, float]:
    """Check that the SciPy implementation reproduces the stored gradients, then time its iterations."""
    problem: dict[str, Any] = dict(np.load(directory / "problem.npz"))
    order = np.argsort(problem["V_cells"], kind="stable")
    i, j, multipliers = (problem[name][order] for name in ("U_cells", "V_cells", "multipliers"))
    row_offsets = np.searchsorted(j, np.arange(len(problem["V"]) + 1))
    similarities = {}
    for side in "UV":
        cluster_bounds = np.flatnonzero(np.diff(problem[f"{side}_cluster"], prepend=-1, append=-1))
        matrices = [
            (rows, problem[f"{side}_x"][rows] @ problem[f"{side}_x"][rows].T)
            for rows in map(slice, cluster_bounds, cluster_bounds[1:])
        ]
        similarities[side] = [(rows, matrix, matrix.sum(1, keepdims=True)) for rows, matrix in matrices]
    moments = {side: np.zeros((2, *problem[side].shape), np.float32) for side in "UV"}

    def compute_gradients() -> dict[str, np.ndarray]:
        u, v = problem["U"], problem["V"]
        chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, len(i), _CHUNK_SIZE)]
        g = expit(multipliers * np.concatenate([np.einsum("ck,ck->c", u[i[chunk]], v[j[chunk]]) for chunk in chunks]))
        score_gradients = sparse.csr_array((g * (1 - g) * (g - 1) * multipliers, i, row_offsets), (len(v), len(u)))
        sums = {"U": score_gradients.T @ v, "V": score_gradients @ u}
        for side, total in sums.items():
            for rows, matrix, row_sums in similarities[side]:
                total[rows] += _PENALTY_WEIGHT * ((row_sums + 1) * problem[side][rows] - matrix @ problem[side][rows])
        return sums

    def run_adam_step(step: int) -> None:
        for side, gradient in compute_gradients().items():
            for rows, _, _ in similarities[side]:
                mean, mean_square = moments[side][:, rows]
                mean += 0.1 * (gradient[rows] - mean)
                mean_square += 0.001 * (gradient[rows] ** 2 - mean_square)
                problem[side][rows] -= (
                    _LEARNING_RATE / (1 - 0.9**step) * mean / (np.sqrt(mean_square / (1 - 0.999**step)) + 1e-8)
                )

    for side, gradient in compute_gradients().items():
        np.testing.assert_allclose(gradient, problem[f"{side}_gradient"], rtol=1e-2, atol=1e-3)
    return {"iteration_ms": measure_median_ms(run_adam_step, range(1, 7), 1)}


def run_benchmark() -> dict[str, dict[str, float]]:
    with TemporaryDirectory() as name:
        run_in_subprocess(write_corpus, directory := Path(name))
        return {
            "mention_jax": run_in_subprocess(time_package, directory),
            "scipy": run_in_subprocess(time_peer, directory),
        }


def format_results(results: dict[str, dict[str, float]]) -> str:
    package_timings, peer_ms = results["mention_jax"], results["scipy"]["iteration_ms"]
    header = ["CMPMF, mentions", "ms an iteration", "SciPy", "Lead", "Whole fit, s", "Peak GB"]
    times = [
        f"{package_timings['iteration_ms']:.3g}",
        f"{peer_ms:.0f}",
        f"{peer_ms / package_timings['iteration_ms']:.1f}x",
    ]
    return format_table(
        header,
        [
            [
                f"{package_timings['mentions']:,}",
                *times,
                f"{package_timings['fit_s']:.0f}",
                f"{package_timings['peak_gb']:.1f}",
            ]
        ],
    )
