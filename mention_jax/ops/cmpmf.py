"""The objective of CMPMF and its hand-written gradients, Eqs. 12 to 14.

    L = 1/2 sum over entries (R_ij - g(m_ij U_i.V_j + o_ij))^2 + lambda/2 (|U|^2 + |V|^2)
      + beta/2 sum over pairs of users in a cluster sim(i, f) |U_i - U_f|^2
      + gamma/2 sum over pairs of messages in a cluster sim(j, l) |V_j - V_l|^2

Each pair counts once. As published, the entries are the mentions, m = alpha W + (1 - alpha) S, and o = 0.
Factors are stored in blocks that each hold one cluster's rows, so the similarity terms are batched matmuls.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mention_jax.ops.memory_hops import gather_rows

Factors = Float[Array, "blocks rows factors"]
CELL_PADDING = (0.5, 0, 0)  # a label, a multiplier and an offset that add nothing to the loss


class Strips(NamedTuple):
    """A sparse matrix's rows, split into fixed-width strips. Strip n is row n's first; overflow strips follow."""

    rows: Int[Array, " strips"]  # row indices into the flattened blocks of U or V
    columns: Int[Array, "strips width"]


class Entries(NamedTuple):
    """Cells of the matrix R, stored by message and by user, so that each gradient is a gather."""

    by_message: Strips
    labels: Float[Array, "strips width"]
    multipliers: Float[Array, "strips width"]
    offsets: Float[Array, "strips width"]
    by_user: Strips
    positions: Int[Array, "user_strips user_width"]  # of each cell of `by_user` in the flattened `by_message`


class Similarity(NamedTuple):
    """Cosine similarity within clusters. Padding rows are zero."""

    directions: Float[Array, "blocks rows features"]  # unit vectors x, so that sim(j, l) = x_j.x_l
    transposed: Float[Array, "blocks features rows"]  # precomputed: XLA transposes slowly inside a matmul
    totals: Float[Array, "blocks rows 1"]  # sum_l sim(j, l)
    membership: Float[Array, "clusters blocks"]  # 1 where the block belongs to the cluster


def compute_objective(
    u: Factors,
    v: Factors,
    entries: Entries,
    users: Similarity,
    messages: Similarity,
    beta: float,
    gamma: float,
    l2: float,
) -> tuple[Array, Factors, Factors]:
    """Return L, dL/dU and dL/dV."""
    user_loss, du = compute_penalty(u, users, beta, l2)
    message_loss, dv = compute_penalty(v, messages, gamma, l2)
    return add_data_term(u, v, entries, (user_loss + message_loss, du, dv))


def select_messages(entries: Entries, is_selected: Bool[Array, " messages"]) -> Entries:
    """Return `entries` with padding in place of the cells of each row of V that is not selected."""
    is_kept = is_selected[entries.by_message.rows][:, None]
    labels, multipliers, offsets = (
        jnp.where(is_kept, values, padding)
        for values, padding in zip((entries.labels, entries.multipliers, entries.offsets), CELL_PADDING, strict=True)
    )
    return entries._replace(labels=labels, multipliers=multipliers, offsets=offsets)


def add_data_term(
    u: Factors, v: Factors, entries: Entries, sums: tuple[Array, Factors, Factors]
) -> tuple[Array, Factors, Factors]:
    """Add the part of `entries` in the first term of L, and in Eqs. 13 and 14, to `sums` = (loss, dL/dU, dL/dV).

    Compiled with `fused_sums`, each gather and the sum that consumes it are one loop, which XLA runs on all cores.
    """
    users, messages = u.reshape(-1, u.shape[2]), v.reshape(-1, v.shape[2])
    rows, columns = entries.by_message
    row_factors = (messages, gather_rows(messages, rows[len(messages) :]))
    parts = zip(jnp.split(columns, [len(messages)]), row_factors, strict=True)
    products = jnp.concatenate([(gather_rows(users, ids) * row_factor[:, None]).sum(2) for ids, row_factor in parts])
    g = jax.nn.sigmoid(entries.multipliers * products + entries.offsets)
    cell_gradients = jax.lax.optimization_barrier(g * (1 - g) * (g - entries.labels) * entries.multipliers)
    cell_gradients_by_user = jax.lax.optimization_barrier(
        cell_gradients.ravel().at[entries.positions].get(mode="promise_in_bounds")
    )
    du = _add_product(sums[1].reshape(users.shape), entries.by_user, cell_gradients_by_user, messages)
    dv = _add_product(sums[2].reshape(messages.shape), entries.by_message, cell_gradients, users)
    return sums[0] + ((g - entries.labels) ** 2).sum(1).sum() / 2, du.reshape(u.shape), dv.reshape(v.shape)


def _add_product(
    total: Float[Array, "rows factors"],
    strips: Strips,
    values: Float[Array, "strips width"],
    factors: Float[Array, "columns factors"],
) -> Float[Array, "rows factors"]:
    """Return `total` plus the sparse matrix times `factors`. Only the overflow strips need a scatter."""

    def sum_strips(part: slice) -> Float[Array, "strips factors"]:
        columns, weights = strips.columns[part], values[part]
        return reduce(add, (gather_rows(factors, columns[:, n]) * weights[:, n, None] for n in range(values.shape[1])))

    first, overflow = slice(len(total)), slice(len(total), None)
    return (total + sum_strips(first)).at[strips.rows[overflow]].add(sum_strips(overflow), mode="promise_in_bounds")


@jax.jit
def compute_penalty(factors: Factors, similarity: Similarity, weight: float, l2: float) -> tuple[Array, Factors]:
    """Return the similarity and L2 terms of U or V, and their gradient: weight sum_l sim(j, l) (V_j - V_l) + l2 V_j.

    Since sum_l sim(j, l) V_l = x_j (X' V), this takes time linear in the rows.
    """
    by_block = jnp.tensordot(similarity.membership.T, compute_cluster_moments(factors, similarity), 1)
    gradient = (weight * similarity.totals + l2) * factors - weight * (similarity.directions @ by_block)
    return jnp.vdot(gradient, factors) / 2, gradient  # both terms are quadratic forms


@jax.jit
def compute_cluster_moments(factors: Factors, similarity: Similarity) -> Float[Array, "clusters features factors"]:
    """Return X' V for each cluster."""
    return jnp.tensordot(similarity.membership, similarity.transposed @ factors, 1)
