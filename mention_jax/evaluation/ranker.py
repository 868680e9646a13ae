"""The interface through which `evaluate` tests a model from outside this package."""

import reprlib
from collections.abc import Sequence
from inspect import signature
from typing import Any, Protocol, runtime_checkable

from mention_jax.data.corpus import Corpus
from mention_jax.errors import MentionError
from mention_jax.text.mentions import normalize_handle
from mention_jax.types import Draft, Post, Suggestion


class FittedRanker(Protocol):
    """The methods that a test calls. `Recommender` has them."""

    def recommend_many(self, drafts: list[Draft], k: int) -> list[list[Suggestion]]:
        """Return up to `k` distinct users for each draft, best first, within its `candidates` and `prefix`."""

    def observe_many(self, posts: list[Post]) -> None:
        """Take note of posts that follow all earlier ones. Only the live protocol calls it."""


@runtime_checkable
class Ranker(FittedRanker, Protocol):
    """A model to evaluate. Any object with these members will do; it need not inherit from this class."""

    name: str

    def fit(self, corpus: Corpus) -> None:
        """Learn from the training posts, discarding all earlier state. A parameter named `seed` gets the run's seed."""


def validate_ranker(ranker: Any) -> None:
    if isinstance(ranker, type):
        raise MentionError(f"models takes an instance of a ranker, not the class {ranker.__name__}")
    missing = [name for name in ("fit", "recommend_many", "observe_many") if not callable(getattr(ranker, name, None))]
    if missing:
        raise MentionError(
            f"models takes model names and Ranker objects; {reprlib.repr(ranker)} has no method {', '.join(missing)}"
        )
    if not isinstance(name := getattr(ranker, "name", None), str) or not name.strip() or not name.isprintable():
        raise MentionError(f"a Ranker's name must be a printable string that is not empty; got {reprlib.repr(name)}")


def fit_ranker(ranker: Ranker, corpus: Corpus, seed: int) -> None:
    ranker.fit(corpus, **({"seed": seed} if "seed" in signature(ranker.fit).parameters else {}))


def request_rankings(ranker: FittedRanker, drafts: Sequence[Draft], k: int) -> list[dict[str, float]]:
    """Return each draft's top `k` scores by normalized handle, in the ranker's order, after validating its result."""
    result = ranker.recommend_many(list(drafts), k)
    method = f"{type(ranker).__name__}.recommend_many"
    if not isinstance(result, Sequence) or len(result) != len(drafts):
        raise MentionError(f"{method} must return {len(drafts)} lists, one per draft; got {reprlib.repr(result)}")
    rankings = []
    for suggestions in result:
        try:
            rankings.append({normalize_handle(each.user): float(each.score) for each in suggestions[:k]})
        except (AttributeError, LookupError, TypeError, ValueError):
            raise MentionError(
                f"{method} must return lists of Suggestion(user, score); got {reprlib.repr(suggestions)}"
            ) from None
        if len(rankings[-1]) < min(len(suggestions), k):
            raise MentionError(f"{method} returned a user twice: {reprlib.repr([each.user for each in suggestions])}")
    return rankings
