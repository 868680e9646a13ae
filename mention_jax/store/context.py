"""The context of one query, as compiled code reads it from a `QueryBatch`."""

from typing import NamedTuple

import numpy as np

from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.runtime.jit import compiled

NO_ROW = -1
NO_CUTOFF = int(np.iinfo(np.int32).max)


class QueryContext(NamedTuple):
    """A query's author, channel and time, and the rows of the history that it may read."""

    author: int
    channel: int
    time: float
    parent_row: int = NO_ROW  # the post replied to
    time_cutoff_row: int = NO_CUTOFF  # rows below this were written before the draft
    visible_row_count: int = NO_CUTOFF  # may be counted; above `time_cutoff_row` only under the paper protocol
    query_row: int = NO_ROW  # the draft's own row, which is never counted
    channel_scope: int = 0  # the private scopes that the query can see, or PUBLIC
    author_scope: int = 0


PUBLIC_CONTEXT = QueryContext(0, 0, 0.0)


class Contexts(NamedTuple):
    """A column for each field of `QueryContext`."""

    authors: Ids
    channels: Ids
    times: Floats
    parent_rows: Ids
    time_cutoff_rows: Ids
    visible_row_counts: Ids
    query_rows: Ids
    channel_scopes: Ids
    author_scopes: Ids


@compiled
def get_context(contexts: Contexts, index: int) -> QueryContext:
    """Widen the integers to those of Python, so that compiled functions have one signature for both callers."""
    return QueryContext(
        np.int64(contexts.authors[index]),  # type: ignore[arg-type]
        np.int64(contexts.channels[index]),  # type: ignore[arg-type]
        contexts.times[index],
        np.int64(contexts.parent_rows[index]),  # type: ignore[arg-type]
        np.int64(contexts.time_cutoff_rows[index]),  # type: ignore[arg-type]
        np.int64(contexts.visible_row_counts[index]),  # type: ignore[arg-type]
        np.int64(contexts.query_rows[index]),  # type: ignore[arg-type]
        np.int64(contexts.channel_scopes[index]),  # type: ignore[arg-type]
        np.int64(contexts.author_scopes[index]),  # type: ignore[arg-type]
    )
