"""Reproduce the two papers' result tables and figures. A setting such as --dim applies to each model that has it."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.sweeps.corpus_statistics import write_corpus_statistics
from experiments.sweeps.grid import describe_size, run_sweep
from experiments.sweeps.plots import plot_list_lengths, require_matplotlib
from experiments.sweeps.results import ResultStore
from mention_jax.cli.flags import define_setting_flags, get_flagged_settings
from mention_jax.cli.shell import run_command
from mention_jax.errors import MentionError
from mention_jax.models.registry import build_settings

COMPARISONS = {  # the paired tests are against the last model
    # Table 2 and Figure 3 of the CMPMF paper
    "cmpmf-variants": ("pmf", "tr-cmpmf", "ua-cmpmf", "ps-cmpmf", "ss-cmpmf", "cmpmf"),
    "cmpmf-models": ("random", "frequency", "recency", "pmf", "pmpr", "car", "au-hmnn", "cmpmf published", "cmpmf"),
    # Table 2 and Figure 2 of the AU-HMNN paper
    "au-hmnn-models": ("frequency", "pmpr", "car", "a-uuttm", "u-mnn", "u-hmnn", "au-hmnn published", "au-hmnn"),
}
SWEEPS: dict[str, tuple[str, Mapping[str, Sequence[Any]]]] = {
    "alpha": ("cmpmf", {"alpha": (0, 0.2, 0.4, 0.6, 0.8, 1)}),  # Figure 4
    "topics": ("cmpmf", {"topics": (10, 50, 100, 500)}),  # Table 3
    "clusters": ("cmpmf", {"user_clusters": (10, 40, 80), "message_clusters": (20, 80, 160)}),  # Figure 5
    "hops": ("au-hmnn", {"hops": range(1, 8)}),  # Table 3 of the AU-HMNN paper
    "dim": ("au-hmnn", {"dim": (50, 100, 200, 300, 400)}),  # Table 3
}
EXPERIMENT_NAMES = ["corpus", *COMPARISONS, *SWEEPS]


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("only", EXPERIMENT_NAMES, "Experiments to run, separated by commas.", flag_values=values)
    ResultStore.define_flags(values)
    define_setting_flags(values)


def run_experiments(values: flags.FlagValues) -> None:
    if unknown_names := [name for name in values.only if name not in EXPERIMENT_NAMES]:
        raise MentionError(
            f"--only has the unknown experiment {unknown_names[0]!r}; choose from {', '.join(EXPERIMENT_NAMES)}"
        )
    require_matplotlib()
    store, settings = ResultStore.from_flags(values), get_flagged_settings(values)
    for name in values.only:
        if name == "corpus":
            write_corpus_statistics(store)
        elif name in SWEEPS:
            model, grid = SWEEPS[name]
            published_point = {setting: getattr(build_settings(model, {}), setting) for setting in grid}
            run_sweep(store, name, model, grid, settings, published_point)
        else:
            _run_comparison(store, name, settings)
    print(f"Written to {store.output_directory}")


def _run_comparison(store: ResultStore, name: str, settings: Mapping[str, Any]) -> None:
    """A label in COMPARISONS is a model's name, optionally followed by " published"."""
    labels = COMPARISONS[name]
    models = [label.removesuffix(" published") for label in labels]
    runs = {
        label: store.get_or_evaluate(model, settings if label == model else {**settings, "published": True})
        for label, model in zip(labels, models, strict=True)
    }
    caption = f"{store.caption}{describe_size(models, settings)}"
    results = store.write_report(name, runs, labels[-1], caption)
    plot_list_lengths(list(results.values()), caption, store.output_directory / f"{name}.png")


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_experiments, sys.argv[1:])
