"""Evaluate `live-hmnn` under the live protocol: by typed prefix length, with ablations, and against LightGBM."""

import sys
from pathlib import Path
from typing import Any

from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.baselines.lightgbm_peer import LightGbm
from mention_jax.cli.flags import define_data_flags, define_setting_flags, get_flagged_settings, read_flagged_corpus
from mention_jax.cli.shell import run_command
from mention_jax.evaluation.metrics import compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.evaluation.report import format_metrics
from mention_jax.models.base import Model
from mention_jax.models.registry import build_settings
from mention_jax.models.settings import Settings
from mention_jax.recommender import fit_model, validate_corpus
from mention_jax.store.split import Split
from mention_jax.training.task import RunOptions

EXPERIMENTS = ["moments", "ablation", "lightgbm"]
ABLATIONS: dict[str, dict[str, Any]] = {  # each is trained from scratch
    "from scratch": {},
    "without hops": {"hops": 0},
    "without retrieved memories": {"without": "memories"},
    "without word memories": {"without": "words"},
    "without time": {"without": "time"},
    "without ties": {"without": "ties"},
    "without circles": {"without": "circles"},
}
PREFIX_LENGTHS = {"at @": 0, "1 letter": 1, "2 letters": 2}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_enum("only", EXPERIMENTS, EXPERIMENTS, "One to run; repeat it for several.", flag_values=values)
    define_data_flags(values)
    define_setting_flags(values, ["live-hmnn"])


def run_experiments(values: flags.FlagValues) -> None:
    corpus, overrides = read_flagged_corpus(values), get_flagged_settings(values)
    validate_corpus(corpus, values.quiet)
    base_settings, run_options = Settings.from_values(overrides), RunOptions(quiet=values.quiet)
    split, results = Evaluator(corpus, "live", base_settings.seed).build_split(), []

    def train_model(name: str, **changes: Any) -> Model[Any]:
        return fit_model(split, name, build_settings(name, overrides | changes), run_options)

    def record_metrics(label: str, model: Model[Any], prefix_length: int | None = None) -> None:
        results.append(
            {
                "model": label,
                **compute_metrics(Evaluator(corpus, "live", base_settings.seed, prefix_length).evaluate_model(model)),
            }
        )
        if not values.quiet:
            print(f"{label}: MRR {results[-1]['mrr']:.4f}", file=sys.stderr)

    record_metrics("live-hmnn", live_hmnn := train_model("live-hmnn"))
    if "moments" in values.only:
        for model in (live_hmnn, train_model("recency"), train_model("frequency")):
            for label, prefix_length in PREFIX_LENGTHS.items():
                record_metrics(f"{model.name}, {label}", model, prefix_length)
    if "ablation" in values.only:
        for label, changes in ABLATIONS.items():
            record_metrics(label, train_model("live-hmnn", pretrained=False, **changes))
    if "lightgbm" in values.only:
        record_metrics(
            "LightGBM",
            LightGbm.fit(
                split.get_or_compute(Split.limit_validation, live_hmnn.max_validation_queries),
                base_settings,
                run_options,
            ),
        )
    print(f"\n{format_metrics(results)}\n\nCalibration error of live-hmnn: {results[0]['calibration_error']:.3f}")


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_experiments, sys.argv[1:])
