"""The papers' metrics, with bootstrap intervals over queries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mention_jax.store.split import compute_reciprocal_ranks

LIST_LENGTHS = (1, 2, 3, 4, 5)
_RESAMPLE_COUNT = 1_000


class Outcomes(NamedTuple):
    hits: np.ndarray  # [queries, depth]: whether the suggestion at each rank is relevant
    target_counts: np.ndarray  # [queries]: the number of users that each query mentions
    confidence: np.ndarray | None = (
        None  # [queries, 2]: the first suggestion's probability, and whether its event occurred
    )
    rankings: Sequence[Sequence[str]] = ()  # by query: the suggested users' normalized handles


def compute_metrics(*runs: Outcomes) -> dict[str, Any]:
    """Return each metric, with its 95% interval under "intervals". Precision, recall and F without a k are at 1.

    Several `runs` are one model's seeds on the same queries. The metrics are then their means, and "spread" has the
    sample standard deviations.
    """
    terms_by_run = np.stack([_compute_terms(run) for run in runs])
    terms, query_count = terms_by_run.mean(0), len(runs[0].hits)
    # Queries with equal terms are interchangeable, so resampling costs the same for any number of queries.
    unique_terms, term_counts = np.unique(terms, axis=0, return_counts=True)
    resampled = _derive_metrics(
        np.random.default_rng(0).multinomial(query_count, term_counts / query_count, _RESAMPLE_COUNT)
        @ unique_terms
        / query_count
    )
    intervals = {name: np.percentile(values, [2.5, 97.5]).round(4).tolist() for name, values in resampled.items()}
    values = {name: round(float(value), 4) for name, value in _derive_metrics(terms.mean(0)).items()}
    result: dict[str, Any] = {"queries": query_count, **values}
    if confidences := [run.confidence for run in runs if run.confidence is not None]:
        result |= _compute_calibration(*np.concatenate(confidences).T)
    if len(runs) > 1:
        by_run = _derive_metrics(terms_by_run.mean(1))
        result |= {"spread": {name: round(float(np.std(each, ddof=1)), 4) for name, each in by_run.items()}}
    return result | {"intervals": intervals}


def compute_query_metrics(runs: Sequence[Outcomes]) -> dict[str, np.ndarray]:
    """Return each metric of each query alone, [queries], averaged over `runs`."""
    return _derive_metrics(np.mean([_compute_terms(run) for run in runs], 0))


def _compute_terms(outcomes: Outcomes) -> np.ndarray:
    """Return [queries, terms]: the values whose means determine every metric."""
    hits, target_counts = outcomes.hits, outcomes.target_counts
    hit_counts = hits.cumsum(1)[:, : LIST_LENGTHS[-1]]
    recalls = hit_counts / target_counts[:, None]
    return np.column_stack([compute_reciprocal_ranks(hits), target_counts, hit_counts, hit_counts > 0, recalls])


def _compute_calibration(confidence: np.ndarray, is_correct: np.ndarray) -> dict[str, Any]:
    """Return the calibration error, and the top suggestion's mean score and accuracy in each of ten bins."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    bin_sizes, expected, observed = (np.bincount(bins, weights) for weights in (None, confidence, is_correct))
    table = [
        {
            "queries": int(size),
            "score": round(float(score_sum / size), 4),
            "right": round(float(correct_count / size), 4),
        }
        for size, score_sum, correct_count in zip(bin_sizes, expected, observed, strict=True)
        if size
    ]
    return {"calibration_error": round(float(np.abs(expected - observed).sum() / len(bins)), 4), "calibration": table}


def _derive_metrics(means: np.ndarray) -> dict[str, np.ndarray]:
    mrr, target_counts, *columns = means.T
    hit_counts, hit_rates, recalls = np.split(np.array(columns), 3)
    metrics = {"mrr": mrr} | {f"hits@{k}": hit_rates[k - 1] for k in (1, 3, 5)}
    for k, hit_count in zip(LIST_LENGTHS, hit_counts, strict=True):
        at_k = {
            "precision": hit_count / k,
            "recall": hit_count / target_counts,
            "f1": 2 * hit_count / (k + target_counts),
        }
        metrics |= (at_k if k == 1 else {}) | {f"{name}@{k}": value for name, value in at_k.items()}
        metrics[f"macro_recall@{k}"] = recalls[k - 1]
    return metrics
