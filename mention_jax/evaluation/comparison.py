"""`evaluate`: trains and tests several models, ours or others', on one split."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from msgspec import Meta, Struct

from mention_jax.data.corpus import Corpus
from mention_jax.errors import MentionError
from mention_jax.evaluation.metrics import Outcomes, compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.evaluation.ranker import Ranker, fit_ranker, validate_ranker
from mention_jax.evaluation.significance import compare_with_baseline
from mention_jax.evaluation.trec import write_qrels, write_run
from mention_jax.models.registry import DEFAULT_MODEL, build_settings, find_unused_settings
from mention_jax.models.settings import Settings
from mention_jax.persistence.checkpoint_directory import open_checkpoint_directory
from mention_jax.recommender import fit_model, validate_corpus
from mention_jax.store.split import Split
from mention_jax.training.hosts import is_primary_process
from mention_jax.training.metrics_log import plot_curves
from mention_jax.training.task import RunOptions
from mention_jax.types import PathName
from mention_jax.validation import validate_arguments


class _Options(Struct):
    seeds: Annotated[int, Meta(ge=1, le=1_000)]
    baseline: str | None
    checkpoints: PathName | None
    rankings_directory: PathName | None
    log_directory: PathName | None
    quiet: bool


def evaluate(
    corpus: Corpus,
    models: str | Ranker | Sequence[str | Ranker] = DEFAULT_MODEL,
    protocol: str = "live",
    *,
    typed: int | None = None,
    seeds: int = 1,
    baseline: str | Ranker | None = None,
    rankings_directory: str | PathLike[str] | None = None,
    log_directory: str | PathLike[str] | None = None,
    checkpoints: str | PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train each model on 80% of the queries, or as a `split` column says, and test it on the rest.

    docs/evaluation.md defines the terms.

    Args:
        models: Names of our models, and objects that satisfy `Ranker`.
        typed: A draft ends where its first mention begins, this many letters of the handle are known, and only that
            user is correct.
        seeds: Trains each model this many times on the same split, from the setting `seed` upward.
        baseline: One of `models`, or its name, against which each other one gets paired tests.
        rankings_directory: Gets the TREC files `qrels` and `MODEL.run`, and `seed-N/MODEL.run` for later seeds.
        log_directory: Gets the metrics log and the curves of each training, in `seed-N/MODEL`.
        checkpoints: A directory, with which repeating an interrupted call resumes the model that it was training.
    """
    directories = {"rankings_directory": rankings_directory, "log_directory": log_directory, "checkpoints": checkpoints}
    baseline = getattr(baseline, "name", baseline)
    options = validate_arguments(_Options, seeds=seeds, baseline=baseline, quiet=quiet, **directories)
    rankings_path, log_path, checkpoints_path = (
        Path(path).expanduser() if (path := getattr(options, name)) and is_primary_process() else None
        for name in directories
    )
    models_by_name = _name_models(models)
    if options.baseline is not None and options.baseline not in models_by_name:
        raise MentionError(f"baseline must be one of the models ({', '.join(models_by_name)}); got {baseline!r}")
    built_in_names = [model for model in models_by_name.values() if isinstance(model, str)]
    for name in ("random", *built_in_names):  # an invalid setting fails before any training, even without our models
        first_seed = build_settings(name, settings).seed
    validate_corpus(corpus, quiet, find_unused_settings(["random", *built_in_names], settings))
    evaluator, seed_values = (
        Evaluator(corpus, protocol, first_seed, typed),
        range(first_seed, first_seed + options.seeds),
    )
    get_split = cache(evaluator.build_split)
    if rankings_path:
        write_qrels(rankings_path / "qrels", evaluator.targets)

    def run_model(name: str, seed: int) -> Outcomes:
        if isinstance(model := models_by_name[name], str):
            run = RunOptions(checkpoints_path, quiet, log_directory=log_path and log_path / f"seed-{seed}")
            outcomes = train_and_test(
                evaluator, get_split(), name, build_settings(name, settings | {"seed": seed}), run
            )
        else:
            fit_ranker(model, evaluator.training_corpus, seed)
            outcomes = evaluator.evaluate_ranker(model)
        if rankings_path:
            directory = rankings_path if seed == first_seed else rankings_path / f"seed-{seed}"
            write_run(directory / f"{_encode_file_name(name)}.run", name, evaluator.targets, outcomes.rankings)
        return outcomes._replace(rankings=())

    runs_by_model = {name: [run_model(name, seed) for seed in seed_values] for name in models_by_name}
    comparisons = {} if options.baseline is None else compare_with_baseline(runs_by_model, options.baseline)
    return [
        {"model": name, "protocol": protocol, "typed": typed, "seeds": list(seed_values), **compute_metrics(*runs)}
        | ({"comparison": comparisons[name]} if name in comparisons else {})
        for name, runs in runs_by_model.items()
    ]


def train_and_test(evaluator: Evaluator, split: Split, model: str, settings: Settings, run: RunOptions) -> Outcomes:
    """Fit one of our models and test it. Its checkpoints are in a subdirectory of `run.checkpoints` until the end."""
    with (
        open_checkpoint_directory(run.checkpoints, split, model, settings) if run.checkpoints else nullcontext()
    ) as checkpoints:
        fitted = fit_model(split, model, settings, replace(run, checkpoints=checkpoints))
        if run.log_directory:
            plot_curves(run.log_directory)
        return evaluator.evaluate_model(fitted)


def _name_models(models: Any) -> dict[str, str | Ranker]:
    is_list = isinstance(models, Iterable) and not isinstance(models, str | bytes) and not hasattr(models, "fit")
    models_by_name: dict[str, str | Ranker] = {}
    for model in models if is_list else [models]:
        if not isinstance(model, str):
            validate_ranker(model)
        name = str(model) if isinstance(model, str) else model.name
        if models_by_name.setdefault(name, model) != model:
            raise MentionError(f"two models are named {name!r}; give the Ranker another name")
    return models_by_name


def _encode_file_name(name: str) -> str:
    return re.sub(r'[%/\\:*?"<>|]', lambda match: quote(match[0], safe=""), name)
