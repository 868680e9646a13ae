"""Recomputes the user embeddings as posts arrive, on a background thread and at reproducible post counts."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from mention_jax.features import user_embeddings
from mention_jax.features.user_embeddings import MAX_POSTS, UserEmbeddings, get_source_rows
from mention_jax.store.columns import PUBLIC
from mention_jax.store.context import NO_CUTOFF, PUBLIC_CONTEXT
from mention_jax.store.history import History
from mention_jax.store.postings import ALL_POSTS, count_rows

STALE_COUNT_KEY = "stale_posts"  # in weights.npz
WEIGHT_KEYS = (*user_embeddings.WEIGHT_KEYS, STALE_COUNT_KEY)
# A refresh starts after this share of the public posts has arrived, and takes effect after half as many more. A query
# waits for it then, so that no score depends on timing.
_GROWTH_DIVISOR, _MIN_INTERVAL = 16, 40


class _PendingRefresh(NamedTuple):
    embeddings: Future[UserEmbeddings]
    stale_count: int  # when it started


class EmbeddingRefresher:
    """The embeddings of one history. Its methods must not run while that history changes."""

    def __init__(self, history: History, weights: Mapping[str, np.ndarray]) -> None:
        self._history, self._embeddings = history, UserEmbeddings.from_weights(weights)
        self._stale_count = int(weights[STALE_COUNT_KEY])  # public posts that arrived after the embeddings' newest
        self._counted_row_count, self._interval = history.row_count, _MIN_INTERVAL
        self._pending: _PendingRefresh | None = None
        self._was_queried = False

    def bind_history(self, history: History) -> Self:
        self._count_arrivals()
        refresher = copy(self)
        refresher._history, refresher._counted_row_count = history, history.row_count
        return refresher

    def get_embeddings(self) -> UserEmbeddings:
        """Return the current embeddings. A process that makes only one query starts no thread."""
        self._finish_due_refresh()
        if self._was_queried and not self._pending and self._stale_count >= self._interval:
            executor = ThreadPoolExecutor(1, "mention-jax-embeddings")
            self._pending = _PendingRefresh(executor.submit(self._prepare_refresh()), self._stale_count)
            executor.shutdown(wait=False)
        self._was_queried = True
        return self._embeddings

    def to_weights(self) -> dict[str, np.ndarray]:
        self._finish_due_refresh()
        return self._embeddings.to_weights() | {STALE_COUNT_KEY: np.array(self._stale_count)}

    def _finish_due_refresh(self) -> None:
        self._count_arrivals()
        if self._pending and self._stale_count >= self._pending.stale_count + self._interval // 2:
            self._embeddings = self._pending.embeddings.result()
            self._stale_count, self._pending = self._stale_count - self._pending.stale_count, None
        if not self._pending and self._stale_count >= 2 * self._interval:  # many posts arrived between two queries
            self._embeddings, self._stale_count = self._prepare_refresh()(), 0

    def _count_arrivals(self) -> None:
        history = self._history
        if self._counted_row_count != history.row_count or not self._was_queried:
            scopes = history.columns.scopes[self._counted_row_count : history.row_count]
            self._stale_count += int(np.count_nonzero(scopes == PUBLIC))
            self._counted_row_count = history.row_count
            if self._stale_count >= self._interval:
                public_count = count_rows(history.index, PUBLIC_CONTEXT, ALL_POSTS, 0, NO_CUTOFF)
                self._interval = max(min(public_count, MAX_POSTS) // _GROWTH_DIVISOR, _MIN_INTERVAL)

    def _prepare_refresh(self) -> partial[UserEmbeddings]:
        rows = get_source_rows(self._history, NO_CUTOFF)
        return partial(UserEmbeddings.from_rows, self._history.columns, {self._history.size: rows})
