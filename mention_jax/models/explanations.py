"""Converts a model's attributions to explanations, with posts instead of rows and without private posts."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from mention_jax.models.base import Attribution, Model
from mention_jax.models.reasons import build_reasons
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import Rankings
from mention_jax.store.columns import PUBLIC
from mention_jax.store.context import QueryContext
from mention_jax.store.history import History
from mention_jax.types import AttendedPost, Explanation

_MAX_SIGNALS = 5


def explain_rankings(model: Model[Any], queries: QueryBatch, rankings: Rankings) -> list[Explanation]:
    """Return an explanation for each of `rankings.users.values`."""
    explanations = list[Explanation]()
    for index in range(queries.size):
        query, users = queries.slice(index, index + 1), model.mask_unknown(rankings.users.get_row(index))
        explanations += map(
            partial(_build_explanation, model.history, query), users.tolist(), model.explain(query, users)
        )
    return explanations


def _build_explanation(history: History, query: QueryBatch, user: int, attribution: Attribution) -> Explanation:
    context = query.get_context(0)
    signals = sorted(
        ((name, value) for name, value in attribution.signals.items() if value > 0), key=lambda each: -each[1]
    )
    posts = [
        AttendedPost(
            id=history.get_cell(row, "id"),
            author=history.users.names[history.columns.authors[row]],
            time=datetime.fromtimestamp(history.columns.times[row], UTC),
            text=history.get_cell(row, "text"),
            attention=attention,
            words={history.words.names[word]: weight for word, weight in words.items()},
        )
        for row, attention, words in sorted(attribution.posts, key=lambda post: -post.attention)
        if _is_quotable(history, row, context)
    ]
    return Explanation(dict(signals[:_MAX_SIGNALS]), posts, build_reasons(history, query, user, dict(signals)))


def _is_quotable(history: History, row: int, context: QueryContext) -> bool:
    """A private post is quoted only in its own channel, and never if it has none."""
    return history.columns.scopes[row] in (PUBLIC, context.channel_scope)
