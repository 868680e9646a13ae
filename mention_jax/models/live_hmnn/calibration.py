"""Maps scores to probabilities: of a mention anywhere in the post or, given a prefix, of being the user being typed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mention_jax.runtime.arrays import Floats, Ids, Mask

_NULL_LOGIT = -6.0  # Extra logit in the normalizer; keeps a single candidate's probability below 1.
_PRIOR_WEIGHT = 10.0  # of the squared distance from the initial coefficients, which a small corpus changes little
_MAX_PREFIX_LENGTH = 4


class Calibration(NamedTuple):
    """The fields are keys of weights.npz. The slopes are positive, which preserves the ranking."""

    # Of a logistic regression: the slopes of a score's margin over the other candidates and of the score, and a bias.
    calibration: Floats
    # Of a softmax over the prefix's matches and a null outcome, which is a user whom retrieval did not find: the slope
    # of the score, then the null logit's bias and its slopes in the prefix's length and in the log of the match count.
    prefix_calibration: Floats


INITIAL_CALIBRATION = Calibration(np.array([0.8, 0.2, 0.3]), np.array([1.0, -6.0, -0.5, 0.5]))


class ScoredLists(NamedTuple):
    """Each array's first axis is the query."""

    scores: Floats  # [queries, retrieved candidates]
    is_listed: Mask  # false for padding
    prefix_lengths: Ids


def compute_probabilities(
    calibration: Calibration, lists: ScoredLists, scores: Floats, queries: np.ndarray, is_retrieved: Mask
) -> Floats:
    """Return the probability for each of `scores`. It belongs to one of `queries`, and is in `lists` if retrieved."""
    return np.exp(-np.logaddexp(0, -_compute_log_odds(calibration, lists, scores, queries, is_retrieved)))


def fit_calibration(initial: Calibration, lists: ScoredLists, labels: Mask) -> Calibration:
    """Fit each set of coefficients to the queries that use it, by the log loss of all their candidates."""

    def fit_field(name: str, is_used: Mask, slope_count: int) -> Floats:
        used = ScoredLists._make(array[is_used] for array in lists)
        queries, scores, is_target = (
            used.is_listed.nonzero()[0],
            used.scores[used.is_listed],
            labels[is_used][used.is_listed],
        )

        def compute_loss(coefficients: Floats) -> float:
            candidate = initial._replace(**{name: coefficients})
            log_odds = _compute_log_odds(candidate, used, scores, queries, np.ones(len(scores), np.bool_))
            return float((np.logaddexp(0, log_odds) - is_target * log_odds).sum())

        return _minimize(compute_loss, getattr(initial, name), slope_count)

    has_prefix = lists.prefix_lengths > 0
    return Calibration(fit_field("calibration", ~has_prefix, 2), fit_field("prefix_calibration", has_prefix, 1))


def _minimize(compute_loss: Callable[[Floats], float], initial: Floats, slope_count: int) -> Floats:
    from scipy.optimize import minimize

    bounds: Any = [(0.01, 3)] * slope_count + [(None, None)] * (len(initial) - slope_count)
    return minimize(
        lambda values: compute_loss(values) + _PRIOR_WEIGHT * ((values - initial) ** 2).sum(),
        initial,
        bounds=bounds,
        tol=1e-6,
    ).x


def _compute_log_odds(
    calibration: Calibration, lists: ScoredLists, scores: Floats, queries: np.ndarray, is_retrieved: Mask
) -> Floats:
    (margin_slope, score_slope, bias), (prefix_slope, null_bias, length_slope, count_slope) = calibration
    has_prefix, lengths = lists.prefix_lengths > 0, np.minimum(lists.prefix_lengths, _MAX_PREFIX_LENGTH)
    slopes = np.where(has_prefix, prefix_slope, 1)
    prefix_null_logits = null_bias + length_slope * lengths + count_slope * np.log1p(lists.is_listed.sum(1))
    null_masses = np.exp(np.where(has_prefix, prefix_null_logits, _NULL_LOGIT))
    totals = (np.exp(slopes[:, None] * _clip_scores(lists.scores)) * lists.is_listed).sum(1)
    logits = slopes[queries] * _clip_scores(scores)
    margins = logits - np.log(np.maximum(totals[queries] - is_retrieved * np.exp(logits), 0) + null_masses[queries])
    return np.where(has_prefix[queries], margins, margin_slope * margins + score_slope * logits + bias)


def _clip_scores(scores: Floats) -> Floats:
    return scores.astype(np.float64).clip(-200, 200)
