"""Short English posts: templates for each turn of a conversation, filled with a team's phrases."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mention_jax.data.synthetic.names import generate_names
from mention_jax.data.synthetic.sampling import Conversations
from mention_jax.data.synthetic.spec import Spec

ID_PREFIX = "synthetic-"  # of each post's id, so that a saved model or an export can still be labeled synthetic

_REPORTS = (
    "Has anyone else noticed that {subject} {problem}?",
    "It looks like {subject} {problem}.",
    "Since this morning, {subject} {problem}.",
    "A customer reports that {subject} {problem}.",
    "Does anyone know why {subject} {problem}?",
)
_REQUESTS = (
    "{subject} {problem}. Could you take a look, {mentions}?",
    "{mentions}, do you know why {subject} {problem}?",
    "I think {subject} {problem}. Any ideas, {mentions}?",
    "{mentions}, can you check {subject}? It {problem}.",
    "We need help with {subject}, which {problem}. Over to you, {mentions}.",
)
_COMMENTS = (
    "Same here: {subject} {problem}.",
    "I can confirm that {subject} {problem}.",
    "Is there any news on {subject}?",
    "My work is blocked until {subject} is fixed.",
    "I opened a ticket about {subject}.",
)
_ANSWERS = (
    "I {fix}, so {subject} should work now.",
    "I am looking into why {subject} {problem}.",
    "Please try {subject} again. I {fix}.",
    "I {fix} and added a test for {subject}.",
    "The last time {subject} broke, we {fix}.",
)
_REPLIES = (
    "Thanks, {mentions}. I will try {subject} again.",
    "Good point, {mentions}. Does that explain why {subject} {problem}?",
    "{mentions}, when did you last test {subject}?",
    "I agree, {mentions}. Let us go through {subject} tomorrow.",
)


class TemplateWriter:
    """A team's members own its subjects in turn. A conversation is about the subject of the first member in it."""

    id_prefix = ID_PREFIX

    def __init__(self, spec: Spec, rng: np.random.Generator) -> None:
        self.teams, self.rng, self.handle_list = spec.teams, rng, list(generate_names(spec.users))
        self.handles, self.channels = pa.array(self.handle_list), pa.array([team.name for team in spec.teams])

    def write_texts(self, posts: Conversations) -> pa.Array:
        bounds, mentions = [*np.flatnonzero(posts.is_first), len(posts.topics)], posts.mentions.to_pylist()
        conversations = (self._write_conversation(posts, mentions, range(*each)) for each in pairwise(bounds))
        return pa.array([text for texts in conversations for text in texts])

    def _write_conversation(self, posts: Conversations, mentions: list[list[int]], rows: range) -> Iterator[str]:
        topic, team_count = posts.topics[rows[0]], len(self.teams)
        team, users = self.teams[topic], (user for row in rows for user in (*mentions[row], posts.authors[row]))
        owner = next((user for user in users if user % team_count == topic), topic)
        subject, problem = team.subjects[owner // team_count % len(team.subjects)], self._choose(team.problems)
        for row in rows:
            if mentions[row]:
                templates: Sequence[str] = _REPLIES if posts.is_reply[row] else _REQUESTS
            elif posts.is_first[row]:
                templates = _REPORTS
            else:
                templates = _ANSWERS if posts.authors[row] % team_count == topic else _COMMENTS
            handles = " and ".join(f"@{self.handle_list[user]}" for user in mentions[row])
            text = self._choose(templates).format(
                subject=subject, problem=problem, fix=self._choose(team.fixes), mentions=handles
            )
            yield text[0].upper() + text[1:]

    def _choose(self, options: Sequence[str]) -> str:
        return options[int(self.rng.integers(len(options)))]
