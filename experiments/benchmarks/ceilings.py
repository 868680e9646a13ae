"""Roofline inputs: the device's peak compute and bandwidth, and the minimum cost of an AU-HMNN query."""

from typing import NamedTuple

from experiments.benchmarks.timing import measure_median_ms
from mention_jax.models.au_hmnn.settings import MemoryNetworkSettings


class ResourceCounts(NamedTuple):
    flops: float
    bytes: float


def measure_peak_rates() -> ResourceCounts:
    """Return FLOP/s of a large float32 matrix product, and bytes/s of reading an array larger than the caches."""
    import jax
    import jax.numpy as jnp

    size = 2_048 if jax.default_backend() == "cpu" else 8_192
    square, tall, vector = jnp.ones((size, size)), jnp.ones((2**27 // size, size)), jnp.ones(size)
    matmul = jax.jit(lambda left, right: jnp.matmul(left, right, precision="highest"))
    matmul_ms = measure_median_ms(lambda _: matmul(square, square).block_until_ready(), range(9))
    read_ms = measure_median_ms(lambda _: matmul(tall, vector).block_until_ready(), range(9))
    return ResourceCounts(2e3 * size**3 / matmul_ms, 1e3 * tall.nbytes / read_ms)


def estimate_au_hmnn_cost(
    settings: MemoryNetworkSettings, candidate_count: int, words_per_user: float
) -> ResourceCounts:
    """Return the FLOPs and bytes of one query with no shared memories, excluding padding.

    Each hop reads Wo, and the rows of two embedding tables for the author's and each candidate's memory.
    """
    memory_size, matrix_size = 2 * words_per_user * settings.dim, settings.dim**2
    flops = 2 * candidate_count * (settings.hops * (2 * memory_size + matrix_size) + matrix_size)
    return ResourceCounts(flops, 4 * settings.hops * ((candidate_count + 1) * memory_size + matrix_size))
