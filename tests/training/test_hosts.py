"""Two processes of the `train` command, on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest

import mention_jax as mj
from tests.support import ROOT, TINY_SETTINGS

COMMAND = "from mention_jax.cli.main import main; main()"
CHECKPOINT_ALWAYS = """
import functools
from mention_jax import recommender
recommender.RunOptions = functools.partial(recommender.RunOptions, checkpoint_seconds=0)
"""
KILL_AT_THIRD_CALL = """
import itertools, os, signal
from mention_jax.training.step import StepRunner
calls, call = itertools.count(1), StepRunner.__call__
StepRunner.__call__ = lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 3 else call(*args)
"""
CPU_ENVIRONMENT = os.environ | {"JAX_PLATFORMS": "cpu"}
SETTINGS = TINY_SETTINGS | {"hops": 1, "epochs": 2, "max_steps": 60, "batch_size": 8, "list_size": 8}


@pytest.fixture(scope="module")
def posts_path(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("hosts") / "posts.parquet"
    pq.write_table(corpus.posts, path)
    return path


def run_two_processes(posts_path, output_directory, preludes=("", ""), seeds=(0, 0)):
    """Return each process's stderr and exit code. Each has its own directory, like hosts without a shared disk."""
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        flags = [f"--coordinator=127.0.0.1:{unused_socket.getsockname()[1]}", "--processes=2", f"--data={posts_path}"]
    flags += ["--model=au-hmnn", *(f"--{name}={value}" for name, value in SETTINGS.items())]
    with ExitStack() as cleanup:
        processes = []
        for process_id, (prelude, seed) in enumerate(zip(preludes, seeds, strict=True)):
            process_flags = [
                f"--process_id={process_id}",
                f"--out={output_directory / str(process_id)}",
                f"--seed={seed}",
            ]
            command = [sys.executable, "-c", prelude + COMMAND, "train", *flags, *process_flags]
            processes.append(
                subprocess.Popen(command, cwd=ROOT, env=CPU_ENVIRONMENT, stderr=subprocess.PIPE, text=True)
            )
            cleanup.callback(processes[-1].kill)
        return [(process.communicate(timeout=150)[1], process.returncode) for process in processes]


def test_a_killed_process_fails_the_other_and_a_restart_reaches_the_weights_of_one_process(posts_path, tmp_path):
    (stderr, exit_code), _ = run_two_processes(posts_path, tmp_path, (CHECKPOINT_ALWAYS, KILL_AT_THIRD_CALL))
    assert exit_code == 2
    assert "another process failed" in stderr
    (stderr, exit_code), (other_stderr, other_exit_code) = run_two_processes(posts_path, tmp_path)
    assert (exit_code, other_exit_code) == (0, 0), stderr + other_stderr
    assert "2 x cpu in 2 processes" in stderr
    assert "resuming at epoch 1, step 32" in stderr
    assert not (tmp_path / "1").exists()
    expected = mj.train(mj.read_corpus(posts_path), "au-hmnn", quiet=True, **SETTINGS).model.weights
    for name, value in mj.load(tmp_path / "0").model.weights.items():
        np.testing.assert_allclose(value, expected[name], atol=1e-3, err_msg=name)


def test_processes_with_different_settings_refuse_to_train(posts_path, tmp_path):
    results = run_two_processes(posts_path, tmp_path, seeds=(0, 1))
    assert any("process 1 has other posts or settings" in stderr for stderr, _ in results)
    assert all(exit_code for _, exit_code in results)
