"""Grid search over the settings of one model."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from experiments.sweeps.plots import plot_setting
from experiments.sweeps.results import Result, ResultStore
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings
from mention_jax.models.registry import build_settings


def run_sweep(
    store: ResultStore,
    name: str,
    model: str,
    grid: Mapping[str, Sequence[Any]],
    fixed_settings: Mapping[str, Any],
    baseline_point: Mapping[str, Any] | None = None,
) -> None:
    """Evaluate `model` at each point of `grid`, and write a table and one plot per varied setting.

    The paired tests are against `baseline_point`, or else against `frequency`.
    """
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    for point in points:
        build_settings(model, {**fixed_settings, **point})  # Validate every point before the first run.
    points_by_label = {f"{model} {_format_label(point)}".strip(): point for point in points}
    runs = {"frequency": store.get_or_evaluate("frequency", fixed_settings)}
    for label, point in points_by_label.items():
        runs[label] = store.get_or_evaluate(model, {**fixed_settings, **point})
    baseline = next((label for label, point in points_by_label.items() if point == baseline_point), "frequency")
    caption = f"{store.caption}{describe_size([model], fixed_settings, grid)}"
    results = store.write_report(name, runs, baseline, caption)
    varied_settings = [setting for setting, values in grid.items() if len(values) > 1]
    for setting in varied_settings or grid:
        series: dict[str, list[Result]] = {}
        for label, point in points_by_label.items():
            series.setdefault(
                _format_label({other: point[other] for other in varied_settings if other != setting}), []
            ).append(results[label] | {"settings": point})
        path = store.output_directory / (f"{name}.png" if name == setting else f"{name}-{setting}.png")
        plot_setting(setting, series, f"{model} on {caption}", path)


def describe_size(models: Iterable[str], settings: Mapping[str, Any], varied_settings: Container[str] = ()) -> str:
    """Return the end of a caption: the size of the memory networks among `models`, and whether it is the paper's."""
    for model in models:
        if isinstance(resolved := build_settings(model, settings), MemoryNetworkSettings):
            sizes = {name: getattr(resolved, name) for name in ("dim", "hops") if name not in varied_settings}
            is_published = all(size == getattr(MemoryNetworkSettings, name) for name, size in sizes.items())
            return f", {_format_label(sizes)} ({'as in' if is_published else 'unlike'} the paper)" * bool(sizes)
    return ""


def _format_label(point: Mapping[str, Any]) -> str:
    return " ".join(f"{setting}={value:g}" for setting, value in point.items())
