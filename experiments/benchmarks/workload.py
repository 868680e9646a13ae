"""The corpus and drafts of the speed benchmarks, synthetic or read from a path."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

import mention_jax as mj
from mention_jax.data.tables.posts import build_corpus
from mention_jax.text.mentions import strip_handles

CANDIDATE_COUNT = 18
_VOCABULARY_SIZE = 50_000
_MIN_POST_COUNT = 10  # Per author or candidate. Keeps memories full, since the peers do not mask empty posts.


def build_draft_table(drafts: list[mj.Draft]) -> pa.Table:
    return pa.table({name: [getattr(draft, name) for draft in drafts] for name in ("text", "author", "candidates")})


class Workload:
    """A draft generator. Candidates are ordered by the author's mention count, then by the global mention count."""

    def __init__(self, data_path: str | None, user_count: int = 1_000, keeps_handles: bool = False) -> None:
        self.rng = np.random.default_rng(0)
        self.corpus = mj.read_corpus(data_path) if data_path else self._generate_corpus(user_count)
        posts = self.corpus.posts
        self.authors = [
            name for name, count in Counter(posts["author"].to_pylist()).items() if count >= _MIN_POST_COUNT
        ]
        queries, mention_counts = (
            list(self.corpus.take(self.corpus.get_query_rows())),
            defaultdict[str, Counter[str]](Counter),
        )
        for post in queries:
            mention_counts[post.author].update(post.mentions)
        popularity = Counter(user for post in queries for user in post.mentions or ())
        by_popularity = sorted(self.authors, key=lambda user: -popularity[user])
        self._ranked_candidates = {
            author: [
                user for user in sorted(by_popularity, key=lambda user: -mention_counts[author][user]) if user != author
            ]
            for author in self.authors
        }
        self._texts = [
            post.text if keeps_handles else strip_handles(post.text, post.mentions or ()) for post in queries
        ]

    def sample_drafts(self, authors: Iterable[str], candidate_count: int | None = CANDIDATE_COUNT) -> list[mj.Draft]:
        """Return one draft per author. With `candidate_count=None`, the model generates the candidates."""
        return [
            mj.Draft(
                self._texts[self.rng.integers(len(self._texts))],
                str(author),
                candidates=self._ranked_candidates[author][:candidate_count] if candidate_count else None,
            )
            for author in authors
        ]

    def sample_bulk_drafts(self, count: int, drafts_per_author: int = 8) -> list[mj.Draft]:
        """Return `count` drafts in random order, about `drafts_per_author` per author."""
        authors = self.rng.permutation(self.authors)[: -(-count // drafts_per_author)]
        return self.sample_drafts(self.rng.choice(authors, count))

    def _generate_corpus(self, user_count: int) -> mj.Corpus:
        """Generate 90 posts per user, of 4 to 32 Zipf-distributed words.

        As in the paper, 42 of a user's posts mention one of 18 other users.
        """
        rng = self.rng
        target_offsets = [
            rng.choice(np.arange(1, user_count), CANDIDATE_COUNT, replace=False) for _ in range(user_count)
        ]
        authors, post_indices = np.divmod(rng.permutation(90 * user_count), 90)
        columns = {
            "author": [f"u{author}" for author in authors],
            "time": 1.7e9 + np.arange(len(authors)),
            "text": [
                " ".join(f"w{word}" for word in (_VOCABULARY_SIZE ** rng.random(length)).astype(int))
                for length in rng.integers(4, 33, len(authors))
            ],
            "mentions": [
                [f"u{(author + rng.choice(target_offsets[author])) % user_count}"] if post_index < 42 else []
                for author, post_index in zip(authors, post_indices, strict=True)
            ],
        }
        return build_corpus(pa.table(columns), "benchmark (synthetic)")
