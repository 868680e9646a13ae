"""Training batches for the memory networks: tiles of drafts by one author that share a sampled candidate list."""

from typing import Any, NamedTuple

import numpy as np

from mention_jax.features.vocabulary import PADDING, Vocabulary
from mention_jax.models.au_hmnn.memories import UserPostSampler
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.retrieval.rankings import find_top_k
from mention_jax.runtime.arrays import Floats, Ids, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.context import NO_ROW, PUBLIC_CONTEXT
from mention_jax.store.split import Split
from mention_jax.training.task import Batch, Epoch

_MAX_DRAFTS = 8
_MAX_HALVINGS = 60  # of a sampling rate, which must not underflow to 0
_TILE_COST = 3  # of gathering a tile's memories, in units of the cost of one draft
_POPULARITY_FRACTION = 0.5  # of negatives, where retrieval also returns users whom the author has never mentioned


class Tiles(NamedTuple):
    """NumPy arrays on the host and JAX arrays in a step. Each has the tile as its first axis, before those named."""

    drafts: Any  # [drafts, words]
    memories: Any  # [1 + candidates, posts, words]: the author's first
    labels: Any  # [drafts, candidates]
    inclusion: Any  # [candidates]
    weight: Any  # of each draft's loss in the batch
    key: Any  # [2]: dropout's key, which belongs to the tile so that sharding changes nothing


TABLE_INPUTS = {"A": "drafts", "B": "memories", "C": "memories"}


class _Distributions(NamedTuple):
    """The distributions from which a tile's candidates are sampled."""

    authors: Ids  # by row of the history
    mentions: Ragged  # by row of the history
    author_mentions: Ragged  # by author: the users whom their training queries mention
    target_probabilities: np.ndarray  # by entry of `author_mentions`: of being a random query's sampled target
    popularity_weights: Floats  # by user; they sum to the fraction of negatives sampled by popularity
    author_fraction: float  # of negatives, sampled from `author_mentions`


class TileSampler:
    """A tile depends only on the seed, the epoch and its index, so any host can build any part of a batch."""

    def __init__(self, split: Split, vocabulary: Vocabulary, settings: MemoryNetworkSettings) -> None:
        history, post_columns = split.history, split.history.columns
        self._columns, self._vocabulary, self._settings, self._train_rows = (
            post_columns,
            vocabulary,
            settings,
            split.train,
        )
        self._post_sampler = sampler = UserPostSampler.from_settings(history, vocabulary, settings)
        self._memory_rows = sampler.sample_rows(
            np.arange(history.count_public_users(split.visible_row_count)), split.public_context
        )
        self._memory_words = sampler.encode_rows(self._memory_rows)
        self._sampling_rates = _compute_sampling_rates(
            len(split.train), settings.half_life * (split.protocol == "live")
        )
        query_counts = np.bincount(post_columns.authors[split.train], self._sampling_rates, len(self._memory_rows))
        # The newest posts differ from draft to draft, so such drafts cannot share a tile.
        max_drafts = 1 if sampler.takes_newest else min(_MAX_DRAFTS, settings.batch_size, settings.list_size // 2)
        sizes = [size for size in range(1, max_drafts + 1) if settings.batch_size % size == 0]
        self._draft_count = min(
            sizes, key=lambda size: np.ceil(query_counts.round() / size).sum() * (_TILE_COST + size)
        )
        is_mixed = settings.negative_users == "mixed" and split.protocol == "live"
        self._distributions = _compute_distributions(
            split, self._sampling_rates, query_counts, _POPULARITY_FRACTION * is_mixed
        )

    def build_epoch(self, epoch_index: int) -> Epoch:
        rng = np.random.default_rng((self._settings.seed, epoch_index))
        tile_rows = rng.permutation(self._group_queries(rng))
        seeds = rng.integers(2**32, size=(len(tile_rows), 3), dtype=np.uint32)
        tiles_per_step = self._settings.batch_size // self._draft_count

        def build_batch(step: int, entries: np.ndarray) -> Batch:
            rows, step_seeds = (array[step * tiles_per_step :][:tiles_per_step] for array in (tile_rows, seeds))
            entries = entries[entries < len(rows)]
            return Batch(self._build_tiles(rows[entries], step_seeds[entries]), int((rows != NO_ROW).sum()))

        return Epoch(-(-len(tile_rows) // tiles_per_step), tiles_per_step, build_batch)

    def _sample_queries(self, rng: np.random.Generator) -> Ids:
        """Return an epoch's queries by systematic sampling, so each one's count is within 1 of its rate."""
        points = np.arange(len(self._train_rows)) + rng.random()
        return self._train_rows[self._sampling_rates.cumsum()[:-1].searchsorted(points, "right")]

    def _group_queries(self, rng: np.random.Generator) -> Ids:
        """Return [tiles, drafts]: each author's queries in random order, spread evenly over the fewest tiles."""
        rows = rng.permutation(self._sample_queries(rng))
        rows = rows[np.argsort(self._columns.authors[rows], kind="stable")]
        authors = self._columns.authors[rows]
        counts = np.bincount(authors)
        tile_counts = -(-counts // self._draft_count)
        slots, tiles = np.divmod(np.arange(len(rows)) - (counts.cumsum() - counts)[authors], tile_counts[authors])
        tile_rows = np.full((tile_counts.sum(), self._draft_count), NO_ROW, np.int32)
        tile_rows[(tile_counts.cumsum() - tile_counts)[authors] + tiles, slots] = rows
        return tile_rows

    def _build_tiles(self, rows: Ids, seeds: np.ndarray) -> Tiles:
        settings, is_valid = self._settings, rows != NO_ROW
        users, labels, inclusion = _sample_candidates(self._distributions, rows, seeds[:, 0].copy(), settings.list_size)
        drafts = np.full((*rows.shape, settings.post_words), PADDING, np.int32)
        drafts[is_valid] = self._vocabulary.encode(self._columns.words.take(rows[is_valid]), settings.post_words)
        weights = np.full(len(rows), 1 / settings.batch_size, np.float32)
        return Tiles(drafts, self._build_memories(users, rows), labels, inclusion, weights, seeds[:, 1:])

    def _build_memories(self, users: Ids, rows: Ids) -> Ids:
        """Return [tiles, users, posts, words], without the tile's own queries, which are `rows`."""
        memories, sampler = self._memory_words[users], self._post_sampler
        if sampler.takes_newest:
            for tile, row in enumerate(rows[:, 0].tolist()):
                context = PUBLIC_CONTEXT._replace(time_cutoff_row=row)
                memories[tile] = sampler.encode_rows(sampler.sample_rows(users[tile], context))
        else:
            memories[:, 0][(self._memory_rows[users[:, 0], :, None] == rows[:, None]).any(2)] = PADDING
        return memories


def _compute_sampling_rates(query_count: int, half_life: float) -> np.ndarray:
    """Return each query's expected count in an epoch, oldest first. They average 1."""
    ages = np.arange(query_count)[::-1] / query_count
    rates = 0.5 ** (np.minimum(ages, _MAX_HALVINGS * half_life) / (half_life or 1))
    return rates / rates.mean()


def _compute_distributions(
    split: Split, sampling_rates: np.ndarray, query_counts: np.ndarray, popularity_fraction: float
) -> _Distributions:
    post_columns, user_count = split.history.columns, len(query_counts)
    queries, mentioned = post_columns.mentions.get_pairs(split.train)
    authors = post_columns.authors[split.train][queries].astype(np.int64)
    pairs, pair_indices = np.unique(authors * user_count + mentioned, return_inverse=True)
    probabilities = np.bincount(
        pair_indices,
        sampling_rates[queries] / post_columns.mentions.get_lengths(split.train)[queries] / query_counts[authors],
    )
    author_mentions = Ragged(
        np.searchsorted(pairs, np.arange(user_count + 1) * user_count), (pairs % user_count).astype(np.int32)
    )
    popularity = np.r_[0, np.sqrt(np.bincount(mentioned, minlength=user_count)[1:] + 1)]
    return _Distributions(
        post_columns.authors,
        post_columns.mentions,
        author_mentions,
        probabilities,
        popularity_fraction * popularity / popularity.sum(),
        1 - popularity_fraction,
    )


@compiled
def _sample_candidates(
    distributions: _Distributions, tile_rows: Ids, seeds: np.ndarray, list_size: int
) -> tuple[Ids, np.ndarray, Floats]:
    """Sample one target of each draft, then negatives by priority sampling.

    Returns each tile's author and candidates, the drafts' labels, and each candidate's inclusion probability.
    """
    users = np.zeros((len(tile_rows), 1 + list_size), np.int32)
    labels = np.zeros((len(tile_rows), tile_rows.shape[1], list_size), np.bool_)
    inclusion = np.zeros((len(tile_rows), list_size), np.float32)
    for tile in range(len(tile_rows)):
        np.random.seed(seeds[tile])  # Numba's generator for this thread, and not NumPy's
        author, candidates = distributions.authors[tile_rows[tile, 0]], users[tile, 1:]
        rates, target_probabilities = (
            distributions.popularity_weights.copy(),
            np.zeros(len(distributions.popularity_weights)),
        )
        start, end = distributions.author_mentions.offsets[author], distributions.author_mentions.offsets[author + 1]
        for position in range(start, end):
            rates[distributions.author_mentions.values[position]] += distributions.author_fraction / (end - start)
            target_probabilities[distributions.author_mentions.values[position]] = distributions.target_probabilities[
                position
            ]
        users[tile, 0], rates[author] = author, 0
        priorities = np.full(len(rates), -np.inf)  # each user's negated exponential variate
        for user, rate in enumerate(rates):
            if rate > 0:
                priorities[user] = -np.random.exponential(1 / rate)
        draft_count = 0
        for row in tile_rows[tile]:
            if row != NO_ROW:
                targets = get_row(distributions.mentions, row)
                priorities[targets[np.random.randint(len(targets))]] = 1  # above every sampled priority
                draft_count += 1
        top_users = find_top_k(priorities, list_size + 1)
        threshold = -priorities[top_users[list_size]] if len(top_users) > list_size else np.inf
        for index, user in enumerate(top_users[:list_size]):
            non_target_probability = max(1 - target_probabilities[user], 0) ** (draft_count - 1)
            candidates[index], inclusion[tile, index] = (
                user,
                1 - np.exp(-rates[user] * threshold) * non_target_probability,
            )
            for draft in range(draft_count):
                for target in get_row(distributions.mentions, tile_rows[tile, draft]):
                    labels[tile, draft, index] |= target == user
    return users, labels, inclusion
