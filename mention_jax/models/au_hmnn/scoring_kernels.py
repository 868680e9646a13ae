"""AU-HMNN's two compiled scoring calls, from token ids to each draft's top candidates, and the weights they take."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mention_jax.models.au_hmnn.network import MemoryNetwork
from mention_jax.ops.devices import AXIS, BlockConfig, get_compiler_options, get_sharding, use_precision
from mention_jax.ops.memory_hops import HopWeights, gather_rows
from mention_jax.ops.pair_blocks import BlockPlan, Workspace, get_slice, loop_over_range, run_hops, set_slices
from mention_jax.training.task import Params

SEGMENT_SIZE = 32  # maximum candidates per draft in a batch; a longer list is split into several drafts
TOP_COUNT = 8
# Relative to the largest singular value. At this ratio, the error of clipping equals the inverse's rounding error.
_MIN_SINGULAR_VALUE_RATIO = 2e-4
_ROW_MULTIPLE = 16  # floats in a cache line
_TABLES = ("A", "B", "C")


class SortedCandidates(NamedTuple):
    """For each draft, candidates' indices and the bits of their float32 scores, best first.

    Both are computed, so that k causes no compilation, and the host fetches the smaller one that covers k.
    """

    top: Int[Array, "*drafts 2 top"]
    all: Int[Array, "*drafts 2 candidates"]


@cache
def compile_tile_scorer(network: MemoryNetwork, precision: str, candidate_count: int) -> Callable[..., Array]:
    """Return the scoring function for one draft, whose memories are gathered once for all hops."""

    def score_tile(
        params: Params, memories: Int[Array, "memories posts words"], tile: Int[Array, " words+2+candidates"]
    ) -> Int[Array, "1 2 candidates"]:
        """Score `tile`, one transfer that packs the draft's words, the candidate count, the author and candidates."""
        draft, count, users = jnp.split(tile, [memories.shape[2], memories.shape[2] + 1])
        words = gather_rows(memories, users)
        with use_precision(precision):
            scores = network.score(params, draft[None], words[0], words[1:])
        return _sort_candidates(scores, count)

    return jax.jit(score_tile)


@cache
def compile_block_scorer(network: MemoryNetwork, precision: str, config: BlockConfig) -> Callable[..., Any]:
    """Return the batch scoring function. Its result and all but two leading arguments have a local device axis."""

    def score_blocks(
        params: Params,
        memories: Int[Array, "memories posts words"],
        drafts: Int[Array, "drafts words"],
        offsets: Int[Array, " drafts+1"],
        plan: BlockPlan,
        workspace: Workspace,
    ) -> tuple[SortedCandidates, Workspace]:
        with use_precision(precision):
            scores, workspace = run_hops(
                HopWeights(params["B"], params["C"], None, params["Wo"], params["Wms"]),
                params["A"],
                params["Wm"],
                lambda hidden: jax.nn.relu(hidden + params["bm"][None]) @ params["theta"],
                memories,
                drafts,
                plan,
                workspace,
                config,
                hops=network.hops,
                hierarchical=network.hierarchical,
                author_memory=network.author_memory,
                word_attention=network.word_attention,
            )

        def sort_drafts(start: Array, packed: Array) -> Array:
            bounds = get_slice(offsets, start, config.draft_step_rows + 1)
            by_draft = scores.at[bounds[:-1, None] + jnp.arange(SEGMENT_SIZE)[None]].get(mode="clip")
            return set_slices(packed, start, _sort_candidates(by_draft, jnp.diff(bounds)))

        packed = jnp.zeros((len(drafts), 2, SEGMENT_SIZE), jnp.int32)
        packed = loop_over_range(sort_drafts, 0, plan.draft_count, config.draft_step_rows, packed)
        return SortedCandidates(packed[..., :TOP_COUNT], packed), workspace

    sharded = jax.pmap(score_blocks, AXIS, in_axes=(None, None, 0, 0, 0, 0), devices=jax.local_devices())
    return jax.jit(sharded, donate_argnums=5, compiler_options=get_compiler_options(serial=True))


def _sort_candidates(
    scores: Float[Array, "drafts candidates"], counts: Int[Array, " drafts"]
) -> Int[Array, "drafts 2 candidates"]:
    """Sort stably by descending score. Entries past a draft's count come last, as -inf."""
    is_valid = jnp.arange(scores.shape[1])[None] < counts[:, None]
    values, indices = jax.lax.top_k(jnp.where(is_valid, scores, -jnp.inf), scores.shape[1])
    return jnp.stack([indices, jax.lax.bitcast_convert_type(values, jnp.int32)], axis=1)


def prepare_scoring_params(params: Params) -> Params:
    """Return `params` on every local device, with Ws folded in and rows zero-padded to whole cache lines.

    Dispatch is asynchronous, so the tables are computed while the caller prepares its first query.
    """
    padding = -len(params["theta"]) % _ROW_MULTIPLE
    factors, folded_params = _fold_post_projection(params) if "Ws" in params else ({}, {})
    dense_params = {
        name: np.pad(value, (0, padding))
        for name, value in (params | folded_params).items()
        if name not in (*_TABLES, "Ws")
    }
    tables = {name: _transform_table(params[name], factors.get(name)) for name in _TABLES}
    return jax.device_put(dense_params | tables, get_sharding())


def _fold_post_projection(params: Params) -> tuple[Params, Params]:
    """Fold Ws in, so that scoring reads two tables instead of three. Return each table's factor, and new Wo and Wm.

    Ws appears only in Eq. 3. With the change of basis from the state o to o Ws, A and C become A Ws and C Ws. Every
    matrix that multiplies the state (B, Wo, Wm) takes the inverse, and Eq. 3 is left with the identity.
    """
    left, singular_values, right = np.linalg.svd(np.asarray(params["Ws"], np.float64))
    singular_values = singular_values.clip(_MIN_SINGULAR_VALUE_RATIO * max(singular_values[0], 1))
    projection, inverse = (left * singular_values) @ right, (right.T / singular_values) @ left.T
    factors = {"A": np.float32(projection), "C": np.float32(projection), "B": np.float32(inverse.T)}
    return factors, {name: np.float32(inverse @ np.asarray(params[name])) for name in ("Wo", "Wm")}


@jax.jit
def _transform_table(
    table: Float[Array, "rows dim"], factor: Float[Array, "dim dim"] | None
) -> Float[Array, "rows padded_dim"]:
    padding = ((0, 0), (0, -table.shape[1] % _ROW_MULTIPLE))
    return (
        jnp.pad(table, padding) if factor is None else jnp.matmul(table, jnp.pad(factor, padding), precision="highest")
    )
