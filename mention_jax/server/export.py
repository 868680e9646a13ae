"""The posts and users of a model directory, as a table to train on."""

from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq

from mention_jax.data.corpus import SCHEMA
from mention_jax.data.directory_metadata import encode_directory
from mention_jax.data.tables.cells import EXACT_METADATA
from mention_jax.errors import MentionError
from mention_jax.persistence.journal import Journal
from mention_jax.persistence.model_directory import load_model, replay_journal
from mention_jax.runtime.files import replace_file, wrap_write_errors
from mention_jax.store.compaction import iterate_posts


def export_posts(model_directory: Path, journal_path: Path | None, output_path: Path) -> int:
    """Return the number of posts. `journal_path` is a journal other than the directory's. A server may be running."""
    if output_path.suffix.lower() != ".parquet" or output_path.exists():
        raise MentionError(f"--export must name a new file that ends in .parquet, not {output_path}")
    model, _, cursor = load_model(model_directory)
    if journal_path:
        if not journal_path.is_file():
            raise MentionError(f"no journal at {journal_path}; give the --journal that the server had")
        with closing(Journal(journal_path)) as journal:
            replay_journal(journal, cursor, model.history, is_new_model=True)
    with (
        wrap_write_errors(output_path.parent),
        replace_file(output_path) as file,
        pq.ParquetWriter(file, SCHEMA.with_metadata(EXACT_METADATA)) as writer,
    ):
        for posts in iterate_posts(model.history):
            writer.write_table(posts)
        writer.add_key_value_metadata(encode_directory(model.history.catalog.get_directory()))
    return model.history.size
