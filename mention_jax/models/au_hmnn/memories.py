"""AU-HMNN's memories: a sample of each user's posts, kept on the devices as token ids."""

from concurrent.futures import Future, wait
from functools import partial
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Int

from mention_jax.features.vocabulary import PADDING, Vocabulary
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.ops.batching import pad_rows
from mention_jax.ops.devices import get_sharding, replicate_tree
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.runtime.jit import compiled
from mention_jax.store.context import NO_CUTOFF, NO_ROW, PUBLIC_CONTEXT, Contexts, QueryContext, get_context
from mention_jax.store.history import History
from mention_jax.store.postings import BY_AUTHOR, PostIndex, get_rows

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_MIN_CAPACITY = 4_096
_UPDATE_ROWS = 64  # in one scatter


class UserPostSampler:
    """A seeded sample of each user's posts that does not depend on the order in which they arrived.

    `selection` is the setting `memories`. "random" takes the lowest hashes of post ids, and "without_mentions" puts
    posts that mention no one first, because they are never queries. Both put the posts after `pinned_time` last.
    "newest" takes the last posts before the draft.
    """

    def __init__(
        self,
        history: History,
        vocabulary: Vocabulary,
        shape: tuple[int, int],
        seed: int,
        selection: str = "without_mentions",
        pinned_time: float = np.inf,
    ) -> None:
        self.history, self.shape, self._vocabulary = history, shape, vocabulary
        self.takes_newest, self._defers_queries = selection == "newest", selection == "without_mentions"
        self._salt, self._pinned_time = np.random.default_rng(seed).integers(2**63, dtype=np.uint64), pinned_time

    @classmethod
    def from_settings(
        cls, history: History, vocabulary: Vocabulary, settings: MemoryNetworkSettings, pinned_time: float = np.inf
    ) -> Self:
        shape = (settings.memory_posts, settings.post_words)
        return cls(history, vocabulary, shape, settings.seed, settings.memories, pinned_time)

    def sample_rows(self, users: np.ndarray, context: QueryContext = PUBLIC_CONTEXT) -> Ids:
        """Return [users, posts]: the rows that fill each user's memory as `context` sees it, then NO_ROW."""
        index, users = self.history.index, users.astype(np.int32)
        order = self._salt, self._pinned_time, self._defers_queries, self.takes_newest
        return _sample_rows(index, context, users, self.shape[0], *order)

    def encode_rows(self, rows: Ids) -> Ids:
        """Return [users, posts, words]: rows of the vocabulary, for the result of `sample_rows`."""
        words, is_filled = np.full((*rows.shape, self.shape[1]), PADDING, np.int32), rows != NO_ROW
        words[is_filled] = self._vocabulary.encode(self.history.columns.words.take(rows[is_filled]), self.shape[1])
        return words


@compiled
def _sample_rows(
    post_index: PostIndex,
    context: QueryContext,
    users: Ids,
    post_count: int,
    salt: np.uint64,
    pinned_time: float,
    defers_queries: bool,
    takes_newest: bool,
) -> Ids:
    post_columns = post_index.columns
    sampled, priorities = np.full((len(users), post_count), NO_ROW, np.int32), np.empty(post_count, np.uint64)
    word_offsets, mention_offsets = post_columns.words.offsets, post_columns.mentions.offsets
    digests = post_columns.digests
    cutoff_row = min(context.visible_row_count, context.time_cutoff_row if takes_newest else NO_CUTOFF)
    for index, user in enumerate(users):
        count = 0
        for age, row in enumerate(get_rows(post_index, context, BY_AUTHOR, user, cutoff_row, NO_CUTOFF)[::-1]):
            if takes_newest and count == post_count:
                break
            if word_offsets[row] == word_offsets[row + 1]:
                continue
            digest = (np.uint64(digests[row]) ^ salt) * _HASH_MULTIPLIER
            digest = (digest ^ (digest >> np.uint64(32))) * _HASH_MULTIPLIER
            is_query = defers_queries and mention_offsets[row] < mention_offsets[row + 1]
            tier = np.uint64(2 * (post_columns.times[row] > pinned_time) + is_query)
            priority = np.uint64(age) if takes_newest else (digest >> np.uint64(2)) | (tier << np.uint64(62))
            slot = count
            while slot > 0 and priority <= priorities[slot - 1]:  # of equal hashes, the older post comes first
                if slot < post_count:
                    sampled[index, slot], priorities[slot] = sampled[index, slot - 1], priorities[slot - 1]
                slot -= 1
            if slot < post_count:
                sampled[index, slot], priorities[slot] = row, priority
            count = min(count + 1, post_count)
    return sampled


class MemoryTable:
    """[users, posts, words] of public posts, on each local device. Row 0 is the unknown user's empty memory.

    The table has spare capacity for new users, since kernels are recompiled when its shape changes.
    """

    def __init__(self, sampler: UserPostSampler) -> None:
        self._sampler, self._synced_count = sampler, 0
        self._words: jax.Array | None = None
        self._readers: list[Future[object]] = []

    def get_words(self) -> jax.Array:
        """Return the table, after updating the users whose posts have changed since the last call."""
        history = self._sampler.history
        if self._words is None or len(history.users) > len(self._words):
            self._words = _upload_table(self._encode_users(np.arange(len(history.users))))
            self._update_users(np.zeros(1, np.int32))  # compiles the scatter now, and not at the first new post
        elif self._synced_count < len(history.changed_authors):
            wait(self._readers)  # the scatter donates the table
            self._update_users(np.unique(np.array(history.changed_authors[self._synced_count :], np.int32)))
        self._synced_count = len(history.changed_authors)
        return self._words

    def add_readers(self, futures: list[Future]) -> None:
        """Delay the next update until these calls, which may not be dispatched yet, are done."""
        self._readers = [future for future in self._readers if not future.done()] + futures

    def _update_users(self, dirty_users: Ids) -> None:
        for start in range(0, len(dirty_users), _UPDATE_ROWS):
            users = pad_rows(dirty_users[start : start + _UPDATE_ROWS], _UPDATE_ROWS)
            self._words = _scatter_rows(self._words, *replicate_tree((users, self._encode_users(users))))

    def _encode_users(self, users: np.ndarray) -> Ids:
        return self._sampler.encode_rows(self._sampler.sample_rows(users))


def build_snapshot_table(
    sampler: UserPostSampler, contexts: Contexts, candidates: Ragged
) -> tuple[jax.Array, Ids, Ragged]:
    """Return a table of the memories visible to queries with cutoffs or private scopes, and their rows in it.

    The rows are those of each query's author, whose memory omits the query itself, and of its candidates.
    """
    by_query = [
        sampler.sample_rows(np.append(author, candidates.get_row(query)), get_context(contexts, query))
        for query, author in enumerate(contexts.authors)
    ]
    author_rows, candidate_rows = (
        np.array([rows[0] for rows in by_query]),
        np.concatenate([rows[1:] for rows in by_query]),
    )
    author_rows[author_rows == contexts.query_rows[:, None]] = NO_ROW
    unique_rows, indices = np.unique(np.concatenate([author_rows, candidate_rows]), axis=0, return_inverse=True)
    authors, users = np.split(indices.astype(np.int32), [len(author_rows)])
    return _upload_table(sampler.encode_rows(unique_rows)), authors, Ragged(candidates.offsets, users)


def _upload_table(words: Ids) -> jax.Array:
    capacity = max(_MIN_CAPACITY, 1 << (len(words) * 5 // 4).bit_length())
    return jax.device_put(pad_rows(words, capacity), get_sharding())


@partial(jax.jit, donate_argnums=0)
def _scatter_rows(
    table: Int[Array, "users posts words"], users: Int[Array, " rows"], words: Int[Array, "rows posts words"]
) -> Int[Array, "users posts words"]:
    return table.at[users].set(words, mode="promise_in_bounds")
