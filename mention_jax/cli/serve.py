"""Serves suggestions over HTTP, with a page to try them on."""

import os
from contextlib import suppress
from pathlib import Path

from absl import flags

from mention_jax.cli.flags import define_data_flags, define_precision_flag, read_flagged_corpus, require_flags
from mention_jax.errors import MentionError
from mention_jax.server.address import TOKEN_VARIABLE, bind_socket
from mention_jax.server.signals import handle_hangup


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model_dir", None, "Directory of the model.", flag_values=values)
    create = "If the directory has no model, create a pretrained one, with the posts of --data or with none."
    flags.DEFINE_bool("create", False, create, flag_values=values)
    define_data_flags(values, "no posts")
    host = f"Address to listen on. Any but loopback needs a token in the environment variable {TOKEN_VARIABLE}."
    flags.DEFINE_string("host", "127.0.0.1", host, flag_values=values)
    flags.DEFINE_integer("port", 8000, "0 picks a free one.", 0, 65_535, flag_values=values)
    journal = "File for observed and forgotten posts. Default: journal.sqlite in the model directory."
    flags.DEFINE_string("journal", None, journal, flag_values=values)
    flags.DEFINE_bool("open", False, "Open the page in a browser when it is ready.", flag_values=values)
    export = "Instead of serving, write the model's posts, with the journal's changes, to this new Parquet file."
    flags.DEFINE_string("export", None, export, flag_values=values)
    define_precision_flag(values)


def execute_command(values: flags.FlagValues) -> None:
    require_flags(values, "model_dir", "host")
    if values.data and not values.create:
        raise MentionError("--data needs --create; a saved model has its own posts")
    model_directory = Path(values.model_dir).expanduser()
    journal = Path(values.journal).expanduser() if values.journal else None
    if values.export is not None:
        from mention_jax.server.export import export_posts

        post_count = export_posts(model_directory, journal, Path(values.export).expanduser())
        print(f"Wrote {post_count:,} posts to {values.export}")
        return
    handle_hangup(lambda: None)  # until there is a model to replace
    token = os.environ.get(TOKEN_VARIABLE)
    with bind_socket(values.host, values.port, token) as listener, suppress(KeyboardInterrupt):
        try:
            from mention_jax.persistence.manifest import MANIFEST_NAME
            from mention_jax.server.run import run_server
        except ModuleNotFoundError as error:
            command = 'run pip install ".[serve]" in a clone of mention_jax'
            raise MentionError(f"serve needs the serve extra ({error.name} is missing): {command}") from None
        if values.create and not (model_directory / MANIFEST_NAME).exists():
            from mention_jax.recommender import create

            create(read_flagged_corpus(values) if values.data else None).save(model_directory)
        run_server(model_directory, journal, listener, token, values.open, values.precision)
