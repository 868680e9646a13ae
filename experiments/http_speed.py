"""Compare `mention-jax serve` with the Python API: HTTP latency overhead, and throughput with concurrent clients."""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from http.client import HTTPConnection
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import numpy as np
import psutil
from absl import flags

sys.path.insert(0, str(Path(__file__).parent.parent))  # Makes `experiments` importable when run as a script.

from experiments.benchmarks.timing import time_call
from mention_jax import Post, Recommender, load
from mention_jax.cli.flags import define_data_flags, read_flagged_corpus, require_flags
from mention_jax.cli.shell import run_command
from mention_jax.evaluation.report import format_table
from mention_jax.server.warm_up import warm_up_model
from mention_jax.text.mentions import strip_handles

_QUERY_COUNT = 2_000
_INTERLEAVE_SIZE = 50  # Python and HTTP alternate after this many calls, so that load changes affect both equally.
_JSON_HEADERS = {"Content-Type": "application/json"}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model_dir", None, "Directory that `train` wrote. It is not modified.", flag_values=values)
    define_data_flags(values)
    flags.DEFINE_integer("clients", 32, "Concurrent clients.", 1, flag_values=values)
    flags.DEFINE_integer("seconds", 60, "Length of each throughput run.", 1, flag_values=values)
    flags.DEFINE_integer("recommends", 4, "Calls of recommend for each call of observe.", 1, flag_values=values)


def run_benchmark(values: flags.FlagValues) -> None:
    require_flags(values, "model_dir")
    corpus, recommender = read_flagged_corpus(values), load(values.model_dir)
    posts = list(corpus.take(corpus.get_query_rows()[-_QUERY_COUNT:]))
    warm_up_model(recommender.model)
    with _start_server(values.model_dir) as (process, port):
        python_ms, http_ms = _measure_latencies(recommender, port, [_build_draft(post) for post in posts])
        python_rate = _measure_python_throughput(recommender, _generate_calls(posts, values.recommends), values.seconds)
        calls = _generate_calls(posts, values.recommends)
        status_counts, elapsed_seconds, rss_samples = asyncio.run(
            _run_load_test(process, port, calls, values.clients, values.seconds)
        )
    rows = [
        ["Median of recommend, ms", f"{np.median(python_ms):.2f}", f"{np.median(http_ms):.2f}"],
        ["99th percentile, ms", f"{np.percentile(python_ms, 99):.2f}", f"{np.percentile(http_ms, 99):.2f}"],
        [
            f"Calls a second, one loop and {values.clients} clients",
            f"{python_rate:.0f}",
            f"{status_counts[200] / elapsed_seconds:.0f}",
        ],
    ]
    print(recommender, format_table(["", "Python", "HTTP"], rows), sep="\n\n")
    print(f"\nHTTP adds {np.median(http_ms) - np.median(python_ms):.2f} ms. Answers by status: {dict(status_counts)}.")
    print(f"Server's resident memory through the run, MB: {', '.join(f'{size / 1e6:.0f}' for size in rss_samples)}")


@contextmanager
def _start_server(model_directory: str) -> Iterator[tuple[psutil.Process, int]]:
    """Start `mention-jax serve` with a temporary journal, and yield its process and port."""
    command = [sys.executable, "-c", "from mention_jax.cli.main import main; main()", "serve", "--port=0"]
    # Use the model's file system: the default temporary directory may be a tmpfs, where fsync has no cost.
    with TemporaryDirectory(dir=Path(model_directory).expanduser().parent) as journal_directory:
        command += [f"--model_dir={model_directory}", f"--journal={journal_directory}/journal.sqlite"]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process, int(process.stdout.readline().rpartition(":")[2])
            finally:
                process.terminate()


def _build_draft(post: Post) -> dict[str, Any]:
    return {"text": strip_handles(post.text, post.mentions or ()), "author": post.author, "channel": post.channel}


def _generate_calls(posts: list[Post], recommends_per_observe: int) -> Iterator[Post | dict[str, Any]]:
    """Yield an infinite stream of drafts to rank, with a post to observe after every `recommends_per_observe`."""
    for index, post in zip(count(), cycle(posts)):
        is_observed = index % (recommends_per_observe + 1) == recommends_per_observe
        yield replace(post, id=f"bench-{index}", time=datetime.now(UTC)) if is_observed else _build_draft(post)


def _measure_latencies(
    recommender: Recommender, port: int, drafts: list[dict[str, Any]]
) -> tuple[list[float], list[float]]:
    """Return the latency of each draft in ms, through the Python API and through HTTP."""

    def post_recommend(draft: dict[str, Any]) -> None:
        connection.request("POST", "/recommend", json.dumps(draft).encode(), _JSON_HEADERS)
        json.load(connection.getresponse())["suggestions"]

    python_ms, http_ms = [], []
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for start in range(0, len(drafts), _INTERLEAVE_SIZE):
            python_ms += [
                1e3 * time_call(recommender.recommend, **draft) for draft in drafts[start : start + _INTERLEAVE_SIZE]
            ]
            http_ms += [1e3 * time_call(post_recommend, draft) for draft in drafts[start : start + _INTERLEAVE_SIZE]]
    return python_ms, http_ms


def _measure_python_throughput(
    recommender: Recommender, calls: Iterator[Post | dict[str, Any]], duration_seconds: int
) -> float:
    start, call_count = time.perf_counter(), 0
    while time.perf_counter() < start + duration_seconds:
        call, call_count = next(calls), call_count + 1
        if isinstance(call, Post):
            recommender.observe(call)
        else:
            recommender.recommend(**call)
    return call_count / (time.perf_counter() - start)


async def _run_load_test(
    server: psutil.Process, port: int, calls: Iterator[Post | dict[str, Any]], client_count: int, duration_seconds: int
) -> tuple[Counter[int], float, list[int]]:
    """Run closed-loop clients, each with its own connection.

    Return the response count by status code, the elapsed seconds, and samples of the server's RSS in bytes.
    """
    start, status_counts, rss_samples = time.perf_counter(), Counter[int](), [server.memory_info().rss]

    async def run_client() -> None:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=_JSON_HEADERS) as session:
            while time.perf_counter() < start + duration_seconds:
                call = next(calls)
                path, body = ("/observe", asdict(call)) if isinstance(call, Post) else ("/recommend", call)
                async with session.post(path, data=json.dumps(body, default=datetime.isoformat)) as response:
                    await response.read()
                    status_counts[response.status] += 1

    async def sample_memory(sample_count: int = 6) -> None:
        for _ in range(sample_count):
            await asyncio.sleep(duration_seconds / sample_count)
            rss_samples.append(server.memory_info().rss)

    await asyncio.gather(sample_memory(), *(run_client() for _ in range(client_count)))
    return status_counts, time.perf_counter() - start, rss_samples


if __name__ == "__main__":
    run_command(__doc__, define_flags, run_benchmark, sys.argv[1:])
