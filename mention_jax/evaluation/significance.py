"""Paired tests of the difference between two models on the same queries."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mention_jax.evaluation.metrics import Outcomes, compute_query_metrics

TESTED_METRICS = ("mrr", "hits@1", "hits@3", "hits@5")
Runs = Sequence[Outcomes]  # one for each seed


def compare_with_baseline(runs_by_model: Mapping[str, Runs], baseline: str) -> dict[str, dict[str, Any]]:
    """Return `compare_pairs` of each other model with `baseline`, by model."""
    names = [name for name in runs_by_model if name != baseline]
    comparisons = compare_pairs([(runs_by_model[name], runs_by_model[baseline]) for name in names])
    return {name: {"baseline": baseline, **tests} for name, tests in zip(names, comparisons, strict=True)}


def compare_pairs(pairs: Sequence[tuple[Runs, Runs]]) -> list[dict[str, Any]]:
    """Return, for each pair and each of TESTED_METRICS, a two-sided paired t-test of the first model minus the second.

    A query's value is its mean over the seeds. "adjusted_p_value" has Holm's correction for the number of pairs.
    """
    comparisons = []
    for pair in pairs:
        first, second = map(compute_query_metrics, pair)
        comparisons.append({metric: _test_differences(first[metric] - second[metric]) for metric in TESTED_METRICS})
    for metric in TESTED_METRICS:
        adjusted = 0.0
        tests = sorted((comparison[metric] for comparison in comparisons), key=lambda test: test["p_value"])
        for rank, test in enumerate(tests):
            test["adjusted_p_value"] = adjusted = min(max(adjusted, (len(tests) - rank) * test["p_value"]), 1.0)
    return comparisons


def _test_differences(differences: np.ndarray) -> dict[str, Any]:
    from scipy.stats import ttest_1samp  # slow to import

    mean = float(differences.mean())
    if np.ptp(differences) < 1e-12:  # the t statistic is undefined, so use the exact sign test
        p_value, interval = 1.0 if abs(mean) < 1e-12 else 0.5 ** (len(differences) - 1), (mean, mean)
    else:
        test = ttest_1samp(differences, 0)
        p_value, interval = float(test.pvalue), test.confidence_interval()
    return {"difference": round(mean, 4), "interval": np.round(interval, 4).tolist(), "p_value": p_value}
