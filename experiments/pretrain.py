"""Reproduce the pretrained weights of `live-hmnn`, and measure them with each community left out."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.pretraining.communities import load_corpus
from experiments.pretraining.measurements import evaluate_pretrained, measure_cold_starts
from experiments.pretraining.plot import plot_cold_starts
from experiments.pretraining.pool import concatenate_pools, load_pool
from mention_jax.cli.shell import run_command
from mention_jax.models.live_hmnn.calibration import INITIAL_CALIBRATION
from mention_jax.models.live_hmnn.network import build_network
from mention_jax.models.live_hmnn.pretrained import SharedWeights
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.models.live_hmnn.training import calibrate_network, train_network
from mention_jax.training.task import RunOptions

# The communities that are left out together. The first of each is one of the evaluation corpora.
FOLDS = (
    ("twitter_congress", "git_xen", "irc_ubuntu"),
    ("git_uboot", "discourse_slicer", "twitter_india"),
    ("gitter_freecodecamp", "github_bitcoin", "twitter_basketball"),
    ("weibo", "zulip_lean", "git_edk2", "discourse_delving"),
)
COMMUNITIES = [name for fold in FOLDS for name in fold]
SETTINGS = LiveSettings(learning_rate=0.006, l2=0.5, epochs=3)
STEPS = ["weights", "folds"]


def define_flags(values: flags.FlagValues) -> None:
    description = "Holds the four evaluation corpora as NAME.parquet. The other communities are cloned into it."
    flags.DEFINE_string("corpora", "corpora", description, flag_values=values)
    flags.DEFINE_string(
        "out", "results/pretraining", "Keeps finished steps, so that a run resumes.", flag_values=values
    )
    flags.DEFINE_multi_enum("only", STEPS, STEPS, "One to run; repeat it for several.", flag_values=values)


def run_pretraining(values: flags.FlagValues) -> None:
    data_directory, output_directory = Path(values.corpora), Path(values.out)
    output_directory.mkdir(parents=True, exist_ok=True)

    def get_weights(file_name: str, names: Sequence[str]) -> SharedWeights:
        if not (path := output_directory / file_name).exists():
            pool = concatenate_pools([load_pool(name, data_directory, output_directory) for name in names])
            params = train_network(pool.training, SETTINGS, RunOptions())
            calibration = calibrate_network(build_network(SETTINGS), params, INITIAL_CALIBRATION, pool.calibration)
            np.savez(path, allow_pickle=False, **jax.device_get(SharedWeights(params, calibration).to_weights()))
        return SharedWeights.from_file(path)

    def get_result(name: str, measure: Callable[[Any, SharedWeights], Any], weights: SharedWeights) -> Any:
        if not (path := output_directory / f"{measure.__name__}-{name}.json").exists():
            path.write_text(json.dumps(measure(load_corpus(name, data_directory), weights)))
        return json.loads(path.read_text())

    if "weights" in values.only:
        get_weights("pretrained.npz", COMMUNITIES)
    if "folds" in values.only:
        slices = []
        for fold in FOLDS:
            weights = get_weights(f"without-{fold[0]}.npz", [name for name in COMMUNITIES if name not in fold])
            print(f"{fold[0]}, left out: MRR {get_result(fold[0], evaluate_pretrained, weights)['mrr']:.3f}")
            slices += [each for name in fold for each in get_result(name, measure_cold_starts, weights)]
        print(plot_cold_starts(slices, output_directory / "cold-start.png"))


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_pretraining, sys.argv[1:])
