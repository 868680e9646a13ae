"""CMPMF's objective and gradients on plain arrays, without the block layout that training keeps between steps."""

from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mention_jax.errors import MentionError
from mention_jax.models.cmpmf.clusters import build_blocks, normalize_rows
from mention_jax.models.cmpmf.mention_matrix import build_entries
from mention_jax.ops.cmpmf import Factors, Similarity, compute_objective
from mention_jax.ops.devices import use_precision
from mention_jax.runtime.arrays import Floats, Ids

Matrix = Float[Array, "rows factors"]


class Members(NamedTuple):
    """The users or the messages. Two in one cluster have the cosine similarity of their features."""

    features: Floats  # [members, features]: not negative, and no row all zero
    clusters: Ids  # [members]


def build_gradient_function(
    cells: tuple[Ids, Ids],
    labels: Floats,
    context: Floats,
    users: Members,
    messages: Members,
    *,
    beta: float = 0.01,
    gamma: float = 0.01,
    l2: float = 0.01,
) -> Callable[[Matrix, Matrix], tuple[Array, Matrix, Matrix]]:
    """Return a compiled function from U [users, factors] and V [messages, factors] to L, dL/dU and dL/dV.

    These are Eqs. 12 to 14, with L as `ops.cmpmf` defines it.

    Args:
        cells: The user and the message of each observed cell of R, [cells] each.
        labels: R, [cells].
        context: alpha W + (1 - alpha) S, [cells].
    """
    for name, indices, members in zip(("users", "messages"), cells, (users, messages), strict=True):
        if len(members.features) != len(members.clusters) or not np.any(members.features, 1).all():
            raise MentionError(f"{name} must have a cluster and a row of features that is not all zero for each member")
        if not len(indices) == len(labels) == len(context) or not np.isin(indices, range(len(members.clusters))).all():
            raise MentionError(f"cells must have an index of {name} for each of the {len(labels)} labels and contexts")
    (user_rows, user_blocks), (message_rows, message_blocks) = (
        build_blocks(normalize_rows(members.features), members.clusters) for members in (users, messages)
    )
    values = np.asarray(labels, np.float32), np.asarray(context, np.float32), np.zeros(len(labels), np.float32)
    shape = user_blocks.totals.size, message_blocks.totals.size
    entries = jax.tree.map(itemgetter(0), build_entries(user_rows[cells[0]], message_rows[cells[1]], values, shape, 1))

    @jax.jit
    def compute_gradients(u: Matrix, v: Matrix) -> tuple[Array, Matrix, Matrix]:
        factors = _scatter_to_blocks(u, user_rows, user_blocks), _scatter_to_blocks(v, message_rows, message_blocks)
        with use_precision("float32"):
            loss, du, dv = compute_objective(*factors, entries, user_blocks, message_blocks, beta, gamma, l2)
        return loss, du.reshape(-1, u.shape[1])[user_rows], dv.reshape(-1, v.shape[1])[message_rows]

    return compute_gradients


def _scatter_to_blocks(matrix: Matrix, rows: Ids, blocks: Similarity) -> Factors:
    flattened = jnp.zeros((blocks.totals.size, matrix.shape[1]), matrix.dtype).at[rows].set(matrix)
    return flattened.reshape(*blocks.totals.shape[:2], -1)
