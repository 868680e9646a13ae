"""The live and paper protocols: split a corpus, and test a model on the part that it did not learn from."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from mention_jax.data.corpus import Corpus
from mention_jax.errors import MentionError
from mention_jax.evaluation.metrics import Outcomes
from mention_jax.evaluation.partition import partition_corpus
from mention_jax.evaluation.ranker import FittedRanker, request_rankings
from mention_jax.models.base import Model
from mention_jax.recommender import Recommender
from mention_jax.store.building import build_history
from mention_jax.store.compaction import copy_history
from mention_jax.store.split import MAX_RANK, PROTOCOLS, HeldOutDraft, Split, build_hit_matrix
from mention_jax.text.mentions import find_mention_starts, normalize_handle, strip_handles
from mention_jax.types import Draft, Post

_PAPER_BATCH_SIZE = 2_048  # drafts in one call, each with all its candidates ranked


class Evaluator:
    """Splits a corpus into training and test posts, and evaluates models on the test posts."""

    def __init__(self, corpus: Corpus, protocol: str, seed: int, typed: int | None = None) -> None:
        if protocol not in PROTOCOLS:
            raise MentionError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
        if typed is not None and (protocol != "live" or not isinstance(typed, int) or typed < 0):
            raise MentionError(f"typed must be an integer >= 0 and requires protocol='live'; got {typed=}, {protocol=}")
        test_rows, self._validation_ids = partition_corpus(corpus, protocol, seed)
        # Counts such as followers are from the end of the export, which is after the live protocol's test posts.
        corpus = replace(corpus, directory=corpus.directory.drop_statuses(keeps_counts=protocol == "paper"))
        self.corpus, self.protocol, self.seed, self.typed = corpus, protocol, seed, typed
        self.training_corpus = corpus.take(np.setdiff1d(np.arange(len(corpus)), test_rows))
        self.test_corpus = corpus.take(test_rows)

    @cached_property
    def digest(self) -> str:
        """A hash of `typed` and the test posts."""
        return sha256(repr((self.typed, self.test_corpus.posts.to_pydict())).encode()).hexdigest()[:8]

    @cached_property
    def targets(self) -> dict[str, list[str]]:
        """By test query's post id: the normalized handles that are correct. With `typed`, only the one being typed."""
        return {
            post.id: [*map(normalize_handle, post.mentions if self.typed is None else [_find_first_mention(post)[1]])]
            for post in self._test_posts
            if post.mentions
        }

    def build_split(self) -> Split:
        history = build_history(self.training_corpus)
        split = Split.from_history(history, self.protocol, self.seed, self._validation_ids)
        if self.protocol == "live":
            return split
        in_training = _collect_mentions(self.training_corpus)
        test_candidates = {
            history.users.find(author): history.users.find_all(sorted(users.keys() - in_training[author].keys()))
            for author, users in _collect_mentions(self.test_corpus).items()
            if author in in_training
        }
        return replace(split, test_candidates=test_candidates)

    def evaluate_model(self, model: Model[Any]) -> Outcomes:
        is_live = self.protocol == "live"
        recommender = Recommender(model.bind_history(copy_history(model.history)) if is_live else model)
        return self.evaluate_ranker(recommender, model.gives_probabilities and is_live)

    def evaluate_ranker(self, ranker: FittedRanker, is_calibrated: bool = False) -> Outcomes:
        """Test a ranker that was fitted to `training_corpus`. Its scores are probabilities if `is_calibrated`."""
        rank_queries = self._rank_live_queries if self.protocol == "live" else self._rank_paper_queries
        rankings, targets = list(rank_queries(ranker)), self.targets.values()
        return Outcomes(
            build_hit_matrix(
                [[user in users for user in ranking] for ranking, users in zip(rankings, targets, strict=True)]
            ),
            np.array(list(map(len, targets))),
            self._compare_confidence(rankings) if is_calibrated else None,
            list(map(list, rankings)),
        )

    def _compare_confidence(self, rankings: list[dict[str, float]]) -> np.ndarray:
        """Return `Outcomes.confidence`. With no letter typed, a score is the probability of any mention."""
        posts, rows = (post for post in self._test_posts if post.mentions), []
        for post, ranking in zip(posts, rankings, strict=True):
            user, score = next(iter(ranking.items()), ("", 0))
            rows.append(
                (score, user in (self.targets[post.id] if self.typed else map(normalize_handle, post.mentions or ())))
            )
        return np.array(rows, np.float64)

    @cached_property
    def _test_posts(self) -> list[Post]:
        return list(self.test_corpus)

    def _rank_live_queries(self, ranker: FittedRanker) -> Iterator[dict[str, float]]:
        """Replay the test posts, observing each post only after ranking its draft."""
        posts, observed_count = self._test_posts, 0
        for index, post in enumerate(posts):
            if post.mentions:
                if observed_count < index:
                    ranker.observe_many(posts[observed_count:index])
                observed_count = index
                yield from request_rankings(ranker, [self._build_live_draft(post)], MAX_RANK)
        ranker.observe_many(posts[observed_count:])

    def _build_live_draft(self, post: Post) -> Draft:
        text, prefix = post.text, ""
        if self.typed is not None:
            start, handle = _find_first_mention(post)
            text, prefix = text[:start], handle[: self.typed]
        text = strip_handles(text, post.mentions or ())
        return Draft(text, post.author, post.channel, post.reply_to, post.time, prefix)

    def _rank_paper_queries(self, ranker: FittedRanker) -> Iterator[dict[str, float]]:
        """Rank all candidates, so that ties can be resolved without showing the ranker which are the targets."""
        drafts, targets = self._paper_drafts, iter(self.targets.values())
        for start in range(0, len(drafts), _PAPER_BATCH_SIZE):
            batch = drafts[start : start + _PAPER_BATCH_SIZE]
            k = max(MAX_RANK, *(len(draft.candidates or ()) for draft in batch))
            yield from map(_break_ties, request_rankings(ranker, batch, k), targets)

    @cached_property
    def _paper_drafts(self) -> list[Draft]:
        candidates = {
            author: [users[key] for key in sorted(users)] for author, users in _collect_mentions(self.corpus).items()
        }
        return [
            HeldOutDraft(
                strip_handles(post.text, post.mentions),
                post.author,
                post.channel,
                post.reply_to,
                post.time,
                candidates=candidates[normalize_handle(post.author)],
            )
            for post in self._test_posts
            if post.mentions
        ]


def _collect_mentions(corpus: Corpus) -> dict[str, dict[str, str]]:
    """Return the spelling of each user whom an author mentions. Both levels of keys are normalized handles."""
    queries = corpus.posts.select(["author", "mentions"]).take(corpus.get_query_rows())
    mentions_by_author: dict[str, dict[str, str]] = {}
    for author, handles in zip(queries["author"].to_pylist(), queries["mentions"].to_pylist(), strict=True):
        spellings = mentions_by_author.setdefault(normalize_handle(author), {})
        for handle in handles:
            spellings.setdefault(normalize_handle(handle), handle)
    return mentions_by_author


def _find_first_mention(post: Post) -> tuple[int, str]:
    """Return the index in `post.text` and the handle of the first mention. One that is not in the text comes last."""
    handles = post.mentions or ()
    return min(zip(find_mention_starts(post.text, handles), handles, strict=True), key=itemgetter(0))


def _break_ties(ranking: Mapping[str, float], targets: Collection[str]) -> dict[str, float]:
    """Return the first MAX_RANK users, with `targets` last in each run of equal scores."""
    users: list[str] = []
    for _, tied_users in groupby(ranking, ranking.get):
        users += sorted(tied_users, key=targets.__contains__)
        if len(users) >= MAX_RANK:
            break
    return {user: ranking[user] for user in users[:MAX_RANK]}
