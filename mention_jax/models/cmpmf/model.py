"""CMPMF (Jiang et al., ICCS 2019), its four variants, and plain PMF."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array

from mention_jax.features.mention_counts import compute_affinity
from mention_jax.models.cmpmf.clusters import Clusters, cluster_messages, cluster_users, normalize_rows
from mention_jax.models.cmpmf.mention_matrix import Cells, build_entries
from mention_jax.models.cmpmf.settings import CmpmfSettings
from mention_jax.models.topics import TopicalModel, TopicModel, compute_relevance
from mention_jax.ops.cmpmf import compute_cluster_moments, compute_objective, select_messages
from mention_jax.ops.devices import get_compiler_options, use_precision
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.split import Split
from mention_jax.training.driver import run_task
from mention_jax.training.optimizers import build_adam, build_sgd
from mention_jax.training.task import Batch, Epoch, Params, RunOptions, Task

# As an offset, the context is centered on a typical value and scaled to the range where g does not saturate.
_CONTEXT_CENTER, _CONTEXT_SCALE = 0.3, 20
_MINIBATCH_COUNT = 10  # in one iteration of SGD


class Cmpmf(TopicalModel[CmpmfSettings]):
    name = "cmpmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {}  # settings that define a variant
    has_context: ClassVar[bool] = True

    @classmethod
    def fit(cls, split: Split, settings: CmpmfSettings, run: RunOptions) -> Self:
        settings, topics = replace(settings, **cls.fixed_settings), TopicModel.from_split(split, settings)
        task, users, messages = cls.build_task(split, settings)
        params = run_task(task, run)
        factors = params["U"].reshape(-1, settings.factors)[users.rows]
        factors[0] = factors[1:].mean(0)  # the fallback for users added after training
        directions, *_, membership = jax.device_get(messages.similarity)
        weights = {
            "user_factors": factors,
            "centres": messages.centroids,
            "cluster_moments": np.asarray(compute_cluster_moments(params["V"], messages.similarity)),
            "cluster_directions": membership @ directions.sum(1),
        }
        return cls(split.history, settings, weights | topics.weights, topics)

    @classmethod
    def build_task(cls, split: Split, settings: CmpmfSettings) -> tuple[Task, Clusters, Clusters]:
        topics, seed = TopicModel.from_split(split, settings), settings.seed
        users = split.get_or_compute(cluster_users, topics, settings.user_clusters, seed)
        messages = split.get_or_compute(cluster_messages, topics, settings.message_clusters, seed)
        cells = split.get_or_compute(Cells.from_split, topics, settings.negatives, seed, settings.affinity == "all")
        rng, params = np.random.default_rng(seed), {}
        for name, clusters in (("U", users), ("V", messages)):
            is_valid = np.asarray(clusters.similarity.totals) > 0
            params[name] = (
                rng.standard_normal((*is_valid.shape[:2], settings.factors), np.float32) * np.float32(0.1) * is_valid
            )
        entries = build_entries(
            users.rows[cells.users],
            messages.rows[cells.messages],
            (cells.labels, *cls.compute_context_terms(settings, cells.relevance, cells.affinity)),
            (users.similarity.totals.size, messages.similarity.totals.size),
            jax.device_count(),
        )
        weights = np.array([settings.beta, settings.gamma, settings.l2], np.float32)
        gradients: Callable[..., tuple[Array, Params]]
        if settings.optimizer == "sgd":
            optimizer = build_sgd(min(settings.learning_rate, _compute_max_learning_rate(settings, users, messages)))
            gradients, epoch = (
                _compute_minibatch_gradients,
                _build_minibatch_epoch(settings, messages, len(cells.users)),
            )
        else:
            optimizer, gradients = build_adam(settings.learning_rate), _compute_gradients
            # A step has one entry, which marks the device that computes the penalties.
            epoch = Epoch(settings.iterations, 1, lambda _, entries: Batch(np.float32(entries == 0), len(cells.users)))
        task = Task(
            cls.name,
            params,
            optimizer,
            gradients,
            lambda _: epoch,
            1,
            settings.max_steps,
            constants=(users.similarity, messages.similarity, weights),
            sharded_constants=entries,
            compiler_options=get_compiler_options(fused_sums=True),
            steps_per_call=10,
            unit="cells",
        )
        return task, users, messages

    @classmethod
    def compute_context_terms(
        cls, settings: CmpmfSettings, relevances: Floats, affinities: Floats
    ) -> tuple[Floats, Floats]:
        """Return the multiplier and the offset of U.V, from topic relevance and mention affinity."""
        combined = (settings.alpha * relevances + (1 - settings.alpha) * affinities).astype(np.float32)
        ones, zeros = np.ones_like(combined), np.zeros_like(combined)
        if not cls.has_context:
            return ones, zeros
        if settings.context == "multiply":
            return combined, zeros
        return ones, _CONTEXT_SCALE * (combined - _CONTEXT_CENTER)

    def fold_in_message(self, topics: Floats) -> Floats:
        """Return the V that minimizes a new message's similarity term: its cluster's similarity-weighted mean."""
        direction = normalize_rows(topics)
        cluster = np.linalg.norm(self.weights["centres"] - direction, axis=1).argmin()
        return (
            direction
            @ self.weights["cluster_moments"][cluster]
            / (direction @ self.weights["cluster_directions"][cluster])
        )

    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        """Return the argument of g, which gives the same order as g and does not saturate at 1."""
        factors, scores = self.weights["user_factors"], []
        for query, (users, topics) in enumerate(
            zip(candidates, self.topics.infer_text_topics(queries.words), strict=True)
        ):
            context = queries.get_context(query)
            relevances = compute_relevance(self.topics.get_user_topics(users, context), topics[None])
            multipliers, offsets = self.compute_context_terms(
                self.settings, relevances, compute_affinity(self.history, context)[users]
            )
            scores.append(
                multipliers * (factors[users * (users < len(factors))] @ self.fold_in_message(topics)) + offsets
            )
        return scores


class TrCmpmf(Cmpmf):
    """Topic relevance alone."""

    name = "tr-cmpmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {"alpha": 1, "beta": 0, "gamma": 0}


class UaCmpmf(Cmpmf):
    """Mention affinity alone."""

    name = "ua-cmpmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {"alpha": 0, "beta": 0, "gamma": 0}


class PsCmpmf(Cmpmf):
    """The similarity of users' profiles alone."""

    name = "ps-cmpmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {"gamma": 0}
    has_context = False


class SsCmpmf(Cmpmf):
    """The similarity of messages alone."""

    name = "ss-cmpmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {"beta": 0}
    has_context = False


class Pmf(Cmpmf):
    name = "pmf"
    fixed_settings: ClassVar[Mapping[str, Any]] = {"beta": 0, "gamma": 0}
    has_context = False


def _compute_max_learning_rate(settings: CmpmfSettings, users: Clusters, messages: Clusters) -> float:
    """Return 1 over a bound on the curvature of a minibatch's penalties. SGD may diverge above twice this rate."""
    curvature = settings.l2 + max(
        settings.beta * float(users.similarity.totals.max()), settings.gamma * float(messages.similarity.totals.max())
    )
    return _MINIBATCH_COUNT / curvature if curvature else np.inf


def _build_minibatch_epoch(settings: CmpmfSettings, messages: Clusters, cell_count: int) -> Epoch:
    """Return the steps of SGD. Each iteration partitions the messages at random, and every device gets the mask."""

    def build_batch(step: int, entries: np.ndarray) -> Batch:
        iteration, minibatch = divmod(step, _MINIBATCH_COUNT)
        order = np.random.default_rng((settings.seed, iteration)).permutation(messages.rows)
        is_selected = np.zeros((len(entries), messages.similarity.totals.size), np.bool_)
        is_selected[:, order[minibatch::_MINIBATCH_COUNT]] = True
        return Batch((np.float32(entries == 0), is_selected), cell_count // _MINIBATCH_COUNT)

    return Epoch(settings.iterations * _MINIBATCH_COUNT, jax.device_count(), build_batch)


def _compute_minibatch_gradients(params: Params, shard: tuple[Array, Array], constants: Any) -> tuple[Array, Params]:
    """Return the terms of the selected messages' cells, and an equal share of the penalties."""
    (penalty_mask, is_selected), (shared, entries) = shard, constants
    return _compute_gradients(
        params, penalty_mask / _MINIBATCH_COUNT, (shared, select_messages(entries, is_selected[0]))
    )


def _compute_gradients(params: Params, penalty_mask: Array, constants: Any) -> tuple[Array, Params]:
    (users, messages, weights), entries = constants
    with use_precision("float32"):
        loss, du, dv = compute_objective(params["U"], params["V"], entries, users, messages, *weights * penalty_mask[0])
    return loss, {"U": du, "V": dv}
