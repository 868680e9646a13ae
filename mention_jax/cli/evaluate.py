"""Splits a corpus, trains models, tests them and prints a table."""

import json

from absl import flags

from mention_jax.cli.flags import (
    define_data_flags,
    define_json_flag,
    define_setting_flags,
    get_flagged_settings,
    read_flagged_corpus,
    require_flags,
)
from mention_jax.errors import MentionError
from mention_jax.evaluation.report import PROTOCOL_NOTES, TABLE_FORMATS, format_metrics, sanitize_text
from mention_jax.models.registry import DEFAULT_MODEL, MODELS, build_settings
from mention_jax.runtime.user_cache import get_cache_directory


def define_flags(values: flags.FlagValues) -> None:
    define_data_flags(values)
    models = f"Models, separated by commas, from {', '.join(MODELS)}."
    flags.DEFINE_list("model", ["frequency", DEFAULT_MODEL], models, flag_values=values)
    flags.DEFINE_enum(
        "protocol", "live", list(PROTOCOL_NOTES), "Split by time, or as the papers do.", flag_values=values
    )
    typed = "Test at the instant @ is typed: only the words before it, and this many letters of the handle."
    flags.DEFINE_integer("typed", None, typed, flag_values=values)
    flags.DEFINE_integer("seeds", 1, "Train each model this many times, and report the mean.", flag_values=values)
    flags.DEFINE_string("baseline", None, "One of the models, to test the others against.", flag_values=values)
    rankings = "Directory for a TREC run file of each model, and the qrels file."
    flags.DEFINE_string("rankings_directory", None, rankings, flag_values=values)
    logs = "Directory for each training's TensorBoard log and curves."
    flags.DEFINE_string("log_directory", None, logs, flag_values=values)
    flags.DEFINE_enum("table", None, TABLE_FORMATS, "Print only the table, in this format.", flag_values=values)
    define_json_flag(values)
    define_setting_flags(values)


def execute_command(values: flags.FlagValues) -> None:
    require_flags(values, "model")
    if values.json and values.table:
        raise MentionError("--json and --table each choose the output; give one")
    settings = get_flagged_settings(values)
    for model in values.model:
        build_settings(model, settings)  # an invalid setting fails before a large corpus is read
    corpus = read_flagged_corpus(values)

    from mention_jax.evaluation.comparison import evaluate

    checkpoints = get_cache_directory("checkpoints")
    results = evaluate(
        corpus,
        values.model,
        values.protocol,
        typed=values.typed,
        seeds=values.seeds,
        baseline=values.baseline,
        rankings_directory=values.rankings_directory,
        log_directory=values.log_directory,
        checkpoints=checkpoints,
        quiet=values.quiet,
        **settings,
    )
    if values.json:
        print(json.dumps(results))
    elif values.table:
        print(format_metrics(results, values.table))
    else:
        print(f"\n{sanitize_text(corpus.source)}. {PROTOCOL_NOTES[values.protocol]}\n\n{format_metrics(results)}")
        for result in results:
            if "calibration_error" in result:
                print(f"\n{result['model']}: calibration error {result['calibration_error']:.3f}")
