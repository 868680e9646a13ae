"""The features that retrieval and the rerankers share, for each user that a query touches."""

from typing import NamedTuple

import numpy as np

from mention_jax.features.interactions import RecentRows, count_interactions, get_recent_rows
from mention_jax.features.knn import Similarities, compute_knn_features, compute_similarities
from mention_jax.features.name_matches import compute_name_features
from mention_jax.features.term_statistics import Terms, compute_term_features, count_term_users, select_terms
from mention_jax.features.user_index import INITIAL_CAPACITY, LocalUserIndex, create_user_index, get_or_add_index
from mention_jax.runtime.arrays import Floats, Ids, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import NO_ROW, Contexts, get_context
from mention_jax.store.name_search import NameTable
from mention_jax.store.postings import PostIndex
from mention_jax.text.columns import StringLists

WROTE_PARENT, MENTIONED_IN_PARENT = range(2)


class FeatureInputs(NamedTuple):
    """The arrays of a history and of a `QueryBatch` that compiled feature code reads."""

    columns: PostColumns
    post_index: PostIndex
    user_count: int
    question_word: int  # the id of the token "?"
    contexts: Contexts
    words: Ragged
    mentioned: Ragged
    tokens: StringLists
    names: NameTable


class CandidateFeatures(NamedTuple):
    """The first axis of each array is the local user index. No feature is negative, and zero means no evidence."""

    user_index: LocalUserIndex
    interactions: Floats  # [interaction types, columns]
    term_statistics: Floats  # [relations, columns]
    knn: Floats  # [relations, horizons, 2]
    name_matches: Floats  # [columns]
    parent: Floats  # [2]
    newest_rows: Ids  # [interaction types]
    nearest_rows: Ids  # [NEAREST_COUNT]
    terms: Terms
    similarities: Similarities
    recent_rows: RecentRows


@compiled
def compute_candidate_features(inputs: FeatureInputs, query: int) -> CandidateFeatures:
    """If the query touches more users than the local index holds, start again with a larger one."""
    context = get_context(inputs.contexts, query)
    terms = select_terms(inputs.post_index, context, get_row(inputs.words, query))
    max_local_count = INITIAL_CAPACITY
    if inputs.user_count > max_local_count:  # in a long history, the terms alone can fill the index
        term_user_count = count_term_users(inputs.post_index, context, terms, inputs.user_count)
        max_local_count = max(max_local_count, term_user_count + INITIAL_CAPACITY // 2)
    while True:
        features = _compute_features(inputs, query, terms, create_user_index(inputs.user_count, max_local_count))
        if features.user_index.user_ids[-1] == 0:
            return features
        max_local_count *= 4


@compiled
def _compute_features(inputs: FeatureInputs, query: int, terms: Terms, user_index: LocalUserIndex) -> CandidateFeatures:
    post_columns, post_index, context = inputs.columns, inputs.post_index, get_context(inputs.contexts, query)
    parent_features = np.zeros((len(user_index.user_ids), 2), np.float32)
    if context.parent_row != NO_ROW:
        parent_features[get_or_add_index(user_index, post_columns.authors[context.parent_row]), WROTE_PARENT] = 1
        for user in get_row(post_columns.mentions, context.parent_row):
            parent_features[get_or_add_index(user_index, user), MENTIONED_IN_PARENT] = 1
    name_features = compute_name_features(inputs.names, post_index, context, inputs.tokens, query, user_index)
    recent_rows = get_recent_rows(post_index, context)
    interactions, newest_rows = count_interactions(
        post_columns, post_index, context, recent_rows, get_row(inputs.mentioned, query), user_index
    )
    term_features, similarities = (
        compute_term_features(post_columns, post_index, context, terms, user_index),
        compute_similarities(post_columns, post_index, context, terms),
    )
    knn_features, nearest_rows = compute_knn_features(post_columns, context, similarities, user_index)
    return CandidateFeatures(
        user_index,
        interactions,
        term_features,
        knn_features,
        name_features,
        parent_features,
        newest_rows,
        nearest_rows,
        terms,
        similarities,
        recent_rows,
    )
