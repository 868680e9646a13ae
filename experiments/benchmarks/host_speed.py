"""Host time of `recommend_table` on one core, and peak memory of `recommend --drafts` by input file size."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

import mention_jax as mj
from experiments.benchmarks.timing import get_peak_memory_gb, measure_median_ms, run_in_subprocess, time_call
from experiments.benchmarks.workload import Workload, build_draft_table
from mention_jax.evaluation.report import format_table

_DRAFT_COUNT, _REPEAT_COUNT = 8_192, 9
_FILE_ROW_COUNTS = (1_000_000, 10_000_000)


def time_host(data_path: str | None, model: str, keeps_handles: bool) -> float:
    """Return µs per draft, with AU-HMNN's compiled call stubbed by its first result so that only host code is timed."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from mention_jax.models.au_hmnn import scorer

    workload = Workload(data_path, keeps_handles=keeps_handles)
    recommender = mj.train(workload.corpus, model, quiet=True, dim=16, hops=1, max_steps=1)
    tables = [build_draft_table(workload.sample_bulk_drafts(_DRAFT_COUNT)) for _ in range(_REPEAT_COUNT)]
    compile_scorer, cached_results = scorer.compile_block_scorer, dict[Any, Any]()

    def compile_replay(network: Any, precision: str, config: Any) -> Any:
        def replay_result(*args: Any) -> Any:
            if config in cached_results:
                return cached_results[config], args[-1]
            cached_results[config], workspace = compile_scorer(network, precision, config)(*args)
            return cached_results[config], workspace

        return replay_result

    recommender.recommend_table(tables[0])
    with patch.object(scorer, "compile_block_scorer", compile_replay):
        return 1e3 * measure_median_ms(recommender.recommend_table, tables) / _DRAFT_COUNT


def write_inputs(data_path: str | None, directory: Path) -> None:
    workload = Workload(data_path)
    mj.train(workload.corpus, "frequency", directory / "model", quiet=True)
    drafts = build_draft_table(workload.sample_bulk_drafts(50_000))
    for row_count in _FILE_ROW_COUNTS:
        pq.write_table(pa.concat_tables([drafts] * (row_count // len(drafts))), directory / f"{row_count}.parquet")


def time_command(directory: Path, row_count: int) -> dict[str, float]:
    from mention_jax.cli.main import main

    paths = {"model_dir": "model", "drafts": f"{row_count}.parquet", "out": f"{row_count}-results.parquet"}
    path_flags = [f"--{flag}={directory / name}" for flag, name in paths.items()]
    with patch.object(sys, "argv", ["mention-jax", "recommend", "--quiet", *path_flags]):
        return {"seconds": time_call(main), "peak_gb": get_peak_memory_gb()}


def run_benchmark(data_path: str | None) -> dict[str, Any]:
    host = {
        f"{model}{', with @handles' * keeps_handles}": run_in_subprocess(time_host, data_path, model, keeps_handles)
        for model in ("au-hmnn", "frequency")
        for keeps_handles in ((False, True) if data_path else (False,))
    }
    with TemporaryDirectory() as name:
        run_in_subprocess(write_inputs, data_path, Path(name))
        files = {row_count: run_in_subprocess(time_command, Path(name), row_count) for row_count in _FILE_ROW_COUNTS}
    return {"host_us": host, "files": files}


def format_results(results: dict[str, Any]) -> str:
    host = [[label, f"{microseconds:.1f}"] for label, microseconds in results["host_us"].items()]
    files = [
        [f"{row_count:,}", f"{timings['seconds']:.0f}", f"{timings['peak_gb']:.2f}"]
        for row_count, timings in results["files"].items()
    ]
    headers = ["Host time on one core", "µs a draft"], ["Drafts in a Parquet file", "Seconds", "Peak GB"]
    return "\n\n".join(map(format_table, headers, (host, files)))
