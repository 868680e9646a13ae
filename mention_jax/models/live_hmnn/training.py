"""Fits the network of `live-hmnn`, and then its calibration."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mention_jax.models.live_hmnn.calibration import INITIAL_CALIBRATION, Calibration, ScoredLists, fit_calibration
from mention_jax.models.live_hmnn.examples import (
    Examples,
    build_training_examples,
    build_validation_examples,
    select_complete,
)
from mention_jax.models.live_hmnn.lists import Inputs
from mention_jax.models.live_hmnn.network import LiveNetwork, build_network, compile_network, compute_relative_features
from mention_jax.models.live_hmnn.pretrained import SharedWeights
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.ops.batching import map_in_batches
from mention_jax.ops.losses import compute_any_target_loss, compute_listwise_loss, compute_pointwise_loss
from mention_jax.store.split import MAX_RANK, Split, compute_reciprocal_ranks
from mention_jax.training.driver import run_task
from mention_jax.training.optimizers import build_annealed_adam, build_annealed_muon
from mention_jax.training.task import Epoch, Params, RunOptions, Task, build_shuffled_epochs

_LOSS_WEIGHTS = {
    compute_listwise_loss: 0.5,
    compute_any_target_loss: 0.5,
    compute_pointwise_loss: 0.1,  # makes scores comparable between drafts
}
_LISTS_PER_CALL = 8
_BASE_STEPS, _BASE_LEARNING_RATE = 160, 0.05
_VALIDATION_NOISE = 0.01  # about twice the standard error of a difference in MRR between two epochs
_PRIOR_PRECISION = 8.0  # of the Gaussian prior on the base weights, relative to the summed loss of all lists


def fit_weights(split: Split, settings: LiveSettings, run: RunOptions) -> SharedWeights:
    """Fine-tune the pretrained weights, if `settings` allow them, and otherwise train from scratch."""
    defaults, network = LiveSettings(), build_network(settings)
    is_pretrained = settings.pretrained and (settings.dim, settings.hops) == (defaults.dim, defaults.hops)
    pretrained = SharedWeights.from_file() if is_pretrained else None
    if pretrained and not len(split.validation):
        return pretrained
    examples = split.get_or_compute(build_training_examples, settings.seed)
    if not len(split.validation):
        return SharedWeights(train_network(examples, settings, run), INITIAL_CALIBRATION)
    validation_examples = split.get_or_compute(build_validation_examples)
    complete_examples = select_complete(split, validation_examples)

    def compute_validation_ranks(params: Params) -> np.ndarray:
        order = np.argsort(-compute_scores(network, params, complete_examples), 1)[:, :MAX_RANK]
        return compute_reciprocal_ranks(np.take_along_axis(complete_examples.labels, order, 1))

    initial_params = pretrained and pretrained.params
    params = train_network(examples, settings, run, initial_params, lambda each: compute_validation_ranks(each).mean())
    if pretrained and not _is_significant(
        compute_log_likelihoods(network, params, complete_examples)
        - compute_log_likelihoods(network, pretrained.params, complete_examples)
    ):
        params = pretrained.params
    initial_calibration = pretrained.calibration if pretrained else INITIAL_CALIBRATION
    return SharedWeights(params, calibrate_network(network, params, initial_calibration, validation_examples))


def train_network(
    examples: Examples,
    settings: LiveSettings,
    run: RunOptions,
    initial_params: Params | None = None,
    validate: Callable[[Params], float] | None = None,
) -> Params:
    """Without `initial_params`, start from random ones and first fit the linear base alone."""
    epochs = build_shuffled_epochs(examples, settings.batch_size, settings.seed)
    batch_size = min(settings.batch_size, len(examples.labels))
    steps = min(epochs(0).steps * settings.epochs, settings.max_steps or np.inf)
    task = Task(
        "live-hmnn",
        initial_params or _initialize_params(examples, epochs(0), batch_size, settings, run),
        build_annealed_muon(settings.learning_rate, settings.l2, int(steps)),
        jax.value_and_grad(partial(_compute_network_loss, build_network(settings), batch_size)),
        epochs,
        settings.epochs,
        settings.max_steps,
        validate,
        patience=settings.epochs,  # no early stopping: the score peaks as the learning rate reaches zero
        score_tolerance=_VALIDATION_NOISE,
    )
    return run_task(task, run)


def calibrate_network(network: LiveNetwork, params: Params, initial: Calibration, examples: Examples) -> Calibration:
    """`examples` must list every retrieved candidate."""
    is_listed = examples.inclusion_probabilities > 0
    lists = ScoredLists(compute_scores(network, params, examples), is_listed, examples.prefix_lengths)
    return fit_calibration(initial, lists, examples.labels)


def compute_scores(network: LiveNetwork, params: Params, examples: Examples) -> np.ndarray:
    """Return [lists, candidates], with a very low score for padding."""
    run_network = partial(compile_network(network, "float32"), jax.device_put(params))
    scores = map_in_batches(lambda *arrays: run_network(Inputs(*arrays))[0], (_LISTS_PER_CALL,), *examples.inputs)
    return np.where(examples.inclusion_probabilities > 0, scores, -1e9)


def compute_log_likelihoods(network: LiveNetwork, params: Params, examples: Examples) -> np.ndarray:
    """Return the log of the targets' softmax probability in each list. It varies much less than the reciprocal rank."""
    scores, is_listed = compute_scores(network, params, examples), examples.inclusion_probabilities
    return -np.asarray(jax.jit(compute_any_target_loss)(scores, examples.labels, is_listed))


def _is_significant(gains: np.ndarray) -> bool:
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def _initialize_params(
    examples: Examples, first_epoch: Epoch, batch_size: int, settings: LiveSettings, run: RunOptions
) -> Params:
    first_inputs = jax.tree.map(lambda array: array[:1], examples.inputs)
    params = jax.device_get(
        jax.jit(build_network(settings).init)(jax.random.key(settings.seed), first_inputs)["params"]
    )
    base_epoch = first_epoch._replace(
        steps=_BASE_STEPS, build_batch=lambda step, entries: first_epoch.build_batch(step % first_epoch.steps, entries)
    )
    base_loss = partial(_compute_base_loss, settings.without, params["base"], batch_size, len(examples.labels))
    base_task = Task(
        "live-hmnn-base",
        {"base": params["base"]},
        build_annealed_adam(_BASE_LEARNING_RATE, _BASE_STEPS),
        jax.value_and_grad(base_loss),
        lambda _: base_epoch,
        1,
    )
    return params | run_task(base_task, run)


def _compute_loss(scores: Float[Array, "lists candidates"], examples: Examples) -> Float[Array, ""]:
    labels, inclusion_probabilities = jnp.asarray(examples.labels), jnp.asarray(examples.inclusion_probabilities)
    return jnp.array(
        [
            weight * compute_loss(scores, labels, inclusion_probabilities).sum()
            for compute_loss, weight in _LOSS_WEIGHTS.items()
        ]
    ).sum()


def _compute_base_loss(
    without: str, prior: np.ndarray, batch_size: int, example_count: int, params: Params, examples: Examples, _: object
) -> Array:
    weights = params["base"]
    prior_penalty = (
        _PRIOR_PRECISION
        / 2
        * ((weights - prior)[:-1] ** 2).sum()
        * (examples.inclusion_probabilities[:, 0] > 0).sum()
        / example_count
    )
    return (
        _compute_loss(compute_relative_features(examples.inputs, without) @ weights[:-1] + weights[-1], examples)
        + prior_penalty
    ) / batch_size


def _compute_network_loss(
    network: LiveNetwork, batch_size: int, params: Params, examples: Examples, _: object
) -> Array:
    return _compute_loss(network.score(params, examples.inputs)[0], examples) / batch_size
