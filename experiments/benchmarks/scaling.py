"""Time and peak memory by corpus size, on synthetic corpora of 20,000 users. Each stage has its own process."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil
import pyarrow.parquet as pq

import mention_jax as mj
from experiments.benchmarks.timing import Timings, get_peak_memory_gb, measure_median_ms, run_in_subprocess, time_call
from mention_jax.data.corpus import SCHEMA
from mention_jax.data.spec import get_bundled_spec_path
from mention_jax.data.synthetic import generate_chunks, read_spec
from mention_jax.evaluation.report import format_table
from mention_jax.models.registry import build_settings, get_model_class
from mention_jax.recommender import build_split, fit_model
from mention_jax.store.split import Split
from mention_jax.text.mentions import strip_handles
from mention_jax.training.task import RunOptions

_POST_COUNTS, _USER_COUNT, _SAMPLE_SIZE = (500_000, 5_000_000, 52_000_000), 20_000, 500
_METRIC_FORMATS = {
    "queries": ("Queries", ",.0f"),
    "read_s": ("Reading, s", ".1f"),
    "index_s": ("Indexing, s", ".1f"),
    "live_fit_s": ("All of live-hmnn's training, s", ".0f"),
    "save_s": ("Saving, s", ".1f"),
    "peak_gb": ("Peak GB of those", ".1f"),
    "disk_gb": ("GB on disk", ".1f"),
    "load_s": ("Loading, s", ".2f"),
    "load_bytes": ("Private bytes a post after loading", ".1f"),
    "suggestion_ms": ("A suggestion, ms", ".2f"),
    "update_ms": ("An update, ms", ".2f"),
    "forget_ms": ("A forget, ms", ".2f"),
    "changed_suggestion_ms": ("A suggestion after those, ms", ".2f"),
    "serving_peak_gb": ("Peak GB of serving", ".1f"),
    "compaction_s": ("Compaction, s", ".1f"),
    "au_hmnn_epoch_s": ("An au-hmnn epoch, s", ".0f"),
}


def write_corpus(post_count: int, path: Path) -> None:
    spec = msgspec.structs.replace(
        read_spec(get_bundled_spec_path("au_hmnn_size")), posts=post_count, users=_USER_COUNT
    )
    with pq.ParquetWriter(path, SCHEMA) as writer:
        for chunk in generate_chunks(spec):
            writer.write_table(chunk)


def time_training(path: Path, model_directory: Path) -> Timings:
    start_time = time.perf_counter()
    corpus = mj.read_corpus(path)
    read_end = time.perf_counter()
    split = build_split(corpus, "live", 0)
    index_end = time.perf_counter()
    recommender = mj.Recommender(fit_model(split, "live-hmnn", build_settings("live-hmnn", {}), RunOptions(quiet=True)))
    fit_end = time.perf_counter()
    return {
        "queries": len(split.train) + len(split.validation),
        "read_s": read_end - start_time,
        "index_s": index_end - read_end,
        "live_fit_s": fit_end - index_end,
        "save_s": time_call(recommender.save, model_directory),
        "peak_gb": get_peak_memory_gb(),
        "disk_gb": sum(path.stat().st_blocks for path in model_directory.rglob("*")) * 512 / 1e9,
    }


def time_serving(model_directory: Path) -> Timings:
    """The drafts are the newest posts, and the changed posts are spread over the whole history."""
    get_model_class("live-hmnn")  # imports its libraries
    private_bytes, start_time = psutil.Process().memory_full_info().uss, time.perf_counter()
    recommender = mj.load(model_directory)
    load_seconds, history = time.perf_counter() - start_time, recommender.model.history
    load_bytes = (psutil.Process().memory_full_info().uss - private_bytes) / history.size
    newest_posts = map(history.get_post, range(history.size - _SAMPLE_SIZE, history.size))
    drafts = [[mj.Draft(strip_handles(post.text), post.author, post.channel)] for post in newest_posts]
    posts = list(map(history.get_post, range(0, history.size, history.size // _SAMPLE_SIZE)))
    return {
        "load_s": load_seconds,
        "load_bytes": load_bytes,
        "suggestion_ms": measure_median_ms(recommender.recommend_many, drafts),
        "update_ms": measure_median_ms(
            recommender.update_post, (replace(post, text=post.text[::-1]) for post in posts)
        ),
        "forget_ms": measure_median_ms(lambda post: recommender.forget(post=post.id), posts),
        "changed_suggestion_ms": measure_median_ms(recommender.recommend_many, drafts),
        "serving_peak_gb": get_peak_memory_gb(),
        "compaction_s": time_call(recommender.save, model_directory),
    }


def time_au_hmnn(model_directory: Path) -> Timings:
    split = Split.from_history(mj.load(model_directory).model.history, "live", 0)
    settings = build_settings("au-hmnn", {"dim": 64, "hops": 2, "epochs": 1, "learn_ws": False})
    split = replace(split, validation=split.validation[:0])
    return {"au_hmnn_epoch_s": time_call(fit_model, split, "au-hmnn", settings, RunOptions(quiet=True))}


def time_corpus(post_count: int) -> Timings:
    with TemporaryDirectory() as directory:
        path, model_directory = Path(directory, "posts.parquet"), Path(directory, "model")
        run_in_subprocess(write_corpus, post_count, path)
        timings = run_in_subprocess(time_training, path, model_directory)
        path.unlink()
        return (
            timings
            | run_in_subprocess(time_serving, model_directory)
            | run_in_subprocess(time_au_hmnn, model_directory)
        )


def run_benchmark() -> dict[int, Timings]:
    return {post_count: time_corpus(post_count) for post_count in _POST_COUNTS}


def format_results(results: dict[int, Timings]) -> str:
    rows = [
        [title, *(format(timings[key], format_spec) for timings in results.values())]
        for key, (title, format_spec) in _METRIC_FORMATS.items()
    ]
    return format_table(["Posts", *(f"{post_count:,}" for post_count in results)], rows)
