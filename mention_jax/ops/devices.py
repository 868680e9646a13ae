"""Back-end-specific parameters: batch and tile sizes, and matmul precision."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import jax
import numpy as np

T = TypeVar("T")
AXIS = "devices"
_PAIRS_PER_DRAFT = 8
# XLA's name for each of `settings.PRECISIONS`. Without one, newer GPUs would round float32 operands to tf32.
_MATMUL_PRECISIONS = {"float32": "highest", "tf32": "tensorfloat32", "float16": "F16_F16_F32"}


@dataclass(frozen=True)
class BlockConfig:
    """The static shapes of one call of `pair_blocks.run_hops`. A pair is a draft and one of its candidates."""

    pair_capacity: int
    block_shapes: tuple[tuple[int, int], ...]  # (blocks in a step, reads in a block), by descending reads
    gather_cost: int  # of a block's memory, in units of the cost of one read
    dense_step_rows: int  # pairs in a step of the products with Wo and Wm; it divides `pair_capacity`

    @property
    def draft_capacity(self) -> int:
        return self.pair_capacity // _PAIRS_PER_DRAFT

    @property
    def draft_step_rows(self) -> int:
        return self.dense_step_rows // _PAIRS_PER_DRAFT


@dataclass(frozen=True)
class BackendConfig:
    """Sizes only. Kernels do not branch on the back end, so either config gives the same scores on any device."""

    # AU-HMNN's scoring
    tile_candidates: int  # of a single draft, in one call
    max_tiles: int  # a batch of at most this many tiles runs as tiles, and a larger one as blocks
    min_pairs_per_candidate: int  # a batch with fewer pairs per distinct candidate also runs as tiles
    block_configs: tuple[BlockConfig, ...]  # by ascending capacity
    splits_across_threads: bool  # whether concurrent calls on one device run in parallel
    # AU-HMNN's training
    training_batch_size: int  # the default
    max_separate_tiles: int  # up to this many tiles run as independent branches of a step, one per CPU core
    min_table_rows: int  # a step's embedding rows are padded to at least this many, to limit recompilation
    # live-hmnn
    group_queries: int  # queries whose features one thread builds in one call
    lists_per_call: int  # candidate lists in one call of the network


CPU_CONFIG = BackendConfig(
    tile_candidates=9,
    max_tiles=4,
    min_pairs_per_candidate=4,
    block_configs=(BlockConfig(16_384, ((1, 64), (1, 32), (1, 16), (1, 8), (1, 2)), 8, 128),),
    splits_across_threads=True,
    training_batch_size=16,
    max_separate_tiles=2,
    min_table_rows=512,
    group_queries=16,
    lists_per_call=32,
)
GPU_CONFIG = BackendConfig(
    tile_candidates=32,
    max_tiles=8,
    min_pairs_per_candidate=1,
    block_configs=(
        BlockConfig(8_192, ((128, 32), (256, 8)), 12, 4_096),
        BlockConfig(196_608, ((256, 128), (512, 32), (1_024, 8)), 12, 32_768),
    ),
    splits_across_threads=False,
    training_batch_size=256,
    max_separate_tiles=0,
    min_table_rows=16_384,
    group_queries=64,
    lists_per_call=256,
)


def get_backend_config() -> BackendConfig:
    return CPU_CONFIG if jax.default_backend() == "cpu" else GPU_CONFIG


def get_compiler_options(*, serial: bool = False, fused_sums: bool = False) -> dict[str, str]:
    """Return options that disable passes of XLA's CPU compiler.

    Args:
        serial: Do not split small loops over XLA's thread pool. For calls that already have one thread each.
        fused_sums: Keep each sum in one loop with the gather or product that feeds it, which then needs no buffer.
    """
    passes = ["cpu-parallel-task-assigner"] * serial + ["tree_reduction_rewriter", "dot-library-rewriter"] * fused_sums
    return {"xla_disable_hlo_passes": ",".join(passes)} if jax.default_backend() == "cpu" else {}


def replicate_tree(tree: T) -> T:
    """Copy arrays to every local device."""
    return jax.device_put(tree, get_sharding(), may_alias=False)


def shard_leading_axis(shards: Sequence[T]) -> T:
    """Stack one tree per local device and shard the new leading axis, as `pmap` expects."""
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays) if len(arrays) > 1 else arrays[0][None], *shards)
    return jax.device_put(stacked, get_sharding(AXIS), may_alias=False)


@cache
def get_sharding(*axes: str) -> jax.NamedSharding:
    """Return a sharding of `axes` over the local devices. Without `axes`, it replicates."""
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), (AXIS,)), jax.P(*axes))


def resolve_precision(precision: str) -> str:
    """Return `precision` on a GPU that has tensor cores for it, and otherwise "float32", which is then no slower."""
    capability = float(getattr(jax.local_devices()[0], "compute_capability", 0))
    return precision if capability >= {"tf32": 8.0, "float16": 7.0}.get(precision, 0) else "float32"


def use_precision(precision: str) -> AbstractContextManager[None]:
    """Set the precision of the matrix products that are traced inside the block. They accumulate in float32."""
    return jax.default_matmul_precision(_MATMUL_PRECISIONS[precision])
