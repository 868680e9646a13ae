"""Inference in a graph of binary nodes with pairwise factors."""

import jax
from jaxtyping import Array, Float

_ITERATION_COUNT = 4


def propagate_beliefs(
    evidence: Float[Array, " nodes"], coupling: Float[Array, "nodes nodes"]
) -> Float[Array, " nodes"]:
    """Return each node's log-odds under p(y) ~ exp(sum_i evidence_i y_i + sum_(i<j) coupling_ij y_i y_j).

    `coupling` is symmetric with a zero diagonal. Loopy belief propagation is exact on a shallow tree.
    """
    messages = 0 * coupling  # [from, to], as log-odds
    for _ in range(_ITERATION_COUNT):
        cavity_log_odds = (evidence + messages.sum(0))[:, None] - messages.T
        messages = jax.nn.softplus(cavity_log_odds + coupling) - jax.nn.softplus(cavity_log_odds)
    return evidence + messages.sum(0)
