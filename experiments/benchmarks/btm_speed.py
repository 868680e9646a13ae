"""Time the biterm topic model's fit to the held-out likelihood and coherence of bitermplus, a Gibbs sampler."""

import time
from typing import NamedTuple

import numpy as np
from scipy import sparse

import mention_jax as mj
from experiments.benchmarks.timing import run_in_subprocess
from mention_jax.data.corpus import Corpus
from mention_jax.data.synthetic import Spec, generate_posts
from mention_jax.evaluation.report import format_table
from mention_jax.features.vocabulary import Vocabulary
from mention_jax.models.settings import TopicSettings
from mention_jax.models.topics import fit_topics
from mention_jax.ops.btm import BETA, WINDOW
from mention_jax.store.building import build_history

TOPIC_COUNT, GIBBS_SWEEP_COUNT, TRAIN_POST_COUNT, TEST_POST_COUNT = 100, 150, 16_000, 3_000
_STEP_COUNTS = (80, TopicSettings.topic_steps, 300)
_STOP_WORD_COUNT, _TOP_WORD_COUNT = 100, 10
FitMetrics = dict[str, float]


class TokenizedCorpus(NamedTuple):
    train_posts: list[np.ndarray]  # word ids, starting at 1
    test_posts: list[np.ndarray]
    vocabulary_size: int

    @classmethod
    def from_path(cls, data_path: str | None) -> "TokenizedCorpus":
        spec = Spec(TRAIN_POST_COUNT + TEST_POST_COUNT, users=1_000, topics=TOPIC_COUNT, vocabulary=10_000)
        corpus = mj.read_corpus(data_path) if data_path else Corpus(generate_posts(spec), "synthetic")
        rng = np.random.default_rng(0)
        history = build_history(corpus.take(rng.permutation(len(corpus))[: TRAIN_POST_COUNT + TEST_POST_COUNT]))
        vocabulary = Vocabulary(Vocabulary.from_frequent_words(history, history.size, 10_000).words[_STOP_WORD_COUNT:])
        posts = [vocabulary.get_rows(history.columns.words.get_row(row)) for row in rng.permutation(history.size)]
        posts = [words[words > 0] for words in posts if np.count_nonzero(words) > 1]
        test_count = len(posts) * TEST_POST_COUNT // (TRAIN_POST_COUNT + TEST_POST_COUNT)
        return cls(posts[test_count:], posts[:test_count], len(vocabulary))

    def evaluate_topics(self, topic_prior: np.ndarray, words: np.ndarray, seconds: float) -> FitMetrics:
        """Return the mean log-likelihood of held-out biterms, and the UMass coherence of each topic's top words."""
        first, second = np.concatenate([_extract_biterms(post) for post in self.test_posts]).T
        likelihood = np.log((words[first] * words[second]) @ topic_prior).mean()
        word_ids, post_indices = _flatten_posts(self.train_posts)
        incidence = sparse.csr_array(
            (np.ones(len(word_ids)), (word_ids, post_indices)), (self.vocabulary_size, len(self.train_posts))
        ).sign()
        cooccurrences = np.array(
            [(incidence[top] @ incidence[top].T).toarray() for top in np.argsort(-words, 0)[:_TOP_WORD_COUNT].T]
        )
        higher_rank, lower_rank = np.triu_indices(_TOP_WORD_COUNT, 1)
        coherence = np.log(
            (cooccurrences[:, higher_rank, lower_rank] + 1) / np.maximum(cooccurrences[:, higher_rank, higher_rank], 1)
        ).mean()
        return {"seconds": seconds, "likelihood": float(likelihood), "coherence": float(coherence)}


def _extract_biterms(post: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [np.column_stack([post[:-distance], post[distance:]]) for distance in range(1, min(WINDOW, len(post)))]
    )


def _flatten_posts(posts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated word ids, and the post index of each."""
    return np.concatenate(posts), np.repeat(np.arange(len(posts), dtype=np.int32), list(map(len, posts)))


def fit_package(dataset: TokenizedCorpus, step_count: int) -> FitMetrics:
    """Fit mention_jax's topic model. The time includes compilation."""
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    start = time.perf_counter()
    topics = fit_topics(
        *_flatten_posts(dataset.train_posts),
        dataset.vocabulary_size,
        TopicSettings(topics=TOPIC_COUNT, topic_steps=step_count),
    )
    return dataset.evaluate_topics(*topics, time.perf_counter() - start)


def fit_peer(dataset: TokenizedCorpus) -> FitMetrics:
    """Fit bitermplus. The time excludes biterm extraction."""
    from bitermplus import BTM

    biterms = [np.sort(_extract_biterms(post) - 1).tolist() for post in dataset.train_posts]
    word_ids, post_indices = _flatten_posts(dataset.train_posts)
    counts = sparse.csr_matrix(
        (np.ones(len(word_ids), np.int64), (post_indices, word_ids - 1)), (len(biterms), dataset.vocabulary_size - 1)
    )
    model = BTM(
        counts,
        np.arange(dataset.vocabulary_size - 1).astype(str),
        T=TOPIC_COUNT,
        alpha=50 / TOPIC_COUNT,
        beta=BETA,
        seed=1,
    )
    start = time.perf_counter()
    model.fit(biterms, iterations=GIBBS_SWEEP_COUNT, verbose=False)
    seconds, words = time.perf_counter() - start, np.pad(np.asarray(model.matrix_topics_words_).T, ((1, 0), (0, 0)))
    return dataset.evaluate_topics(np.asarray(model.theta_), words, seconds) | {"biterms": sum(map(len, biterms))}


def run_benchmark(data_path: str | None) -> dict[str, FitMetrics]:
    dataset = TokenizedCorpus.from_path(data_path)
    fits = {f"bitermplus, {GIBBS_SWEEP_COUNT} sweeps": run_in_subprocess(fit_peer, dataset)}
    return fits | {
        f"mention_jax, {step_count} steps": run_in_subprocess(fit_package, dataset, step_count)
        for step_count in _STEP_COUNTS
    }


def format_results(fits: dict[str, FitMetrics]) -> str:
    peer, rows = next(iter(fits.values())), []
    for name, fit in fits.items():
        matches_peer = fit["likelihood"] >= peer["likelihood"] and fit["coherence"] >= peer["coherence"]
        speedup = f"{peer['seconds'] / fit['seconds']:.0f}x" if matches_peer else "not reached"
        rows.append([name, f"{fit['seconds']:.1f}", f"{fit['likelihood']:.3f}", f"{fit['coherence']:.3f}", speedup])
    return format_table([f"BTM, {peer['biterms']:,} biterms", "Seconds", "Log-likelihood", "Coherence", "Lead"], rows)
