"""Prints suggestions for a draft, or writes them for a table of drafts, from a saved model."""

import gc
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

from absl import flags

from mention_jax.cli.flags import define_json_flag, define_precision_flag, require_flags
from mention_jax.errors import MentionError
from mention_jax.evaluation.report import sanitize_text, truncate_text
from mention_jax.runtime.garbage_collection import pause_garbage_collector
from mention_jax.types import Draft, Suggestion

_DRAFT_FLAGS = [field.name for field in fields(Draft)]
_LIST_FLAGS = ("candidates", "exclude")
_SPELLINGS = {"time": " ISO 8601, in UTC unless it has an offset."} | dict.fromkeys(
    _LIST_FLAGS, " Separated by commas."
)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model_dir", None, "Directory that `train` wrote.", flag_values=values)
    for field in fields(Draft):
        define_flag = flags.DEFINE_list if field.name in _LIST_FLAGS else flags.DEFINE_string
        spelling = _SPELLINGS.get(field.name, "")
        define_flag(field.name, None, field.metadata["help"] + spelling, flag_values=values)
    flags.DEFINE_integer("k", 5, "Maximum number of suggestions for a draft.", flag_values=values)
    flags.DEFINE_bool("explain", False, "Show the signals and posts behind each suggestion.", flag_values=values)
    drafts = "A Parquet, CSV or JSON Lines table with a row for each draft, instead of --author and --text."
    flags.DEFINE_string("drafts", None, drafts, flag_values=values)
    out = "File for the results of --drafts. Its name ends in .parquet, .jsonl or .csv."
    flags.DEFINE_string("out", None, out, flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace that file if it exists.", flag_values=values)
    flags.DEFINE_bool("quiet", False, "Print no progress for --drafts.", flag_values=values)
    define_precision_flag(values)
    define_json_flag(values)


def execute_command(values: flags.FlagValues) -> None:
    if values.drafts is None and values.out is None:
        _print_suggestions(values)
        return
    require_flags(values, "model_dir", "drafts", "out")
    if unused := [name for name in (*_DRAFT_FLAGS, "explain", "json") if values[name].present]:
        raise MentionError(f"--{unused[0]} is for one draft, and cannot be combined with --drafts")

    from mention_jax.cli.recommend_file import recommend_file

    recommend_file(values)


def _print_suggestions(values: flags.FlagValues) -> None:
    require_flags(values, "model_dir", "author")
    given: dict[str, Any] = {name: values[name].value for name in _DRAFT_FLAGS if values[name].present}
    draft = Draft(**given | dict[str, Any](text=values.text or "", time=_parse_time(values.time)))

    with pause_garbage_collector():
        from mention_jax.recommender import load
        from mention_jax.server.overview import SYNTHETIC_NOTE, is_synthetic
        from mention_jax.training.progress import describe_devices

        recommender = load(values.model_dir, precision=values.precision)
        suggestions = recommender.recommend_many([draft], values.k, explain=values.explain)[0]
        gc.freeze()  # or the collector would search all the libraries' objects at exit
    print(describe_devices(), file=sys.stderr)
    if is_synthetic(recommender.model.history):
        print(SYNTHETIC_NOTE, file=sys.stderr)
    if values.json:
        records = [{name: value for name, value in asdict(each).items() if value is not None} for each in suggestions]
        print(json.dumps(records, default=datetime.isoformat))
    else:
        print("\n".join(line for each in suggestions for line in _format_suggestion(each)) or "No one matches.")


def _format_suggestion(suggestion: Suggestion) -> Iterator[str]:
    yield f"{suggestion.score:9.4f}  @{sanitize_text(suggestion.user)}  {sanitize_text(suggestion.name or '')}".rstrip()
    if explanation := suggestion.explanation:
        yield from (f"{'':18}{sanitize_text(reason)}" for reason in explanation.reasons)
        for name, strength in explanation.signals.items():
            yield f"{strength:+16.2f}  {name}"
        for post in explanation.posts[:3]:
            words = f" [{' '.join(list(post.words)[:3])}]" * bool(post.words)
            heading = f"{sanitize_text(post.author)}, {post.time:%Y-%m-%d}"
            yield f"{post.attention:16.0%}  {heading}: {truncate_text(post.text)}{words}"


def _parse_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise MentionError(f"cannot read the time {text!r}; write it as 2024-01-31T09:30:00Z") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
