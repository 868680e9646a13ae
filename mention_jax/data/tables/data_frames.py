"""Read a corpus from a table in memory: Arrow, pandas, Polars or a dict of columns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from mention_jax.data.corpus import Corpus
from mention_jax.data.spec import Spec
from mention_jax.data.tables.cells import replace_view_dictionaries
from mention_jax.data.tables.columns import normalize_column_name
from mention_jax.data.tables.draft_table import convert_column
from mention_jax.data.tables.posts import build_corpus
from mention_jax.errors import MentionError

_SOURCE = "data frame"


def is_data_frame(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "__arrow_c_stream__")


def read_data_frame(frame: Any, spec: Spec) -> Corpus:
    """Convert only the columns that `spec` selects, so that the others may hold anything."""
    if spec.format or spec.public_channels:
        raise MentionError(f"format and public_channels are for files, not for a {_SOURCE}")
    try:
        if not hasattr(frame, "items"):
            table = pa.table(frame)
            columns = list(zip(table.column_names, table.columns, strict=True))
        else:
            columns = [*frame.items(), *_get_index_columns(frame)]
        names = [normalize_column_name(str(name)) for name, _ in columns]
        selected = {name: columns[names.index(name)][1] for name in spec.build_column_selection().select_names(names)}
        arrays = {
            name: _convert_values(frame_name, selected[frame_name])
            for name, frame_name in spec.get_column_mapping().items()
            if frame_name in selected
        }
        return build_corpus(pa.table(arrays), _SOURCE, spec)
    except (ValueError, TypeError, pa.ArrowException) as error:  # MentionError is a ValueError
        raise MentionError(f"{_SOURCE}: {error}") from None


def _get_index_columns(frame: Any) -> list[tuple[Any, Any]]:
    """Return the named levels of a pandas index, since `set_index("id")` moves a column there."""
    names = [] if isinstance(frame, Mapping) else frame.index.names
    return [(name, frame.index.get_level_values(name)) for name in names if name is not None and name not in frame]


def _convert_values(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return replace_view_dictionaries(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise MentionError(f"the column {name} must be a sequence, not {type(values).__name__}")
    return convert_column(name, partial(pa.array, from_pandas=True), values, 1)
