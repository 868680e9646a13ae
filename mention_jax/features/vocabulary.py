"""The words that a model has weights for."""

import numpy as np

from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.runtime.jit import compiled
from mention_jax.store.history import History

PADDING = 0


class Vocabulary:
    """Maps the history's word ids to rows of a model's embedding matrix. Row 0 is padding."""

    def __init__(self, words: Ids) -> None:
        self.words = words
        self._rows = np.zeros(words.max(initial=0) + 2, np.int32)  # all higher word ids map to the last entry
        self._rows[words] = np.arange(1, len(words) + 1)

    @classmethod
    def from_frequent_words(cls, history: History, post_count: int, max_size: int) -> "Vocabulary":
        """Select up to `max_size` words that occur at least twice in the first `post_count` posts, by frequency."""
        words = history.columns.words
        counts = np.zeros(len(history.words), np.int64)
        np.add.at(counts, words.values[: words.offsets[post_count]], 1)  # bincount would copy every word to 64 bits
        most_frequent = np.argsort(-counts, kind="stable")[:max_size]
        return cls(most_frequent[counts[most_frequent] >= 2].astype(np.int32))

    def __len__(self) -> int:
        return len(self.words) + 1

    def get_rows(self, words: Ids) -> Ids:
        """Return the row of each word, or PADDING for an out-of-vocabulary word."""
        return self._rows.take(words, mode="clip")

    def encode(self, posts: Ragged, length: int) -> Ids:
        """Return [posts, length]: the rows of each post's first in-vocabulary words, then PADDING."""
        return _encode_posts(self._rows, posts, length)


@compiled
def _encode_posts(rows_by_word: Ids, posts: Ragged, length: int) -> Ids:
    encoded = np.zeros((len(posts.offsets) - 1, length), np.int32)
    for post in range(len(encoded)):
        count = 0
        for position in range(posts.offsets[post], posts.offsets[post + 1]):
            encoded[post, count] = rows_by_word[min(posts.values[position], len(rows_by_word) - 1)]
            count += encoded[post, count] != PADDING
            if count == length:
                break
    return encoded
