"""CAR, the "Ranking" baseline: a ranking SVM, reconstructed from the abstract of Tang et al. (2015)."""

from typing import Self

import numpy as np

from mention_jax.models.baselines.pair_features import compute_pair_features, generate_training_lists
from mention_jax.models.settings import TopicSettings
from mention_jax.models.topics import TopicalModel, TopicModel
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Ids
from mention_jax.store.split import Split
from mention_jax.training.task import RunOptions

_CONTENT = ("topic similarity", "text similarity")
_SOCIAL = ("affinity", "mentions of the author", "mentions with the author", "influence")
_LOCATION = ("posts in the channel",)  # the only location that a corpus records
_TIME = ("recent activity", "last interaction", "active at this hour")
FEATURES = _CONTENT + _SOCIAL + _LOCATION + _TIME
_LIST_SIZE = 32


class Car(TopicalModel[TopicSettings]):
    name = "car"

    @classmethod
    def fit(cls, split: Split, settings: TopicSettings, run: RunOptions) -> Self:
        """Train the SVM to rank each target above the other candidates of its query, by a margin."""
        from sklearn.svm import LinearSVC  # serving never needs it, and it is slow to import

        topics = TopicModel.from_split(split, settings)
        pairs = [
            features[labels].mean(0) - features[~labels]
            for _, _, features, labels in generate_training_lists(split, topics, FEATURES, _LIST_SIZE)
        ]
        margins = np.concatenate([np.ones((1, len(FEATURES))), *pairs])  # one prior pair favors positive coefficients
        svm = LinearSVC(C=0.1, fit_intercept=False, dual=False).fit(
            np.r_[margins, -margins], np.repeat([1, 0], len(margins))
        )
        return cls(split.history, settings, {"coefficients": svm.coef_[0], **topics.weights}, topics)

    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        by_query = compute_pair_features(self.topics, queries, candidates, FEATURES)
        return [features @ self.weights["coefficients"] for features in by_query]
