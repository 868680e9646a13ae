"""The observed cells of CMPMF's users-by-messages matrix, and their layout in strips, with one shard per device."""

from typing import NamedTuple

import jax
import numpy as np

from mention_jax.models.topics import TopicModel, compute_relevance
from mention_jax.ops.cmpmf import CELL_PADDING, Entries, Strips
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.split import Split

_CHUNK_SIZE = 65_536
_MAX_WIDTH = 32
_OVERFLOW_COST = 10  # of scattering a strip's sum, in units of the cost of one cell


class Cells(NamedTuple):
    """Coordinate-format cells, sorted by message. The dense matrix is never built."""

    users: Ids
    messages: Ids  # positions in the split's training queries
    labels: Floats  # R
    relevance: Floats  # W
    affinity: Floats  # S

    @classmethod
    def from_split(
        cls, split: Split, topics: TopicModel, negative_count: int, seed: int, counts_own_message: bool = False
    ) -> "Cells":
        """Return a cell for every mention, and for each up to `negative_count` users whom the message omits.

        Eq. 6 as published counts a cell's own message, which leaks its label where there are negatives.
        """
        post_columns, user_count = split.history.columns, split.history.count_public_users(split.visible_row_count)
        authors = post_columns.authors[split.train].astype(np.int64)
        messages, users = post_columns.mentions.get_pairs(split.train)
        edges, edge_counts = np.unique(authors[messages] * user_count + users, return_counts=True)
        mentions = messages.astype(np.int64) * user_count + users

        # Half of the negatives are sampled from the author's mention edges, and half from all edges.
        rng, negative_messages = np.random.default_rng(seed), np.repeat(messages, negative_count).astype(np.int64)
        start, end = (np.searchsorted(edges, (authors[negative_messages] + step) * user_count) for step in (0, 1))
        is_from_author = rng.random(len(negative_messages)) < 0.5
        sampled_users = (
            edges[rng.integers(np.where(is_from_author, start, 0), np.where(is_from_author, end, len(edges)))]
            % user_count
        )
        cells = np.union1d(
            mentions, (negative_messages * user_count + sampled_users)[sampled_users != authors[negative_messages]]
        )
        messages, users = (part.astype(np.int32) for part in np.divmod(cells, user_count))
        labels = np.isin(cells, mentions, assume_unique=True).astype(np.float32)

        pairs = authors[messages] * user_count + users
        position = np.minimum(np.searchsorted(edges, pairs), len(edges) - 1)
        omitted_count = int(not counts_own_message)
        query_counts = np.maximum(np.bincount(authors)[authors[messages]] - omitted_count, 1)
        affinity = (edge_counts[position] * (edges[position] == pairs) - omitted_count * labels) / query_counts

        user_topics = topics.get_user_topics(np.arange(user_count, dtype=np.int32), split.public_context)
        message_topics = topics.get_post_topics(split.train)
        chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, len(cells), _CHUNK_SIZE)]
        relevances = np.concatenate(
            [compute_relevance(user_topics[users[part]], message_topics[messages[part]], 4_096) for part in chunks]
        )
        return cls(users, messages, labels, relevances, affinity.astype(np.float32))


def build_entries(
    users: Ids, messages: Ids, values: tuple[Floats, Floats, Floats], shape: tuple[int, int], device_count: int
) -> Entries:
    """Return entries with a leading axis of devices.

    Args:
        users, messages: Each cell's rows of U and V. A message's cells are adjacent, so each device gets some.
        values: Each cell's label, multiplier and offset.
        shape: The numbers of rows of U and V.
    """
    shards = [slice(device, None, device_count) for device in range(device_count)]
    by_message = _assign_strips([(messages[shard], users[shard]) for shard in shards], shape[1])
    by_user = _assign_strips([(users[shard], messages[shard]) for shard in shards], shape[0])
    parts = []
    for shard, (message_strips, message_cells), (user_strips, user_cells) in zip(
        shards, by_message, by_user, strict=True
    ):
        columns = (
            _fill_strips(message_strips.columns.shape, message_cells, column[shard], padding)
            for column, padding in zip(values, CELL_PADDING, strict=True)
        )
        last_cell = message_strips.columns.size - 1
        positions = _fill_strips(user_strips.columns.shape, user_cells, message_cells.astype(np.int32), last_cell)
        parts.append(Entries._make((message_strips, *columns, user_strips, positions)))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


def _assign_strips(shards: list[tuple[Ids, Ids]], row_count: int) -> list[tuple[Strips, np.ndarray]]:
    """Return equally shaped strips, and each cell's flat index in them, from each shard's (rows, columns)."""
    counts = np.array([np.bincount(rows, minlength=row_count) for rows, _ in shards])

    def count_overflow(width: int) -> np.ndarray:
        return np.maximum(counts - 1, 0) // width

    def estimate_cost(width: int) -> int:
        return width * row_count + (width + _OVERFLOW_COST) * count_overflow(width).sum(1).max()

    width = min(range(1, _MAX_WIDTH + 1), key=estimate_cost)
    strip_count = row_count + count_overflow(width).sum(1).max() + 1  # the last strip is always padding
    assignments = []
    for (rows, columns), row_lengths, overflow in zip(shards, counts, count_overflow(width), strict=True):
        ranks = np.empty(len(rows), np.int64)
        ranks[np.lexsort((columns, rows))] = np.arange(len(rows))
        strip_ranks, offsets = np.divmod(ranks - (row_lengths.cumsum() - row_lengths)[rows], width)
        strips = np.where(strip_ranks, row_count + (overflow.cumsum() - overflow)[rows] + strip_ranks - 1, rows)
        positions, strip_rows = strips * width + offsets, np.zeros(strip_count, np.int32)
        strip_rows[:row_count], strip_rows[strips] = np.arange(row_count), rows
        assignments.append(
            (Strips._make((strip_rows, _fill_strips((strip_count, width), positions, columns, 0))), positions)
        )
    return assignments


def _fill_strips(shape: tuple[int, ...], positions: np.ndarray, values: np.ndarray, padding: float) -> np.ndarray:
    strips = np.full(shape, padding, values.dtype)
    strips.ravel()[positions] = values
    return strips
