"""An on-disk cache of evaluation runs, so that an interrupted experiment resumes."""

import json
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

from mention_jax.cli.flags import define_data_flags, read_flagged_corpus
from mention_jax.data.corpus import Corpus
from mention_jax.evaluation.comparison import train_and_test
from mention_jax.evaluation.metrics import Outcomes, compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.evaluation.report import TABLE_FORMATS, escape_markdown, format_metrics, sanitize_text
from mention_jax.evaluation.significance import compare_with_baseline
from mention_jax.models.registry import build_settings
from mention_jax.persistence.checkpoint_directory import compute_fingerprint
from mention_jax.persistence.code_version import compute_code_version
from mention_jax.recommender import validate_corpus
from mention_jax.runtime.files import replace_file, wrap_write_errors
from mention_jax.store.split import PROTOCOLS, Split
from mention_jax.training.task import RunOptions

Result = dict[str, Any]
_SUFFIXES = dict(zip(TABLE_FORMATS, (".md", ".csv", ".tex"), strict=True))


class Run(NamedTuple):
    outcomes: Outcomes
    cpu_seconds: float  # of training and testing, since the last resumption


class ResultStore:
    """Runs keyed by code version, corpus, model and settings. All share one split, and so its topics and clusters."""

    def __init__(
        self, corpus: Corpus, protocol: str, output_directory: Path, seed: int = 0, quiet: bool = False
    ) -> None:
        validate_corpus(corpus, quiet)
        self.evaluator, self.output_directory, self._quiet = Evaluator(corpus, protocol, seed), output_directory, quiet
        self._run_directory = output_directory / "runs" / compute_code_version()

    @staticmethod
    def define_flags(values: flags.FlagValues) -> None:
        define_data_flags(values)
        flags.DEFINE_enum(
            "protocol", "paper", PROTOCOLS, "Random (paper) or temporal (live) split.", flag_values=values
        )
        flags.DEFINE_string("out", None, "Output directory. Default: results/CORPUS-PROTOCOL.", flag_values=values)

    @classmethod
    def from_flags(cls, values: flags.FlagValues) -> "ResultStore":
        output_path = values.out or f"results/{Path((values.data or ['synthetic'])[0]).stem}-{values.protocol}"
        return cls(read_flagged_corpus(values), values.protocol, Path(output_path), values.seed or 0, values.quiet)

    @cached_property
    def split(self) -> Split:
        return self.evaluator.build_split()

    @property
    def caption(self) -> str:
        return f"{sanitize_text(self.evaluator.corpus.source)}, {self.evaluator.protocol} protocol"

    def find_run(self, model: str, overrides: Mapping[str, Any]) -> Run | None:
        """Return the cached run of `model` with `overrides`, if there is one."""
        if not (path := self._get_run_path(model, overrides)).exists():
            return None
        with np.load(path) as arrays:
            return Run(Outcomes(arrays["hits"], arrays["target_counts"]), float(arrays["cpu_seconds"]))

    def get_or_evaluate(self, model: str, overrides: Mapping[str, Any]) -> Run:
        """Return the cached run of `model` with `overrides`. On a cache miss, train and test it first."""
        if cached := self.find_run(model, overrides):
            return cached
        path, settings = self._get_run_path(model, overrides), build_settings(model, overrides)
        options = RunOptions(
            self._run_directory / "checkpoints", self._quiet, log_directory=self.output_directory / "logs" / path.stem
        )
        with wrap_write_errors(path.parent):
            start_time = time.process_time()
            hits, target_counts, *_ = train_and_test(self.evaluator, self.split, model, settings, options)
            run = Run(Outcomes(hits, target_counts), time.process_time() - start_time)
            with replace_file(path) as file:
                np.savez_compressed(
                    file,
                    hits=hits,
                    target_counts=target_counts,
                    cpu_seconds=run.cpu_seconds,
                    settings=json.dumps(vars(settings)),
                )
        return run

    def write_report(self, name: str, runs: Mapping[str, Run], baseline: str, caption: str) -> dict[str, Result]:
        """Print a table of `runs`, tested against `baseline`, and write it in each format. Return its rows by label."""
        comparisons = compare_with_baseline({label: [run.outcomes] for label, run in runs.items()}, baseline)
        results = {label: {"model": label, **compute_metrics(run.outcomes)} for label, run in runs.items()}
        for label, comparison in comparisons.items():
            results[label]["comparison"] = comparison
        for format, suffix in _SUFFIXES.items():
            table = format_metrics(list(results.values()), format)
            if format == "markdown":
                self.write_markdown(name, caption, table)
            else:
                (self.output_directory / f"{name}{suffix}").write_text(f"{table}\n", encoding="utf-8")
        return results

    def write_markdown(self, name: str, caption: str, table: str) -> None:
        text = f"## {name}: {escape_markdown(caption)}\n\n{table}\n"
        with wrap_write_errors(self.output_directory):
            (self.output_directory / f"{name}.md").write_text(text, encoding="utf-8")
        print(f"\n{text}", flush=True)

    def _get_run_path(self, model: str, overrides: Mapping[str, Any]) -> Path:
        fingerprint = compute_fingerprint(self.split, model, build_settings(model, overrides))
        return self._run_directory / f"{fingerprint}-{self.evaluator.digest}.npz"
