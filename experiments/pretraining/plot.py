"""The cold-start curve."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.pretraining.measurements import HISTORY_SIZES, WINDOW_SIZE


def plot_cold_starts(slices: list[list[dict[str, float]]], path: Path) -> str:
    """Plot the results of `measure_cold_starts`, and return their summary as a Markdown table."""
    pretrained, recency, intervals = (
        np.array([[window[key] for window in windows] for windows in slices])
        for key in ("pretrained", "recency", "paired_interval")
    )
    figure, labels = Figure((8, 3.2), layout="constrained"), list(map(str, HISTORY_SIZES))
    means, gains = figure.subplots(1, 2)
    means.plot(labels, pretrained.mean(0), "o-", label="pretrained, community left out")
    means.plot(labels, recency.mean(0), "s--", label="recency")
    means.set(ylabel=f"MRR of the next {WINDOW_SIZE} queries", title=f"Mean of {len(slices)} slices")
    means.legend()
    gains.plot(labels, (pretrained - recency).T, color="C0", alpha=0.4)
    gains.axhline(0, color="black", linewidth=1)
    gains.set(ylabel="MRR above recency", title="Each slice")
    figure.supxlabel("Queries already observed")
    figure.savefig(path, dpi=100)
    columns = (
        pretrained.mean(0),
        recency.mean(0),
        (pretrained < recency).sum(0),
        (pretrained < recency - intervals).sum(0),
    )
    rows = ["| {} | {:.3f} | {:.3f} | {} | {} |".format(*row) for row in zip(HISTORY_SIZES, *columns, strict=True)]
    header = "| Queries observed | Pretrained | `recency` | Slices behind | Behind by more than the interval |"
    return "\n".join([header, "| --- " * 5 + "|", *rows])
