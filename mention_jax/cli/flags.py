"""Flags that several commands share."""

import sys
from collections.abc import Collection, Container, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from absl import flags

from mention_jax.data.format_names import PLATFORM_FORMATS, TABLE_FORMATS
from mention_jax.errors import MentionError
from mention_jax.evaluation.report import sanitize_text
from mention_jax.models.registry import MODELS, build_settings, get_setting_fields
from mention_jax.types import PRECISIONS

if TYPE_CHECKING:
    from mention_jax.data.corpus import Corpus

_DEFINERS: dict[type, Any] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    bool: flags.DEFINE_bool,
}


def define_data_flags(values: flags.FlagValues, default: str = "the embedded synthetic community") -> None:
    description = (
        "A table of posts or a platform's export: a file, a directory, an archive or a git repository. Or a spec: a "
        f"TOML file, or a bundled one's name. Repeat it for several. Default: {default}."
    )
    flags.DEFINE_multi_string("data", None, description, flag_values=values)
    formats = f"One of {', '.join((*TABLE_FORMATS, *sorted(PLATFORM_FORMATS)))}. Default: recognised from the files."
    flags.DEFINE_string("format", None, formats, flag_values=values)
    columns = "Our column names and a table's, as in author=user.name,time=sent_at."
    flags.DEFINE_list("columns", None, columns, flag_values=values)
    flags.DEFINE_bool("private", False, "Also read an export's private conversations.", flag_values=values)
    shared = "Mark every post that is read as public, so that private ones affect drafts in all channels."
    flags.DEFINE_bool("shared", False, shared, flag_values=values)
    public_channels = "The channels of a Discord log that everyone can read. The others are private."
    flags.DEFINE_list("public_channels", None, public_channels, flag_values=values)
    flags.DEFINE_string("users", None, "A table of profiles: handle, name, followers and so on.", flag_values=values)


def read_flagged_corpus(values: flags.FlagValues) -> "Corpus":
    from mention_jax.data.read import read_corpus

    if unpaired := [pair for pair in values.columns or () if "=" not in pair]:
        raise MentionError(f"--columns takes pairs such as author=user, not {unpaired[0]!r}")
    columns = {
        name.strip().lower(): source_name for name, source_name in (pair.split("=", 1) for pair in values.columns or ())
    }
    corpus = read_corpus(
        values.data,
        users=values.users,
        format=values.format,
        columns=columns,
        private=values.private,
        shared=values.shared,
        public_channels=values.public_channels or (),
        quiet="quiet" in values and values.quiet,
    )
    if corpus.unread_files and "quiet" in values and not values.quiet:
        print(f"Files not read: {format_file_names(corpus.unread_files)}", file=sys.stderr)
    return corpus


def format_file_names(paths: Sequence[str], max_count: int = 3) -> str:
    names = ", ".join(sanitize_text(PurePath(path).name) for path in paths[:max_count])
    return names if len(paths) <= max_count else f"{names} and {len(paths) - max_count:,} more"


def define_json_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("json", False, "Print only JSON.", flag_values=values)


def define_precision_flag(values: flags.FlagValues) -> None:
    description = "Of the neural models' matrix products on a GPU."
    flags.DEFINE_enum("precision", "float32", PRECISIONS, description, flag_values=values)


def define_setting_flags(
    values: flags.FlagValues, models: Collection[str] = MODELS, lists: Container[str] = ()
) -> None:
    """Define a flag for each setting of these models. Those named in `lists` take values separated by commas."""
    flags.DEFINE_bool("quiet", False, "Print no progress.", flag_values=values)
    flags.DEFINE_bool("published", False, "Use the paper's recipe where our default differs.", flag_values=values)
    for name, field in get_setting_fields(models).items():
        models_by_default: dict[Any, list[str]] = {}
        for model in models:
            if name in get_setting_fields([model]):
                models_by_default.setdefault(getattr(build_settings(model, {}), name), []).append(model)
        defaults = "; ".join(f"{default} for {', '.join(names)}" for default, names in models_by_default.items())
        description = f"{field.metadata['help']} Default: {field.default if name == 'seed' else defaults}."
        define_flag = flags.DEFINE_list if name in lists else _DEFINERS[type(field.default)]
        define_flag(name, None, description, flag_values=values)


def get_flagged_settings(values: flags.FlagValues) -> dict[str, Any]:
    return {
        name: values[name].value
        for name in ("published", *get_setting_fields())
        if name in values and values[name].present
    }


def require_flags(values: flags.FlagValues, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not values[name].value]:
        raise MentionError(f"{' and '.join(missing)} must be given")
