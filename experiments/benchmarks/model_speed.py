"""Latency and throughput through the public API, for each model family and for several AU-HMNN sizes."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import mention_jax as mj
from experiments.benchmarks.ceilings import ResourceCounts, estimate_au_hmnn_cost, measure_peak_rates
from experiments.benchmarks.timing import get_peak_memory_gb, measure_median_ms, run_in_subprocess, time_call
from experiments.benchmarks.workload import CANDIDATE_COUNT, Workload
from experiments.sweeps.plots import plot_speeds
from mention_jax.evaluation.report import format_table

_MODEL_NAMES = ("live-hmnn", "au-hmnn", "u-mnn", "cmpmf", "car", "pmpr", "a-uuttm", "recency")
_AU_HMNN_SIZES = {"hops": (1, 3), "dim": (64, 128)}  # in addition to the paper's size
_CASES: list[tuple[str, dict[str, int]]] = [
    *((name, {}) for name in _MODEL_NAMES),
    *(("au-hmnn", {name: value}) for name, values in _AU_HMNN_SIZES.items() for value in values),
]
_CANDIDATE_COUNTS, _BATCH_SIZES = (4, CANDIDATE_COUNT, 72, 288), (1, 8, 64, 512)
_USER_COUNT, _QUERY_COUNT = 300, 200
Result = dict[str, Any]


def train_model(workload: Workload, model: str, settings: dict[str, int], directory: Path) -> None:
    """Train for a few steps only, since latency does not depend on the weight values."""
    short_run_settings: dict[str, Any] = {"max_steps": 2, "topic_steps": 5, "learn_ws": False}
    mj.train(workload.corpus, model, directory, overwrite=True, quiet=True, **short_run_settings | settings)


def time_model(workload: Workload, directory: Path, peak_rates: ResourceCounts) -> Result:
    recommender = mj.load(directory)

    def measure_latencies(candidate_count: int | None, count: int = _QUERY_COUNT) -> np.ndarray:
        drafts = workload.sample_drafts(workload.rng.choice(workload.authors, count), candidate_count)
        return 1e3 * np.array([time_call(recommender.recommend_many, [draft]) for draft in drafts])

    def measure_percentiles(candidate_count: int | None) -> dict[str, float]:
        p50, p99 = np.percentile(measure_latencies(candidate_count)[2:], [50, 99])
        return {"p50_ms": p50, "p99_ms": p99}

    def measure_throughput(size: int) -> float:
        batches = [workload.sample_bulk_drafts(size) for _ in range(3 + 256 // size)]
        return 1e3 * size / measure_median_ms(recommender.recommend_many, batches, warm_up_count=1)

    result: Result = {
        "first_call_s": measure_latencies(None, 1)[0] / 1e3,
        "retrieved": measure_percentiles(None),
        "by_candidates": {count: measure_percentiles(count) for count in _CANDIDATE_COUNTS},
        "by_batch": {size: measure_throughput(size) for size in _BATCH_SIZES},
        "peak_gb": get_peak_memory_gb(),
    }
    model = recommender.model
    if model.name == "au-hmnn":
        from mention_jax.models.au_hmnn.model import AuHmnn

        assert isinstance(model, AuHmnn)
        author_ids = model.history.users.find_all(workload.authors)
        words = model.post_sampler.encode_rows(model.post_sampler.sample_rows(author_ids))
        query_cost = estimate_au_hmnn_cost(model.settings, CANDIDATE_COUNT, np.count_nonzero(words) / len(words))
        result["bandwidth_share"] = (
            1e3 * query_cost.bytes / result["by_candidates"][CANDIDATE_COUNT]["p50_ms"] / peak_rates.bytes
        )
        result["arithmetic_share"] = query_cost.flops * max(result["by_batch"].values()) / peak_rates.flops
    return result


def time_live_hmnn() -> dict[str, float]:
    """Return the default model's median latency and batch throughput, a subset of `time_model`."""
    workload = Workload(None, _USER_COUNT)
    recommender = mj.train(workload.corpus, quiet=True, max_steps=2)
    single_drafts = [
        [draft] for draft in workload.sample_drafts(workload.rng.choice(workload.authors, _QUERY_COUNT), None)
    ]
    bulk_ms = measure_median_ms(
        recommender.recommend_many, [workload.sample_bulk_drafts(_BATCH_SIZES[-1]) for _ in range(6)], 1
    )
    return {
        "p50_ms": measure_median_ms(recommender.recommend_many, single_drafts),
        "per_second": 1e3 * _BATCH_SIZES[-1] / bulk_ms,
    }


def run_benchmark(data_path: str | None) -> Result:
    workload, peak_rates, models = Workload(data_path, _USER_COUNT), run_in_subprocess(measure_peak_rates), {}
    with TemporaryDirectory() as directory:
        for model, settings in _CASES:
            run_in_subprocess(train_model, workload, model, settings, Path(directory))
            label = " ".join([model, *(f"{name}={value}" for name, value in settings.items())])
            models[label] = run_in_subprocess(time_model, workload, Path(directory), peak_rates)
    return {"ceilings": peak_rates._asdict(), "models": models}


def format_results(results: Result) -> str:
    latency_rows, throughput_rows = [], []
    for label, timings in results["models"].items():
        percentile_cells = [
            f"{ms['p50_ms']:.2f}, {ms['p99_ms']:.1f}"
            for ms in (timings["retrieved"], *timings["by_candidates"].values())
        ]
        bandwidth, arithmetic = (
            f"{timings[share]:.0%}" if share in timings else "" for share in ("bandwidth_share", "arithmetic_share")
        )
        latency_rows.append([label, f"{timings['first_call_s']:.1f}", *percentile_cells, bandwidth])
        rates = [f"{rate:,.0f}" for rate in timings["by_batch"].values()]
        throughput_rows.append([label, *rates, arithmetic, f"{timings['peak_gb']:.2f}"])
    count_headers, size_headers = (
        [f"{count} given" for count in _CANDIDATE_COUNTS],
        [f"Batch of {size}" for size in _BATCH_SIZES],
    )
    peak_rates = results["ceilings"]
    sections = [
        f"Ceilings: {peak_rates['flops'] / 1e9:,.0f} GFLOP/s and {peak_rates['bytes'] / 1e9:,.0f} GB/s",
        format_table(["p50, p99 in ms", "First call, s", "Retrieved", *count_headers, "Of bandwidth"], latency_rows),
        format_table(["Queries a second", *size_headers, "Of arithmetic", "Peak GB"], throughput_rows),
    ]
    return "\n\n".join(sections)


def plot_results(results: Result, directory: Path) -> None:
    models = results["models"]
    medians = {
        label: {count: ms["p50_ms"] for count, ms in timings["by_candidates"].items()}
        for label, timings in models.items()
    }
    plot_speeds(medians, "candidates", "median ms a query", directory / "latency.png")
    rates = {label: timings["by_batch"] for label, timings in models.items()}
    plot_speeds(rates, "drafts a call", "queries a second", directory / "throughput.png")
