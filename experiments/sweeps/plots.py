"""Plots for the experiments. matplotlib is an optional dependency, so it is imported lazily."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from experiments.sweeps.results import Result
from mention_jax.errors import MentionError
from mention_jax.evaluation.metrics import LIST_LENGTHS

_TITLES = {"precision": "Precision", "recall": "Recall", "f1": "F", "mrr": "MRR"}
_MARKERS = "os^vD<>pX*"


def require_matplotlib() -> None:
    """Raise `MentionError` if matplotlib is missing. Scripts that plot call this before they train."""
    if find_spec("matplotlib") is None:
        raise MentionError('plotting requires matplotlib; run: pip install ".[experiments]"')


def _create_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=120, layout="constrained")


def _create_metric_panels(caption: str, metrics: Sequence[str], x_label: str) -> Any:
    figure = _create_figure(3.4 * len(metrics) + 1.6, 3.6)
    figure.suptitle(caption, parse_math=False)
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        axes.set(title=_TITLES[metric], xlabel=x_label)
        axes.grid(alpha=0.3)
    return figure


def plot_list_lengths(results: Sequence[Result], caption: str, path: Path) -> None:
    metrics = ("precision", "recall", "f1")
    figure = _create_metric_panels(caption, metrics, "suggestions")
    for axes, metric in zip(figure.axes, metrics, strict=True):
        for index, result in enumerate(results):
            values = [result[f"{metric}@{k}"] for k in LIST_LENGTHS]
            axes.plot(LIST_LENGTHS, values, marker=_MARKERS[index % len(_MARKERS)], label=result["model"])
        axes.set(xticks=LIST_LENGTHS, ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)


def plot_setting(name: str, series: Mapping[str, Sequence[Result]], caption: str, path: Path) -> None:
    """Plot each metric against the setting `name`, with 95% intervals and one line per entry of `series`."""
    figure = _create_metric_panels(caption, list(_TITLES), name.replace("_", " "))
    ticks = sorted({result["settings"][name] for results in series.values() for result in results})
    for axes, metric in zip(figure.axes, _TITLES, strict=True):
        for label, unsorted_results in series.items():
            results = sorted(unsorted_results, key=lambda result: result["settings"][name])
            x_positions = [ticks.index(result["settings"][name]) for result in results]
            (line,) = axes.plot(x_positions, [result[metric] for result in results], marker="o", label=label)
            low, high = np.transpose([result["intervals"][metric] for result in results])
            axes.fill_between(x_positions, low, high, color=line.get_color(), alpha=0.15)
            axes.vlines(x_positions, low, high, color=line.get_color(), alpha=0.4)
        axes.set_xticks(range(len(ticks)), [f"{tick:g}" for tick in ticks])
    if len(series) > 1:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)


def plot_mention_counts(mention_counts: np.ndarray, caption: str, path: Path) -> None:
    figure = _create_figure(5, 3.6)
    figure.suptitle(caption, parse_math=False)
    axes = figure.subplots()
    axes.bar(*np.unique(mention_counts, return_counts=True), log=True)
    axes.set(xlabel="users mentioned in a post", ylabel="posts")
    figure.savefig(path)


def plot_speeds(series: Mapping[str, Mapping[int, float]], x_label: str, y_label: str, path: Path) -> None:
    figure = _create_figure(7.5, 4.2)
    axes = figure.subplots()
    for index, (label, points) in enumerate(series.items()):
        marker, line_style = _MARKERS[index % len(_MARKERS)], "--" if "=" in label else "-"
        axes.loglog(list(points), list(points.values()), line_style, marker=marker, label=label)
        axes.set_xticks(list(points), list(map(str, points)))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path)
