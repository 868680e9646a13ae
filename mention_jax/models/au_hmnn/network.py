"""AU-HMNN and its two reductions as a Flax module: the weights of Eq. 9, and Eqs. 6 and 7 on top of the hops."""

from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Int, UInt32

from mention_jax.ops.memory_hops import Attention, HopWeights, masked_softmax, run_tile_hops, sum_word_embeddings


class MemoryNetwork(nn.Module):
    """Scores one author's drafts against a list of candidates, from word ids. Word 0 is padding."""

    draft_rows: int  # of the table A
    memory_rows: int  # of the tables B and C
    dim: int
    hops: int
    author_memory: bool = True
    hierarchical: bool = True
    dropout: float = 0.0
    learns_ws: bool = False  # else Ws is the identity
    word_attention: Attention = masked_softmax  # of Eq. 1

    @nn.nowrap
    def score(self, params: Any, *tile: Array | None, key: UInt32[Array, "2"] | None = None) -> Any:
        """Apply the network, with dropout if `key` is given."""
        rngs = None if key is None else {"dropout": jax.random.wrap_key_data(key, impl="threefry2x32")}
        return self.apply({"params": params}, *tile, rngs=rngs)

    @nn.nowrap
    def compute_attention(self, params: Any, *tile: Array) -> Float[Array, "2 candidates drafts posts words"]:
        _, variables = self.apply({"params": params}, *tile, mutable="intermediates")
        return variables["intermediates"]["attention"][0]

    @nn.compact
    def __call__(
        self,
        drafts: Int[Array, "drafts words"],
        author: Int[Array, "posts words"],
        candidates: Int[Array, "candidates posts words"],
        projected: Float[Array, "rows dim"] | None = None,
    ) -> Float[Array, "drafts candidates"]:
        """Return the log-odds of Eq. 7 for one tile. `projected` is C Ws, for callers that share it between tiles."""
        normal, dense, square_shape = nn.initializers.normal, nn.initializers.lecun_normal(), (self.dim, self.dim)
        draft_table = self.param("A", normal(0.03), (self.draft_rows, self.dim))
        keys, values = (self.param(name, normal(0.1), (self.memory_rows, self.dim)) for name in "BC")
        if self.learns_ws:
            post_projection = self.param("Ws", dense, square_shape)
            projected = values @ post_projection if projected is None else projected
        weights = HopWeights(
            keys,
            values,
            projected,
            self.param("Wo", dense, square_shape),
            self.param("Wms", normal(self.dim**-0.5), (self.dim,)),
        )
        is_training = self.has_rng("dropout")
        states, attention = run_tile_hops(
            weights,
            nn.Dropout(self.dropout, deterministic=not is_training)(sum_word_embeddings(draft_table, drafts)),
            author if self.author_memory else None,
            candidates,
            hops=self.hops,
            hierarchical=self.hierarchical,
            word_attention=self.word_attention,
        )
        self.sow("intermediates", "attention", attention)
        hidden = states.reshape(-1, self.dim) @ self.param("Wm", dense, square_shape)
        hidden = nn.relu(hidden + self.param("bm", nn.initializers.zeros, (self.dim,))[None]).reshape(states.shape)
        # One mask for all of a draft's candidates, so that dropout adds no noise to their differences.
        hidden = nn.Dropout(self.dropout, broadcast_dims=(0,), deterministic=not is_training)(hidden)
        return (hidden @ self.param("theta", normal(self.dim**-0.5), (self.dim,))).T
