"""AU-HMNN's hops for any set of (draft, candidate) pairs, with the reads of each memory batched together.

In each hop a pair reads two memories, its author's and its candidate's. On the host, `plan_blocks` sorts these reads by
memory and splits them into blocks of a few sizes. A block gathers one memory and multiplies it with the states of any
drafts. Loops have dynamic trip counts, so the cost scales with the pair count, not the arrays' capacity.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mention_jax.ops.devices import BlockConfig
from mention_jax.ops.memory_hops import Attention, HopWeights, gather_rows, read_memories, sum_word_embeddings
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.runtime.jit import compiled

T = TypeVar("T")
States = Float[Array, "pairs dim"]


class BlockPlan(NamedTuple):
    """Read `pair` is of that pair's candidate, and read `pair_capacity + pair` is of its author."""

    pair_count: Int[Array, ""]
    draft_count: Int[Array, ""]
    pair_drafts: Int[Array, " pairs"]  # each pair's draft
    reads: Int[Array, " 2*pairs"]  # sorted by memory
    blocks: Int[Array, "2*pairs 3"]  # memory, first index in `reads`, and number of reads; sorted by shape
    shape_offsets: Int[Array, " shapes+1"]  # each block shape's range of `blocks`


class Workspace(NamedTuple):
    """Buffers that calls reuse through donation, because allocating new ones costs more than a small batch."""

    drafts: tuple[Float[Array, "drafts dim"], Float[Array, "drafts dim"]]  # vectors, and those times Wo
    pairs: tuple[States, States]  # states, and those times Wo
    reads: Float[Array, "2*pairs dim"]

    @classmethod
    def allocate(cls, config: BlockConfig, dim: int) -> "Workspace":
        drafts, pairs = (np.zeros((count, dim), np.float32) for count in (config.draft_capacity, config.pair_capacity))
        return cls._make(((drafts, drafts), (pairs, pairs), np.zeros((2 * len(pairs), dim), np.float32)))


def run_hops(
    weights: HopWeights,
    draft_table: Float[Array, "rows dim"],
    hidden_weights: Float[Array, "dim dim"],
    score_hidden: Callable[[States], Array],
    memories: Int[Array, "memories posts words"],
    drafts: Int[Array, "drafts words"],
    plan: BlockPlan,
    workspace: Workspace,
    config: BlockConfig,
    *,
    hops: int,
    hierarchical: bool,
    author_memory: bool,
    word_attention: Attention,
) -> tuple[Float[Array, " pairs"], Workspace]:
    """Return `score_hidden(o_H @ hidden_weights)` for each pair. Entries from `plan.pair_count` on are undefined."""
    capacity, step = config.pair_capacity, config.dense_step_rows

    def encode_drafts(start: Array, encoded: tuple[States, States]) -> tuple[States, States]:
        vectors = sum_word_embeddings(draft_table, get_slice(drafts, start, config.draft_step_rows))
        return set_slices(encoded, start, (vectors, vectors @ weights.state_projection))

    def copy_drafts(start: Array, pairs: tuple[States, States]) -> tuple[States, States]:
        indices = get_slice(plan.pair_drafts, start, step)
        return set_slices(pairs, start, (gather_rows(encoded[0], indices), gather_rows(encoded[1], indices)))

    def read_blocks(pairs: tuple[States, States], shape: int, start: Array, results: States) -> States:
        block_count, read_count = config.block_shapes[shape]
        indices = start + jnp.arange(block_count)
        memory_ids, first_reads, lengths = plan.blocks.at[indices].get(mode="clip").T
        offsets = jnp.arange(read_count)[None]
        is_valid = (indices < plan.shape_offsets[shape + 1])[:, None] & (offsets < lengths[:, None])
        reads = plan.reads.at[first_reads[:, None] + offsets].get(mode="clip")
        states, projected = (gather_rows(array, reads % capacity) for array in pairs)
        vectors = read_memories(
            weights, gather_rows(memories, memory_ids), states, projected, hierarchical, word_attention
        )
        return results.at[jnp.where(is_valid, reads, len(results))].set(
            vectors, mode="drop", wrap_negative_indices=False
        )

    def add_reads(results: States, matrix: Array, start: Array, pairs: tuple[States, States]) -> tuple[States, States]:
        states = get_slice(pairs[0], start, step)
        if author_memory:
            states += get_slice(results, capacity + start, step)
        states += get_slice(results, start, step)
        return set_slices(pairs, start, (states, states @ matrix))

    def run_hop(hop_index: Array, carry: tuple[tuple[States, States], States]) -> tuple[tuple[States, States], States]:
        pairs, results = carry
        for shape, (block_count, _) in enumerate(config.block_shapes):
            start, end = plan.shape_offsets[shape], plan.shape_offsets[shape + 1]
            results = loop_over_range(partial(read_blocks, pairs, shape), start, end, block_count, results)
        matrix = jnp.where(hop_index < hops - 1, weights.state_projection, hidden_weights)
        return loop_over_range(partial(add_reads, results, matrix), 0, plan.pair_count, step, pairs), results

    def score_pairs(start: Array, scores: Array) -> Array:
        return set_slices(scores, start, score_hidden(get_slice(pairs[1], start, step)))

    encoded = loop_over_range(encode_drafts, 0, plan.draft_count, config.draft_step_rows, workspace.drafts)
    pairs = loop_over_range(copy_drafts, 0, plan.pair_count, step, workspace.pairs)
    pairs, results = jax.lax.fori_loop(0, hops, run_hop, (pairs, workspace.reads))
    scores = loop_over_range(score_pairs, 0, plan.pair_count, step, jnp.zeros(capacity))
    return scores, Workspace(encoded, pairs, results)


def loop_over_range(body: Callable[[Array, T], T], start: Array | int, end: Array, step: int, carry: T) -> T:
    """Apply `carry = body(index, carry)` for each index of `range(start, end, step)`."""
    return jax.lax.fori_loop(0, (end - start + step - 1) // step, lambda n, value: body(start + n * step, value), carry)


def get_slice(array: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def set_slices(arrays: T, start: Array, updates: T) -> T:
    update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0, allow_negative_indices=False)
    return jax.tree.map(update, arrays, updates)


def plan_blocks(authors: Ids, candidates: Ragged, config: BlockConfig, author_memory: bool) -> BlockPlan:
    """Return the plan of a call. `authors` and `candidates` are indexed by draft, and hold memory table rows."""
    sizes = np.array([size for _, size in config.block_shapes])
    arrays = _sort_reads(authors, candidates, config.pair_capacity, author_memory, sizes, _choose_shapes(config))
    return BlockPlan._make((np.int32(len(candidates.values)), np.int32(len(authors)), *arrays))


@cache
def _choose_shapes(config: BlockConfig) -> np.ndarray:
    """Return the first block shape of the cheapest cover for each read count, up to twice the largest block."""
    sizes = [size for _, size in config.block_shapes]
    costs, shapes = [0], [0]
    for read_count in range(1, 2 * sizes[0] + 1):
        options = [config.gather_cost + size + costs[max(read_count - size, 0)] for size in sizes]
        costs.append(min(options))
        shapes.append(options.index(min(options)))
    return np.array(shapes)


@compiled
def _sort_reads(
    authors: Ids, candidates: Ragged, capacity: int, author_memory: bool, sizes: np.ndarray, shapes: np.ndarray
) -> tuple[Ids, Ids, Ids, Ids]:
    pair_count, memory_count = len(candidates.values), 0
    pair_drafts, read_memory_ids = np.zeros(capacity, np.int32), np.empty((1 + author_memory, pair_count), np.int32)
    for draft, author in enumerate(authors):
        for pair in range(candidates.offsets[draft], candidates.offsets[draft + 1]):
            read_memory_ids[-1, pair] = author
            pair_drafts[pair], read_memory_ids[0, pair] = draft, candidates.values[pair]
            memory_count = max(memory_count, int(author) + 1, int(candidates.values[pair]) + 1)

    counts = np.zeros(memory_count, np.int32)
    for memory_id in read_memory_ids.ravel():
        counts[memory_id] += 1
    ends, unsorted = np.empty(memory_count, np.int32), np.empty((read_memory_ids.size, 4), np.int32)
    shape_offsets, block_count, position = np.zeros(len(sizes) + 1, np.int32), 0, 0
    for memory in range(len(counts)):
        ends[memory], remaining = position, int(counts[memory])
        while remaining > 0:
            shape = shapes[min(remaining, len(shapes) - 1)]
            length = min(remaining, int(sizes[shape]))
            unsorted[block_count, 0], unsorted[block_count, 1] = memory, position
            unsorted[block_count, 2], unsorted[block_count, 3] = length, shape
            shape_offsets[shape + 1] += 1
            block_count, position, remaining = block_count + 1, position + length, remaining - length

    reads = np.zeros(2 * capacity, np.int32)
    for side in range(len(read_memory_ids)):
        for pair, memory in enumerate(read_memory_ids[side]):
            reads[ends[memory]] = side * capacity + pair
            ends[memory] += 1
    for shape in range(len(sizes)):
        shape_offsets[shape + 1] += shape_offsets[shape]
    blocks, next_blocks = np.zeros((2 * capacity, 3), np.int32), shape_offsets.copy()
    for block in unsorted[:block_count]:
        for column in range(3):
            blocks[next_blocks[block[3]], column] = block[column]
        next_blocks[block[3]] += 1
    return pair_drafts, reads, blocks, shape_offsets
