"""Splits a batch of drafts into calls of AU-HMNN's scoring kernels, dispatches them, and merges their results."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from mention_jax.models.au_hmnn.network import MemoryNetwork
from mention_jax.models.au_hmnn.scoring_kernels import (
    SEGMENT_SIZE,
    TOP_COUNT,
    compile_block_scorer,
    compile_tile_scorer,
)
from mention_jax.ops.batching import pad_rows
from mention_jax.ops.devices import BackendConfig, BlockConfig, shard_leading_axis
from mention_jax.ops.pair_blocks import Workspace, plan_blocks
from mention_jax.retrieval.rankings import Rankings, select_top_k
from mention_jax.runtime.arrays import NO_IDS, Ids, Offsets, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.runtime.threads import get_thread_count, get_thread_pool
from mention_jax.training.task import Params

# A pool shared by all models, by config and dimension. It grows to the peak number of concurrent calls.
_idle_workspaces = defaultdict[tuple[BlockConfig, int], list[Workspace]](list)


class ScoringInputs(NamedTuple):
    memories: jax.Array  # [memories, posts, words]
    drafts: Ids  # [queries, words]
    authors: Ids  # by query: a row of `memories`
    candidates: Ragged  # by query: rows of `memories`


class _Segments(NamedTuple):
    """Each query's candidates, split into segments of a bounded length."""

    queries: Offsets  # by segment
    candidates: Ragged  # by segment


class Scorer:
    def __init__(self, network: MemoryNetwork, params: Params, precision: str, config: BackendConfig) -> None:
        self._network, self._params, self._precision, self._config = network, params, precision, config
        self._first_device_params = jax.tree.map(_get_first_replica, params)
        self._score_tile = compile_tile_scorer(network, precision, config.tile_candidates)
        self._warm_shapes: set[tuple[int, ...]] = set()

    def warm_up(self, memories: jax.Array) -> None:
        """Compile the kernels of every size for this table's shape."""
        if memories.shape not in self._warm_shapes:
            inputs = ScoringInputs(memories, np.zeros((1, memories.shape[2]), np.int32), NO_IDS, Ragged.create_empty(0))
            run = partial(self._run_blocks, inputs, _Segments(np.zeros(0, np.int64), inputs.candidates), 1, [])
            list(get_thread_pool().map(run, self._config.block_configs))
            tiles = np.zeros((1, memories.shape[2] + 2 + self._config.tile_candidates), np.int32)
            self._run_tiles(_get_first_replica(memories), tiles)
            self._warm_shapes.add(memories.shape)

    def submit(self, inputs: ScoringInputs, users: Ids, k: int) -> tuple[list[Future], Callable[[], Rankings]]:
        """Return the pending calls, and a function that waits for them. `users` has each candidate's user id."""
        pool, tile_size = get_thread_pool(), self._config.tile_candidates
        if len(inputs.drafts) > 1:
            self.warm_up(inputs.memories)
        if self._prefers_tiles(inputs):
            segments = _split_segments(inputs.candidates, tile_size)
            order = np.arange(len(segments.queries))
            tiles = _pack_tiles(inputs.drafts, inputs.authors, segments, tile_size)
            run = partial(self._run_tiles, _get_first_replica(inputs.memories))
            step = max(-(-len(tiles) // get_thread_count()) if self._config.splits_across_threads else len(tiles), 1)
            futures = [pool.submit(run, tiles[start : start + step]) for start in range(step, len(tiles), step)]
            local_results = run(tiles[:step])  # the calling thread runs one part, which saves a hand-off
        else:
            segments = _split_segments(inputs.candidates, SEGMENT_SIZE)
            order = np.argsort(inputs.authors[segments.queries], kind="stable")
            calls = self._split_calls(segments, order)
            futures, local_results = [pool.submit(self._run_blocks, inputs, segments, k, *call) for call in calls], []

        def wait_for_rankings() -> Rankings:
            results = local_results + [packed for future in futures for packed in future.result()]
            packed = np.concatenate(results) if results else np.zeros((0, 2, 0), np.int32)
            return _merge_results(packed, order, segments, users, len(inputs.drafts), k)

        return futures, wait_for_rankings

    def _prefers_tiles(self, inputs: ScoringInputs) -> bool:
        """Return whether to use tiles. A block gathers its memory once per hop, which needs many pairs per memory."""
        config, users = self._config, inputs.candidates.values
        if len(inputs.drafts) == 1 or max(len(inputs.drafts), len(users) / config.tile_candidates) <= config.max_tiles:
            return True
        return len(users) < config.min_pairs_per_candidate * int(np.count_nonzero(np.bincount(users)))

    def _split_calls(self, segments: _Segments, order: Offsets) -> list[tuple[list[Offsets], BlockConfig]]:
        """Return each call's segments by device. Parts are as large as possible, since each part rereads memories."""
        device_count, largest_config = jax.local_device_count(), self._config.block_configs[-1]
        lengths = np.diff(segments.candidates.offsets)[order]
        # A minimum cost per segment keeps a part's drafts within `draft_capacity`.
        costs = np.maximum(lengths, largest_config.pair_capacity // largest_config.draft_capacity).cumsum()
        worker_count = max(device_count, get_thread_count() if self._config.splits_across_threads else 1)
        total = int(costs.max(initial=0))
        part_count = -(-total // (largest_config.pair_capacity - SEGMENT_SIZE) // worker_count) * worker_count
        ends = np.searchsorted(costs, np.arange(part_count + 1) * total // max(part_count, 1), "right")
        parts = [order[start:end] for start, end in pairwise(ends)]
        part_cost = total / max(part_count, 1) + SEGMENT_SIZE
        config = next(candidate for candidate in self._config.block_configs if part_cost <= candidate.pair_capacity)
        return [(parts[start : start + device_count], config) for start in range(0, part_count, device_count)]

    def _run_tiles(self, memories: jax.Array, tiles: Ids) -> list[Ids]:
        # Implicit transfers of a tile and its result save 0.6 ms of thread hand-offs over `device_put` on a CPU.
        with jax.transfer_guard("allow"):
            results = [self._score_tile(self._first_device_params, memories, tile) for tile in tiles]
            return list(map(np.asarray, results))

    def _run_blocks(
        self, inputs: ScoringInputs, segments: _Segments, k: int, parts: list[Offsets], config: BlockConfig
    ) -> list[Ids]:
        def build_shard(part: Offsets) -> Any:
            queries, candidates = segments.queries[part], segments.candidates.take(part)
            offsets = np.full(config.draft_capacity + 1, len(candidates.values), np.int32)
            offsets[: len(part)] = candidates.offsets[:-1]
            plan = plan_blocks(inputs.authors[queries], candidates, config, self._network.author_memory)
            return pad_rows(inputs.drafts[queries], config.draft_capacity), offsets, plan

        empty_parts = [np.zeros(0, np.int64)] * (jax.local_device_count() - len(parts))
        shards = shard_leading_axis(list(map(build_shard, parts + empty_parts)))
        score_blocks = compile_block_scorer(self._network, self._precision, config)
        dim = len(self._params["theta"])
        try:
            workspace = _idle_workspaces[config, dim].pop()
        except IndexError:
            workspace = shard_leading_axis([Workspace.allocate(config, dim)] * jax.local_device_count())
        result, workspace = score_blocks(self._params, inputs.memories, *shards, workspace)
        packed = jax.device_get(result.top if k <= TOP_COUNT else result.all)
        _idle_workspaces[config, dim].append(workspace)
        return [rows[: len(part)] for rows, part in zip(packed, parts, strict=False)]


def _get_first_replica(array: jax.Array) -> jax.Array:
    return array if jax.local_device_count() == 1 else array.addressable_data(0)


@compiled
def _split_segments(candidates: Ragged, max_length: int) -> _Segments:
    capacity = len(candidates.offsets) + len(candidates.values) // max_length
    queries, offsets, count = np.empty(capacity, np.int64), np.empty(capacity + 1, np.int64), 0
    for query in range(len(candidates.offsets) - 1):
        for start in range(candidates.offsets[query], candidates.offsets[query + 1], max_length):
            queries[count], offsets[count] = query, start
            count += 1
    offsets[count] = len(candidates.values)
    return _Segments(queries[:count], Ragged(offsets[: count + 1], candidates.values))


@compiled
def _pack_tiles(drafts: Ids, authors: Ids, segments: _Segments, tile_size: int) -> Ids:
    """Return a row for each segment, as `score_tile` takes it."""
    word_count = drafts.shape[1]
    tiles = np.zeros((len(segments.queries), word_count + 2 + tile_size), np.int32)
    for segment, query in enumerate(segments.queries):
        candidates = get_row(segments.candidates, segment)
        for position, word in enumerate(drafts[query]):
            tiles[segment, position] = word
        tiles[segment, word_count], tiles[segment, word_count + 1] = len(candidates), authors[query]
        for position, user in enumerate(candidates, word_count + 2):
            tiles[segment, position] = user
    return tiles


@compiled
def _merge_results(packed: Ids, order: Offsets, segments: _Segments, users: Ids, query_count: int, k: int) -> Rankings:
    """Return the top `k` over each query's segments. Row `n` of `packed` belongs to the segment `order[n]`."""
    width, score_view = packed.shape[2], packed.view(np.float32)
    lists = Ragged(np.zeros(query_count + 1, np.int64), np.zeros(len(order) * width, np.int32))
    scores = np.full(len(order) * width, -np.inf)
    for row, segment in enumerate(order):
        start, end = segments.candidates.offsets[segment], segments.candidates.offsets[segment + 1]
        lists.offsets[segments.queries[segment] + 1] += width
        for rank in range(min(width, end - start)):
            lists.values[segment * width + rank] = users[min(start + packed[row, 0, rank], end - 1)]
            scores[segment * width + rank] = score_view[row, 1, rank]
    for query in range(query_count):
        lists.offsets[query + 1] += lists.offsets[query]
    return select_top_k(lists, scores, k)
