"""Measurements of pretrained weights on a community that they never saw, through the public API."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import mention_jax as mj
from mention_jax.evaluation.metrics import compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.models.baselines.rules import Recency
from mention_jax.models.live_hmnn.model import LiveHmnn
from mention_jax.models.live_hmnn.pretrained import SharedWeights
from mention_jax.models.settings import Settings
from mention_jax.store.building import build_history
from mention_jax.store.split import MAX_RANK
from mention_jax.text.mentions import normalize_handle, strip_handles

HISTORY_SIZES = (0, 20, 100, 500)  # in queries
WINDOW_SIZE = 100  # queries that are scored after each of HISTORY_SIZES
_SLICE_STARTS = (0.3, 0.8)  # as fractions of a community's queries


def evaluate_pretrained(corpus: mj.Corpus, weights: SharedWeights) -> dict[str, Any]:
    """Return the metrics of the live protocol, with no training."""
    evaluator = Evaluator(corpus, "live", 0)
    model = LiveHmnn.from_shared_weights(build_history(evaluator.training_corpus), weights)
    return compute_metrics(evaluator.evaluate_model(model))


def measure_cold_starts(corpus: mj.Corpus, weights: SharedWeights) -> list[list[dict[str, float]]]:
    """Replay slices of `corpus` into empty models. Return a comparison with `recency` by slice and history size."""
    query_rows, query_count, results = corpus.get_query_rows(), HISTORY_SIZES[-1] + WINDOW_SIZE, []
    for first in (int(fraction * len(query_rows)) for fraction in _SLICE_STARTS):
        if first + query_count <= len(query_rows):
            posts = list(corpus.take(np.arange(query_rows[first - 1] + 1, query_rows[first + query_count - 1] + 1)))
            pretrained = _replay_posts(LiveHmnn.from_shared_weights(build_history(corpus.take([])), weights), posts)
            recency = _replay_posts(Recency(build_history(corpus.take([])), Settings(), {}), posts)
            windows = [slice(size, size + WINDOW_SIZE) for size in HISTORY_SIZES]
            results.append([_compare_ranks(pretrained[window], recency[window]) for window in windows])
    return results


def _replay_posts(model: Any, posts: Iterable[mj.Post]) -> np.ndarray:
    """Return each query's reciprocal rank, or NaN for one that is in no window."""
    recommender, reciprocal_ranks = mj.Recommender(model), list[float]()
    for post in posts:
        if post.mentions:
            reciprocal_rank = np.nan
            if any(0 <= len(reciprocal_ranks) - size < WINDOW_SIZE for size in HISTORY_SIZES):
                draft = mj.Draft(strip_handles(post.text, post.mentions), post.author, post.channel, None, post.time)
                users = [normalize_handle(each.user) for each in recommender.recommend_many([draft], MAX_RANK)[0]]
                targets = set(map(normalize_handle, post.mentions))
                reciprocal_rank = next((1 / rank for rank, user in enumerate(users, 1) if user in targets), 0)
            reciprocal_ranks.append(reciprocal_rank)
        recommender.observe(post)
    return np.array(reciprocal_ranks)


def _compare_ranks(pretrained: np.ndarray, recency: np.ndarray) -> dict[str, float]:
    interval = 1.96 * (pretrained - recency).std(ddof=1) / np.sqrt(len(recency))
    return {"pretrained": pretrained.mean(), "recency": recency.mean(), "paired_interval": interval}
