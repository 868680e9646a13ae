"""Convert tables with the corpus column names to posts: the steps that depend on a whole column or on all files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.assembly import ReadStatistics, assemble_corpus
from mention_jax.data.corpus import SCHEMA, Corpus
from mention_jax.data.large_tables import BATCH_ROWS, filter_rows, find_distinct, map_column, set_column, take_rows
from mention_jax.data.sources import Source, wrap_file_errors
from mention_jax.data.spec import DIRECTORY_PLACEHOLDER, FILE_PLACEHOLDER, SPLIT_COLUMN, Spec
from mention_jax.data.tables.cells import read_names as read_names
from mention_jax.data.tables.files import read_batches, read_table
from mention_jax.data.tables.marker_words import MarkerWordResolver
from mention_jax.data.tables.mention_column import MentionColumnBuilder
from mention_jax.data.tables.staging import StagedFile, redact_batches, stage_batch
from mention_jax.data.tables.times import parse_times
from mention_jax.errors import MentionError
from mention_jax.runtime.mapped_tables import iterate_chunks, release_pages, spool_tables

_FORMATTED_NUMBER = r"^\d{1,3}([,.'\pZ]\d{3})+$|^[０-９]+$"
_TIME_CHUNK_ROWS, _TIME_SAMPLE_ROWS = 1_000_000, 10_000
_DEFAULT_SPEC = Spec()


def build_corpus(table: pa.Table, source: str, spec: Spec = _DEFAULT_SPEC) -> Corpus:
    """Build a corpus from a table in memory that has the corpus column names."""
    statistics, file = ReadStatistics(), StagedFile()
    chunks = iterate_chunks(table, BATCH_ROWS) if table.num_rows else [table]
    staged = spool_tables(redact_batches(stage_batch(chunk, file) for chunk in chunks))
    posts = finalize_posts(resolve_staged_files(staged, [file], statistics), statistics)
    return assemble_corpus([posts], source, statistics, spec)


def read_mapped_table(source: Source, spec: Spec) -> pa.Table:
    """Read a file's table and rename its columns to the corpus column names."""
    return _rename_columns(read_table(source, spec.build_column_selection()), source, spec)


def read_staged_batches(source: Source, spec: Spec, format: str, file: StagedFile) -> Iterator[pa.Table]:
    for table in read_batches(source, spec.build_column_selection(), format):
        yield stage_batch(_rename_columns(table, source, spec), file)


def _rename_columns(table: pa.Table, source: Source, spec: Spec) -> pa.Table:
    names = spec.get_column_mapping()
    for name, value in ((FILE_PLACEHOLDER, source.stem.strip()), (DIRECTORY_PLACEHOLDER, source.path.parent.name)):
        if name in names.values():
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    columns = {name: table[file_column] for name, file_column in names.items() if file_column in table.column_names}
    return pa.table(columns, metadata=table.schema.metadata)


def validate_posts(table: pa.Table, statistics: ReadStatistics) -> pa.Table:
    """Return the rows that have an author and a time, for a platform's reader to parse and redact their texts.

    A table without ids gets provisional ones, which `assemble_corpus` replaces with content ids.
    """
    file = StagedFile()
    posts = resolve_staged_files(stage_batch(table, file), [file], statistics).select(SCHEMA.names)
    return posts if file.has_ids else set_column(posts, "id", statistics.create_provisional_ids(posts.num_rows))


def resolve_staged_files(staged: pa.Table, files: Sequence[StagedFile], statistics: ReadStatistics) -> pa.Table:
    """Return the rows of `staged` that have an author and a time. `files` describes its consecutive slices."""
    tables, start, resolver = [staged.slice(0, 0)], 0, MarkerWordResolver(staged, files)
    for file in files:
        posts, start = staged.slice(start, file.row_count), start + file.row_count
        with wrap_file_errors(file.path) if file.path else nullcontext():
            tables.append(_resolve_file(resolver.replace_markers(posts, file), file))
    posts = pa.concat_tables(tables).drop_columns("time_cell")
    is_complete, no_author_count = _find_complete_rows(posts), posts["author"].null_count
    incomplete_count = pc.sum(pc.invert(is_complete)).as_py() or 0
    statistics.skipped.update({"no author": no_author_count, "no time": incomplete_count - no_author_count})
    return filter_rows(posts, is_complete) if incomplete_count else posts


def _find_complete_rows(posts: pa.Table) -> pa.ChunkedArray:
    return pc.and_(pc.is_valid(posts["author"]), pc.is_valid(posts["time"]))


def _resolve_file(posts: pa.Table, file: StagedFile) -> pa.Table:
    if posts["time_cell"].null_count < posts.num_rows:
        posts = set_column(posts, "time", _parse_time_cells(posts.select(["time_cell"]), file.time_type))
    if file.has_ids and (count := pc.sum(pc.and_(pc.is_null(posts["id"]), _find_complete_rows(posts))).as_py()):
        raise MentionError(f"{count:,} posts have no id; fill the column or remove it")
    return posts if file.has_exact_replies else _restore_reply_ids(posts)


def _parse_time_cells(cells: pa.Table, original_type: pa.DataType) -> pa.ChunkedArray:
    """Parse a long column in chunks, each with a sample of all rows, so that all get the same unit and day order."""
    cell_type = original_type if pa.types.is_integer(original_type) else pa.string()
    sample_rows = np.arange(0, cells.num_rows, max(cells.num_rows // _TIME_SAMPLE_ROWS, 1))
    sample = take_rows(cells, sample_rows) if cells.num_rows > _TIME_CHUNK_ROWS else cells.slice(0, 0)
    chunks, date_examples = [], list[str]()
    for chunk in iterate_chunks(cells, _TIME_CHUNK_ROWS):
        times = parse_times(pa.concat_tables([chunk, sample])["time_cell"].cast(cell_type), date_examples)
        chunks += times.slice(0, chunk.num_rows).chunks
    return pa.chunked_array(chunks)


def _restore_reply_ids(posts: pa.Table) -> pa.Table:
    """Restore the `reply_to` values that a spreadsheet formatted as numbers, such as 1,234 for the id 1234."""
    replies = posts["reply_to"]
    if replies.null_count == len(replies) or pc.all(pc.ascii_is_alnum(replies)).as_py():
        return posts
    formatted = pc.unique(replies.filter(pc.match_substring_regex(replies, _FORMATTED_NUMBER)))
    if not len(formatted):
        return posts
    digits = pc.replace_substring_regex(pc.utf8_normalize(formatted, "NFKC"), r"[,.' ](\d{3})", r"\1")
    ids = posts["id"].filter(pc.is_in(posts["id"], pa.concat_arrays([formatted, digits])))
    restored = pc.if_else(pc.and_not(pc.is_in(digits, ids), pc.is_in(formatted, ids)), digits, formatted)
    release_pages()
    return set_column(posts, "reply_to", pc.coalesce(restored.take(pc.index_in(replies, formatted)), replies))


def finalize_posts(posts: pa.Table, statistics: ReadStatistics, extra_handles: Iterable[str] = ()) -> pa.Table:
    """Parse the mentions in a result of `resolve_staged_files`, and return the columns of SCHEMA and any split."""
    builder = MentionColumnBuilder(find_distinct(posts["author"]), extra_handles, statistics)
    statistics.redacted += posts.num_rows - posts["unredacted_text"].null_count
    posts = map_column(posts, "mentions", builder.build_column)
    return posts.select(SCHEMA.names + [SPLIT_COLUMN] * (posts[SPLIT_COLUMN].null_count < posts.num_rows))
