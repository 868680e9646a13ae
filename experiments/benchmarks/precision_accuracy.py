"""Test MRR of one trained model at each precision that the device supports."""

import time

import mention_jax as mj
from mention_jax.evaluation.metrics import compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.evaluation.report import format_table
from mention_jax.models.registry import build_settings
from mention_jax.ops.devices import resolve_precision
from mention_jax.recommender import fit_model
from mention_jax.training.task import RunOptions
from mention_jax.types import PRECISIONS

MODELS = ("au-hmnn", "live-hmnn")


def measure_mrr_by_precision(data_path: str | None, name: str) -> dict[str, float]:
    """Train `name` with default settings and evaluate it under the paper protocol, which scores one batch."""
    evaluator = Evaluator(mj.read_corpus(data_path), "paper", 0)
    split, start = evaluator.build_split(), time.perf_counter()
    model = fit_model(split, name, build_settings(name, {}), RunOptions(quiet=True))
    results = {"fit_s": time.perf_counter() - start}
    for precision in (option for option in PRECISIONS if resolve_precision(option) == option):
        results[precision] = compute_metrics(evaluator.evaluate_model(model.with_precision(precision)))["mrr"]
    return results


def format_results(results: dict[str, dict[str, float]]) -> str:
    rows = [[name, *(f"{mrr[key]:.4f}" if key in mrr else "" for key in PRECISIONS)] for name, mrr in results.items()]
    return format_table(["Test MRR, paper protocol", *PRECISIONS], rows)
