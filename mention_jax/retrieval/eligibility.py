"""Which users a query may return: by its filters, by their status in the directory, and by what it can see."""

from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from mention_jax.retrieval.filters import ANY_USER, MEMBERS, Filters, is_admitted
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Scores, find_top_k
from mention_jax.runtime.arrays import Ids, Mask, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.context import QueryContext
from mention_jax.store.history import History
from mention_jax.store.name_index import NO_NAMES
from mention_jax.store.name_search import NameTable, matches_prefix
from mention_jax.store.postings import PostIndex, find_first_appearance
from mention_jax.text.columns import Bytes

_AFTER_ALL_USERS = 2e300


class Eligibility(NamedTuple):
    """The arrays that determine which users each query of a batch may return."""

    authors: Ids
    mentioned: Ragged
    filters: Filters
    statuses: Bytes
    names: NameTable

    @classmethod
    def from_queries(cls, history: History, queries: QueryBatch) -> "Eligibility":
        catalog, filters = history.catalog, queries.filters
        names = catalog.prefix_index.get_table() if len(filters.prefixes.data) else NO_NAMES
        return cls(queries.contexts.authors, queries.mentioned, filters, catalog.get_statuses(), names)


class UserFilter(NamedTuple):
    """The conditions of one query."""

    is_skipped: Mask  # by user
    statuses: Bytes
    blocked_statuses: int
    names: NameTable
    prefix: Bytes
    members: Ids  # of the query's channel, whom it can see even without a post
    is_members_only: bool


@compiled
def build_user_filter(eligibility: Eligibility, query: int, user_count: int, is_filtered: np.bool_) -> UserFilter:
    """Skip the query's author and those that it mentions. If `is_filtered`, exclusions and membership also apply."""
    filters = eligibility.filters
    member_mode = filters.member_modes[query] if is_filtered else ANY_USER
    members, excluded = get_row(filters.members, filters.member_rows[query]), get_row(filters.excluded, query)
    is_skipped = np.full(user_count, member_mode == MEMBERS)
    for user in members[: len(members) * (member_mode != ANY_USER)]:
        is_skipped[user] = member_mode != MEMBERS
    for users in (get_row(eligibility.mentioned, query), excluded[: len(excluded) * is_filtered]):
        for user in users:
            is_skipped[user] = True
    is_skipped[eligibility.authors[query]] = is_skipped[0] = True
    prefix = filters.prefixes.data[filters.prefixes.offsets[query] : filters.prefixes.offsets[query + 1]]
    blocked_statuses = filters.blocked_statuses[query]
    return UserFilter(
        is_skipped, eligibility.statuses, blocked_statuses, eligibility.names, prefix, members, member_mode == MEMBERS
    )


@compiled
def take_eligible(user_filter: UserFilter, users: Ids) -> Ids:
    """Return those of `users` who pass the filter. It skips them from then on, so that no user is taken twice."""
    is_skipped, statuses, blocked_statuses, (data, spans, _, _), prefix, _, _ = user_filter
    taken, count = np.empty(len(users), np.int32), 0
    for user in users:
        if not is_skipped[user] and is_admitted(statuses[user], blocked_statuses):
            taken[count], is_skipped[user] = user, True
            count += not len(prefix) or matches_prefix(data, spans[user, 0], spans[user, 1], prefix)
    return taken[:count]


@compiled
def select_visible(
    post_index: PostIndex, context: QueryContext, users: Ids, scores: Scores, members: Ids, count: int
) -> Ids:
    """Return those of `users` whom the query can see and who have the highest scores, best first.

    The user seen first wins a tie. A user whom the query cannot see has the lowest score, 0. `members` is sorted.
    """
    top_users = find_top_k(scores, count)
    threshold = scores[top_users[-1]] if len(top_users) else np.inf
    heap = [(0.0, 0.0, 0, 0) for _ in range(0)]  # gives Numba the type of an entry
    for index, score in enumerate(scores):
        if score >= threshold:
            user: Any = np.int64(users[index])
            time, order = find_first_appearance(post_index, context, user, context.visible_row_count)
            if time == np.inf and _contains(members, user):
                time = _AFTER_ALL_USERS
            if time < np.inf and (len(heap) < count or (score, -time, -order, user) > heap[0]):
                heappush(heap, (score, -time, -order, user))
                if len(heap) > count:
                    heappop(heap)
    top_users = top_users[: len(heap)]
    for rank in range(len(heap) - 1, -1, -1):
        top_users[rank] = heappop(heap)[3]
    return top_users


@compiled
def _contains(sorted_users: Ids, user: int) -> bool:
    index = np.searchsorted(sorted_users, user)
    return index < len(sorted_users) and sorted_users[index] == user  # type: ignore[return-value]
