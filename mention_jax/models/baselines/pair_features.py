"""Features of a draft and a candidate for the two feature-based baselines, CAR and PMPR."""

from collections.abc import Iterator, Sequence

import numpy as np

from mention_jax.features import name_matches, term_statistics
from mention_jax.features.candidate_features import CandidateFeatures, compute_candidate_features
from mention_jax.features.interactions import COUNT, DAYS_DECAY, INVERSE_AGE, InteractionType
from mention_jax.features.mention_counts import compute_affinity, count_all_mentions
from mention_jax.models.base import Reranker
from mention_jax.models.topics import TopicModel, compute_relevance
from mention_jax.retrieval.candidates import generate_candidates
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Floats, Ids
from mention_jax.store.context import QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import BY_AUTHOR
from mention_jax.store.split import Split

_MAX_TRAINING_QUERIES = 6_000  # sufficient for a dozen weights
_DAY_SECONDS, _MAX_HOUR_POSTS = 86_400, 50


def compute_pair_features(
    topics: TopicModel, queries: QueryBatch, candidates: Sequence[Ids], feature_names: Sequence[str]
) -> Iterator[Floats]:
    """Yield [candidates, features] for each query, on a log scale."""
    inputs, draft_topics = queries.build_feature_inputs(topics.history), topics.infer_text_topics(queries.words)
    for query, users in enumerate(candidates):
        context, features = queries.get_context(query), compute_candidate_features(inputs, query)
        yield _compute_features(topics, context, draft_topics[query], features, users, feature_names)


def _compute_features(
    topics: TopicModel,
    context: QueryContext,
    draft_topics: Floats,
    features: CandidateFeatures,
    users: Ids,
    feature_names: Sequence[str],
) -> Floats:
    history, local_indices = topics.history, features.user_index.local_indices[users]
    interactions, term_features = features.interactions[local_indices], features.term_statistics[local_indices]
    feature_functions = {
        "topic similarity": lambda: compute_relevance(topics.get_user_topics(users, context), draft_topics[None]),
        "text similarity": lambda: term_features[:, term_statistics.WROTE, term_statistics.SHARE],
        "tag similarity": lambda: term_features[:, term_statistics.WROTE, term_statistics.MAX_SHARE],
        "named entities": lambda: features.name_matches[local_indices, name_matches.COVERAGE],
        "influence": lambda: (
            count_all_mentions(history.columns, history.index, context, len(history.users))[users] / 100
        ),
        "affinity": lambda: compute_affinity(history, context)[users],
        "mentions of the author": lambda: interactions[:, InteractionType.MENTIONED_AUTHOR, COUNT] / 100,
        "mentions with the author": lambda: interactions[:, InteractionType.MENTIONED_WITH_AUTHOR, COUNT] / 100,
        "posts in the channel": lambda: interactions[:, InteractionType.POSTED_IN_CHANNEL, COUNT] / 100,
        "recent activity": lambda: interactions[:, InteractionType.POSTED_ANYWHERE, DAYS_DECAY],
        "last interaction": lambda: interactions[:, InteractionType.MENTIONED_BY_AUTHOR, INVERSE_AGE],
        "active at this hour": lambda: _compute_hour_share(history, context, users),
    }
    return np.log1p(100 * np.column_stack([feature_functions[name]() for name in feature_names])).astype(np.float32)


def generate_training_lists(
    split: Split, topics: TopicModel, feature_names: Sequence[str], list_size: int
) -> Iterator[tuple[QueryContext, Ids, Floats, np.ndarray]]:
    """Yield (context, candidates, features, labels) for evenly spaced training queries.

    The candidates are the retrieved targets and sampled negatives, at most `list_size` in all.
    """
    rows = split.train[:: -(-len(split.train) // _MAX_TRAINING_QUERIES)]
    queries = QueryBatch.from_split(split, rows)
    candidates, lists = generate_candidates(split.history, queries, Reranker.retrieved_count), []
    for query, row in enumerate(rows):
        users = candidates.get_row(query)
        sort_keys = np.random.default_rng(row).random(len(users)) - np.isin(users, split.get_target_ids(row))
        lists.append(users[np.argsort(sort_keys)[:list_size]])
    for query, features in enumerate(compute_pair_features(topics, queries, lists, feature_names)):
        labels = np.isin(lists[query], split.get_target_ids(rows[query]))
        if labels.any() and not labels.all():
            yield queries.get_context(query), lists[query], features, labels


def _compute_hour_share(history: History, context: QueryContext, users: Ids) -> np.ndarray:
    """Return the fraction of each user's newest posts written within two hours of the draft's time of day."""
    lists = [
        history.get_rows(BY_AUTHOR, user, context, context.time_cutoff_row, _MAX_HOUR_POSTS) for user in users.tolist()
    ]
    lengths = np.array([len(rows) for rows in lists], np.int64)
    times = history.columns.times[np.concatenate([users[:0], *lists])]
    is_within_window = (
        np.abs((times - context.time + _DAY_SECONDS / 2) % _DAY_SECONDS - _DAY_SECONDS / 2) < _DAY_SECONDS / 12
    )
    return np.bincount(np.repeat(np.arange(len(users)), lengths), is_within_window, len(users)) / (lengths + 1)
