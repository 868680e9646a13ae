"""Optimizers. Equal settings give the same object, so that fits can share compiled code.

optax is imported on first use, because serving never needs it and it is slow to load.
"""

from functools import cache, partial
from typing import Any


@cache
def build_adagrad(learning_rate: float, l2: float) -> Any:
    import optax

    # optax starts the accumulator at 0.1, which would make the first steps hundreds of times too small.
    scaling = optax.adagrad(learning_rate, initial_accumulator_value=1e-8, eps=1e-12)
    return optax.chain(optax.add_decayed_weights(l2), scaling)


@cache
def build_adam(learning_rate: float) -> Any:
    import optax

    return optax.adam(learning_rate)


@cache
def build_sgd(learning_rate: float) -> Any:
    import optax

    return optax.sgd(learning_rate)


@cache
def build_annealed_adam(learning_rate: float, step_count: int) -> Any:
    import optax

    return optax.adam(partial(_compute_learning_rate, learning_rate, step_count), b2=0.99)


@cache
def build_annealed_muon(learning_rate: float, l2: float, step_count: int) -> Any:
    """Return Muon, which orthogonalizes each matrix's update, scaled to Adam's RMS, and uses Adam for vectors."""
    from optax.contrib import muon

    return muon(partial(_compute_learning_rate, learning_rate, step_count), weight_decay=l2, consistent_rms=0.2)


def _compute_learning_rate(learning_rate: float, step_count: int, step: Any) -> Any:
    """Return the rate at `step`: a 30-step warm-up times a linear decay to 0, so a very short run changes little."""
    return learning_rate * ((step + 1) / 30).clip(max=1) * (1 - step / step_count)
