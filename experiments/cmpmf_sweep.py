"""Evaluate CMPMF once, or over a grid if --alpha, --topics, --user_clusters or --message_clusters is a list."""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.sweeps.grid import run_sweep
from experiments.sweeps.plots import require_matplotlib
from experiments.sweeps.results import ResultStore
from mention_jax.cli.flags import define_setting_flags, get_flagged_settings
from mention_jax.cli.shell import run_command
from mention_jax.errors import MentionError

SWEPT_SETTING_TYPES = {"topics": int, "user_clusters": int, "message_clusters": int, "alpha": float}


def define_flags(values: flags.FlagValues) -> None:
    ResultStore.define_flags(values)
    define_setting_flags(values, ["cmpmf"], lists=SWEPT_SETTING_TYPES)


def run_experiment(values: flags.FlagValues) -> None:
    require_matplotlib()
    fixed_settings, grid = get_flagged_settings(values), {}
    for name, value_type in SWEPT_SETTING_TYPES.items():
        if name in fixed_settings:
            items = fixed_settings.pop(name)
            try:
                grid[name] = [value_type(item) for item in dict.fromkeys(items) or [""]]
            except ValueError:
                expected = "integers" if value_type is int else "numbers"
                raise MentionError(f"--{name} must be comma-separated {expected}; got {','.join(items)!r}") from None
    store = ResultStore.from_flags(values)
    run_sweep(store, "cmpmf_sweep", "cmpmf", grid, fixed_settings)
    print(f"Written to {store.output_directory}")


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_experiment, sys.argv[1:])
