"""The interface of a model: fit, rank, and the weights to save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from mention_jax.errors import MentionError
from mention_jax.models.settings import Settings
from mention_jax.retrieval.candidates import generate_candidates
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings, select_top_k
from mention_jax.runtime.arrays import Ids
from mention_jax.store.context import NO_CUTOFF
from mention_jax.store.history import History
from mention_jax.store.split import Split, compute_reciprocal_ranks
from mention_jax.training.task import Params, RunOptions

Weights = dict[str, np.ndarray]
S = TypeVar("S", bound=Settings)


class PostAttention(NamedTuple):
    row: int
    attention: float
    words: Mapping[int, float] = {}  # the attention on each word, where the model attends to words


class Attribution(NamedTuple):
    signals: Mapping[str, float]  # how much each named signal raised the log-odds
    posts: list[PostAttention]


class Model(ABC, Generic[S]):
    """Settings and weights, over a history that it reads at each query and never changes."""

    name: ClassVar[str]
    gives_probabilities: ClassVar[bool] = False
    # False for a model with weights that belong to a word or a user, which would disclose them to every draft.
    learns_from_private_posts: ClassVar[bool] = False
    max_validation_queries: ClassVar[int] = NO_CUTOFF  # of a split's validation queries; it trains on the older ones

    def __init__(self, history: History, settings: S, weights: Weights) -> None:
        self.history, self.settings, self.weights = history, settings, weights

    @classmethod
    def resolve_settings(cls, settings: S, split: Split) -> S:
        """Fill in the defaults that depend on the device or on the data."""
        return settings

    @classmethod
    def fit(cls, split: Split, settings: S, run: RunOptions) -> Self:
        return cls(split.history, settings, {})

    def bind_history(self, history: History) -> Self:
        """Return the same weights over another history with the same ids."""
        return type(self)(history, self.settings, self.weights)

    def export_weights(self) -> Weights:
        """Return the weights to save, including any that follow the history."""
        return self.weights

    def with_precision(self, precision: str) -> Self:
        """Return a model that scores at a `types.Precision`. Only the neural models have a choice."""
        return self

    def warm_up(self) -> None:
        """Compile the shapes that batches need and a single query does not."""

    def explain(self, queries: QueryBatch, users: Ids) -> list[Attribution]:
        """Explain the score of each of `users` for a batch of one query."""
        raise MentionError(f"{self.name} cannot explain its suggestions; live-hmnn, au-hmnn, u-hmnn and u-mnn can")

    @abstractmethod
    def rank(self, queries: QueryBatch) -> Rankings:
        """Return the best `queries.k` users of each query."""

    def submit(self, queries: QueryBatch) -> Callable[[], Rankings]:
        """Start `rank`, and return a function that waits for its result. The history may change in between."""
        rankings = self.rank(queries)
        return lambda: rankings

    def mask_unknown(self, users: Ids) -> Ids:
        """Replace the ids of given candidates that the history lacks with UNKNOWN."""
        return users * (users < len(self.history.users))


class Reranker(Model[S]):
    """A model that scores given or retrieved candidates."""

    retrieved_count: ClassVar[int] = 100  # candidates to rank when a query names none

    @abstractmethod
    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        """Return a score for each candidate of each query. User 0 is someone the history does not know."""

    def rank(self, queries: QueryBatch) -> Rankings:
        candidates = generate_candidates(self.history, queries, self.retrieved_count)
        scores = self.score(queries, np.split(self.mask_unknown(candidates.values), candidates.offsets[1:-1]))
        return select_top_k(candidates, np.concatenate(scores, dtype=np.float64), queries.k)


def build_validator(
    split: Split, build_model: Callable[[Params], Model[S]], limit: int
) -> Callable[[Params], float] | None:
    """Return a function that gives the MRR on at most `limit` evenly spaced validation queries, if there are any."""
    if not len(split.validation):
        return None
    rows = split.validation[:: -(-len(split.validation) // limit)]
    queries = QueryBatch.from_split(split, rows)
    return lambda params: float(
        compute_reciprocal_ranks(split.compute_hits(rows, build_model(params).rank(queries).users)).mean()
    )
