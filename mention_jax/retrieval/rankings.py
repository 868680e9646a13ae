"""Rankings: the best k candidates of each query, and their conversion to `Suggestion` objects or Arrow columns."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush, heapreplace
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mention_jax.data.directory import Profile
from mention_jax.runtime.arrays import Ids, Ragged
from mention_jax.runtime.jit import compiled
from mention_jax.text.columns import StringColumn, StringTable
from mention_jax.types import Explanation, Suggestion

RESULT_SCHEMA = pa.schema({"users": pa.list_(pa.string()), "scores": pa.list_(pa.float64())})
Scores = NDArray[np.float64]
_MAX_INSERTION_LENGTH = 32  # a list this short is sorted faster by insertion than through a heap


class Rankings(NamedTuple):
    """A list of users for each query, by descending score."""

    users: Ragged
    scores: Scores  # one for each of `users.values`

    @classmethod
    def concatenate(cls, parts: Sequence["Rankings"]) -> "Rankings":
        if len(parts) == 1:
            return parts[0]
        return cls(Ragged.concatenate([part.users for part in parts]), np.concatenate([part.scores for part in parts]))


@compiled
def find_top_k(scores: Scores, k: int) -> Ids:
    """Return the indices of the `k` highest scores, in descending order. A score of -inf is never selected."""
    heap = [(0.0, 0) for _ in range(0)]  # gives Numba the type of an entry
    threshold = -np.inf
    for index, score in enumerate(scores):
        if not score <= threshold:
            if len(heap) < k:
                heappush(heap, (score, -index))
            else:
                heapreplace(heap, (score, -index))
            if len(heap) == k:
                threshold = heap[0][0]
    indices = np.empty(len(heap), np.int32)
    for rank in range(len(indices) - 1, -1, -1):
        indices[rank] = -heappop(heap)[1]
    return indices


@compiled
def select_top_k(candidates: Ragged, scores: Scores, k: int) -> Rankings:
    """Return each query's top `k` candidates. `scores` has an entry for each of `candidates.values`."""
    offsets = np.zeros(len(candidates.offsets), np.int64)
    users, top_scores, position = np.empty(len(scores), np.int32), np.empty(len(scores)), 0
    for query in range(len(offsets) - 1):
        start = candidates.offsets[query]
        end, output_start = candidates.offsets[query + 1], position
        if end - start > _MAX_INSERTION_LENGTH:
            for index in find_top_k(scores[start:end], k):
                users[position], top_scores[position] = candidates.values[start + index], scores[start + index]
                position += 1
        else:
            for index in range(start, end):
                rank = position
                while rank > output_start and scores[index] > top_scores[rank - 1]:
                    users[rank], top_scores[rank] = users[rank - 1], top_scores[rank - 1]
                    rank -= 1
                users[rank], top_scores[rank] = candidates.values[index], scores[index]
                position += position - output_start < k and scores[index] != -np.inf
        offsets[query + 1] = position
    return Rankings(Ragged(offsets, users[:position]), top_scores[:position])


class RankedBatch(NamedTuple):
    known_handles: StringTable  # a snapshot from when the batch was submitted
    profiles: Mapping[int, Profile]
    unknown_handles: StringColumn  # of the ids from `known_handles.size` upward
    rankings: Rankings
    explanations: Sequence[Explanation] | None = None

    def to_suggestions(self) -> list[list[Suggestion]]:
        handles, scores = self._get_handles().get_strings(), self.rankings.scores.tolist()
        names = map(self._get_name, self.rankings.users.values.tolist()) if self.profiles else repeat(None)
        suggestions = list(map(Suggestion, handles, scores, self.explanations or repeat(None), names))
        return [suggestions[start:end] for start, end in pairwise(self.rankings.users.offsets.tolist())]

    def to_record_batch(self) -> pa.RecordBatch:
        offsets = pa.array(self.rankings.users.offsets).cast(pa.int32())
        columns = (self._get_handles().to_arrow().cast(pa.string()), pa.array(self.rankings.scores))
        return pa.record_batch([pa.ListArray.from_arrays(offsets, values) for values in columns], schema=RESULT_SCHEMA)

    def _get_name(self, user: int) -> str | None:
        """A given candidate whom the query cannot see has an unknown id, and so no name."""
        profile = self.profiles.get(user) if user < self.known_handles.size else None
        return (profile and profile.name) or None

    def _get_handles(self) -> StringColumn:
        users, known = self.rankings.users.values, self.known_handles
        if not self.unknown_handles.size:
            return known.strings.take(users)
        is_known = users < known.size
        parts = (known.strings.take(users[is_known]), self.unknown_handles.take(users[~is_known] - known.size))
        positions = np.where(is_known, is_known.cumsum(), parts[0].size + (~is_known).cumsum()) - 1
        return StringColumn.from_arrow(pa.concat_arrays([part.to_arrow() for part in parts]).take(positions))
