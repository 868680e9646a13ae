import json
import os
import signal
from collections import namedtuple
from dataclasses import replace
from unittest.mock import Mock

import jax
import numpy as np
import optax
import pytest

import mention_jax as mj
from mention_jax.models.au_hmnn import model as au_hmnn
from mention_jax.models.registry import build_settings
from mention_jax.ops.devices import GPU_CONFIG
from mention_jax.persistence import checkpoint_directory
from mention_jax.recommender import build_split
from mention_jax.training import step
from mention_jax.training.checkpoints import restore_checkpoint, save_checkpoint
from mention_jax.training.driver import run_task
from mention_jax.training.task import Batch, Epoch, RunOptions, Task
from tests.support import TINY_SETTINGS, run_python

SHARDED_MODELS = ("au-hmnn", "cmpmf", "live-hmnn")
SHARDED_SETTINGS = TINY_SETTINGS | {"batch_size": 24, "max_steps": 3}
TRAIN = """
import json, sys, mention_jax as mj
from tests.support import generate_corpus
corpus = generate_corpus()
for model, model_directory in zip(sys.argv[2::2], sys.argv[3::2]):
    mj.train(corpus, model, model_directory, **json.loads(sys.argv[1]))
"""
# Saves a checkpoint at every call, and is killed after writing the second one's arrays but before its rename.
KILLED_MID_SAVE = """
import functools, os, signal, sys
from mention_jax import recommender
recommender.RunOptions = functools.partial(recommender.RunOptions, checkpoint_seconds=0)
def kill_on_commit(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".npz") and os.path.exists(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_on_commit)
"""


def load_weights(model_directory):
    return mj.load(model_directory).model.weights


@pytest.fixture(scope="module")
def four_device_directory(tmp_path_factory):
    """A directory with each of SHARDED_MODELS, trained by one subprocess on four devices."""
    directory = tmp_path_factory.mktemp("four-devices")
    arguments = [argument for model in SHARDED_MODELS for argument in (model, directory / model)]
    result = run_python(TRAIN, json.dumps(SHARDED_SETTINGS), *arguments, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert result.stderr.count("Device: 4 x cpu") == len(SHARDED_MODELS), result.stderr
    return directory


@pytest.mark.parametrize("model", SHARDED_MODELS)
def test_four_devices_give_the_same_update_as_one(corpus, four_device_directory, model):
    expected = mj.train(corpus, model, quiet=True, **SHARDED_SETTINGS).model.weights
    for name, value in load_weights(four_device_directory / model).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-4, err_msg=name)


def test_a_run_killed_mid_save_resumes_to_the_same_weights(corpus, tmp_path, capsys):
    settings = TINY_SETTINGS | {"hops": 1, "epochs": 2, "max_steps": 0, "batch_size": 4}
    result = run_python(KILLED_MID_SAVE + TRAIN, json.dumps(settings), "au-hmnn", tmp_path)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert len(list(tmp_path.rglob("*.npz"))) == 2
    with pytest.raises(mj.MentionError, match="did not finish"):
        mj.load(tmp_path)
    mj.train(corpus, "au-hmnn", tmp_path, **settings)
    assert "resuming at epoch 1, step 16" in capsys.readouterr().err
    np.testing.assert_equal(load_weights(tmp_path), mj.train(corpus, "au-hmnn", quiet=True, **settings).model.weights)
    assert not (tmp_path / "checkpoints").exists()


def test_checkpoints_of_other_code_are_not_resumed(corpus, tmp_path, monkeypatch):
    split, directories = build_split(corpus, "live", seed=0), []
    for code_version in ("a", "a", "b"):
        monkeypatch.setattr(checkpoint_directory, "compute_code_version", Mock(return_value=code_version))
        with checkpoint_directory.open_checkpoint_directory(
            tmp_path, split, "cmpmf", build_settings("cmpmf", {})
        ) as directory:
            directories.append(directory)
    assert directories[0] == directories[1] != directories[2]


def test_a_loss_that_is_not_finite_stops_the_run(corpus, tmp_path):
    with pytest.raises(mj.MentionError, match=r"diverged.*lower learning_rate"):
        mj.train(
            corpus,
            "au-hmnn",
            tmp_path,
            quiet=True,
            **TINY_SETTINGS | {"hops": 1, "batch_size": 4, "learning_rate": 1e30},
        )
    assert not (tmp_path / "model.json").exists()


Shard = namedtuple("Shard", "ids")


def make_counting_task(**overrides):
    """Return a task in which each step adds 1 to rows 0 and 2 of a table."""
    gradients = jax.value_and_grad(lambda params, shard, _: -params["table"][shard.ids].sum() - params["table"][0])
    epoch = Epoch(1, 1, lambda *_: Batch(Shard(np.array([[2]], np.int32)), 1))
    params = {"table": np.zeros(4, np.float32)}
    return replace(
        Task("count", params, optax.sgd(1.0), gradients, lambda _: epoch, 9, table_inputs={"table": "ids"}), **overrides
    )


def test_early_stopping_keeps_the_best_epoch():
    scores = iter([0.1, 0.3, 0.2, 0.3, 0.9])
    params = run_task(make_counting_task(validate=lambda _: next(scores)), RunOptions(quiet=True))
    assert params["table"].tolist() == [2, 0, 2, 0]
    assert list(scores) == [0.9]


def test_score_tolerance_keeps_a_later_epoch_with_nearly_the_best_score():
    scores = iter([0.3, 0.295, 0.288, 0.2])
    params = run_task(make_counting_task(validate=lambda _: next(scores), score_tolerance=0.01), RunOptions(quiet=True))
    assert params["table"].tolist() == [2, 0, 2, 0]


def test_only_touched_rows_change_even_under_l2():
    optimizer = optax.chain(optax.add_decayed_weights(0.5), optax.sgd(1.0))
    task = make_counting_task(params={"table": np.full(4, 8, np.float32)}, optimizer=optimizer, max_steps=1)
    assert run_task(task, RunOptions(quiet=True))["table"].tolist() == [5, 8, 5, 8]


def test_one_flag_restores_the_published_settings():
    settings = build_settings("au-hmnn", {"published": True})
    assert (settings.loss, settings.learning_rate) == ("pointwise", 0.01)
    assert (settings.dim, settings.hops, settings.memory_posts, settings.post_words) == (300, 6, 5, 32)
    assert settings.dropout == 0.2
    assert build_settings("au-hmnn", {"published": True, "learning_rate": 0.5}).learning_rate == 0.5


def test_the_gpu_config_gives_the_same_weights(corpus, monkeypatch):
    settings = TINY_SETTINGS | {"batch_size": 16, "max_steps": 3}
    expected = mj.train(corpus, "au-hmnn", quiet=True, **settings).model.weights
    for module in (au_hmnn, step):
        monkeypatch.setattr(module, "get_backend_config", lambda: GPU_CONFIG)
    for name, value in mj.train(corpus, "au-hmnn", quiet=True, **settings).model.weights.items():
        np.testing.assert_allclose(value, expected[name], atol=1e-4, err_msg=name)


def test_the_default_batch_and_rate_grow_on_a_gpu_as_far_as_the_corpus_allows(corpus, monkeypatch):
    monkeypatch.setattr(au_hmnn, "get_backend_config", lambda: GPU_CONFIG)
    split = build_split(corpus, "live", 0)

    def resolve_batch_size_and_rate(query_count, **overrides):
        settings = au_hmnn.AuHmnn.resolve_settings(
            build_settings("au-hmnn", overrides), replace(split, train=np.arange(query_count))
        )
        return settings.batch_size, settings.learning_rate

    assert resolve_batch_size_and_rate(500) == (16, 0.02)
    assert resolve_batch_size_and_rate(7_000)[0] == 64
    assert resolve_batch_size_and_rate(1_000_000) == pytest.approx((256, 0.0238), abs=1e-4)
    assert resolve_batch_size_and_rate(1_000_000, batch_size=8, learning_rate=0.5) == (8, 0.5)


def test_a_checkpoint_restores_from_a_path_with_glob_characters(tmp_path):
    path, arrays = tmp_path / "run[1]*" / "task.npz", {"a": np.arange(3), "b": (np.float32(2),)}
    save_checkpoint(path, arrays, {"epoch": 1})
    np.testing.assert_equal(restore_checkpoint(path, arrays), (arrays, {"epoch": 1}))


def test_a_failed_checkpoint_gives_one_line_and_keeps_the_last_one(tmp_path, monkeypatch):
    save_checkpoint(tmp_path / "task.npz", [np.zeros(3)], {"epoch": 1})
    monkeypatch.setattr(os, "fsync", lambda _: os.write(-1, b""))
    with pytest.raises(mj.MentionError, match=r"^cannot write to [^\n]*$"):
        save_checkpoint(tmp_path / "task.npz", [np.ones(3)], {"epoch": 2})
    assert [path.name for path in tmp_path.iterdir()] == ["task.npz"]
    assert restore_checkpoint(tmp_path / "task.npz", [0])[1] == {"epoch": 1}
