"""The memory hops of AU-HMNN, Eqs. 1 to 5, for a tile of drafts by one author against a list of candidates.

Three rewrites leave the result unchanged:
- Eq. 3 needs Ws s_i = sum_j p_ij (Ws c_ij), so the table C is projected once and no hop multiplies by Ws.
- Eq. 5 needs sum_i a_i s_i = sum_ij a_i p_ij c_ij, so the posts' vectors s_i are never formed.
- Each memory is gathered once and multiplied with all of the tile's states in matmuls.
Where Ws is the identity, C is its own projection and is read once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mention_jax.ops.products import (
    Matrix,
    MatrixOperand,
    add_batch_dependency,
    compute_logits,
    share_matrix,
    sum_weighted_rows,
    sum_weighted_terms,
)

# Maps (logits, mask, axis) to weights of the logits' shape, which are 0 where `mask` is false.
Attention = Callable[[Array, Array, int], Array]


class HopWeights(NamedTuple):
    keys: Float[Array, "vocabulary dim"]  # B
    values: Float[Array, "vocabulary dim"]  # C
    projected: Float[Array, "vocabulary dim"] | None  # C Ws; None where Ws is the identity
    state_projection: Float[Array, "dim dim"]  # Wo
    post_scorer: Float[Array, " dim"]  # Wms


class Memory(NamedTuple):
    """A batch of users' posts, as the operands of one hop."""

    mask: Bool[Array, "users posts words"]
    keys: MatrixOperand | None = None
    key_columns: MatrixOperand | None = None  # `keys` transposed, for one user: faster against many states
    values: MatrixOperand | None = None  # by user; None where `projected` equals the values
    projected: MatrixOperand | None = None  # by post; None for single-level attention, where a slot is a whole post


def gather_rows(table: Float[Array, "rows dim"], ids: Int[Array, "*shape"]) -> Float[Array, "*shape dim"]:
    return table.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_word_embeddings(table: Float[Array, "rows dim"], ids: Int[Array, "*posts words"]) -> Float[Array, "*posts dim"]:
    return jnp.where((ids > 0)[..., None], gather_rows(table, ids), 0).sum(-2)


def masked_softmax(logits: Float[Array, "*shape"], mask: Bool[Array, "*#shape"], axis: int) -> Float[Array, "*shape"]:
    """Return the softmax over entries where `mask` is true. If none is, the weights are 0 and gradients finite."""
    return jax.nn.softmax(jnp.where(mask, logits, -1e30), axis) * mask.astype(logits.dtype)


def run_tile_hops(
    weights: HopWeights,
    drafts: Float[Array, "drafts dim"],
    author: Int[Array, "posts words"] | None,
    candidates: Int[Array, "candidates posts words"],
    *,
    hops: int,
    hierarchical: bool = True,
    word_attention: Attention = masked_softmax,
) -> tuple[Float[Array, "candidates drafts dim"], Float[Array, "memories candidates drafts posts words"]]:
    """Return the state o_H of every pair, from o_0 = the draft and o_(h+1) = o_h + author's read + candidate's read.

    Also returns the mean attention on each word, in the candidate's memory and then the author's. XLA eliminates that
    computation where it is unused.

    Word 0 is padding, and an empty memory reads as zero. `author=None` omits the author's memory (U-HMNN).
    `hierarchical=False` attends once over posts, each the sum of its words (U-MNN). `word_attention` replaces the
    softmax of Eq. 1.
    """
    draft_count, dim = drafts.shape
    # The first hop's state, and so its projection and author read, is the same for every candidate.
    state_counts = (draft_count,) + (len(candidates) * draft_count,) * (hops - 1)
    drafts = add_batch_dependency(drafts, (weights, author, candidates))

    def gather_hop_memories(ids: Int[Array, "users posts words"], counts: tuple[int, ...]) -> list[Memory]:
        matrices = _gather_matrices(weights, ids, hierarchical, transposed=len(ids) == 1)
        operands = {name: share_matrix(rows, counts, drafts) for name, rows in matrices.items()}
        return [
            Memory(ids > 0, **{name: by_hop[hop_index] for name, by_hop in operands.items()})
            for hop_index in range(hops)
        ]

    candidate_memories = gather_hop_memories(candidates, (draft_count,) * hops)
    author_memories = None if author is None else gather_hop_memories(author[None], state_counts)
    states, attention = drafts[None], jnp.zeros((2, len(candidates), draft_count, *candidates.shape[1:]), drafts.dtype)
    for hop_index, state_projection in enumerate(share_matrix(weights.state_projection[None], state_counts, drafts)):
        flat_states = states.reshape(1, -1, dim)
        projected = sum_weighted_rows(state_projection, flat_states)
        pairs = jnp.broadcast_to(states, (len(candidates), draft_count, dim))
        reads, hop_attention = _read_memory(
            candidate_memories[hop_index], weights.post_scorer, pairs, projected.reshape(states.shape), word_attention
        )
        attention = attention.at[0].add(hop_attention / hops)
        if author_memories is not None:
            author_reads, hop_attention = _read_memory(
                author_memories[hop_index], weights.post_scorer, flat_states, projected, word_attention
            )
            attention = attention.at[1].add(hop_attention.reshape(*states.shape[:2], *hop_attention.shape[2:]) / hops)
            states += author_reads.reshape(states.shape)
        states += reads
    return states, attention


def read_memories(
    weights: HopWeights,
    ids: Int[Array, "users posts words"],
    states: Float[Array, "users states dim"],
    projected: Float[Array, "users states dim"],
    hierarchical: bool,
    word_attention: Attention,
) -> Float[Array, "users states dim"]:
    """Return one hop's read of each user's memory, without gradients. `projected` is `states` times Wo."""
    operands = {
        name: MatrixOperand(rows, None) for name, rows in _gather_matrices(weights, ids, hierarchical, False).items()
    }
    return _read_memory(Memory(ids > 0, **operands), weights.post_scorer, states, projected, word_attention)[0]


def _gather_matrices(
    weights: HopWeights, ids: Int[Array, "users posts words"], hierarchical: bool, transposed: bool
) -> dict[str, Matrix]:
    if not hierarchical:
        return {"keys": sum_word_embeddings(weights.keys, ids), "values": sum_word_embeddings(weights.values, ids)}
    by_user, by_post = ids.reshape(len(ids), -1), ids.reshape(-1, ids.shape[-1])
    rows = gather_rows(weights.keys, by_user)
    keys = {"key_columns": jax.lax.optimization_barrier(rows.mT)} if transposed else {"keys": rows}
    if weights.projected is None:
        return keys | {"projected": gather_rows(weights.values, by_post)}
    return keys | {"values": gather_rows(weights.values, by_user), "projected": gather_rows(weights.projected, by_post)}


def _read_memory(
    memory: Memory,
    post_scorer: Float[Array, " dim"],
    states: Float[Array, "users states dim"],
    projected: Float[Array, "#users states dim"],
    word_attention: Attention,
) -> tuple[Float[Array, "users states dim"], Float[Array, "users states posts words"]]:
    (user_count, post_count, word_count), (_, state_count, dim) = memory.mask.shape, states.shape
    logits = (
        sum_weighted_rows(memory.key_columns, states) if memory.keys is None else compute_logits(memory.keys, states)
    )
    has_words = memory.mask.any(2)
    if memory.projected is None:
        post_weights = masked_softmax(logits, has_words[:, None], axis=2)
        uniform_weights = masked_softmax(jnp.zeros(memory.mask.shape, states.dtype), memory.mask, axis=2)
        assert memory.values is not None
        return sum_weighted_rows(memory.values, post_weights), post_weights[..., None] * uniform_weights[:, None]
    logits = logits.reshape(user_count, state_count, post_count, word_count).swapaxes(1, 2)
    word_weights = word_attention(logits, memory.mask[:, :, None], 3)  # Eq. 1
    post_keys = sum_weighted_rows(memory.projected, word_weights.reshape(-1, state_count, word_count)).reshape(
        user_count, post_count, state_count, dim
    )
    post_logits = jnp.tanh(projected[:, None] + post_keys) @ post_scorer  # Eqs. 2 and 3
    post_weights = masked_softmax(post_logits, has_words[..., None], axis=1)  # Eq. 4
    attention = (word_weights * post_weights[..., None]).swapaxes(1, 2)
    if memory.values is None:  # Eq. 5
        return sum_weighted_terms(post_weights, post_keys), attention
    return sum_weighted_rows(memory.values, attention.reshape(user_count, state_count, -1)), attention
