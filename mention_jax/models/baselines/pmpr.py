"""PMPR: a factor graph with candidates as nodes and their mentions as edges, reconstructed from Li et al. (2015)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mention_jax.models.baselines.pair_features import compute_pair_features, generate_training_lists
from mention_jax.models.baselines.settings import FactorGraphSettings
from mention_jax.models.topics import TopicalModel, TopicModel
from mention_jax.ops.batching import pad_rows
from mention_jax.ops.factor_graph import propagate_beliefs
from mention_jax.ops.losses import compute_listwise_loss
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.context import NO_ROW, QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import QUERIES_BY_AUTHOR
from mention_jax.store.split import Split
from mention_jax.training.driver import run_task
from mention_jax.training.optimizers import build_adam
from mention_jax.training.task import Params, RunOptions, Task, build_shuffled_epochs

FEATURES = (
    "tag similarity",
    "text similarity",
    "topic similarity",
    "influence",
    "affinity",
    "mentions of the author",
    "named entities",
)
_GRAPH_NODES = 128  # the top candidates by evidence exchange messages; the rest keep their evidence
_MAX_QUERIES_PER_NODE = 100
_BATCH_SIZE = 64


class Pmpr(TopicalModel[FactorGraphSettings]):
    name = "pmpr"

    @classmethod
    def fit(cls, split: Split, settings: FactorGraphSettings, run: RunOptions) -> Self:
        """Learn the factors' weights by differentiating through belief propagation."""
        topics = TopicModel.from_split(split, settings)
        params: Params = {
            "node": np.full(len(FEATURES), 0.1, np.float32),
            "bias": np.float32(-6),
            "edge": np.zeros(2, np.float32),
        }
        # A belief sums over a node's neighbours, so edge weights learned on a smaller graph would not fit in `score`.
        lists = list(generate_training_lists(split, topics, FEATURES, _GRAPH_NODES))
        node_count = max((len(users) for _, users, _, _ in lists), default=0)
        graphs = [
            (
                *(pad_rows(array, node_count) for array in (features, labels, np.ones(len(users), np.float32))),
                _build_adjacency(split.history, context, users, node_count),
            )
            for context, users, features, labels in lists
        ]
        if graphs:
            build_epoch = build_shuffled_epochs(
                tuple(map(np.stack, zip(*graphs, strict=True))), _BATCH_SIZE, settings.seed
            )
            task = Task(
                cls.name,
                params,
                build_adam(settings.learning_rate),
                _compute_gradients,
                build_epoch,
                settings.epochs,
                settings.max_steps,
            )
            params = run_task(task, run)
        return cls(split.history, settings, params | topics.weights, topics)

    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        scores = []
        for query, features in enumerate(compute_pair_features(self.topics, queries, candidates, FEATURES)):
            users, evidence = candidates[query], _compute_evidence(self.weights, features)
            nodes = np.lexsort((users, -evidence))[:_GRAPH_NODES]
            adjacency = _build_adjacency(self.history, queries.get_context(query), users[nodes], _GRAPH_NODES)
            beliefs = _infer_beliefs(self.weights["edge"], pad_rows(evidence[nodes], _GRAPH_NODES), adjacency)
            evidence[nodes] = np.asarray(beliefs)[: len(nodes)]
            scores.append(evidence)
        return scores


def _build_adjacency(history: History, context: QueryContext, users: Ids, size: int) -> Floats:
    """Return [size, size]: the fraction of one candidate's newest queries that mention another."""
    row_lists = [
        history.get_rows(QUERIES_BY_AUTHOR, user, context, context.visible_row_count, _MAX_QUERIES_PER_NODE)
        for user in users.tolist()
    ]
    lengths = np.array([len(rows) for rows in row_lists], np.int64)
    posts, mentioned = history.columns.mentions.get_pairs(np.concatenate([users[:0], *row_lists]))
    nodes = np.full(len(history.users), NO_ROW)
    nodes[users] = np.arange(len(users))
    is_node = nodes[mentioned] != NO_ROW
    sources, targets = np.repeat(np.arange(len(users)), lengths)[posts[is_node]], nodes[mentioned[is_node]]
    fractions = np.bincount(sources * size + targets, 1 / (lengths[sources] + 5), size * size)
    return fractions.reshape(size, size).astype(np.float32)


def _compute_evidence(params: Params, features: Any) -> Any:
    return features @ params["node"] + params["bias"]


@jax.jit
def _infer_beliefs(
    edge_weights: Float[Array, "2"], evidence: Float[Array, " nodes"], adjacency: Float[Array, "nodes nodes"]
) -> Array:
    """Return the nodes' beliefs, with one factor for an edge in either direction and one for a mutual edge."""
    return propagate_beliefs(
        evidence,
        edge_weights[0] * jnp.sqrt(adjacency + adjacency.T) + edge_weights[1] * jnp.sqrt(adjacency * adjacency.T),
    )


@jax.value_and_grad
def _compute_gradients(
    params: Params, graphs: tuple[Array, Bool[Array, "graphs nodes"], Array, Array], _: object
) -> Array:
    features, labels, inclusion, adjacency = graphs
    beliefs = jax.vmap(_infer_beliefs, (None, 0, 0))(params["edge"], _compute_evidence(params, features), adjacency)
    return compute_listwise_loss(beliefs, labels, inclusion).sum() / _BATCH_SIZE
