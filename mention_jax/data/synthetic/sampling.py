"""What the generator shares with the writers of texts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

IntArray = NDArray[np.int64]


class Conversations(NamedTuple):
    """Posts without their texts, with a row for each. A conversation's posts are consecutive."""

    is_first: NDArray[np.bool_]
    is_reply: NDArray[np.bool_]
    topics: IntArray
    authors: IntArray
    mentions: pa.ListArray  # of user indices


def sample_zipf(rng: np.random.Generator, size: int, count: int) -> IntArray:
    """Return `count` ranks below `size`, with probabilities close to 1 / (rank + 1)."""
    return np.exp(rng.uniform(0, np.log(size + 1), count)).astype(np.int64) - 1
