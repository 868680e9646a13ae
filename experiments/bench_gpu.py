"""Run the device-dependent tests and benchmarks, and write the results and the device name to one JSON file.

Tests, accuracy runs and compilation run concurrently. Each implementation is then timed while the others are idle.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from absl import flags

from experiments.benchmarks import au_hmnn_speed, cmpmf_speed, model_speed, precision_accuracy
from experiments.benchmarks.timing import run_in_subprocess
from mention_jax.cli.shell import run_command
from mention_jax.errors import MentionError
from mention_jax.runtime.files import wrap_write_errors
from mention_jax.training.progress import describe_devices

_TEST_FILES = (
    "models/test_au_hmnn",
    "models/test_device_scoring",
    "models/test_cmpmf",
    "models/test_compilation",
    "persistence/test_stored_models",
    "ops/test_btm",
)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "results/bench-gpu.json", "Path of the JSON output.", flag_values=values)
    flags.DEFINE_string("data", None, "Corpus to measure in addition to the synthetic one.", flag_values=values)


def run_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "4", *(f"tests/{name}.py" for name in _TEST_FILES)]
    result = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    return {"passed": result.returncode == 0, "output": (result.stdout + result.stderr)[-20_000:]}


def run_benchmarks(values: flags.FlagValues) -> None:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # Disable the cache, so that timings include compilation.
    output_path, start_time = Path(values.out), time.monotonic()
    results: dict[str, Any] = {"device": run_in_subprocess(describe_devices)}
    print(results["device"], flush=True)

    def record_result(name: str, result: Any, format_result: Callable[[Any], str]) -> None:
        results.update({name: result, "seconds": round(time.monotonic() - start_time)})
        with wrap_write_errors(output_path.parent):
            output_path.write_text(json.dumps(results, indent=2))
        print(f"\n{name}, after {results['seconds']} s\n{format_result(result)}", flush=True)

    corpora = {"synthetic": None} | ({Path(values.data).stem: values.data} if values.data else {})
    with ExitStack() as exit_stack, ThreadPoolExecutor(8) as pool:
        worker_futures = {
            name: pool.submit(exit_stack.enter_context, au_hmnn_speed.start_workers(data_path))
            for name, data_path in corpora.items()
        }
        test_future = pool.submit(run_tests)
        accuracy_futures = {
            model: pool.submit(run_in_subprocess, precision_accuracy.measure_mrr_by_precision, values.data, model)
            for model in precision_accuracy.MODELS
        }
        record_result("tests", test_future.result(), lambda result: result["output"][-2_000:])
        record_result(
            "precision",
            {model: future.result() for model, future in accuracy_futures.items()},
            precision_accuracy.format_results,
        )
        for worker in (worker for future in worker_futures.values() for worker in future.result().values()):
            worker.wait_until_ready()
        for name, future in worker_futures.items():
            record_result(f"au-hmnn, {name}", au_hmnn_speed.time_workers(future.result()), au_hmnn_speed.format_results)
    record_result("cmpmf", cmpmf_speed.run_benchmark(), cmpmf_speed.format_results)
    record_result("live-hmnn", run_in_subprocess(model_speed.time_live_hmnn), json.dumps)
    if not results["tests"]["passed"]:
        raise MentionError(f"pytest failed; its output is under the key 'tests' in {output_path}")


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_benchmarks, sys.argv[1:])
