"""AU-HMNN speed at the paper's size: the public API, from text to handles, compared with the peers."""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import call
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import mention_jax as mj
from experiments.baselines.au_hmnn_peers import PEERS, Inputs, Weights
from experiments.benchmarks.timing import BenchmarkWorker, Timings, measure_median_ms, run_in_subprocess
from experiments.benchmarks.workload import CANDIDATE_COUNT, Workload, build_draft_table
from mention_jax.evaluation.report import format_table
from mention_jax.types import PRECISIONS

_ROUND_COUNT, _SINGLE_QUERY_COUNT, _PEER_BATCH_COUNT = 3, 200, 6
_PACKAGE_NAME = "mention_jax"
# Case key -> (row title, key of the peer case to compare with). The keys of a peer's variants have a suffix.
_CASES = {
    "single_ms": ("One query", "single_ms"),
    "bulk_ms": ("Bulk", "bulk_ms"),
    "unshared_ms": ("Bulk, no shared author", "bulk_ms"),
    "train_ms": ("Training", "train_ms"),
    **{f"{name}_ms": (f"Bulk, {name} (peers in float32)", "bulk_ms") for name in PRECISIONS[1:]},
}
Results = dict[str, Timings]  # by implementation


class BenchmarkInputs(NamedTuple):
    """The weights and queries that every implementation receives."""

    weights: Weights
    single_drafts: list[mj.Draft]
    shared_tables: list[Any]
    unshared_tables: list[Any]
    token_ids: Inputs  # of `single_drafts`
    peer_bulk_sizes: tuple[int, ...]
    training_batch_size: int


def write_inputs(data_path: str | None, directory: Path) -> None:
    """Write an untrained model and its queries to `directory`. Latency does not depend on the weight values."""
    import jax

    from mention_jax.features.vocabulary import Vocabulary
    from mention_jax.models.au_hmnn.model import AuHmnn
    from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
    from mention_jax.ops.devices import get_backend_config
    from mention_jax.recommender import build_split
    from mention_jax.retrieval.filters import DraftColumns
    from mention_jax.retrieval.query_batch import QueryBatch

    workload, is_cpu = Workload(data_path), jax.default_backend() == "cpu"
    # A peer needs 30 MB of device memory for each query of a training step.
    has_large_memory = not is_cpu and jax.local_devices()[0].memory_stats()["bytes_limit"] > 40e9
    training_batch_size = get_backend_config().training_batch_size if is_cpu or has_large_memory else 32
    bulk_sizes = (2, 8, 32) if is_cpu else (64, 512) if has_large_memory else (16, 64)
    split, settings = build_split(workload.corpus, "live", 0), MemoryNetworkSettings(batch_size=training_batch_size)
    history = split.history
    vocabulary = Vocabulary.from_frequent_words(history, split.visible_row_count, settings.vocabulary)
    weights = AuHmnn.initialize_params(settings, vocabulary)
    model = AuHmnn(history, settings, weights | {"words": vocabulary.words})
    mj.Recommender(model).save(directory)

    single_drafts = workload.sample_drafts(
        workload.rng.choice(workload.authors, max(_SINGLE_QUERY_COUNT, _PEER_BATCH_COUNT * bulk_sizes[-1]))
    )
    queries = QueryBatch.from_drafts(history, DraftColumns.from_drafts(single_drafts), CANDIDATE_COUNT)
    users = np.column_stack([queries.contexts.authors, queries.filters.candidates.values.reshape(-1, CANDIDATE_COUNT)])
    memory_rows = model.post_sampler.sample_rows(np.arange(len(history.users)))
    memories = model.post_sampler.encode_rows(memory_rows)[users]
    inputs = BenchmarkInputs(
        weights,
        single_drafts[:_SINGLE_QUERY_COUNT],
        [
            build_draft_table(workload.sample_bulk_drafts(1_024 if is_cpu else 8 * len(workload.authors)))
            for _ in range(4)
        ],
        [build_draft_table(workload.sample_drafts(workload.rng.permutation(workload.authors))) for _ in range(4)],
        Inputs(vocabulary.encode(queries.words, settings.post_words), memories[:, 0], memories[:, 1:]),
        bulk_sizes,
        training_batch_size,
    )
    (directory / "inputs.pickle").write_bytes(pickle.dumps(inputs))


def prepare_scoring(directory: Path) -> tuple[np.ndarray, Callable[[], Timings]]:
    """Compile mention_jax's scoring. Return the first draft's scores and a function that times one round."""
    from mention_jax.ops.devices import resolve_precision

    inputs, recommender = _read_inputs(directory), mj.load(directory)
    cases = {"bulk_ms": (recommender, inputs.shared_tables), "unshared_ms": (recommender, inputs.unshared_tables)}
    for precision in (name for name in PRECISIONS[1:] if resolve_precision(name) == name):
        cases[f"{precision}_ms"] = mj.load(directory, precision=precision), inputs.shared_tables
    for case_recommender, tables in cases.values():
        case_recommender.recommend_table(tables[0].slice(0, 2))

    def recommend_one(draft: mj.Draft, k: int = 5) -> list[mj.Suggestion]:
        return recommender.recommend(draft.text, draft.author, k, candidates=draft.candidates)

    def time_round() -> Timings:
        bulk_timings = {
            case: measure_median_ms(case_recommender.recommend_table, tables, 1) / len(tables[0])
            for case, (case_recommender, tables) in cases.items()
        }
        return {"single_ms": measure_median_ms(recommend_one, inputs.single_drafts), **bulk_timings}

    draft = inputs.single_drafts[0]
    score_by_user = {suggestion.user: suggestion.score for suggestion in recommend_one(draft, CANDIDATE_COUNT)}
    return np.array([score_by_user[user] for user in draft.candidates or ()]), time_round


def prepare_training(directory: Path) -> tuple[None, Callable[[], Timings]]:
    """Return a function that times the driver's steps, including batch construction, per non-padding query."""
    from mention_jax.models.au_hmnn.model import AuHmnn
    from mention_jax.ops.devices import replicate_tree
    from mention_jax.store.split import Split
    from mention_jax.training.step import StepRunner, TrainState

    model = mj.load(directory).model
    assert isinstance(model, AuHmnn) and model.settings.list_size == CANDIDATE_COUNT
    task = model.build_task(Split.from_history(model.history, "live", 0), model.settings, model.vocabulary)
    runner, epoch, state = StepRunner(task), task.build_epoch(0), replicate_tree(TrainState.from_task(task))

    def run_steps(_: object) -> int:
        nonlocal state
        example_count = 0
        for steps in runner.prefetch_calls(epoch, 0, min(4 * task.steps_per_call, epoch.steps)):
            state, loss = runner(state, steps)
            loss.block_until_ready()
            example_count += steps.examples
        return example_count

    example_count = run_steps(None)
    return None, lambda: {"train_ms": measure_median_ms(run_steps, [None], 0) / example_count}


def prepare_peer(name: str, directory: Path) -> tuple[np.ndarray, Callable[[], Timings]]:
    """Compile the peer `name`. Return the first draft's scores and a function that times one round."""
    inputs = _read_inputs(directory)
    peer = PEERS[name](inputs.weights)

    def slice_batches(batch_size: int, batch_count: int = _PEER_BATCH_COUNT) -> list[Inputs]:
        return [
            Inputs(*(array[index * batch_size : (index + 1) * batch_size].copy() for array in inputs.token_ids))
            for index in range(batch_count)
        ]

    single_calls = [partial(peer.score_batch, batch) for batch in slice_batches(1, _SINGLE_QUERY_COUNT // 2)]
    scores = single_calls[0]()[0].copy()
    cases: dict[str, tuple[int, Sequence[Callable[[], object]]]] = {"single_ms": (1, single_calls)}
    for batch_size in inputs.peer_bulk_sizes:
        cases[f"bulk_ms, {batch_size}"] = (
            batch_size,
            [partial(peer.score_batch, batch) for batch in slice_batches(batch_size)],
        )
    for update_type, prepare_steps in peer.trainers.items():
        cases[f"train_ms, {update_type}"] = (
            inputs.training_batch_size,
            prepare_steps(slice_batches(inputs.training_batch_size, 5)),
        )
    for _, calls in cases.values():
        for warm_up in calls[:3]:
            warm_up()

    def time_round() -> Timings:
        timings = {case: measure_median_ms(call, calls, 1) / batch_size for case, (batch_size, calls) in cases.items()}
        return timings | {"bulk_ms, 1": timings["single_ms"]}

    return scores, time_round


def time_script(script: str, name: str) -> Timings:
    script_timings = json.loads(
        subprocess.run([sys.executable, script, name], check=True, stdout=subprocess.PIPE).stdout
    )
    return {case: script_timings[case] for _, case in _CASES.values()}


@contextmanager
def start_workers(data_path: str | None) -> Iterator[dict[str, BenchmarkWorker]]:
    """Start one process per implementation. They compile concurrently."""
    with TemporaryDirectory() as name, ExitStack() as exit_stack:
        run_in_subprocess(write_inputs, data_path, directory := Path(name))
        setup_functions: dict[str, Any] = {_PACKAGE_NAME: prepare_scoring, "training": prepare_training}
        setup_functions |= {peer: partial(prepare_peer, peer) for peer in PEERS}
        yield {
            name: exit_stack.enter_context(BenchmarkWorker(setup, directory)) for name, setup in setup_functions.items()
        }


def time_workers(workers: dict[str, BenchmarkWorker], peer_script: str | None = None) -> Results:
    """Check the peers' scores, then return medians over interleaved rounds, since a VM's speed varies over time."""
    scores = {name: worker.wait_until_ready() for name, worker in workers.items()}
    for peer in PEERS:
        np.testing.assert_allclose(scores[peer], scores[_PACKAGE_NAME], rtol=1e-3, atol=1e-3, err_msg=peer)
    timers: dict[str, Callable[[], Timings]] = {name: worker.time_round for name, worker in workers.items()}
    if peer_script:
        timers |= {f"{name} script": partial(time_script, peer_script, name) for name in ("jax", "torch")}
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(_ROUND_COUNT)]
    results = {
        name: {case: float(np.median([round_timings[name][case] for round_timings in rounds])) for case in timings}
        for name, timings in rounds[0].items()
    }
    results[_PACKAGE_NAME] |= results.pop("training")
    return results


def run_benchmark(data_path: str | None, peer_script: str | None) -> Results:
    with start_workers(data_path) as workers:
        return time_workers(workers, peer_script)


def format_results(results: Results) -> str:
    """Return a Markdown table that shows each peer's fastest variant."""
    (package_timings, *peers), rows = results.values(), []
    for case, (title, peer_case) in _CASES.items():
        if case in package_timings:
            peer_ms = [min(ms for variant, ms in peer.items() if variant.startswith(peer_case)) for peer in peers]
            rows.append(
                [
                    title,
                    *(f"{ms:.3g}" for ms in (package_timings[case], *peer_ms)),
                    f"{min(peer_ms) / package_timings[case]:.1f}x",
                ]
            )
    return format_table(["AU-HMNN, ms a query", *results, "Lead over the fastest"], rows)


def _read_inputs(directory: Path) -> BenchmarkInputs:
    return pickle.loads((directory / "inputs.pickle").read_bytes())
