"""The metrics of one training run, as TensorBoard events and as CSV, and a plot of their curves."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from mention_jax.runtime.files import wrap_write_errors

MetricLogger = Callable[[str, int, float], None]  # takes a metric's name, the step and the value
LOGS_NAME = "logs"  # within a model directory
_CSV_NAME, _PLOT_NAME = "metrics.csv", "curves.png"


@contextmanager
def open_metrics_log(directory: Path | None, completed_steps: int) -> Iterator[MetricLogger]:
    """Yield a function that logs a value. Of an existing log, only the values up to `completed_steps` are kept."""
    if directory is None:
        yield lambda name, step, value: None
        return
    from tensorboardX import SummaryWriter  # serving never needs it, and it is slow to import

    with wrap_write_errors(directory):
        kept = [entry for entry in read_metrics(directory) if entry[1] <= completed_steps] if completed_steps else []
        for path in [*directory.glob("events.out.tfevents.*"), directory / _PLOT_NAME]:
            path.unlink(missing_ok=True)
        # SummaryWriter treats a path that starts with "s3:" or "gs:" as a URL, which an absolute path never does.
        with (
            (directory / _CSV_NAME).open("w", buffering=1) as file,
            SummaryWriter(str(directory.absolute()), flush_secs=10) as events,
        ):

            def log_metric(name: str, step: int, value: float) -> None:
                file.write(f"{name},{step},{value!r}\n")
                events.add_scalar(name, value, step)

            file.write("metric,step,value\n")
            for entry in kept:
                log_metric(*entry)
            yield log_metric


def read_metrics(directory: Path) -> list[tuple[str, int, float]]:
    """Return each logged (name, step, value). A last line that an interruption cut short is dropped."""
    if not (path := directory / _CSV_NAME).exists():
        return []
    return [(name, int(step), float(value)) for name, step, value in csv.reader(path.read_text().split("\n")[1:-1])]


def plot_curves(log_directory: Path) -> None:
    """Plot the metrics of each task in `log_directory` against the step, if matplotlib is installed."""
    for path in log_directory.glob(f"*/{_CSV_NAME}") if find_spec("matplotlib") else ():
        if entries := read_metrics(path.parent):
            _plot_entries(entries, path.with_name(_PLOT_NAME))


def _plot_entries(entries: list[tuple[str, int, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _, _ in entries))
    figure = Figure((4.5 * len(names), 3.4), dpi=120, layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        _, steps, values = zip(*(entry for entry in entries if entry[0] == name), strict=True)
        axes.plot(steps, values, marker=".", markersize=4)
        axes.set(title=name, xlabel="step")
        axes.grid(alpha=0.3)
    with wrap_write_errors(path.parent):
        figure.savefig(path)
