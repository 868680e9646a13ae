"""Fits a model and saves it with its history. Run it again to resume."""

from contextlib import nullcontext
from pathlib import Path

from absl import flags

from mention_jax.cli.flags import (
    define_data_flags,
    define_setting_flags,
    get_flagged_settings,
    read_flagged_corpus,
    require_flags,
)
from mention_jax.models.registry import DEFAULT_MODEL, MODELS, build_settings


def define_flags(values: flags.FlagValues) -> None:
    define_data_flags(values)
    flags.DEFINE_string("model", DEFAULT_MODEL, f"One of {', '.join(MODELS)}.", flag_values=values)
    flags.DEFINE_string("out", None, "Directory for the model. Default: runs/MODEL.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace a finished model in that directory.", flag_values=values)
    paper_report = "Also train on the papers' split, and show that test before the live validation metrics."
    flags.DEFINE_bool("paper_report", False, paper_report, flag_values=values)
    address = "HOST:PORT of process 0, to train on several hosts. Run the same command on each."
    flags.DEFINE_string("coordinator", None, address, flag_values=values)
    flags.DEFINE_integer("processes", 1, "How many processes train together.", 1, flag_values=values)
    flags.DEFINE_integer("process_id", 0, "This one's number, from 0. Process 0 saves the model.", flag_values=values)
    define_setting_flags(values)


def execute_command(values: flags.FlagValues) -> None:
    settings, out = get_flagged_settings(values), values.out or f"runs/{values.model}"
    build_settings(values.model, settings)  # an invalid setting fails before a large corpus is read
    if is_distributed := values.processes > 1 or values.process_id or values.coordinator:
        require_flags(values, "coordinator")
    corpus = read_flagged_corpus(values)

    from mention_jax.evaluation.validation import build_paper_report, build_validation_report
    from mention_jax.recommender import train
    from mention_jax.training.hosts import initialize_distributed
    from mention_jax.training.metrics_log import LOGS_NAME, plot_curves

    with (
        initialize_distributed(values.coordinator, values.processes, values.process_id)
        if is_distributed
        else nullcontext()
    ):
        recommender = train(corpus, values.model, out, overwrite=values.overwrite, quiet=values.quiet, **settings)
        report = build_paper_report(corpus, values.model, settings, values.quiet) if values.paper_report else ""
    if values.process_id == 0:
        plot_curves(Path(out, LOGS_NAME).expanduser())
        if report:
            print(f"\n{report}")
        if not values.quiet:
            print(f"\n{build_validation_report(recommender.model)}\n")
        print(f"Saved {values.model} to {out}")
