"""GPU checks that need no GPU: steps at the papers' sizes lower for CUDA and fit in 12 GB of device memory."""

import os
from types import SimpleNamespace
from unittest.mock import patch

import jax
import numpy as np
import pytest

from mention_jax.cli.shell import run_command
from mention_jax.features.vocabulary import Vocabulary
from mention_jax.models.au_hmnn import model as hmnn
from mention_jax.models.au_hmnn import scoring_kernels
from mention_jax.models.au_hmnn.scoring_kernels import compile_block_scorer
from mention_jax.models.cmpmf.model import Cmpmf
from mention_jax.models.registry import build_settings
from mention_jax.ops.cmpmf import Entries, Similarity, Strips
from mention_jax.ops.devices import GPU_CONFIG, resolve_precision
from mention_jax.ops.pair_blocks import Workspace, plan_blocks
from mention_jax.recommender import build_split
from mention_jax.runtime.arrays import NO_IDS, Ragged
from mention_jax.training.step import TrainState, compile_updates
from mention_jax.types import PRECISIONS
from tests.support import run_python

GPU_MEMORY_BYTES = 0.75 * 12e9  # the fraction of GPU memory that JAX preallocates by default
VOCABULARY_SIZE, DIM = 50_001, 300


def make_shape_struct(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def find_matmuls(traced):
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    return [line for line in lines if "stablehlo.dot_general" in line]


def measure_memory_bytes(function, *arguments, **compiler_options):
    traced = jax.jit(function).trace(*arguments)
    matmuls = find_matmuls(traced)
    assert matmuls
    assert all("[HIGHEST, HIGHEST]" in line for line in matmuls)
    memory = traced.lower().compile(compiler_options).memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes


def measure_training_bytes(task, params, shards, rows, constants, sharded_constants=()):
    state = TrainState(params, {name: jax.eval_shape(task.optimizer.init, value) for name, value in params.items()})
    shards = jax.tree.map(
        lambda array: make_shape_struct(1, task.steps_per_call, *array.shape, dtype=array.dtype), shards
    )
    updates = compile_updates(task.gradients, task.optimizer)
    arguments = state, shards, rows, np.int32(1), (constants, sharded_constants)
    return measure_memory_bytes(updates, *arguments, **task.compiler_options)


@pytest.fixture(scope="module")
def split(corpus):
    return build_split(corpus, "live", 0)


@pytest.fixture(scope="module")
def au_hmnn(split):
    """The default task on a GPU, and its params with the full vocabulary."""
    settings = build_settings("au-hmnn", {"batch_size": GPU_CONFIG.training_batch_size})
    with patch.object(hmnn, "get_backend_config", lambda: GPU_CONFIG):
        task = hmnn.AuHmnn.build_task(split, settings, Vocabulary.from_frequent_words(split.history, 99, 99))
    return task, task.params | {table: make_shape_struct(VOCABULARY_SIZE, DIM) for table in "ABC"}


def get_scoring_arguments(params):
    config, dim = GPU_CONFIG.block_configs[-1], DIM + 4
    params = {
        name: make_shape_struct(*(dim if size == DIM else size for size in array.shape))
        for name, array in params.items()
    }
    plan = plan_blocks(NO_IDS, Ragged.create_empty(0), config, author_memory=True)
    drafts, offsets = (
        make_shape_struct(config.draft_capacity, 32, dtype=np.int32),
        make_shape_struct(config.draft_capacity + 1, dtype=np.int32),
    )
    sharded = jax.tree.map(
        lambda array: make_shape_struct(1, *array.shape, dtype=array.dtype),
        (drafts, offsets, plan, Workspace.allocate(config, dim)),
    )
    return params, make_shape_struct(2**20, 5, 32, dtype=np.int32), *sharded


def compile_scorer(precision):
    network = hmnn.AuHmnn.build_network(build_settings("au-hmnn", {"dim": DIM + 4, "learn_ws": False}), VOCABULARY_SIZE)
    return compile_block_scorer.__wrapped__(network, precision, GPU_CONFIG.block_configs[-1])


def test_au_hmnn_scoring_fits_in_gpu_memory(au_hmnn, monkeypatch):
    """A million users, and the two calls that a stream keeps in progress."""
    monkeypatch.setattr(scoring_kernels, "get_compiler_options", lambda **_: {})
    assert (
        1e9 < measure_memory_bytes(compile_scorer("float32"), *get_scoring_arguments(au_hmnn[1])) < GPU_MEMORY_BYTES / 2
    )


@pytest.mark.parametrize(
    ("precision", "attribute"),
    [("float32", "[HIGHEST, HIGHEST]"), ("tf32", "[HIGH, HIGH]"), ("float16", "lhs_precision_type = f16")],
)
def test_every_matmul_has_the_requested_precision(au_hmnn, precision, attribute):
    matmuls = find_matmuls(compile_scorer(precision).trace(*get_scoring_arguments(au_hmnn[1])))
    assert len(matmuls) > 10
    assert all(attribute in line for line in matmuls)


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("6.1", ["float32"] * 3), ("7.0", ["float32", "float32", "float16"]), ("9.0", list(PRECISIONS))],
)
def test_a_gpu_uses_only_the_precisions_that_it_has_tensor_cores_for(capability, expected, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)])
    assert list(map(resolve_precision, PRECISIONS)) == expected


def test_a_command_does_not_preallocate_gpu_memory(monkeypatch):
    monkeypatch.setattr(
        os, "environ", {"JAX_COMPILATION_CACHE_DIR": "", "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    )
    run_command("", lambda _: None, lambda _: None, [])
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_the_thread_count_follows_the_cpu_affinity():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); from mention_jax.runtime import threads"
    assert run_python(f"{code}; print(threads.get_thread_count())").stdout == "1\n"


def test_au_hmnn_training_fits_in_gpu_memory(au_hmnn):
    task, params = au_hmnn
    rows = dict.fromkeys(
        "ABC", make_shape_struct(task.steps_per_call, VOCABULARY_SIZE, dtype=np.int32)
    )  # as if every word were touched
    epoch = task.build_epoch(0)
    shards = epoch.build_batch(0, np.arange(epoch.entry_count)).shards
    assert 3e8 < measure_training_bytes(task, params, shards, rows, ()) < GPU_MEMORY_BYTES


def test_cmpmf_training_fits_in_gpu_memory(split):
    """11,925 users, 208,274 messages and 2.4 million mentions with four negatives each, with worst-case padding."""
    task, _, _ = Cmpmf.build_task(split, build_settings("cmpmf", {"topic_steps": 1}))
    (users, messages, weights), params, similarities = task.constants, {}, []
    for name, similarity, member_count, cluster_count in (("U", users, 11_925, 40), ("V", messages, 208_274, 80)):
        block_count, feature_count = member_count // 256 + cluster_count, similarity.directions.shape[2]
        params[name] = make_shape_struct(block_count, 256, task.params[name].shape[2])
        shapes = (
            (block_count, 256, feature_count),
            (block_count, feature_count, 256),
            (block_count, 256, 1),
            (cluster_count, block_count),
        )
        similarities.append(Similarity(*(make_shape_struct(*shape) for shape in shapes)))
    strips = (1, 5 * 2_400_000 // 32 + 240_000, 32)
    ids, values = make_shape_struct(*strips, dtype=np.int32), make_shape_struct(*strips)
    matrix = Strips(make_shape_struct(*strips[:2], dtype=np.int32), ids)
    entries = Entries(matrix, values, values, values, matrix, ids)
    assert (
        5e8
        < measure_training_bytes(task, params, make_shape_struct(1), {}, (*similarities, weights), entries)
        < GPU_MEMORY_BYTES
    )
