"""`live-hmnn`: a memory network whose memories are retrieved for each draft and have age features."""

from copy import copy
from typing import Any, Self

import jax
import numpy as np

from mention_jax.features.embedding_refresh import STALE_COUNT_KEY, EmbeddingRefresher
from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.base import Attribution, Model, PostAttention, Weights
from mention_jax.models.live_hmnn.calibration import ScoredLists, compute_probabilities
from mention_jax.models.live_hmnn.examples import compute_latest_embeddings
from mention_jax.models.live_hmnn.lists import (
    LIST_SIZE,
    RETRIEVED_COUNT,
    CandidateLists,
    Inputs,
    allocate_inputs,
    occlude_labels,
)
from mention_jax.models.live_hmnn.network import build_network, compile_network
from mention_jax.models.live_hmnn.pretrained import SharedWeights
from mention_jax.models.live_hmnn.settings import LiveSettings
from mention_jax.models.live_hmnn.training import fit_weights
from mention_jax.ops.batching import pad_rows
from mention_jax.ops.devices import get_backend_config, resolve_precision
from mention_jax.retrieval.filters import Filters
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings, select_top_k
from mention_jax.runtime.arrays import Floats, Ids, Ragged
from mention_jax.runtime.threads import map_in_threads, split_for_threads
from mention_jax.store.history import History
from mention_jax.store.split import Split
from mention_jax.training.task import RunOptions

_LISTS_PER_QUERY = RETRIEVED_COUNT // LIST_SIZE


class LiveHmnn(Model[LiveSettings]):
    name = "live-hmnn"
    gives_probabilities = True
    learns_from_private_posts = True  # except for the user embeddings
    # The newest queries are the most useful for training, and epoch selection and calibration need few.
    max_validation_queries = 1_000

    def __init__(self, history: History, settings: LiveSettings, weights: Weights) -> None:
        super().__init__(history, settings, weights)
        self._refresher, shared = EmbeddingRefresher(history, weights), SharedWeights.from_weights(weights)
        self._params, self._calibration, self._precision = jax.device_put(shared.params), shared.calibration, "float32"
        self._config, self._is_warm = get_backend_config(), False

    @classmethod
    def from_shared_weights(cls, history: History, shared: SharedWeights) -> Self:
        """Return a model with the default settings, which needs no training. `history` is compact."""
        embeddings = UserEmbeddings.from_history(history, (history.size,))
        return cls(history, LiveSettings(), _join_weights(shared, embeddings))

    @classmethod
    def fit(cls, split: Split, settings: LiveSettings, run: RunOptions) -> Self:
        shared = fit_weights(split, settings, run)
        return cls(split.history, settings, _join_weights(shared, split.get_or_compute(compute_latest_embeddings)))

    def bind_history(self, history: History) -> Self:
        model = copy(self)
        model.history, model._refresher = history, self._refresher.bind_history(history)
        return model

    def export_weights(self) -> Weights:
        return self.weights | self._refresher.to_weights()

    def with_precision(self, precision: str) -> Self:
        model = copy(self)
        model._precision, model._is_warm = resolve_precision(precision), False
        return model

    def warm_up(self) -> None:
        if not self._is_warm:
            for list_count in (_LISTS_PER_QUERY, self._config.lists_per_call):
                self._run_network(allocate_inputs(list_count))
            self._is_warm = True

    def rank(self, queries: QueryBatch) -> Rankings:
        """Rank groups of queries in threads, from features to top k, mostly with the GIL released."""
        if queries.size > 1:
            self.warm_up()
        embeddings = self._refresher.get_embeddings()
        groups = split_for_threads(queries.size, self._config.group_queries)
        return Rankings.concatenate(
            map_in_threads(lambda bounds: self._rank_group(embeddings, queries.slice(*bounds)), groups)
        )

    def explain(self, queries: QueryBatch, users: Ids) -> list[Attribution]:
        """Attribute by occlusion: a label's strength is the drop in log-odds when its features are zeroed."""
        queries = queries._replace(filters=Filters.from_candidates(Ragged.from_rows([users]), True))
        lists, attributions = CandidateLists.from_queries(self.history, self._refresher.get_embeddings(), queries), []
        for position in lists.requested_positions:
            inputs = lists.select_inputs(np.full((_LISTS_PER_QUERY, LIST_SIZE), position))
            first_list, rows = Inputs(*(array[0] for array in inputs)), lists.memory_rows[position]
            labels = occlude_labels(first_list)
            log_odds, attention = (array[0] for array in jax.device_get(self._run_network(inputs)))
            log_odds_drops = self._calibration.calibration[:2].sum() * (log_odds[0] - log_odds[1:])
            strengths = dict(zip(labels, log_odds_drops.tolist(), strict=False))
            attention_by_row = {row: float(attention[0, rows == row].sum()) for row in rows.tolist()}
            attributions.append(
                Attribution(
                    strengths, [PostAttention(row, weight) for row, weight in attention_by_row.items() if weight > 0]
                )
            )
        return attributions

    def _rank_group(self, embeddings: UserEmbeddings, queries: QueryBatch) -> Rankings:
        lists = CandidateLists.from_queries(self.history, embeddings, queries)
        log_odds = self._compute_log_odds(lists.inputs, lists.starts[-1] // LIST_SIZE).ravel()
        offsets, owners = np.arange(RETRIEVED_COUNT), lists.requested.get_row_indices()
        retrieved = ScoredLists(
            log_odds[lists.starts[:-1, None] + offsets],
            offsets < lists.retrieved_counts[:, None],
            queries.filters.prefix_lengths,
        )
        positions = lists.requested_positions
        is_retrieved = positions - lists.starts[owners] < RETRIEVED_COUNT
        probabilities = compute_probabilities(self._calibration, retrieved, log_odds[positions], owners, is_retrieved)
        return select_top_k(lists.requested, probabilities, queries.k)

    def _compute_log_odds(self, inputs: Inputs, list_count: int) -> Floats:
        """Dispatch every call before waiting for any. Until `warm_up`, only a single query's shape is compiled."""
        results, start, large_size = [], 0, self._config.lists_per_call
        while start < list_count:
            size = large_size if self._is_warm and 3 * (list_count - start) > 2 * large_size else _LISTS_PER_QUERY
            results.append(
                self._run_network(Inputs(*(pad_rows(array[start : start + size], size) for array in inputs)))[0]
            )
            start += size
        return np.concatenate(results)

    def _run_network(self, inputs: Inputs) -> Any:
        return compile_network(build_network(self.settings), self._precision)(self._params, inputs)


def _join_weights(shared: SharedWeights, embeddings: UserEmbeddings) -> Weights:
    return shared.to_weights() | embeddings.to_weights() | {STALE_COUNT_KEY: np.array(0)}
