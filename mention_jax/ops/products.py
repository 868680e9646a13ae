"""Products with a matrix that every hop reuses, whose gradient is one matmul instead of one per hop.

Standard autodiff would write a full gradient of the matrix at each hop and then sum them, which is most of a step's
memory traffic. Here each use of the matrix carries placeholder `gradient_factors`. Their cotangent holds the two
low-rank factors of that use's gradient, and the VJP of `share_matrix` multiplies all of them at once. The forward pass
never reads the placeholders, so XLA eliminates them.

Every product has one batch axis, the form that XLA runs fastest on a CPU.
"""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Matrix = Float[Array, "batch slots dim"]
Vectors = Float[Array, "batch count dim"]
Coefficients = Float[Array, "batch count slots"]


class MatrixOperand(NamedTuple):
    """A matrix operand for exactly one call of `compute_logits` or `sum_weighted_rows`."""

    matrix: Matrix
    gradient_factors: tuple[Coefficients, Vectors] | None  # None where no gradient is taken


def add_batch_dependency(array: Float[Array, "*shape"], inputs: object) -> Float[Array, "*shape"]:
    """Return `array` unchanged, but batched by `vmap` whenever any array in the tree `inputs` is."""
    dependency = sum(leaf[(0,) * leaf.ndim].astype(array.dtype) for leaf in jax.tree.leaves(inputs))
    return jnp.where(jnp.zeros((), bool), jax.lax.stop_gradient(dependency), array)


def share_matrix(matrix: Matrix, counts: tuple[int, ...], source: Array) -> list[MatrixOperand]:
    """Return one operand for each of `counts`, the number of vectors that it will be multiplied with.

    All those vectors must derive from `source`, which must depend on every input through `add_batch_dependency`. Under
    `vmap`, each tile then has its own gradient factors and products. Otherwise the tiles' factors would be summed
    before they were multiplied.
    """
    factor_pairs = _create_gradient_factors(matrix, source[(0,) * source.ndim], counts)
    return [MatrixOperand(jax.lax.stop_gradient(matrix), gradient_factors) for gradient_factors in factor_pairs]


@jax.custom_vjp
def compute_logits(operand: MatrixOperand, vectors: Vectors) -> Coefficients:
    """Return the inner product of each vector with each row of the matrix."""
    # Without the barrier XLA swaps the operands, and then copies the large one at every call.
    return jax.lax.optimization_barrier(operand.matrix @ vectors.mT).mT


@jax.custom_vjp
def sum_weighted_rows(operand: MatrixOperand, coefficients: Coefficients) -> Vectors:
    """Return the sums of the matrix's rows, weighted by `coefficients`."""
    return coefficients @ operand.matrix


@jax.custom_vjp
def sum_weighted_terms(
    weights: Float[Array, "batch terms count"], vectors: Float[Array, "batch terms count dim"]
) -> Vectors:
    """Return a weighted sum over a short axis. Unrolled, it is one fused loop, but autodiff would pad each term."""
    return reduce(add, (weights[:, term, :, None] * vectors[:, term] for term in range(weights.shape[1])))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _create_gradient_factors(
    matrix: Matrix, dependency: Float[Array, ""], counts: tuple[int, ...]
) -> list[tuple[Coefficients, Vectors]]:
    batch_size, slot_count, dim = matrix.shape
    return [
        (jnp.full((batch_size, n, slot_count), dependency), jnp.full((batch_size, n, dim), dependency)) for n in counts
    ]


def _compute_matrix_gradient(
    _: tuple[int, ...], __: None, factor_pairs: list[tuple[Coefficients, Vectors]]
) -> tuple[Matrix, None]:
    coefficients, vectors = zip(*factor_pairs, strict=True)
    # The barrier keeps XLA from folding the transpose into the product, where it is several times slower.
    transposed = jax.lax.optimization_barrier(jnp.concatenate([factor.mT for factor in coefficients], 2))
    return transposed @ jnp.concatenate(vectors, 1), None


def _compute_logits_vjp(inputs: tuple[MatrixOperand, Vectors], gradient: Coefficients) -> tuple[MatrixOperand, Vectors]:
    operand, vectors = inputs
    return MatrixOperand(jnp.zeros_like(operand.matrix), (gradient, vectors)), sum_weighted_rows(operand, gradient)


def _compute_weighted_rows_vjp(
    inputs: tuple[MatrixOperand, Coefficients], gradient: Vectors
) -> tuple[MatrixOperand, Coefficients]:
    operand, coefficients = inputs
    return MatrixOperand(jnp.zeros_like(operand.matrix), (coefficients, gradient)), compute_logits(operand, gradient)


def _compute_weighted_terms_vjp(inputs: tuple[Array, Array], gradient: Vectors) -> tuple[Array, Array]:
    weights, vectors = inputs
    return (vectors * gradient[:, None]).sum(3), weights[..., None] * gradient[:, None]


sum_weighted_terms.defvjp(lambda *inputs: (sum_weighted_terms(*inputs), inputs), _compute_weighted_terms_vjp)
_create_gradient_factors.defvjp(lambda *inputs: (_create_gradient_factors(*inputs), None), _compute_matrix_gradient)
compute_logits.defvjp(lambda *inputs: (compute_logits(*inputs), inputs), _compute_logits_vjp)
sum_weighted_rows.defvjp(lambda *inputs: (sum_weighted_rows(*inputs), inputs), _compute_weighted_rows_vjp)
