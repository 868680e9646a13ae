"""Training and validation queries, under either protocol."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from mention_jax.errors import MentionError
from mention_jax.runtime.arrays import NO_IDS, Ids, Ragged
from mention_jax.store.compaction import select_public_posts
from mention_jax.store.context import PUBLIC_CONTEXT, QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import QUERIES_BY_AUTHOR
from mention_jax.types import Draft

T = TypeVar("T")
PROTOCOLS = ("live", "paper")
MAX_RANK = 20  # a relevant user below this rank is a miss
_VALIDATION_DIVISOR = 8  # one in eight, so that 80% of a corpus splits into 70% and 10%
_MIN_VALIDATION, _MAX_VALIDATION = 10, 5_000


class HeldOutDraft(Draft):
    """A test query of the paper protocol. The history has posts after its `time`, which must not count as recent."""

    __slots__ = ()


@dataclass(frozen=True)
class Split:
    history: History
    protocol: str
    train: Ids  # rows of queries
    validation: Ids  # empty when there are too few queries to hold any out
    visible_row_count: int  # vocabularies, topics and memories come from the rows below this
    # By author id, under the paper protocol: the users whom only that author's test queries mention.
    test_candidates: Mapping[int, Ids] = field(default_factory=dict)
    has_fixed_validation: bool = False
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_history(
        cls, history: History, protocol: str, seed: int, validation_ids: Iterable[str] | None = None
    ) -> "Split":
        """Hold out the queries among the posts in `validation_ids`.

        The default is the newest queries under the live protocol, and random ones under the paper's.
        """
        rows = np.flatnonzero(np.diff(history.columns.mentions.offsets[: history.row_count + 1])).astype(np.int32)
        if not len(rows):
            raise MentionError("no post mentions another user, so there is nothing to learn from")
        if validation_ids is None:
            validation = _choose_validation_rows(rows, protocol, seed)
        else:
            validation = rows[np.isin(rows, list(map(history.find_row, validation_ids)))]
        if not len(train := np.setdiff1d(rows, validation)):
            raise MentionError("every query that the model may learn from has the split 'validation'")
        visible_row_count = int(validation[0]) if protocol == "live" and len(validation) else history.size
        return cls(
            history, protocol, train, validation, visible_row_count, has_fixed_validation=validation_ids is not None
        )

    @property
    def public_context(self) -> QueryContext:
        """A context that sees the public posts that training may use."""
        return PUBLIC_CONTEXT._replace(visible_row_count=self.visible_row_count)

    def limit_validation(self, max_count: int) -> "Split":
        """Return the split with only the newest `max_count` validation queries, and the others in `train`."""
        if len(self.validation) <= max_count:
            return self
        train, validation = np.union1d(self.train, self.validation[:-max_count]), self.validation[-max_count:]
        visible_row_count = int(validation[0]) if self.protocol == "live" else self.visible_row_count
        return replace(self, train=train, validation=validation, visible_row_count=visible_row_count)

    def select_public(self, seed: int) -> "Split":
        """Return a split of the public posts alone. Its ids are the same."""
        if not self.history.has_private_posts:
            return self
        history = select_public_posts(self.history)
        if not history.columns.mentions.offsets[history.row_count]:
            raise MentionError(
                "no public post mentions another user, and this model learns from public posts only; choose live-hmnn, "
                "or read the corpus with shared=True (--shared) if everyone may see all of it"
            )
        validation_ids = [self.history.get_cell(row, "id") for row in self.validation.tolist()]
        split = Split.from_history(history, self.protocol, seed, validation_ids if self.has_fixed_validation else None)
        user_count = len(history.users)
        return replace(
            split,
            test_candidates={author: users * (users < user_count) for author, users in self.test_candidates.items()},
        )

    def find_candidates(self, context: QueryContext) -> Ids:
        """Return the paper protocol's candidates: all users whom the author mentions, in test queries too.

        A query's counts leave the query out. Without the test queries' users, a count of 0 would mark its target.
        """
        query_rows = self.history.get_rows(QUERIES_BY_AUTHOR, context.author, context)
        mentioned = np.unique(self.history.columns.mentions.take(query_rows).values)
        return np.concatenate([mentioned, self.test_candidates.get(context.author, NO_IDS)])

    def get_or_compute(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return `compute(split, *arguments)`, cached for all models and settings that are fitted to this split."""
        if (compute, arguments) not in self._cache:
            self._cache[compute, arguments] = compute(self, *arguments)
        return self._cache[compute, arguments]

    def get_target_ids(self, row: int) -> Ids:
        return self.history.columns.mentions.get_row(row)

    def compute_hits(self, rows: Ids, ranked_users: Ragged) -> np.ndarray:
        """Return [queries, MAX_RANK]: whether the user at each rank is relevant."""
        return build_hit_matrix(
            [np.isin(ranked_users.get_row(query), self.get_target_ids(row)) for query, row in enumerate(rows)]
        )


def _choose_validation_rows(query_rows: Ids, protocol: str, seed: int) -> Ids:
    count = min(len(query_rows) // _VALIDATION_DIVISOR, _MAX_VALIDATION)
    ordered = np.random.default_rng(seed).permutation(query_rows) if protocol == "paper" else query_rows
    return np.sort(ordered[-count:]) if count >= _MIN_VALIDATION else query_rows[:0]


def find_time_cutoffs(history: History, times: np.ndarray) -> Ids:
    """Return the number of posts before each of `times`. `history` is compact."""
    return np.searchsorted(history.columns.times[: history.size], times).astype(np.int32)


def move_targets_last(candidates: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
    """Rankings keep ties in the candidates' order, so this order makes every tie count against the model."""
    return candidates[np.argsort(np.isin(candidates, target_ids), kind="stable")]


def build_hit_matrix(relevance_lists: Sequence[Sequence[bool] | np.ndarray]) -> np.ndarray:
    hits = np.zeros((len(relevance_lists), MAX_RANK), np.bool_)
    for row, is_relevant in zip(hits, relevance_lists, strict=True):
        row[: len(is_relevant)] = is_relevant[:MAX_RANK]
    return hits


def compute_reciprocal_ranks(hits: np.ndarray) -> np.ndarray:
    return hits.any(1) / (hits.argmax(1) + 1)
