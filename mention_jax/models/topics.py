"""Topics of posts, drafts and users, from a biterm topic model."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import TypeVar

import jax
import numpy as np

from mention_jax.features.vocabulary import PADDING, Vocabulary
from mention_jax.models.base import Reranker, Weights
from mention_jax.models.settings import TopicSettings
from mention_jax.ops import btm
from mention_jax.ops.batching import map_in_batches
from mention_jax.runtime.arrays import NO_IDS, Floats, Ids, Ragged, ensure_capacity
from mention_jax.runtime.jit import compiled
from mention_jax.store.context import QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import (
    BY_AUTHOR,
    count_rows_by_key,
)
from mention_jax.store.split import Split

S = TypeVar("S", bound=TopicSettings)
_VOCABULARY_SIZE = 20_000
_STOP_WORD_RATIO = 200  # the most frequent 1 in this many words are stop words
_POST_LENGTHS = (24, 64)
_BATCH_SIZES = (1, 64)
_MAX_POSTS_PER_USER = 1_000
_STEP_BITERMS_PER_WORD = 6
_CHUNK_SIZE = 4_096


class TopicModel:
    """Infers each post's topic distribution on first use, and caches it."""

    def __init__(self, history: History, weights: Weights) -> None:
        self.history, self.vocabulary = history, Vocabulary(weights["topic_vocabulary"])
        self.weights = {name: weights[name] for name in ("topic_vocabulary", "topic_prior", "topic_words")}
        self.prior = weights["topic_prior"]
        self._post_topics, self._user_topics = np.zeros((2, 0, len(self.prior)), np.float32)
        self._is_post_cached, self._synced_count = np.zeros(0, np.bool_), 0  # of `history.changed_authors`
        self._user_keys = np.zeros((0, 3), np.int32)  # the post count and the two scopes behind each cached user

    @classmethod
    def from_split(cls, split: Split, settings: TopicSettings) -> "TopicModel":
        shared_settings = TopicSettings(settings.seed, settings.topics, settings.topic_steps)
        return split.get_or_compute(_get_topic_class(settings)._fit_split, shared_settings)

    @classmethod
    def _fit_split(cls, split: Split, settings: TopicSettings) -> "TopicModel":
        words = Vocabulary.from_frequent_words(split.history, split.visible_row_count, _VOCABULARY_SIZE).words
        vocabulary, (text, documents) = Vocabulary(words[len(words) // _STOP_WORD_RATIO :]), cls._get_documents(split)
        rows = vocabulary.get_rows(text)
        prior, topic_words = fit_topics(rows[rows != PADDING], documents[rows != PADDING], len(vocabulary), settings)
        return cls(
            split.history,
            {"topic_vocabulary": vocabulary.words, "topic_prior": prior, "topic_words": topic_words},
        )

    @staticmethod
    def _get_documents(split: Split) -> tuple[Ids, Ids]:
        """Return the words of all training documents, concatenated, and the document of each word."""
        words = split.history.columns.words
        posts = Ragged(
            words.offsets[: split.visible_row_count + 1], words.values[: words.offsets[split.visible_row_count]]
        )
        return posts.values, posts.get_row_indices()

    def infer_text_topics(self, texts: Ragged) -> Floats:
        topics = np.empty((len(texts.offsets) - 1, len(self.prior)), np.float32)
        for start in range(0, len(topics), _CHUNK_SIZE):
            chunk = Ragged(texts.offsets[start : start + _CHUNK_SIZE + 1], texts.values)
            encoded = self.vocabulary.encode(chunk, _POST_LENGTHS[-1])
            buckets = np.searchsorted(_POST_LENGTHS, np.count_nonzero(encoded, 1))
            for bucket in np.unique(buckets):
                indices = np.flatnonzero(buckets == bucket)
                inputs = encoded[indices, : _POST_LENGTHS[bucket]]
                topics[start + indices] = map_in_batches(self._infer_topics, _BATCH_SIZES, inputs)
        return topics

    @cached_property
    def _infer_topics(self) -> Callable[[Ids], object]:
        """The inference function, precompiled for every shape so that no later suggestion waits for compilation."""
        model = jax.device_put(btm.Topics(self.prior, self.weights["topic_words"]))  # type: ignore[arg-type]
        for shape in product(_BATCH_SIZES, _POST_LENGTHS):
            btm.infer_post_topics(model, np.zeros(shape, np.int32))
        return partial(btm.infer_post_topics, model)

    def get_post_topics(self, rows: Ids) -> Floats:
        self._cache_post_topics(rows)
        return self._post_topics[rows]

    def get_user_topics(self, users: Ids, context: QueryContext) -> Floats:
        """Return the topics of each user's visible posts, or the prior for a user with none."""
        history = self.history
        self._user_topics = ensure_capacity(self._user_topics, len(history.users))
        self._user_keys = ensure_capacity(self._user_keys, len(history.users))
        self._user_keys[history.changed_authors[self._synced_count :]] = 0
        self._synced_count = len(history.changed_authors)
        post_counts = count_rows_by_key(history.index, context, BY_AUTHOR, users, context.visible_row_count)
        keys = np.full((len(users), 3), (0, context.channel_scope, context.author_scope), np.int32)
        keys[:, 0] = post_counts
        stale_users = np.unique(users[(self._user_keys[users] != keys).any(1) & (post_counts > 0)])
        if len(stale_users):
            self._user_topics[stale_users] = self._infer_user_topics(stale_users, context)
        self._user_keys[users] = keys
        return np.where(post_counts[:, None] > 0, self._user_topics[users], self.prior)

    def _infer_user_topics(self, users: Ids, context: QueryContext) -> list[Floats]:
        """Return the mean topics of each user's newest visible posts."""
        row_lists = [
            self.history.get_rows(BY_AUTHOR, user, context, context.visible_row_count, _MAX_POSTS_PER_USER)
            for user in users
        ]
        self._cache_post_topics(np.concatenate(row_lists))
        return [self._post_topics[rows].mean(0) for rows in row_lists]

    def _cache_post_topics(self, rows: Ids) -> None:
        self._post_topics, self._is_post_cached = (
            ensure_capacity(array, self.history.row_count) for array in (self._post_topics, self._is_post_cached)
        )
        missing = rows[~self._is_post_cached[rows]]
        self._post_topics[missing] = self.infer_text_topics(self.history.columns.words.take(missing))
        self._is_post_cached[missing] = True


class UserDocumentTopicModel(TopicModel):
    """Joins each user's posts, in time order, into one document, both to fit the topics and to infer the user's."""

    def __init__(self, history: History, weights: Weights) -> None:
        super().__init__(history, weights)
        self._documents: dict[int, tuple[Ids, np.ndarray]] = {}  # by user: the rows last joined, and their topic sums

    @staticmethod
    def _get_documents(split: Split) -> tuple[Ids, Ids]:
        words, posts = TopicModel._get_documents(split)
        authors = split.history.columns.authors[posts]
        order = np.argsort(authors, kind="stable")
        return words[order], authors[order]

    def _infer_user_topics(self, users: Ids, context: QueryContext) -> list[Floats]:
        return [self._infer_document_topics(user, context) for user in users.tolist()]

    def _infer_document_topics(self, user: int, context: QueryContext) -> Floats:
        """Return the mean of p(z|biterm). If the document has only grown, its earlier biterms are not summed again."""
        rows = self.history.get_rows(BY_AUTHOR, user, context, context.visible_row_count)
        summed_rows, sums = self._documents.get(user, (NO_IDS, np.zeros(len(self.prior))))
        if not np.array_equal(rows[: len(summed_rows)], summed_rows):
            summed_rows, sums = NO_IDS, np.zeros(len(self.prior))
        posts = self.history.columns.words.take(rows)
        words = self.vocabulary.get_rows(posts.values)
        start = np.count_nonzero(words[: posts.offsets[len(summed_rows)]] != PADDING)
        sums = sums + _sum_biterm_topics(self.prior, self.weights["topic_words"], words[words != PADDING], start)
        self._documents[user] = rows.copy(), sums
        return sums / sums.sum() if sums.any() else self.prior


@partial(compiled, fastmath=True)
def _sum_biterm_topics(prior: Floats, topic_words: Floats, words: Ids, start: int) -> np.ndarray:
    """Return [topics]: the sum of p(z|biterm) over the biterms whose second word is in `words[start:]`."""
    sums, joint = np.zeros(len(prior)), np.empty(len(prior))
    for second in range(start, len(words)):
        for first in range(max(second - btm.WINDOW + 1, 0), second):
            total = 0.0
            for topic in range(len(prior)):
                joint[topic] = prior[topic] * topic_words[words[first], topic] * topic_words[words[second], topic]
                total += joint[topic]
            for topic in range(len(prior)):
                sums[topic] += joint[topic] / total
    return sums


def _get_topic_class(settings: TopicSettings) -> type[TopicModel]:
    return UserDocumentTopicModel if settings.joins_posts else TopicModel


class TopicalModel(Reranker[S]):
    """A model whose weights include a topic model's. `fit` passes its own `topics`, to reuse their cache."""

    def __init__(self, history: History, settings: S, weights: Weights, topics: TopicModel | None = None) -> None:
        super().__init__(history, settings, weights)
        self.topics = topics or _get_topic_class(settings)(history, weights)


def fit_topics(words: Ids, posts: Ids, vocabulary_size: int, settings: TopicSettings) -> tuple[Floats, Floats]:
    """Return p(z) and p(w|z). `words` is all posts concatenated, and `posts` holds the post index of each word."""
    biterm_count = sum(np.count_nonzero(posts[gap:] == posts[:-gap]) for gap in range(1, btm.WINDOW))
    draw_count = max(_STEP_BITERMS_PER_WORD * vocabulary_size // btm.BITERMS_PER_DRAW, 4)
    words, posts = np.append(words, np.int32(PADDING)), np.append(posts, np.int32(-2))  # never empty
    key, sizes = jax.random.key(settings.seed), {"vocabulary_size": vocabulary_size, "topic_count": settings.topics}
    return jax.device_get(
        btm.fit_biterm_model(words, posts, float(biterm_count), key, settings.topic_steps, draw_count, **sizes)
    )


def compute_relevance(users: Floats, messages: Floats, batch_size: int = 128) -> Floats:
    """Return the topic relevance W of each pair of rows."""
    return map_in_batches(btm.compute_relevance, (batch_size,), *np.broadcast_arrays(users, messages))
