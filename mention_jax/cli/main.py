"""Dispatches to a command. Commands import heavy modules lazily, so that help and user errors are instant."""

import sys

from mention_jax.cli import evaluate, inspect, recommend, serve, train
from mention_jax.cli.shell import HELP_FLAGS, exit_with_error, run_command

COMMANDS = {"train": train, "evaluate": evaluate, "recommend": recommend, "serve": serve, "inspect": inspect}


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for terminals without Unicode
    name, *arguments = sys.argv[1:] or ["help"]
    if name == "--version":
        from importlib.metadata import version

        print(f"mention-jax {version('mention_jax')}")
    elif name == "help" or name in HELP_FLAGS:
        print("Usage: mention-jax COMMAND [--flag=value ...]\n")
        print(*(f"  {each:<10} {command.__doc__}" for each, command in COMMANDS.items()), sep="\n")
        print("\n`mention-jax COMMAND --help` lists its flags, and `mention-jax --version` prints the version.")
    elif command := COMMANDS.get(name):
        run_command(f"mention-jax {name}: {command.__doc__}", command.define_flags, command.execute_command, arguments)
    else:
        exit_with_error(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
