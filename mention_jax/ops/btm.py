"""The biterm topic model (Yan et al., WWW 2013), fitted by stepwise EM.

A biterm is two words within a window in one post, and p(w1, w2) = sum_z p(z) p(w1|z) p(w2|z). Each step samples
biterms directly from the text, computes their topic posteriors, and interpolates the expected counts toward that
estimate. The biterms are never materialized, and the cost does not grow with the corpus.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from mention_jax.ops.memory_hops import gather_rows

WINDOW = 15
BETA = 0.01
ALPHA_TIMES_TOPICS = 50.0
BITERMS_PER_DRAW = 2_048  # small enough to fit in a core's cache


class Topics(NamedTuple):
    prior: Float[Array, " topics"]  # p(z)
    words: Float[Array, "vocabulary topics"]  # p(w|z); word 0 is padding, with probability 0


@partial(jax.jit, static_argnames=("vocabulary_size", "topic_count"))
def fit_biterm_model(
    words: Int[Array, " tokens"],
    posts: Int[Array, " tokens"],
    biterm_count: float,
    key: Array,
    step_count: int,
    draw_count: int,
    *,
    vocabulary_size: int,
    topic_count: int,
) -> Topics:
    """Fit the model to the concatenated `words` of all posts. `posts` holds the post index of each word."""

    def run_em_step(step: Array, counts: Float[Array, "vocabulary topics"]) -> Float[Array, "vocabulary topics"]:
        model = _normalize_counts(counts)
        scaled = model.words * jnp.sqrt(model.prior)[None]

        def accumulate_draw(index: Array, sums: Float[Array, "vocabulary topics"]) -> Float[Array, "vocabulary topics"]:
            first, second = _sample_biterms(words, posts, jax.random.fold_in(key, step * draw_count + index))
            joint = gather_rows(scaled, first) * gather_rows(scaled, second)
            posteriors = joint / jnp.maximum(joint @ jnp.ones(topic_count), 1e-36)[:, None]
            return (
                sums.at[first]
                .add(posteriors, mode="promise_in_bounds")
                .at[second]
                .add(posteriors, mode="promise_in_bounds")
            )

        sums = jax.lax.fori_loop(0, draw_count, accumulate_draw, jnp.zeros_like(counts))
        # A high rate separates the topics; its decay over the last 40% of steps averages out the sampling noise.
        rate = 1 / (1.2 + jnp.maximum(step - 0.6 * step_count, 0) / 2)
        return (1 - rate) * counts + rate * sums * (2 * biterm_count / jnp.maximum(sums.sum(), 1))

    frequencies = jnp.zeros(vocabulary_size).at[words].add(2 * biterm_count / len(words) / topic_count)
    noise = jax.random.exponential(jax.random.fold_in(key, 2**31), (vocabulary_size, topic_count))
    return _normalize_counts(jax.lax.fori_loop(0, step_count, run_em_step, frequencies[:, None] * noise))


def _normalize_counts(counts: Float[Array, "vocabulary topics"]) -> Topics:
    topic_totals = counts[1:].sum(0)
    prior = topic_totals / 2 + ALPHA_TIMES_TOPICS / len(topic_totals)
    words = (counts + BETA) / (topic_totals + BETA * max(len(counts) - 1, 1))[None]
    return Topics(prior / prior.sum(), words.at[0].set(0))


def _sample_biterms(words: Int[Array, " tokens"], posts: Int[Array, " tokens"], key: Array) -> tuple[Array, Array]:
    """Sample biterms uniformly. A pair that crosses a post boundary gets padding as second word, and weight 0."""
    start, gap = jax.random.bits(key, (2, BITERMS_PER_DRAW))
    first = (start % len(words)).astype(jnp.int32)
    second = first + 1 + (gap % (WINDOW - 1)).astype(jnp.int32)
    is_same_post = posts.at[second].get(mode="fill", fill_value=-1) == posts[first]
    return words[first], jnp.where(is_same_post, words[second], 0)


@jax.jit
def infer_post_topics(model: Topics, posts: Int[Array, "posts length"]) -> Float[Array, "posts topics"]:
    """Return p(z|post), the mean of p(z|biterm). A one-word post gets p(z|word), and an empty post p(z)."""
    words = gather_rows(model.words, posts)
    words /= jnp.maximum(words.sum(2, keepdims=True), 1e-30)  # leaves p(z|biterm) unchanged; avoids underflow
    weighted = words * model.prior[None, None]
    gaps = jnp.arange(posts.shape[1])[None] - jnp.arange(posts.shape[1])[:, None]
    joint = jnp.matmul(weighted, words.mT, precision="highest")
    inverse = jnp.where(((gaps > 0) & (gaps < WINDOW))[None] & (joint > 0), 1 / joint, 0)
    sums = (weighted * jnp.matmul(inverse, words, precision="highest")).sum(1)
    lengths = (posts > 0).sum(1, keepdims=True)
    sums = jnp.where(lengths > 1, sums, jnp.where(lengths == 1, weighted[:, 0], model.prior[None]))
    return sums / sums.sum(1, keepdims=True)


@jax.jit
def compute_relevance(
    first: Float[Array, "*#pairs topics"], second: Float[Array, "*#pairs topics"]
) -> Float[Array, "*pairs"]:
    """Return 1 minus the Jensen-Shannon divergence in bits: 1 for equal distributions and 0 for disjoint ones."""
    return 1 - (entr((first + second) / 2) - (entr(first) + entr(second)) / 2).sum(-1) / jnp.log(2)
