"""Runs one command: parses its flags, and turns user errors into one line."""

import os
import sys
from collections.abc import Callable, Sequence

from absl import flags

from mention_jax.errors import MentionError
from mention_jax.evaluation.report import sanitize_text
from mention_jax.runtime.user_cache import get_cache_directory

HELP_FLAGS = {"--help", "-h", "-help"}


def run_command(
    description: str,
    define_flags: Callable[[flags.FlagValues], None],
    execute_command: Callable[[flags.FlagValues], None],
    arguments: Sequence[str],
) -> None:
    values = flags.FlagValues()
    define_flags(values)
    if HELP_FLAGS.intersection(arguments):
        print(description, "", *(_format_flag_help(values[name]) for name in values), sep="\n")
        return
    _enable_compilation_cache()
    # JAX would reserve 75% of a GPU's memory, and a second command on the same card would fail.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        if positional := values(["", *arguments])[1:]:
            raise MentionError(f"unexpected argument {positional[0]!r}; write flags as --name=value")
        execute_command(values)
    except (MentionError, flags.Error) as error:
        exit_with_error(str(error))
    except KeyboardInterrupt:
        exit_with_error("interrupted; the same command resumes any training from its last checkpoint", 130)
    except BrokenPipeError:
        os._exit(1)  # the reader has gone, so flushing at exit would fail too


def _enable_compilation_cache() -> None:
    if directory := get_cache_directory("compiled"):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(directory))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


def _format_flag_help(flag: flags.Flag) -> str:
    default = f" Default: {flag.default_as_str}." if flag.default else ""
    return flags.text_wrap(f"--{flag.name}: {flag.help}{default}", 100, indent="      ", firstline_indent="  ")


def exit_with_error(message: str, status: int = 2) -> None:
    print(f"error: {sanitize_text(message)}", file=sys.stderr)
    sys.exit(status)
