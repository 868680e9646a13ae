"""Candidate generation: users who interacted with the author, or are active, popular or related to the draft's text."""

import numpy as np

from mention_jax.features import knn, name_matches, term_statistics
from mention_jax.features.candidate_features import (
    MENTIONED_IN_PARENT,
    WROTE_PARENT,
    CandidateFeatures,
    FeatureInputs,
    compute_candidate_features,
)
from mention_jax.features.interactions import COUNT, DAYS_DECAY, LONG_RANK_DECAY, SHORT_RANK_DECAY, InteractionType
from mention_jax.features.user_index import LocalUserIndex
from mention_jax.retrieval.eligibility import Eligibility, UserFilter, build_user_filter, select_visible, take_eligible
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Scores
from mention_jax.runtime.arrays import Floats, Ids, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.runtime.threads import map_in_threads, split_for_threads
from mention_jax.store.context import get_context
from mention_jax.store.history import History
from mention_jax.store.name_search import find_entries
from mention_jax.store.postings import BY_MENTION, count_rows_by_key

_MAX_GROUP_SIZE = 64  # queries in one call of compiled code
_MIN_CHUNK_SIZE = 512


def generate_candidates(history: History, queries: QueryBatch, count: int) -> Ragged:
    """Return each query's given candidates, or else its top `max(count, queries.k)` users by prior."""
    if queries.filters.has_candidates.all():
        return queries.filters.candidates

    def generate_group(bounds: tuple[int, int]) -> Ragged:
        group = queries.slice(*bounds)
        inputs, eligibility = group.build_feature_inputs(history), Eligibility.from_queries(history, group)
        return Ragged.from_rows(_generate_candidates(inputs, eligibility, max(count, queries.k)))

    return Ragged.concatenate(map_in_threads(generate_group, split_for_threads(queries.size, _MAX_GROUP_SIZE)))


@compiled
def _generate_candidates(inputs: FeatureInputs, eligibility: Eligibility, count: int) -> list[Ids]:
    lists = []
    for query, has_candidates in enumerate(eligibility.filters.has_candidates):
        if has_candidates:
            lists.append(get_row(eligibility.filters.candidates, query))
        else:
            features, user_filter = (
                compute_candidate_features(inputs, query),
                build_user_filter(eligibility, query, inputs.user_count, np.bool_(True)),
            )
            lists.append(
                retrieve_users(inputs, query, features.user_index, compute_prior(features), user_filter, count)
            )
    return lists


@compiled
def retrieve_users(
    inputs: FeatureInputs, query: int, user_index: LocalUserIndex, prior: Scores, user_filter: UserFilter, count: int
) -> Ids:
    """Return the top `count` users by `prior`, which is by local index. `user_filter` cannot be used again.

    If too few have a prior, the most mentioned of the others follow. Only as many chunks of those are searched as it
    takes to fill the list, so the cost does not grow with the user count.
    """
    context, post_index = get_context(inputs.contexts, query), inputs.post_index
    users = take_eligible(user_filter, user_index.user_ids[: len(prior)][prior > 0])
    scores, members = prior[user_index.local_indices[users]], user_filter.members
    selected = select_visible(post_index, context, users, scores, members, count)
    base_entries, delta_entries = find_entries(user_filter.names, user_filter.prefix, np.bool_(True))
    is_by_prefix = len(user_filter.prefix) > 0 and not user_filter.is_members_only
    source_size = (
        len(members)
        if user_filter.is_members_only
        else len(base_entries) + len(delta_entries)
        if is_by_prefix
        else inputs.user_count
    )
    start = 0
    while len(selected) < count and start < source_size:
        chunk = np.empty(min(max(start, _MIN_CHUNK_SIZE), source_size - start), np.int32)
        for offset in range(len(chunk)):
            index = start + offset
            if is_by_prefix:
                entry = delta_entries[index] if index < len(delta_entries) else base_entries[index - len(delta_entries)]
                chunk[offset] = entry & 0xFFFF_FFFF
            else:
                chunk[offset] = members[index] if user_filter.is_members_only else index
        added, start = take_eligible(user_filter, chunk), start + len(chunk)
        mention_counts = count_rows_by_key(post_index, context, BY_MENTION, added, context.visible_row_count)
        users, scores = np.concatenate((users, added)), np.concatenate((scores, 1e-30 * mention_counts))
        selected = select_visible(post_index, context, users, scores, members, count)
    return selected


@compiled
def compute_prior(features: CandidateFeatures) -> Scores:
    """Return a retrieval score by local index: a weighted sum of features, each normalized to sum to 1 over users."""
    interactions, knn_sums, user_index = features.interactions, features.knn[:, :, :, knn.SUM], features.user_index
    squared_name_matches = features.name_matches * features.name_matches
    sources = (
        (2.0, interactions[:, InteractionType.MENTIONED_BY_AUTHOR.value, LONG_RANK_DECAY]),
        (1.0, interactions[:, InteractionType.MENTIONED_BY_AUTHOR.value, COUNT]),
        (1.0, interactions[:, InteractionType.MENTIONED_AUTHOR.value, LONG_RANK_DECAY]),
        (0.7, interactions[:, InteractionType.MENTIONED_WITH_AUTHOR.value, LONG_RANK_DECAY]),
        (1.0, interactions[:, InteractionType.POSTED_IN_CHANNEL.value, SHORT_RANK_DECAY]),
        (0.5, interactions[:, InteractionType.MENTIONED_IN_CHANNEL.value, DAYS_DECAY]),
        (0.5, interactions[:, InteractionType.MENTIONED_ANYWHERE.value, COUNT]),
        (0.5, interactions[:, InteractionType.MENTIONED_ANYWHERE.value, DAYS_DECAY]),
        (0.3, interactions[:, InteractionType.POSTED_ANYWHERE.value, LONG_RANK_DECAY]),
        (1.0, interactions[:, InteractionType.MENTIONED_WITH_DRAFT_USER.value, LONG_RANK_DECAY]),
        (1.0, features.term_statistics[:, term_statistics.WROTE, term_statistics.SHARE]),
        (1.5, features.term_statistics[:, term_statistics.MENTIONED, term_statistics.SHARE]),
        (1.0, knn_sums[:, knn.WROTE, knn.ALL_TIME]),
        (1.0, knn_sums[:, knn.WROTE, knn.DAYS]),
        (1.0, knn_sums[:, knn.MENTIONED, knn.ALL_TIME]),
        (1.0, knn_sums[:, knn.MENTIONED, knn.DAYS]),
        (0.5, squared_name_matches[:, name_matches.COVERAGE]),
        (5.0, features.parent[:, WROTE_PARENT]),
        (2.0, features.parent[:, MENTIONED_IN_PARENT]),
    )
    prior = np.zeros(user_index.last_index[0] + 1)
    for weight, values in sources:
        add_to_prior(prior, weight, values)
    return prior


@compiled
def add_to_prior(prior: Scores, weight: float, values: Floats) -> None:
    """Add `values`, which are by local index, scaled to sum to `weight`."""
    total, end = 1e-9, len(prior)
    for local_index in range(1, end):
        total += values[local_index]
    scale = weight / total
    for local_index in range(1, end):
        prior[local_index] += scale * values[local_index]
