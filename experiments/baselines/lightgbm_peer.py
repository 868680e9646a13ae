"""The conventional alternative to `live-hmnn`: LambdaRank over retrieved candidates.

It gets the lists, candidate features and affinities of `live-hmnn`, each feature's distance from its maximum, and the
similarity and age of each memory slot.
"""

from typing import Any, Self

import numpy as np

from mention_jax.features.post_memory import LOG_AGE, SIMILARITY
from mention_jax.features.user_embeddings import UserEmbeddings
from mention_jax.models.base import Model, Weights
from mention_jax.models.live_hmnn.examples import (
    Examples,
    build_training_examples,
    build_validation_examples,
    compute_latest_embeddings,
    select_complete,
)
from mention_jax.models.live_hmnn.lists import CandidateLists, Inputs
from mention_jax.models.settings import Settings
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings, select_top_k
from mention_jax.runtime.arrays import Floats
from mention_jax.store.history import History
from mention_jax.store.split import Split
from mention_jax.training.task import RunOptions

_SETTINGS = {
    "objective": "lambdarank",
    "eval_at": 5,
    "learning_rate": 0.06,
    "num_leaves": 63,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.7,
    "early_stopping_round": 30,
    "verbose": -1,
}
_MAX_ROUNDS = 500


class LightGbm(Model[Settings]):
    name = "lightgbm"

    def __init__(self, history: History, settings: Settings, weights: Weights) -> None:
        from lightgbm import Booster

        super().__init__(history, settings, weights)
        self._booster = Booster(model_str=weights["trees"].item())
        self._embeddings = UserEmbeddings.from_weights(weights)

    @classmethod
    def fit(cls, split: Split, settings: Settings, run: RunOptions) -> Self:
        import lightgbm

        def build_dataset(examples: Examples, reference: Any = None) -> Any:
            keep_mask = (examples.inclusion_probabilities > 0) & examples.labels.any(1, keepdims=True)
            group_sizes = keep_mask.sum(1)
            features = _build_feature_matrix(examples.inputs)[keep_mask].astype(np.float32)
            return lightgbm.Dataset(
                features, examples.labels[keep_mask], group=group_sizes[group_sizes > 0], reference=reference
            )

        train_set = build_dataset(split.get_or_compute(build_training_examples, settings.seed))
        validation_examples = select_complete(split, split.get_or_compute(build_validation_examples))
        validation_set = build_dataset(validation_examples, train_set)
        booster = lightgbm.train(
            _SETTINGS | {"seed": settings.seed}, train_set, _MAX_ROUNDS, valid_sets=[validation_set]
        )
        trees = np.array(booster.model_to_string())
        return cls(
            split.history, settings, {"trees": trees, **split.get_or_compute(compute_latest_embeddings).to_weights()}
        )

    def rank(self, queries: QueryBatch) -> Rankings:
        return Rankings.concatenate(
            [self._rank_query(queries.slice(index, index + 1)) for index in range(queries.size)]
        )

    def _rank_query(self, queries: QueryBatch) -> Rankings:
        lists = CandidateLists.from_queries(self.history, self._embeddings, queries)
        inputs = lists.select_inputs(np.arange(lists.starts[1])[None]).cast_to_float16()
        scores = np.asarray(self._booster.predict(_build_feature_matrix(inputs)[0].astype(np.float32), num_threads=1))
        return select_top_k(lists.requested, scores[lists.requested_positions], queries.k)


def _build_feature_matrix(inputs: Inputs) -> Floats:
    """Return [lists, candidates, features]."""
    list_count, candidate_count = inputs.features.shape[:2]
    slot_features = inputs.slot_features[..., [SIMILARITY, LOG_AGE]].reshape(list_count, candidate_count, -1)
    draft_features = np.repeat(inputs.draft_features[:, None], candidate_count, 1)
    distances = inputs.features - inputs.feature_maxima[:, None]
    return np.concatenate([inputs.features, distances, inputs.affinities, slot_features, draft_features], 2)
