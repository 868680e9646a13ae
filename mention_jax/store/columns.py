"""The numeric columns of a history, as plain arrays that compiled code can read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mention_jax.runtime.arrays import Floats, Ids, Ragged, set_entry

PUBLIC = 0  # the scope of a post that every draft can see


def compute_scopes(authors: Any, channels: Any) -> tuple[Any, Any]:
    """Return the scope of a channel's private posts, and that of an author's private posts without a channel."""
    return 2 * channels, 2 * authors + 1


def compute_post_scopes(authors: Any, channels: Any, is_private: Any) -> Any:
    channel_scopes, author_scopes = compute_scopes(authors, channels)
    return (channel_scopes + author_scopes * (channels == 0)) * is_private


class PostColumns(NamedTuple):
    """A row for each post. A row never changes, and the arrays may have spare capacity at the end."""

    times: Floats  # seconds since 1970
    ordinals: Ids  # order posts of equal time; a replacement inherits that of the row that it replaces
    authors: Ids
    channels: Ids
    scopes: Ids
    digests: NDArray[np.uint32]  # CRC-32 of the post's id
    mentions: Ragged
    words: Ragged

    def append_post(self, row: int, values: Sequence[Any]) -> "PostColumns":
        """Write a value for each field at `row`, which follows the last one."""
        return PostColumns._make(
            column.append_row(row, value) if isinstance(column, Ragged) else set_entry(column, row, value)  # type: ignore[arg-type]
            for column, value in zip(self, values, strict=True)
        )
