"""Run the speed benchmarks, each implementation in its own process. Use an otherwise idle machine."""

import json
import sys
from pathlib import Path
from typing import Any

from absl import flags

from experiments.benchmarks import au_hmnn_speed, btm_speed, cmpmf_speed, host_speed, model_speed, scaling
from experiments.benchmarks.timing import run_in_subprocess
from experiments.sweeps.plots import require_matplotlib
from mention_jax.cli.shell import run_command
from mention_jax.runtime.files import wrap_write_errors
from mention_jax.training.progress import describe_devices


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "results", "Directory for bench.json and the plots.", flag_values=values)
    default_names = ["au-hmnn", "host", "models", "cmpmf", "btm"]
    names = [*default_names, "scaling"]
    flags.DEFINE_multi_enum(
        "only", default_names, names, "A benchmark to run; repeat it for several.", flag_values=values
    )
    flags.DEFINE_string("data", None, "Corpus for all but cmpmf and scaling. Default: synthetic.", flag_values=values)
    script_help = "External AU-HMNN peer: `python SCRIPT jax|torch` prints single_ms, bulk_ms and train_ms as JSON."
    flags.DEFINE_string("peer_script", None, script_help, flag_values=values)


def run_benchmarks(values: flags.FlagValues) -> None:
    if "models" in values.only:
        require_matplotlib()
    benchmarks: dict[str, tuple[Any, list[str | None]]] = {
        "au-hmnn": (au_hmnn_speed, [values.data, values.peer_script]),
        "host": (host_speed, [values.data]),
        "models": (model_speed, [values.data]),
        "cmpmf": (cmpmf_speed, []),
        "btm": (btm_speed, [values.data]),
        "scaling": (scaling, []),
    }
    device = run_in_subprocess(describe_devices)
    print(device, flush=True)
    results: dict[str, Any] = {"device": device}
    for name in values.only:
        module, args = benchmarks[name]
        results[name] = module.run_benchmark(*args)
        print(f"\n{module.format_results(results[name])}", flush=True)
    with wrap_write_errors(Path(values.out)):
        Path(values.out, "bench.json").write_text(json.dumps(results, indent=2))
        if "models" in results:
            model_speed.plot_results(results["models"], Path(values.out))


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_benchmarks, sys.argv[1:])
