"""`recommend --drafts`: streams a file of drafts through a saved model into a file of results."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
from absl import flags
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mention_jax.data.sources import wrap_file_errors
from mention_jax.data.tables.draft_files import check_output_path, open_drafts, read_drafts, write_results
from mention_jax.data.tables.files import count_rows
from mention_jax.recommender import load
from mention_jax.retrieval.rankings import RESULT_SCHEMA
from mention_jax.runtime.files import wrap_write_errors
from mention_jax.training.progress import describe_devices
from mention_jax.types import Arguments
from mention_jax.validation import validate_arguments


def recommend_file(values: flags.FlagValues) -> None:
    drafts_path, output_path = Path(values.drafts).expanduser(), Path(values.out).expanduser()
    validate_arguments(Arguments, k=values.k)
    check_output_path(output_path, drafts_path, values.overwrite)
    console = Console(stderr=True, quiet=values.quiet)
    columns = (BarColumn(16), TextColumn("{task.completed:,} drafts"), TimeElapsedColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with open_drafts(drafts_path) as source:
        recommender = load(values.model_dir, precision=values.precision)

        def generate_results() -> Iterator[pa.RecordBatch]:
            with wrap_file_errors(source.path):
                task = progress.add_task("", total=count_rows(source))
                for batch in recommender.recommend_batches(read_drafts(source), values.k):
                    progress.advance(task, batch.num_rows)
                    yield batch

        with nullcontext() if progress.disable else progress, wrap_write_errors(output_path.parent):
            write_results(generate_results(), RESULT_SCHEMA, output_path)
    if not values.quiet:
        print(describe_devices(), file=sys.stderr)
    print(f"Wrote suggestions for {progress.tasks[0].completed:,} drafts to {values.out}")
