"""How much of the MRR on a git corpus comes from patches whose series the model has already seen."""

from collections.abc import Mapping, Sequence

import numpy as np

from mention_jax.evaluation.metrics import Outcomes, compute_query_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.evaluation.report import format_table

_MAX_GAP_SECONDS = 3_600  # between two consecutive commits of one series


def find_seen_series(evaluator: Evaluator) -> np.ndarray:
    """Return [test queries]: whether the model can see another query of the same series.

    A series is a run of one author's commits with gaps of at most an hour. The visible queries are the earlier ones
    under the live protocol, and the training ones under the paper's.
    """
    last_commits: dict[str, tuple[float, str]] = {}  # by author: the time, and the id of the series' first commit
    visible_series, test_series, is_seen = set(), [], []
    for post in evaluator.corpus:
        time = post.time.timestamp()
        last_time, series = last_commits.get(post.author, (-np.inf, ""))
        series = series if time - last_time <= _MAX_GAP_SECONDS else post.id
        last_commits[post.author] = time, series
        if is_test := post.id in evaluator.targets:
            test_series.append(series)
            is_seen.append(series in visible_series)
        if post.mentions and (evaluator.protocol == "live" or not is_test):
            visible_series.add(series)
    return np.array(is_seen if evaluator.protocol == "live" else [series in visible_series for series in test_series])


def format_series_table(columns: Mapping[str, tuple[Evaluator, Mapping[str, Sequence[Outcomes]]]]) -> str:
    """Return each model's MRR on queries of seen and of new series, and the former's share of all reciprocal ranks."""
    rows = []
    for column, (evaluator, runs_by_model) in columns.items():
        is_seen = find_seen_series(evaluator)
        for model, runs in runs_by_model.items():
            ranks = compute_query_metrics(runs)["mrr"]
            means = (f"{ranks[mask].mean():.3f}" if mask.any() else "" for mask in (is_seen, ~is_seen))
            rows.append([column, model, f"{is_seen.mean():.0%}", *means, f"{ranks[is_seen].sum() / ranks.sum():.0%}"])
    return format_table(["Column", "Model", "Queries of seen series", "MRR, seen", "MRR, new", "Share of MRR"], rows)
