"""Replace AU-HMNN's word attention, train the result with the package's driver, and compare it with the original.

Run `python examples/custom_attention.py [DATA]`. Without DATA it uses the synthetic community.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

import mention_jax as mj
from mention_jax.evaluation.report import format_metrics
from mention_jax.models.au_hmnn.model import AuHmnn
from mention_jax.models.au_hmnn.network import MemoryNetwork
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.recommender import build_split
from mention_jax.training.task import RunOptions


def compute_sigmoid_attention(
    logits: Float[Array, "*shape"], mask: Bool[Array, "*#shape"], axis: int
) -> Float[Array, "*shape"]:
    """Gate each word on its own, so that a post with no relevant word reads as nearly zero."""
    return jnp.where(mask, jax.nn.sigmoid(logits), 0) / jnp.maximum(mask.sum(axis, keepdims=True), 1)


class SigmoidHmnn(AuHmnn):
    name = "sigmoid-hmnn"

    @classmethod
    def build_network(cls, settings: MemoryNetworkSettings, vocabulary_size: int) -> MemoryNetwork:
        return super().build_network(settings, vocabulary_size).clone(word_attention=compute_sigmoid_attention)


class SigmoidRanker:
    """Satisfies `mj.Ranker`, so that `mj.evaluate` takes it."""

    name = SigmoidHmnn.name

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def fit(self, corpus: mj.Corpus, seed: int = 0) -> None:
        split = build_split(corpus, "live", seed).select_public(seed)
        settings = SigmoidHmnn.resolve_settings(MemoryNetworkSettings(seed=seed, **self.settings), split)
        # `fit` passes the network's `Task` to the driver, `mention_jax.training.driver.run_task`.
        self.recommender = mj.Recommender(SigmoidHmnn.fit(split, settings, RunOptions()))

    def recommend_many(self, drafts: list[mj.Draft], k: int) -> list[list[mj.Suggestion]]:
        return self.recommender.recommend_many(drafts, k)

    def observe_many(self, posts: list[mj.Post]) -> None:
        self.recommender.observe_many(posts)


if __name__ == "__main__":
    size: dict[str, Any] = {"dim": 32, "hops": 2, "epochs": 2}
    corpus = mj.read_corpus(sys.argv[1:] or None)
    print(format_metrics(mj.evaluate(corpus, ["au-hmnn", SigmoidRanker(**size)], baseline="au-hmnn", **size)))
