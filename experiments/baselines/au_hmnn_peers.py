"""Direct implementations of the AU-HMNN paper in vmapped JAX and in PyTorch, used as speed baselines.

They take token ids, so their timings exclude tokenization, history lookups and batching. Matrix products are float32,
as in mention_jax.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

HOP_COUNT = 6
Weights = dict[str, np.ndarray]
_OUT_OF_BOUNDS_ROW = np.iinfo(np.int32).max


class Inputs(NamedTuple):
    drafts: np.ndarray  # [queries, words]
    authors: np.ndarray  # [queries, posts, words]
    candidates: np.ndarray  # [queries, candidates, posts, words]


class Peer(NamedTuple):
    score_batch: Callable[[Inputs], np.ndarray]  # [queries, candidates]
    # By update type ("dense", "sparse"): an untimed function that returns one callable per batch. Each callable runs
    # one Adagrad step on Eq. 8, with each query's first candidate as the positive.
    trainers: dict[str, Callable[[list[Inputs]], list[Callable[[], object]]]]


def build_jax_peer(weights: Weights) -> Peer:
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_default_matmul_precision", "highest")

    def read_memory(params: Any, state: jax.Array, ids: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        attention = jax.nn.softmax(jnp.where(ids > 0, keys @ state, -1e9))
        posts = jnp.einsum("pw,pwd->pd", attention, values)
        return jax.nn.softmax(jnp.tanh(state @ params["Wo"] + posts @ params["Ws"]) @ params["Wms"]) @ posts

    def score_pair(params: Any, draft: jax.Array, author: jax.Array, candidate: jax.Array) -> jax.Array:
        author_memory, candidate_memory = ((ids, params["B"][ids], params["C"][ids]) for ids in (author, candidate))
        state = jnp.where(draft[:, None] > 0, params["A"][draft], 0).sum(0)
        for _ in range(HOP_COUNT):
            state += read_memory(params, state, *author_memory) + read_memory(params, state, *candidate_memory)
        return jax.nn.relu(state @ params["Wm"] + params["bm"]) @ params["theta"]

    score_pairs = jax.jit(jax.vmap(jax.vmap(score_pair, (None, None, None, 0)), (None, 0, 0, 0)))
    adagrad = optax.adagrad(0.01)

    def compute_loss(params: Any, inputs: Inputs) -> jax.Array:
        scores = score_pairs(params, *inputs)
        return optax.sigmoid_binary_cross_entropy(scores, jnp.zeros_like(scores).at[:, 0].set(1)).mean()

    def update_dense(state: Any, inputs: Inputs) -> Any:
        updates, optimizer_state = adagrad.update(jax.grad(compute_loss)(state[0], inputs), state[1])
        return optax.apply_updates(state[0], updates), optimizer_state

    def update_sparse(state: Any, inputs: Inputs, rows: jax.Array) -> Any:
        def is_table(array: jax.Array) -> bool:
            return array.shape == weights["A"].shape

        touched_state = jax.tree.map(lambda array: array.at[rows].get(mode="clip") if is_table(array) else array, state)
        updated = update_dense(touched_state, inputs)
        return jax.tree.map(
            lambda array, updated_rows: (
                array.at[rows].set(updated_rows, mode="drop") if is_table(array) else updated_rows
            ),
            state,
            updated,
        )

    dense_step, sparse_step = (jax.jit(update, donate_argnums=0) for update in (update_dense, update_sparse))
    scoring_weights, state = jax.device_put(weights), (jax.tree.map(jnp.array, weights), adagrad.init(weights))

    def run_train_step(step: Callable[..., Any], *args: Any) -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, *args))

    def prepare_sparse(batches: list[Inputs]) -> list[Callable[[], object]]:
        rows_by_batch = [np.unique(np.concatenate([[0], *(array.ravel() for array in batch)])) for batch in batches]
        max_row_count, calls = max(map(len, rows_by_batch)), list[Callable[[], object]]()
        for batch, rows in zip(batches, rows_by_batch, strict=True):
            remapped_batch = Inputs(*(np.searchsorted(rows, array).astype(np.int32) for array in batch))
            padded_rows = np.pad(rows, (0, max_row_count - len(rows)), constant_values=_OUT_OF_BOUNDS_ROW).astype(
                np.int32
            )
            calls.append(partial(run_train_step, sparse_step, remapped_batch, padded_rows))
        return calls

    def prepare_dense(batches: list[Inputs]) -> list[Callable[[], object]]:
        return [partial(run_train_step, dense_step, batch) for batch in batches]

    trainers = {"dense": prepare_dense, "sparse": prepare_sparse}
    return Peer(lambda inputs: np.asarray(score_pairs(scoring_weights, *inputs)), dict(trainers))


def build_torch_peer(weights: Weights, is_compiled: bool) -> Peer:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, embedding

    warnings.filterwarnings("ignore", "Sparse invariant checks|TensorFloat32")  # Emitted by Adagrad and inductor.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    params = {name: torch.tensor(value, device=device, requires_grad=True) for name, value in weights.items()}
    adagrad = torch.optim.Adagrad(params.values(), lr=0.01)

    def read_memory(state: Any, projected: Any, padding: Any, keys: Any, values: Any) -> Any:
        """Attend with `state` [queries, users, states, dim]: `users` is 1 for the author, `states` for candidates."""
        logits = (state @ keys.flatten(2, 3).mT).unflatten(3, padding.shape[2:]).transpose(2, 3)
        posts = logits.masked_fill(padding[:, :, :, None], -1e9).softmax(-1) @ values
        attention = (torch.tanh(projected[:, :, None] + posts @ params["Ws"]) @ params["Wms"]).softmax(2)
        return (attention[..., None] * posts).sum(2).flatten(1, 2)

    def embed_inputs(drafts: Any, authors: Any, candidates: Any, sparse: bool) -> tuple[Any, Any, Any]:
        author_memory, candidate_memory = (
            (ids == 0, embedding(ids, params["B"], sparse=sparse), embedding(ids, params["C"], sparse=sparse))
            for ids in (authors[:, None], candidates)
        )
        state = (embedding(drafts, params["A"], sparse=sparse) * (drafts > 0)[..., None]).sum(1, keepdim=True)
        return state.expand(-1, candidates.shape[1], -1), author_memory, candidate_memory

    def run_hops(state: Any, author_memory: Any, candidate_memory: Any) -> Any:
        for _ in range(HOP_COUNT):
            projected = state @ params["Wo"]
            state = (
                state
                + read_memory(state[:, None], projected[:, None], *author_memory)
                + read_memory(state[:, :, None], projected[:, :, None], *candidate_memory)
            )
        return torch.relu(state @ params["Wm"] + params["bm"]) @ params["theta"]

    def run_network(*ids: Any) -> Any:
        return run_hops(*embed_inputs(*ids, sparse=False))  # type: ignore[call-arg, misc]

    # torch.compile does not support sparse gradients, so training excludes the lookups. Scoring replays CUDA graphs.
    run_training = torch.compile(run_hops, dynamic=False) if is_compiled else run_hops
    run_scoring = torch.compile(run_network, dynamic=False, mode="reduce-overhead") if is_compiled else run_network

    def copy_to_device(inputs: Inputs) -> list[Any]:
        return [torch.from_numpy(array).to(device) for array in inputs]

    def score_batch(inputs: Inputs) -> np.ndarray:
        with torch.inference_mode():
            return run_scoring(*copy_to_device(inputs)).cpu().numpy()

    def run_train_step(inputs: Inputs, sparse: bool) -> float:
        adagrad.zero_grad()
        scores = run_training(*embed_inputs(*copy_to_device(inputs), sparse=sparse))  # type: ignore[call-arg, misc]
        labels = torch.zeros_like(scores)
        labels[:, 0] = 1
        loss = binary_cross_entropy_with_logits(scores, labels)
        loss.backward()
        adagrad.step()
        return loss.item()

    def prepare_steps(sparse: bool, batches: list[Inputs]) -> list[Callable[[], object]]:
        return [partial(run_train_step, batch, sparse) for batch in batches]

    return Peer(score_batch, {"dense": partial(prepare_steps, False), "sparse": partial(prepare_steps, True)})


PEERS: dict[str, Callable[[Weights], Peer]] = {
    "JAX": build_jax_peer,
    "PyTorch": partial(build_torch_peer, is_compiled=False),
    "torch.compile": partial(build_torch_peer, is_compiled=True),
}
