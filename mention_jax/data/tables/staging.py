"""The first pass over a table of posts: what can be validated and converted one batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from mention_jax.data.assembly import check_length
from mention_jax.data.corpus import SCHEMA
from mention_jax.data.large_tables import set_column
from mention_jax.data.spec import SPLIT_COLUMN
from mention_jax.data.tables.cells import (
    get_column,
    has_exact_strings,
    is_delimited,
    is_json,
    read_booleans,
    read_names,
    read_strings,
    read_values,
)
from mention_jax.data.tables.handle_lists import HANDLE_LIST_TYPE, strip_at_signs
from mention_jax.data.tables.missing_values import (
    EMPTY,
    MARKERS,
    SYMBOL_MARKERS,
    WORD_MARKERS,
    find_values,
    replace_with_null,
)
from mention_jax.data.tables.times import parse_times
from mention_jax.errors import MentionError
from mention_jax.text.redaction import redact_column
from mention_jax.types import MAX_NAME_LENGTH, MAX_TEXT_LENGTH

STAGING_SCHEMA = pa.schema(
    [
        *SCHEMA,
        (SPLIT_COLUMN, pa.string()),
        ("time_cell", pa.string()),  # an untyped time, whose format depends on the whole column
        ("mention_cell", pa.large_string()),  # an untyped list, which is split once all authors are known
        ("unredacted_text", pa.large_string()),  # null unless it differs from `text`
    ]
)
_MIN_REDACTION_ROWS = 10_000
_NAME_COLUMNS = {name: name for name in ("id", "author", "channel", "reply_to")} | {"mention_cell": "mentions"}


@dataclass
class StagedFile:
    """What the second pass needs to know about one file's rows."""

    path: PurePath | None = None
    row_count: int = 0
    has_ids: bool = False
    has_exact_replies: bool = True
    markers: dict[str, set[str]] = field(default_factory=dict)  # by column of delimited text; "" for an empty cell
    certain_authors: set[str] = field(default_factory=set)  # WORD_MARKERS written with an @ or in a typed format
    time_type: pa.DataType = field(default_factory=pa.string)


def stage_batch(table: pa.Table, file: StagedFile) -> pa.Table:
    """Convert a batch with the corpus column names to STAGING_SCHEMA, and update `file`."""
    columns = {
        "id": _replace_blanks(read_names(table, "id")),
        "author": _replace_blanks(strip_at_signs(read_names(table, "author"))),
        "channel": read_names(table, "channel"),
        "reply_to": read_names(table, "reply_to"),
        "private": read_booleans(table, "private"),
        SPLIT_COLUMN: read_values(table, SPLIT_COLUMN),
        **_stage_times(table),
        "text": _read_texts(table),
        **_stage_mentions(table),
    }
    file.row_count += table.num_rows
    file.has_exact_replies = has_exact_strings(table, "reply_to")
    _record_markers(table, columns["author"], file)
    file.time_type = get_column(table, "time").type
    # A batch of JSON records has nulls for a key that none of them has.
    file.has_ids |= "id" in table.column_names and not (is_json(table) and table["id"].null_count == table.num_rows)
    return pa.table(
        [
            columns[each.name].cast(each.type) if each.name in columns else pa.nulls(table.num_rows, each.type)
            for each in STAGING_SCHEMA
        ],
        schema=STAGING_SCHEMA,
    )


def redact_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Redact staged batches. Small ones are merged first, since Arrow compiles the pattern on each call."""
    pending, row_count = list[pa.Table](), 0
    for batch in batches:
        pending.append(batch)
        if (row_count := row_count + batch.num_rows) >= _MIN_REDACTION_ROWS:
            yield _redact_texts(pa.concat_tables(pending))
            pending, row_count = [], 0
    if pending:
        yield _redact_texts(pa.concat_tables(pending))


def _redact_texts(batch: pa.Table) -> pa.Table:
    batch = batch.combine_chunks()
    texts = batch["text"]
    redacted, changed_count = redact_column(texts, fediverse=True)
    if not changed_count:
        return batch
    batch = set_column(batch, "unredacted_text", pc.if_else(pc.equal(texts, redacted), None, texts))
    return set_column(batch, "text", redacted)


def _record_markers(table: pa.Table, authors: pa.ChunkedArray, file: StagedFile) -> None:
    for staged_name, name in _NAME_COLUMNS.items() if is_delimited(table) else ():
        markers = file.markers.setdefault(staged_name, set())
        if name in table.column_names:
            markers |= find_values(pc.utf8_trim_whitespace(table[name]), EMPTY | MARKERS)
    if words := find_values(authors, WORD_MARKERS):
        if is_delimited(table):
            words = find_values(authors.filter(pc.match_substring_regex(table["author"], "[@＠]")), WORD_MARKERS)
        file.certain_authors |= words


def _replace_blanks(names: pa.ChunkedArray) -> pa.ChunkedArray:
    is_blank = pc.utf8_is_space(names)
    return pc.if_else(is_blank, pa.scalar(None, names.type), names) if pc.any(is_blank).as_py() else names


def _stage_times(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    times = get_column(table, "time")
    if pa.types.is_timestamp(times.type) or pa.types.is_date(times.type):
        return {"time": parse_times(times)}
    return {"time_cell": replace_with_null(pc.utf8_trim_whitespace(times.cast(pa.string())), MARKERS)}


def _read_texts(table: pa.Table) -> pa.ChunkedArray:
    texts = read_strings(table, "text", MAX_TEXT_LENGTH).fill_null("")
    if is_delimited(table) and pc.any(is_marker := pc.equal(texts, r"\N")).as_py():  # None may be a whole post
        texts = pc.if_else(is_marker, "", texts)
    return texts


def _stage_mentions(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    if "mentions" not in table.column_names:
        return {}
    column = table["mentions"]
    if not pa.types.is_nested(column.type):
        cells = read_strings(table, "mentions", MAX_TEXT_LENGTH)
        return {"mention_cell": replace_with_null(pc.utf8_trim_whitespace(cells), SYMBOL_MARKERS)}
    if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
        raise MentionError(f"mentions must be a list of handles, not {column.type}")
    lists = column.cast(HANDLE_LIST_TYPE)
    check_length("mentioned handle", pc.list_flatten(lists), MAX_NAME_LENGTH)
    return {"mentions": lists}
