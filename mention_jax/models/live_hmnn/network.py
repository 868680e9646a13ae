"""The network of `live-hmnn`: a linear base over the candidate features, and a memory network for its residual."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mention_jax.features import (
    candidate_features,
    interactions,
    name_matches,
    post_memory,
    schema,
    term_statistics,
    word_memory,
)
from mention_jax.features.interactions import InteractionType
from mention_jax.models.live_hmnn.lists import Inputs
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.ops.devices import get_compiler_options, use_precision
from mention_jax.ops.memory_hops import masked_softmax

_SLOT_DIM, _WORD_DIM, _SITUATION_DIM = 32, 16, 32
_COLUMNS = schema.CANDIDATE_FEATURES.columns
_ACTIVITY_COLUMNS = np.r_[
    _COLUMNS["user_totals"],
    _COLUMNS["interactions"][
        [InteractionType.MENTIONED_ANYWHERE, InteractionType.POSTED_ANYWHERE], interactions.MONTHS_DECAY
    ],
]
_BASE_BIAS = -8.0


def build_prior_weights() -> np.ndarray:
    """Return the initial weights of the linear base, which a small corpus changes little.

    Conversation features have the highest weights, then the author's interactions, then term statistics.
    """
    weights, columns = np.zeros(schema.CANDIDATE_FEATURES.width, np.float32), _COLUMNS["interactions"]
    weights[columns[InteractionType.POSTED_IN_CHANNEL, interactions.INVERSE_RANK]] = 7
    weights[columns[InteractionType.MENTIONED_BY_AUTHOR, [interactions.INVERSE_RANK, interactions.LONG_RANK_DECAY]]] = (
        2.5,
        1.2,
    )
    weights[
        columns[[InteractionType.MENTIONED_AUTHOR, InteractionType.MENTIONED_ANYWHERE], interactions.LONG_RANK_DECAY]
    ] = 0.7
    weights[_COLUMNS["term_statistics"][:, term_statistics.SHARE]] = 0.3
    weights[_COLUMNS["name_matches"][name_matches.COVERAGE]] = 1
    weights[_COLUMNS["parent"][candidate_features.WROTE_PARENT]] = 6
    return weights


def _round_mantissa(values: Array) -> Array:
    """Round to the 10 mantissa bits of float16, which training inputs have, and return float32."""
    return jax.lax.reduce_precision(values.astype(jnp.float32), exponent_bits=8, mantissa_bits=10)


def compute_relative_features(inputs: Inputs, without: str) -> Float[Array, "queries candidates features"]:
    """Return about sqrt(feature / feature maximum), in [0, 1], which is independent of the corpus's scale."""
    values, maxima = _round_mantissa(inputs.features), _round_mantissa(inputs.feature_maxima)[:, None]
    return (
        jnp.where(values > 0, jnp.exp((values - maxima) / 2), 0)
        * schema.CANDIDATE_FEATURES.build_mask(without)[None, None]
    )


class WordMemoryEncoder(nn.Module):
    """Sums a candidate's encoded counts over the draft's words, gated by each word's features."""

    @nn.compact
    def __call__(
        self,
        counts: Float[Array, "queries candidates words counts"],
        word_features: Float[Array, "queries words features"],
        activity: Float[Array, "queries candidates columns"],
    ) -> Float[Array, "queries*candidates dim"]:
        activations = nn.Dense(_WORD_DIM, name="counts")(counts.reshape(-1, word_memory.COUNT_COLUMNS))
        activations = activations.reshape(*counts.shape[:3], _WORD_DIM)
        # A count is weaker evidence for a frequent word and for an active user.
        activations += nn.Dense(_WORD_DIM, name="facts")(word_features)[:, None]
        activations += nn.Dense(_WORD_DIM, name="activity")(activity)[:, :, None]
        is_filled = word_features[..., word_memory.IS_FILLED, None]
        gates = nn.softplus(
            nn.Dense(_WORD_DIM, name="gates")(nn.relu(nn.Dense(_SLOT_DIM, name="hidden")(word_features)))
        )
        gates *= is_filled / jnp.sqrt(is_filled.sum(1, keepdims=True) + 2)
        return (nn.relu(activations) * gates[:, None]).sum(2).reshape(-1, _WORD_DIM)


class LiveNetwork(nn.Module):
    """Scores each candidate independently. No parameter is specific to a user or a word."""

    dim: int
    hops: int
    without: str

    @nn.nowrap
    def score(self, params: Any, inputs: Inputs, precision: str = "float32") -> Any:
        with use_precision(precision):
            return self.apply({"params": params}, inputs)

    @nn.compact
    def __call__(
        self, inputs: Inputs
    ) -> tuple[Float[Array, "queries candidates"], Float[Array, "queries candidates slots"]]:
        """Return the log-odds and the mean attention on each memory slot. The first axis of `inputs` is the query."""
        mask, affinity_mask, slot_mask, count_mask, word_mask, draft_mask = (
            layout.build_mask(self.without) for layout in schema.LAYOUTS
        )
        relative = compute_relative_features(inputs, self.without)
        values, affinities, slot_features, counts, word_features, maxima, author, draft = map(_round_mantissa, inputs)
        query_count, candidate_count = values.shape[:2]
        base = self.param("base", lambda _: jnp.append(build_prior_weights(), _BASE_BIAS))

        parts = [values * (mask / 6)[None, None], 2 * relative, affinities * affinity_mask[None, None]]
        features = jnp.concatenate(parts, 2).reshape(query_count * candidate_count, -1)
        context = jnp.concatenate(
            [(maxima / 6 - 1) * mask[None], (author / 6 - 0.5) * mask[None], draft * (draft_mask / 2)[None]], 1
        )
        # The situation, such as a fast chat or a young forum, sets the base's weights and gates the state.
        situation = nn.relu(nn.Dense(_SITUATION_DIM, name="situation")(context))
        base_offsets = 0.3 * nn.Dense(len(base), kernel_init=nn.initializers.zeros, name="base_offsets")(situation)
        gates = 1 + 0.3 * nn.Dense(self.dim, kernel_init=nn.initializers.zeros, name="state_gates")(situation)
        context = 0.3 * nn.Dense(self.dim, kernel_init=nn.initializers.zeros, name="context")(context)
        activity = (values * mask[None, None])[..., _ACTIVITY_COLUMNS] / 3 - 2
        counts *= (count_mask / word_memory.CODES_PER_UNIT)[None, None, None]
        words = WordMemoryEncoder(name="words")(counts, word_features * word_mask[None, None], activity)
        words = nn.Dense(self.dim, use_bias=False, kernel_init=nn.initializers.normal(0.05), name="read_words")(words)
        state = nn.relu(nn.Dense(self.dim, name="signals")(features) + words + jnp.repeat(context, candidate_count, 0))
        state *= jnp.repeat(gates, candidate_count, 0)

        slot_features = (slot_features * slot_mask[None, None, None]).reshape(-1, post_memory.COLUMN_COUNT)
        is_filled = slot_features[:, post_memory.IS_FILLED].reshape(-1, post_memory.SLOT_COUNT) > 0
        memory = nn.relu(nn.Dense(_SLOT_DIM, name="slots")(slot_features)).reshape(
            -1, post_memory.SLOT_COUNT, _SLOT_DIM
        )
        attention = jnp.zeros(is_filled.shape)
        for hop in range(self.hops):
            attention_query = nn.Dense(_SLOT_DIM, name=f"probe{hop}")(state)
            weights = masked_softmax((memory * attention_query[:, None]).sum(2) / _SLOT_DIM**0.5, is_filled, axis=1)
            memory_output = sum(weights[:, slot, None] * memory[:, slot] for slot in range(post_memory.SLOT_COUNT))
            state += nn.Dense(self.dim, name=f"read{hop}")(memory_output)
            attention += weights / self.hops

        hidden = nn.relu(nn.Dense(self.dim, name="hidden")(state))
        correction = nn.Dense(1, kernel_init=nn.initializers.zeros, name="output")(hidden).reshape(
            query_count, candidate_count
        )
        base = base[None] + base_offsets
        log_odds = jnp.einsum("qcf,qf->qc", relative, base[:, :-1]) + base[:, -1:] + correction
        return log_odds, attention.reshape(query_count, candidate_count, -1)


@cache
def build_network(settings: LiveSettings) -> LiveNetwork:
    return LiveNetwork(settings.dim, settings.hops, settings.without)


@cache
def compile_network(network: LiveNetwork, precision: str) -> Callable[..., Any]:
    return jax.jit(
        partial(network.score, precision=precision), compiler_options=get_compiler_options(serial=True, fused_sums=True)
    )
