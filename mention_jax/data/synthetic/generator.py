"""A seeded synthetic community: bursty conversations in channels, among users with topics and social ties."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mention_jax.data.corpus import SCHEMA, Corpus
from mention_jax.data.directory import Directory, Profile
from mention_jax.data.synthetic.names import generate_names
from mention_jax.data.synthetic.pseudowords import PseudowordWriter
from mention_jax.data.synthetic.sampling import Conversations, IntArray, sample_zipf
from mention_jax.data.synthetic.spec import Spec
from mention_jax.data.synthetic.templates import TemplateWriter
from mention_jax.runtime.mapped_tables import spool_tables
from mention_jax.runtime.progress import track_rows

_START = datetime(2024, 1, 1, tzinfo=UTC)
_CHUNK_POSTS, _CHUNK_CELLS = 100_000, 10_000_000
_POSTS_PER_CONVERSATION = 6
_SECONDS_BETWEEN_TURNS = 240
_REPLY_SHARE, _EXPERT_SHARE = 0.2, 0.1  # of mentions; the rest go to the author's ties


def generate_corpus(spec: Spec, name: str, quiet: bool = True) -> Corpus:
    display_names = generate_names(spec.users) if spec.teams else {}
    profiles = {handle: Profile(display_name) for handle, display_name in display_names.items()}
    return Corpus(generate_posts(spec, quiet), f"{name} (synthetic)", Directory(profiles))


def generate_posts(spec: Spec, quiet: bool = True) -> pa.Table:
    return spool_tables(track_rows(generate_chunks(spec), "Generating posts", spec.posts, quiet))


def generate_chunks(spec: Spec) -> Iterator[pa.Table]:
    """Yield the posts in time order, as tables with SCHEMA."""
    generator = _CommunityGenerator(spec)
    size = int(np.clip(_CHUNK_CELLS / (spec.ties * max(spec.mentions_per_query, 1)), 1_000, _CHUNK_POSTS))
    for start in range(0, spec.posts, size):
        yield generator.generate_chunk(start, min(size, spec.posts - start))


class _CommunityGenerator:
    """User u is an expert on topic u % topics, and mentions follow the topic of the conversation."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.rng = spec, np.random.default_rng(spec.seed)
        self.writer = TemplateWriter(spec, self.rng) if spec.teams else PseudowordWriter(spec, self.rng)
        self.ties = self.rng.integers(spec.users, size=(spec.users, spec.ties))

    def generate_chunk(self, first_row: int, count: int) -> pa.Table:
        spec, rng = self.spec, self.rng
        is_first = np.r_[True, rng.random(count - 1) < 1 / _POSTS_PER_CONVERSATION]
        conversation, first_posts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        topic = rng.integers(spec.topic_count, size=len(first_posts))[conversation]
        initiator = rng.integers(spec.users, size=len(first_posts))[conversation]
        participant = np.where(
            rng.random(count) < 0.6,
            self._sample_experts(topic),
            self.ties[initiator, sample_zipf(self.rng, spec.ties, count)],
        )
        author = np.where(is_first, initiator, participant)

        duration = spec.days * 86_400 * count / spec.posts
        elapsed = np.cumsum(rng.exponential(_SECONDS_BETWEEN_TURNS, count))
        seconds = (
            rng.uniform(0, duration, len(first_posts))[conversation] + elapsed - elapsed[first_posts][conversation]
        )
        seconds = _START.timestamp() + duration * first_row / count + np.minimum(seconds, duration)
        order = np.argsort(seconds, kind="stable")
        numbers = pa.array(first_row + np.argsort(order)).cast(pa.string())
        ids = pc.binary_join_element_wise(self.writer.id_prefix, numbers, "")

        mentions, is_reply = self._sample_mentions(author, topic, is_first)
        columns = [
            ids,
            self.writer.handles.take(author),
            pa.array((seconds * 1e3).astype(np.int64) * 1_000),
            self.writer.write_texts(Conversations(is_first, is_reply, topic, author, mentions)),
            pa.ListArray.from_arrays(mentions.offsets, self.writer.handles.take(mentions.values)),
            self.writer.channels.take(topic % len(self.writer.channels)),
            ids.take(pa.array(np.arange(count) - 1, mask=~is_reply)),
            np.zeros(count, np.bool_),
        ]
        return pa.table(columns, names=SCHEMA.names).cast(SCHEMA).take(order)

    def _sample_experts(self, topic: IntArray) -> IntArray:
        rank = sample_zipf(self.rng, max(self.spec.users // self.spec.topic_count, 1), len(topic))
        return (rank * self.spec.topic_count + topic) % self.spec.users

    def _sample_mentions(
        self, author: IntArray, topic: IntArray, is_first: NDArray[np.bool_]
    ) -> tuple[pa.Array, NDArray[np.bool_]]:
        """Return each post's mentioned users, and whether it replies to the previous post."""
        spec, rng, count = self.spec, self.rng, len(author)
        # A prime multiplier spreads the users who write mentions over all activity levels.
        has_mentions = (author * 7_919 % spec.users < spec.askers * spec.users) & (
            rng.random(count) < spec.mention_rate
        )
        is_reply = has_mentions & ~is_first & (rng.random(count) < _REPLY_SHARE)
        post = np.repeat(np.arange(count), has_mentions * (1 + rng.poisson(max(spec.mentions_per_query - 1, 0), count)))
        ties = self.ties[author[post]]
        logits = 5.0 * (ties % spec.topic_count == topic[post, None]) - np.log1p(np.arange(spec.ties))
        target = ties[np.arange(len(post)), np.argmax(logits + rng.gumbel(size=ties.shape), 1)]
        target = np.where(rng.random(len(post)) < _EXPERT_SHARE, self._sample_experts(topic[post]), target)
        target = np.where(is_reply[post] & (np.diff(post, prepend=-1) > 0), author[post - 1], target)
        post, target = np.divmod(np.unique((post * spec.users + target)[target != author[post]]), spec.users)
        offsets = np.searchsorted(post, np.arange(count + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, target), is_reply
