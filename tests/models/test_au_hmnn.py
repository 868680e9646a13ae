from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mention_jax.models.au_hmnn.model import AuHmnn
from mention_jax.models.au_hmnn.scorer import Scorer, ScoringInputs
from mention_jax.models.au_hmnn.scoring_kernels import prepare_scoring_params
from mention_jax.models.registry import build_settings, get_model_class
from mention_jax.ops.devices import BlockConfig, get_backend_config, replicate_tree
from mention_jax.ops.losses import LOSSES, compute_any_target_loss, compute_listwise_loss, compute_pointwise_loss
from mention_jax.runtime.arrays import Ragged
from tests.models import reference_au_hmnn as reference

VOCABULARY_SIZE, DIM, HOPS = 12, 4, 3
VARIANTS = ["au-hmnn", "u-hmnn", "u-mnn"]
WITH_AND_WITHOUT_WS = pytest.mark.parametrize(
    ("model", "learn_ws"), [*((model, False) for model in VARIANTS), ("au-hmnn", True)]
)


def generate_posts(rng, *shape):
    return (rng.integers(1, VOCABULARY_SIZE, (*shape, 5)) * (np.arange(5) < rng.integers(0, 6, (*shape, 1)))).astype(
        np.int32
    )


def build_network(model, learn_ws=False, dim=DIM):
    settings = build_settings(model, {"dim": dim, "hops": HOPS, "learn_ws": learn_ws})
    return get_model_class(model).build_network(settings, VOCABULARY_SIZE)


@cache
def compile_network(network):
    """Return the jitted scoring function and the shapes of its weights, which tests share."""
    tile = np.zeros((1, 1, 1), np.int32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), tile[0], tile[0], tile)["params"]
    return jax.jit(network.score), shapes


@cache
def compile_gradient(score):
    return jax.jit(jax.grad(lambda params, *tile: score(params, *tile).sum()))


def make_example(model, learn_ws=False, drafts=3, candidates=4):
    rng = np.random.default_rng(1)
    inputs = generate_posts(rng, drafts), generate_posts(rng, 3), generate_posts(rng, candidates, 3)
    inputs[0][0] = inputs[2][0] = 0  # an empty draft and an empty memory
    score, shapes = compile_network(build_network(model, learn_ws))
    weights = {name: rng.normal(0, 0.6, struct.shape) for name, struct in shapes.items()}
    return score, weights, inputs


# Capacities so small that a test's pairs need several calls, and each loop several steps.
BLOCKS = replace(
    get_backend_config(),
    max_tiles=0,
    min_pairs_per_candidate=0,
    block_configs=(BlockConfig(128, ((2, 16), (3, 4), (1, 1)), 2, 16),),
)
TILES = replace(get_backend_config(), max_tiles=999, block_configs=())
BOTH_KERNELS = pytest.mark.parametrize("config", [TILES, BLOCKS], ids=["tiles", "blocks"])


def score_with_scorer(network, weights, config, drafts, author, candidates):
    """Return scores [drafts, candidates], computed through `prepare_scoring_params` and `Scorer`."""
    params = prepare_scoring_params(weights)
    scorer = Scorer(network.clone(dim=len(params["theta"]), learns_ws=False), params, "float32", config)
    lists = Ragged.from_rows([np.arange(len(candidates), dtype=np.int32)] * len(drafts))
    inputs = ScoringInputs(
        replicate_tree(np.concatenate([candidates, author[None]])),
        drafts,
        np.full(len(drafts), len(candidates), np.int32),
        lists,
    )
    rankings = scorer.submit(inputs, lists.values, len(candidates))[1]()
    scores = np.full((len(drafts), len(candidates)), np.nan)
    scores[rankings.users.get_row_indices(), rankings.users.values] = rankings.scores
    return scores


@WITH_AND_WITHOUT_WS
@pytest.mark.usefixtures("float32_products")
def test_scores_match_the_equations(model, learn_ws):
    score, weights, inputs = make_example(model, learn_ws)
    expected = reference.compute_scores(weights, *inputs, HOPS, model)
    assert len(np.unique(expected)) > 8
    np.testing.assert_allclose(score(weights, *inputs), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", VARIANTS)
@pytest.mark.parametrize("rank", [DIM, DIM - 1, 0])
@pytest.mark.usefixtures("float32_products")
def test_folding_ws_changes_no_score_even_if_it_is_singular(model, rank):
    _, weights, inputs = make_example(model, learn_ws=True)
    weights["Ws"][rank:] = 0
    expected = reference.compute_scores(weights, *inputs, HOPS, model)
    score, _ = compile_network(build_network(model, dim=16))
    scores = score(prepare_scoring_params(weights), *inputs)
    np.testing.assert_allclose(scores, expected, atol=2e-3 * abs(expected).max())


@BOTH_KERNELS
def test_scores_at_the_papers_size_have_float32_accuracy(config):
    """On a GPU, this fails if products are rounded to tf32."""
    rng = np.random.default_rng(0)
    inputs = [rng.integers(500, size=(*shape, 32), dtype=np.int32) for shape in [(2,), (5,), (3, 5)]]
    network = AuHmnn.build_network(build_settings("au-hmnn", {"learn_ws": True}), 500)
    weights = jax.device_get(jax.jit(network.init)(jax.random.key(0), *inputs)["params"])
    expected = reference.compute_scores(jax.tree.map(np.float64, weights), *inputs, 6, "au-hmnn")
    scores = score_with_scorer(network, weights, config, *inputs)
    np.testing.assert_allclose(scores, expected, atol=1e-4 * abs(expected).max())


@WITH_AND_WITHOUT_WS
@pytest.mark.usefixtures("float32_products")
def test_gradients_match_finite_differences_of_the_equations(model, learn_ws):
    score, weights, inputs = make_example(model, learn_ws)
    weights["bm"] += 0.1  # keeps the all-empty pair away from the ReLU's non-differentiable point
    labels = np.eye(3, 4, 1, dtype=bool)

    def compute_loss(params):
        return compute_pointwise_loss(score(params, *inputs), labels, jnp.ones((1, 4))).sum()

    gradients = jax.jit(jax.grad(compute_loss))(weights)
    for name, value in weights.items():
        expected = np.zeros_like(value)
        for cell in np.ndindex(value.shape):
            perturbation = np.zeros_like(value)
            perturbation[cell] = 1e-6
            upper, lower = (
                reference.compute_objective(weights | {name: value + sign * perturbation}, labels, *inputs, HOPS, model)
                for sign in (1, -1)
            )
            expected[cell] = (upper - lower) / 2e-6
        np.testing.assert_allclose(gradients[name], expected, rtol=2e-3, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("mapped_index", [0, 1, 2])
@pytest.mark.usefixtures("float32_products")
def test_gradients_of_stacked_tiles_add_up(mapped_index):
    score, weights, first = make_example("au-hmnn")
    second = [np.roll(array, 1) if position == mapped_index else array for position, array in enumerate(first)]
    stacked = [
        np.stack([array, second[mapped_index]]) if position == mapped_index else array
        for position, array in enumerate(first)
    ]
    axes = (None, *(0 if position == mapped_index else None for position in range(3)))
    stacked_gradients = compile_gradient(jax.vmap(score, axes))(weights, *stacked)
    summed_gradients = jax.tree.map(np.add, *(compile_gradient(score)(weights, *tile) for tile in (first, second)))
    for name in weights:
        np.testing.assert_allclose(stacked_gradients[name], summed_gradients[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("model", VARIANTS)
@pytest.mark.usefixtures("float32_products")
def test_padding_changes_no_score(model):
    score, weights, inputs = make_example(model)
    padded = [np.pad(array, [(0, 2)] * array.ndim) for array in inputs]
    np.testing.assert_allclose(score(weights, *padded)[:3, :4], score(weights, *inputs), rtol=1e-4, atol=1e-5)


@BOTH_KERNELS
@pytest.mark.parametrize("model", VARIANTS)
def test_splitting_into_calls_changes_no_score(model, config):
    _, weights, inputs = make_example(model, drafts=19, candidates=35)
    scores = score_with_scorer(build_network(model), jax.tree.map(np.float32, weights), config, *inputs)
    np.testing.assert_allclose(scores, reference.compute_scores(weights, *inputs, HOPS, model), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("loss", [*LOSSES.values(), compute_any_target_loss])
def test_a_padded_list_has_no_loss_and_no_gradient(loss):
    value, gradient = jax.value_and_grad(loss)(jnp.array([1.0, -2.0]), jnp.zeros(2, bool), jnp.zeros(2))
    assert value == 0
    assert gradient.tolist() == [0, 0]


def test_a_candidate_sampled_half_the_time_counts_twice():
    sampled = jnp.array([1.0, 0.3, 9.0]), jnp.array([True, False, False]), jnp.array([1.0, 0.5, 0.0])
    unsampled = jnp.array([1.0, 0.3, 0.3]), jnp.array([True, False, False]), jnp.ones(3)
    assert compute_listwise_loss(*unsampled) == pytest.approx(np.log(1 + 2 * np.exp(-0.7)))
    for loss in (*LOSSES.values(), compute_any_target_loss):
        assert loss(*sampled) == pytest.approx(loss(*unsampled))


def test_one_target_at_rank_one_minimizes_the_any_target_loss():
    lists = jnp.array([9.0, -9.0, 0.0]), jnp.array([True, True, False]), jnp.ones(3)
    assert compute_any_target_loss(*lists) == pytest.approx(0, abs=1e-3)
    assert compute_listwise_loss(*lists) == pytest.approx(9, abs=1e-3)
