"""Ranking losses over candidate lists. Each returns one loss per list, which is zero for a list with no target.

`inclusion` is each candidate's inclusion probability under negative sampling, and 0 marks padding. The losses use it to
estimate their value over all candidates.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def compute_listwise_loss(
    scores: Float[Array, "*lists n"], labels: Bool[Array, "*lists n"], inclusion: Float[Array, "*#lists n"]
) -> Float[Array, "*lists"]:
    """Return the mean over targets of -log softmax(scores - log inclusion)."""
    total = jnp.where(labels, -jax.nn.log_softmax(_correct_logits(scores, inclusion)), 0).sum(-1)
    return total / jnp.maximum(labels.sum(-1, dtype=scores.dtype), 1)


def compute_any_target_loss(
    scores: Float[Array, "*lists n"], labels: Bool[Array, "*lists n"], inclusion: Float[Array, "*#lists n"]
) -> Float[Array, "*lists"]:
    """Return -log of the targets' total softmax probability. Like MRR, it requires only one target to rank first."""
    logits = _correct_logits(scores, jnp.where(labels, 1, inclusion))  # a target's inclusion probability is 1
    loss = jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(jnp.where(labels, logits, -1e30), -1)
    return jnp.where(labels.any(-1), loss, 0)


def compute_pointwise_loss(
    scores: Float[Array, "*lists n"], labels: Bool[Array, "*lists n"], inclusion: Float[Array, "*#lists n"]
) -> Float[Array, "*lists"]:
    """Return Eq. 8 of AU-HMNN, the sum of -log p(label), with each negative weighted by 1 / inclusion."""
    negative_losses = jax.nn.softplus(scores) / jnp.where(inclusion > 0, inclusion, jnp.inf)
    return jnp.where(labels.any(-1), jnp.where(labels, jax.nn.softplus(-scores), negative_losses).sum(-1), 0)


def _correct_logits(scores: Float[Array, "*lists n"], inclusion: Float[Array, "*#lists n"]) -> Float[Array, "*lists n"]:
    return jnp.where(inclusion > 0, scores - jnp.log(jnp.where(inclusion > 0, inclusion, 1)), -1e30)


LOSSES = {"listwise": compute_listwise_loss, "pointwise": compute_pointwise_loss}
