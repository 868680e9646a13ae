"""Says what was read from a corpus, what was skipped, and whether it is enough to train on."""

import json

from absl import flags

from mention_jax.cli.flags import define_data_flags, define_json_flag, format_file_names, read_flagged_corpus
from mention_jax.evaluation.report import sanitize_text


def define_flags(values: flags.FlagValues) -> None:
    define_data_flags(values)
    define_json_flag(values)


def execute_command(values: flags.FlagValues) -> None:
    from mention_jax.data.summary import MIN_TRAINING_QUERIES, summarize_corpus

    summary = summarize_corpus(read_flagged_corpus(values))
    if values.json:
        print(json.dumps(summary))
        return
    sufficiency = (
        "yes" if summary["enough_to_train"] else f"no: that takes about {MIN_TRAINING_QUERIES} posts with a mention"
    )
    formatted = summary | {
        "formats": ", ".join(f"{name} ({count:,})" for name, count in summary["formats"].items()) or "synthetic",
        "skipped": _format_counts(summary["skipped"]),
        "skipped_mentions": _format_counts(summary["skipped_mentions"]),
        "unread_files": format_file_names(summary["unread_files"]) or "none",
        "enough_to_train": sufficiency,
    }
    for name, value in formatted.items():
        print(f"{name.replace('_', ' '):<30}{f'{value:,}' if isinstance(value, int) else sanitize_text(value)}")


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items()) or "nothing"
