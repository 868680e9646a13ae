"""Rule-based models without weights. They score every user, so they need no retrieval."""

from typing import ClassVar
from zlib import crc32

import numpy as np

from mention_jax.features.mention_counts import count_all_mentions, get_author_query_rows
from mention_jax.models.base import Model, Reranker
from mention_jax.models.settings import Settings
from mention_jax.retrieval.eligibility import Eligibility, build_user_filter, select_visible, take_eligible
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings, Scores, select_top_k
from mention_jax.runtime.arrays import NO_IDS, Ids, Offsets, Ragged, get_row
from mention_jax.runtime.jit import compiled
from mention_jax.store.columns import PostColumns
from mention_jax.store.context import Contexts, QueryContext, get_context
from mention_jax.store.postings import BY_CHANNEL, QUERIES_BY_AUTHOR, PostIndex, get_rows

_RECENT_POSTS = 2_000


class Rule(Model[Settings]):
    uses_recency: ClassVar[bool]
    learns_from_private_posts = True

    def rank(self, queries: QueryBatch) -> Rankings:
        history, contexts, filters = self.history, queries.contexts, queries.filters
        order = np.lexsort((contexts.channels, contexts.authors, contexts.author_scopes, contexts.channel_scopes))
        list_sizes = np.where(
            filters.has_candidates, np.diff(filters.candidates.offsets), min(queries.k, len(history.users))
        )
        eligibility, offsets = Eligibility.from_queries(history, queries), np.append(0, list_sizes.cumsum())
        scored = _score_by_rule(
            history.columns, history.index, len(history.users), contexts, eligibility, order, offsets, self.uses_recency
        )
        return select_top_k(*scored, queries.k)


class Frequency(Rule):
    """Ranks by the author's mention counts, then by global mention counts. The papers' FD and MG."""

    name = "frequency"
    uses_recency = False


class Recency(Rule):
    """Ranks by last post in the channel, then by the author's last mention, then by global mention counts."""

    name = "recency"
    uses_recency = True


class Random(Reranker[Settings]):
    """Seeded random scores for the candidates. The CMPMF paper's RG."""

    name = "random"
    learns_from_private_posts = True

    def score(self, queries: QueryBatch, candidates: list[Ids]) -> list[np.ndarray]:
        return list(
            map(self._draw_scores, map(queries.get_context, range(queries.size)), queries.tokens.get_rows(), candidates)
        )

    def _draw_scores(self, context: QueryContext, tokens: list[str], users: Ids) -> np.ndarray:
        """Users are numbered by first visible appearance, since private and deleted posts have an effect on ids."""
        user_count, numbers = len(self.history.users), np.zeros(len(self.history.users), np.int64)
        visible = select_visible(
            self.history.index, context, np.arange(user_count, dtype=np.int32), np.zeros(user_count), NO_IDS, user_count
        )
        numbers[visible] = np.arange(1, len(visible) + 1)
        seed = (self.settings.seed, numbers[context.author], crc32(" ".join(tokens).encode()))
        return np.random.default_rng(seed).random(len(visible) + 1)[numbers[users]]


@compiled
def _score_by_rule(
    post_columns: PostColumns,
    index: PostIndex,
    user_count: int,
    contexts: Contexts,
    eligibility: Eligibility,
    order: Offsets,
    offsets: Offsets,
    uses_recency: bool,
) -> tuple[Ragged, Scores]:
    """Fill each query's range of `offsets` with users and scores, and -inf where too few users are eligible.

    Queries that are adjacent in `order` and have the same author, channel and cutoffs share their users' scores.
    """
    users, scores = np.zeros(offsets[-1], np.int32), np.full(offsets[-1], -np.inf)
    popularity, user_scores, boosted_users = np.empty(0), np.empty(0), [np.int32(0) for _ in range(0)]
    all_users = np.arange(user_count, dtype=np.int32)
    last_cutoffs, last_cache_key = (-1, -1, -1, -1, -1), (-1, -1)
    for query in order:
        context = get_context(contexts, query)
        cutoffs = (
            context.time_cutoff_row,
            context.visible_row_count,
            context.query_row,
            context.channel_scope,
            context.author_scope,
        )
        cache_key = (context.author, context.channel * uses_recency)
        if cutoffs != last_cutoffs:
            counts = count_all_mentions(post_columns, index, context, user_count)
            popularity = counts / (counts.max() + 1)  # below 1
            user_scores = popularity.copy()
        if cutoffs != last_cutoffs or cache_key != last_cache_key:
            while boosted_users:
                user = boosted_users.pop()
                user_scores[user] = popularity[user]
            if uses_recency:
                _add_recency(post_columns, index, context, popularity, user_scores, boosted_users)
            else:
                _add_frequency(post_columns, index, context, popularity, user_scores, boosted_users)
        last_cutoffs, last_cache_key = cutoffs, cache_key
        if eligibility.filters.has_candidates[query]:
            candidates = get_row(eligibility.filters.candidates, query)
        else:
            user_filter, count = (
                build_user_filter(eligibility, query, user_count, np.bool_(True)),
                offsets[query + 1] - offsets[query],
            )
            eligible = take_eligible(user_filter, all_users)
            candidates = select_visible(index, context, eligible, user_scores[eligible], user_filter.members, count)
        for position, user in enumerate(candidates, offsets[query]):
            users[position], scores[position] = user, user_scores[user] if user < user_count else 0
    return Ragged(offsets, users), scores


@compiled
def _add_frequency(
    post_columns: PostColumns,
    index: PostIndex,
    context: QueryContext,
    popularity: Scores,
    scores: Scores,
    boosted_users: list[np.int32],
) -> None:
    offsets, mentioned = post_columns.mentions.offsets, post_columns.mentions.values
    for row in get_author_query_rows(index, context):
        for position in range(offsets[row], offsets[row + 1]):
            user = mentioned[position]
            if scores[user] < 1:
                boosted_users.append(user)
            scores[user] = np.floor(scores[user]) + 1 + popularity[user]


@compiled
def _add_recency(
    post_columns: PostColumns,
    index: PostIndex,
    context: QueryContext,
    popularity: Scores,
    scores: Scores,
    boosted_users: list[np.int32],
) -> None:
    offsets, mentioned = post_columns.mentions.offsets, post_columns.mentions.values
    author_rows = get_rows(index, context, QUERIES_BY_AUTHOR, context.author, context.time_cutoff_row, _RECENT_POSTS)
    for recency_rank, row in enumerate(author_rows):
        for position in range(offsets[row], offsets[row + 1]):
            user = mentioned[position]
            if scores[user] < 1:
                boosted_users.append(user)
            # Popularity breaks ties between users of one post, and is too small to reorder posts.
            scores[user] = 1 + (recency_rank + popularity[user]) / _RECENT_POSTS
    channel_rows = get_rows(
        index, context, BY_CHANNEL, context.channel, context.time_cutoff_row, _RECENT_POSTS * (context.channel > 0)
    )
    for recency_rank, row in enumerate(channel_rows):
        user = post_columns.authors[row]
        if scores[user] < 1:
            boosted_users.append(user)
        scores[user] = 2 + recency_rank / _RECENT_POSTS
