"""Sentences for the author of a draft. Each states a fact from the posts that the draft can see."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from mention_jax.features import schema
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Ids
from mention_jax.store.context import NO_CUTOFF, NO_ROW, QueryContext
from mention_jax.store.history import History
from mention_jax.store.postings import (
    ALL_POSTS,
    BY_AUTHOR,
    BY_CHANNEL,
    BY_MENTION,
    BY_WORD,
    count_rows,
    count_rows_by_key,
)

_MAX_REASONS, _MAX_POSTS, _MAX_TOPIC_WORDS = 3, 1_000, 2
_COUNT_WORDS = {1: "once", 2: "twice"}
_DAY = 86_400
_PERIODS = ((7 * _DAY, "this week"), (30 * _DAY, "this month"), (np.inf, "before"))
_AGE_UNITS = ((365 * _DAY, "year"), (30 * _DAY, "month"), (_DAY, "day"), (3_600, "hour"), (60, "minute"))
# A word is a user's topic if it is this many times as frequent in their posts as in all, and not common everywhere.
_MIN_LIFT, _MAX_WORD_SHARE = 2.0, 0.3


def build_reasons(history: History, queries: QueryBatch, user: int, signals: Iterable[str]) -> list[str]:
    """Describe `user` for a batch of one query, in the order of `signals` and then in a fixed order."""
    facts = _UserFacts(history, queries.get_context(0), user, queries.words.get_row(0))
    describe_writing = partial(facts.describe_topic, BY_AUTHOR, "Wrote about")
    describe_topic_mentions = partial(facts.describe_topic, BY_MENTION, "Was mentioned in posts about")
    describers: dict[str, Callable[[], str | None]] = {
        schema.IN_PARENT: facts.describe_parent,
        schema.MENTIONED_BY_AUTHOR: partial(facts.describe_mentions, facts.context.author, user, "You mentioned them"),
        schema.USES_WORDS: describe_writing,
        schema.WROTE_SIMILAR: describe_writing,
        schema.MENTIONED_AUTHOR: partial(facts.describe_mentions, user, facts.context.author, "They mentioned you"),
        schema.MENTIONED_WITH_WORDS: describe_topic_mentions,
        schema.MENTIONED_IN_SIMILAR: describe_topic_mentions,
        schema.POSTED_IN_CHANNEL: facts.describe_last_post,
        schema.IN_CONVERSATION: facts.describe_last_post,
        schema.NAME_IN_DRAFT: lambda: "Their name is in your draft" if schema.NAME_IN_DRAFT in signals else None,
        schema.MENTIONED_LATELY: partial(facts.describe_mentions, None, user, "Was mentioned"),
        schema.POSTED_LATELY: facts.describe_last_post,
    }
    ordered = dict.fromkeys(describers[label] for label in (*signals, *describers) if label in describers)
    return [reason for describe in ordered if user and (reason := describe())][:_MAX_REASONS]


@dataclass(frozen=True)
class _UserFacts:
    history: History
    context: QueryContext
    user: int
    draft_words: Ids

    def describe_parent(self) -> str | None:
        row, post_columns = self.context.parent_row, self.history.columns
        if row != NO_ROW and post_columns.authors[row] == self.user:
            return "Wrote the post that you are replying to"
        is_mentioned = row != NO_ROW and self.user in post_columns.mentions.get_row(row)
        return "Was mentioned in the post that you are replying to" if is_mentioned else None

    def describe_mentions(self, author: int | None, mentioned: int, subject: str) -> str | None:
        """Count the mentions of `mentioned` by `author`, or by anyone, in the shortest period that has one."""
        rows = self.history.get_rows(BY_MENTION, mentioned, self.context)
        rows = rows if author is None else rows[self.history.columns.authors[rows] == author]
        ages = self.context.time - self.history.columns.times[rows]
        for seconds, period in _PERIODS:
            if count := np.count_nonzero(ages <= seconds):
                return f"{subject} {_COUNT_WORDS.get(int(count), f'{count:,} times')} {period}"
        return None

    def describe_last_post(self) -> str | None:
        rows, place = self._get_newest_rows(BY_CHANNEL, self.context.channel), "in this channel "
        rows = rows[self.history.columns.authors[rows] == self.user] if self.context.channel else rows[:0]
        if not len(rows):
            rows, place = self._get_newest_rows(BY_AUTHOR, self.user), ""
        if not len(rows):
            return None
        age = self.context.time - self.history.columns.times[rows[-1]]
        count, unit = next(((int(age // seconds), unit) for seconds, unit in _AGE_UNITS if age >= seconds), (0, ""))
        return f"Posted {place}{count} {unit}{'s' * (count > 1)} ago" if count else f"Posted {place}just now"

    def describe_topic(self, kind: int, subject: str) -> str | None:
        """Name the draft's words that are most specific to the user's posts of `kind`."""
        history, rows = self.history, self._get_newest_rows(kind, self.user)
        positions = np.sort(np.unique(self.draft_words, return_index=True)[1])  # private posts have an effect on ids
        words = self.draft_words[positions]
        post_words, post_indices = history.columns.words.get_pairs(rows)[::-1]
        counts = np.array([len(np.unique(post_indices[post_words == word])) for word in words])
        post_count = max(count_rows(history.index, self.context, ALL_POSTS, 0, NO_CUTOFF), 1)
        frequencies = count_rows_by_key(history.index, self.context, BY_WORD, words, NO_CUTOFF).clip(1)
        lifts = counts * post_count / (frequencies * max(len(rows), 1))
        is_topic = (lifts >= _MIN_LIFT) & (frequencies <= max(_MAX_WORD_SHARE * post_count, 2))
        is_topic &= np.array([_is_readable(history.words.names[word]) for word in words], np.bool_)
        best = [index for index in np.argsort(-np.log1p(counts) * np.log1p(lifts), kind="stable") if is_topic[index]]
        chosen = sorted(positions[best[:_MAX_TOPIC_WORDS]].tolist())
        phrases = [
            " ".join(history.words.names[self.draft_words[position]] for _, position in run)
            for _, run in groupby(enumerate(chosen), lambda pair: pair[1] - pair[0])
        ]
        return f"{subject} {' and '.join(phrases)}" if phrases else None

    def _get_newest_rows(self, kind: int, key: int) -> Ids:
        return self.history.get_rows(kind, key, self.context, limit=_MAX_POSTS)


def _is_readable(word: str) -> bool:
    """Return whether `word` can name a topic: it is no symbol, link, number or short Latin word."""
    return word != "http" and word.isalnum() and not word.isdigit() and len(word) > 2 * word.isascii()
