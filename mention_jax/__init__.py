"""Suggests whom to @mention in a draft post."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mention_jax.data.corpus import Corpus
    from mention_jax.data.read import read_corpus
    from mention_jax.errors import MentionError
    from mention_jax.evaluation.comparison import evaluate
    from mention_jax.evaluation.ranker import Ranker
    from mention_jax.recommender import Recommender, create, load, train
    from mention_jax.types import AttendedPost, Draft, Explanation, Post, Suggestion, User

__all__ = [
    "AttendedPost",
    "Corpus",
    "Draft",
    "Explanation",
    "MentionError",
    "Post",
    "Ranker",
    "Recommender",
    "Suggestion",
    "User",
    "create",
    "evaluate",
    "load",
    "read_corpus",
    "train",
]

# Names load on first use, so that `--help` and `inspect` do not wait for JAX.
_MODULES = ("errors", "types", "data.corpus", "data.read", "recommender", "evaluation.comparison")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                globals()[name] = value
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
