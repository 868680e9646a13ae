"""The corpus: the table of posts that every reader produces, with user profiles and read statistics."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mention_jax.data.directory import Directory, Profile
from mention_jax.data.large_tables import BATCH_ROWS, take_rows
from mention_jax.errors import MentionError
from mention_jax.runtime.mapped_tables import iterate_chunks, release_pages
from mention_jax.types import Post

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "author": pa.string(),
        "time": pa.timestamp("us", "UTC"),
        "text": pa.large_string(),
        "mentions": pa.list_(pa.string()),
        "channel": pa.string(),
        "reply_to": pa.string(),
        "private": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Corpus:
    """Posts in time order, with unique ids. `mentions` never contains the author or a duplicate."""

    posts: pa.Table
    source: str
    directory: Directory = field(default_factory=Directory)
    skipped: Mapping[str, int] = field(default_factory=dict)  # record count by reason
    skipped_mentions: Mapping[str, int] = field(default_factory=dict)
    formats: Mapping[str, int] = field(default_factory=dict)  # file count by format
    unread_files: Sequence[str] = ()
    redacted: int = 0  # number of posts with a redacted e-mail address or access token

    @property
    def profiles(self) -> Mapping[str, Profile]:
        return self.directory.profiles

    def __len__(self) -> int:
        return self.posts.num_rows

    def __iter__(self) -> Iterator[Post]:
        for chunk in iterate_chunks(self.posts.select(SCHEMA.names), BATCH_ROWS):
            yield from (Post(**row) for row in chunk.to_pylist())

    def __repr__(self) -> str:
        return f"Corpus({self.source!r}, {len(self):,} posts)"

    def get_query_rows(self) -> NDArray[np.intp]:
        """Return the row indices of the posts that have at least one mention."""
        mention_counts = pc.list_value_length(self.posts["mentions"]).to_numpy()
        release_pages()
        return np.flatnonzero(mention_counts)

    def take(self, rows: Iterable[int]) -> "Corpus":
        """Return the corpus of the posts at `rows`, in time order."""
        indices = np.sort(_convert_rows(rows, len(self)))
        is_first = np.diff(indices, prepend=-1) > 0
        return replace(self, posts=take_rows(self.posts, indices[is_first]))


def _convert_rows(rows: Iterable[int], row_count: int) -> NDArray[np.intp]:
    with suppress(TypeError, ValueError):
        indices = rows if isinstance(rows, np.ndarray) else np.array(list(rows))
        is_integer_vector = indices.ndim == 1 and (indices.dtype.kind in "iu" or not len(indices))
        if is_integer_vector and np.all((indices >= 0) & (indices < row_count)):
            return indices.astype(np.intp, copy=False)
    raise MentionError(f"rows must be integers from 0 to {row_count - 1}; got {reprlib.repr(rows)}")
