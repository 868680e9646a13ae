"""A-UUTTM: a topical translation model from words to users, reconstructed from Gong et al. (2015).

A post mentions user u by choosing one of its words w and a topic z, and translating them with p(u | w, z). The score
combines that with the topic similarity of the candidate's own posts, and with the author's mention counts.
"""

from collections.abc import Iterator
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse

from mention_jax.features.mention_counts import count_author_mentions
from mention_jax.models.base import Weights
from mention_jax.models.settings import TopicSettings
from mention_jax.models.topics import TopicalModel, TopicModel
from mention_jax.retrieval.candidates import generate_candidates
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import select_top_k
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.context import QueryContext
from mention_jax.store.history import History
from mention_jax.store.split import MAX_RANK, Split, compute_reciprocal_ranks
from mention_jax.training.task import RunOptions

_TOPICS_PER_POST, _WORDS_PER_POST = 2, 32
_EM_STEPS = 3
_SMOOTHING = 0.5  # pseudo-count; p(u | w, z) backs off to p(u | w), and that to the user's popularity
_EXPONENTS = (0.0, 0.25, 0.5, 1.0, 2.0)
_TUNING_QUERIES = 1_000
_CSR_FIELDS = ("data", "indices", "indptr")


class AUuttm(TopicalModel[TopicSettings]):
    name = "a-uuttm"

    def __init__(
        self, history: History, settings: TopicSettings, weights: Weights, topics: TopicModel | None = None
    ) -> None:
        super().__init__(history, settings, weights, topics)
        shape = (len(weights["indptr"]) - 1, len(weights["popularity"]))
        self._counts = sparse.csr_array(tuple(weights[part] for part in _CSR_FIELDS), shape)
        self._counts.check_format(full_check=True)
        self._totals = self._counts.sum(1)

    @classmethod
    def fit(cls, split: Split, settings: TopicSettings, run: RunOptions) -> Self:
        topics = TopicModel.from_split(split, settings)
        counts = _estimate_translation_counts(split, topics)
        popularity = (
            np.bincount(split.history.columns.mentions.get_pairs(split.train)[1], minlength=counts.shape[1]) + 1.0
        )
        weights = {part: getattr(counts, part) for part in _CSR_FIELDS} | topics.weights
        weights |= {"popularity": popularity / popularity.sum(), "exponents": np.array([1.0, 0.5, 0.5])}
        model = cls(split.history, settings, weights, topics)
        if len(split.validation):
            weights["exponents"] = model._tune_exponents(split)
        return model

    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        return [
            log_factors @ self.weights["exponents"] for log_factors in self._compute_log_factors(queries, candidates)
        ]

    def _compute_log_factors(self, queries: QueryBatch, candidates: list[Ids]) -> Iterator[Floats]:
        contexts = map(queries.get_context, range(queries.size))
        words = self.topics.vocabulary.encode(queries.words, _WORDS_PER_POST)
        return map(
            self._compute_query_log_factors, contexts, words, self.topics.infer_text_topics(queries.words), candidates
        )

    def _compute_query_log_factors(self, context: QueryContext, words: Ids, topics: Floats, users: Ids) -> Floats:
        """Return [users, 3]: the logs of the translation probability, topic similarity and author's mention count."""
        keys, weights = _compute_sources(self.topics, words, topics)
        fitted_users = users * (users < len(self.weights["popularity"]))
        translation = self.weights["popularity"][fitted_users]
        if len(keys):
            for rows in (keys - keys % (len(topics) + 1), keys):
                translation = (self._counts[rows][:, fitted_users].toarray() + _SMOOTHING * translation) / (
                    self._totals[rows, None] + _SMOOTHING
                )
            translation = weights @ translation
        topic_similarity = self.topics.get_user_topics(users, context) @ (topics / self.topics.prior)
        return np.log(
            np.column_stack(
                [translation, topic_similarity + 0.1, count_author_mentions(self.history, context)[users] + 0.3]
            )
        )

    def _tune_exponents(self, split: Split) -> Floats:
        rows = split.validation[:: -(-len(split.validation) // _TUNING_QUERIES)]
        queries = QueryBatch.from_split(split, rows)
        candidates = generate_candidates(self.history, queries, self.retrieved_count)
        log_factors = np.concatenate(
            [*self._compute_log_factors(queries, list(map(candidates.get_row, range(len(rows)))))]
        )

        def compute_mrr(exponents: Floats) -> float:
            return compute_reciprocal_ranks(
                split.compute_hits(rows, select_top_k(candidates, log_factors @ exponents, MAX_RANK).users)
            ).mean()

        return max((np.array([1.0, *pair]) for pair in product(_EXPONENTS, repeat=2)), key=compute_mrr)


def _compute_sources(model: TopicModel, words: Ids, topics: Floats) -> tuple[np.ndarray, Floats]:
    """Return the table rows of a post's (word, topic) pairs, and the probability of each pair.

    `words` are rows of the vocabulary. Each has a row for itself, followed by one for each topic.
    """
    rows, top_topics = np.unique(words[words > 0]).astype(np.int64), np.argsort(-topics)[:_TOPICS_PER_POST]
    surprisal = -np.log(model.weights["topic_words"][rows] @ model.prior) + 1e-6
    weights = np.outer(surprisal, topics[top_topics]).ravel()
    return (rows[:, None] * (len(topics) + 1) + 1 + top_topics).ravel(), weights / max(weights.sum(), 1e-30)


def _estimate_translation_counts(split: Split, topics: TopicModel) -> sparse.csr_array:
    """Return the expected count of each (source, user) pair, by the EM algorithm of IBM model 1."""
    post_columns, stride = split.history.columns, len(topics.prior) + 1
    shape = (len(topics.vocabulary) * stride, split.history.count_public_users(split.visible_row_count))
    words = topics.vocabulary.encode(post_columns.words.take(split.train), _WORDS_PER_POST)
    sources = [_compute_sources(topics, *post) for post in zip(words, topics.get_post_topics(split.train), strict=True)]
    posts, users = post_columns.mentions.get_pairs(split.train)
    keys, priors = (np.concatenate([sources[post][part] for post in posts]) for part in (0, 1))
    mention_indices = np.repeat(np.arange(len(posts)), [len(sources[post][0]) for post in posts])
    cells, cell_indices = np.unique(keys * shape[1] + users[mention_indices], return_inverse=True)
    keys, users = np.divmod(cells, shape[1])
    counts = np.bincount(cell_indices, priors, len(cells))
    for _ in range(_EM_STEPS):
        joint = priors * (counts / (np.bincount(keys, counts)[keys] + _SMOOTHING))[cell_indices]
        counts = np.bincount(cell_indices, joint / np.bincount(mention_indices, joint)[mention_indices], len(cells))
    return sparse.csr_array(
        (np.tile(counts, 2).astype(np.float32), (np.r_[keys, keys - keys % stride], np.tile(users, 2))), shape
    )
