import numpy as np
import pyarrow as pa
import pytest

import mention_jax as mj
from mention_jax.evaluation.metrics import Outcomes, compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.features.mention_counts import count_author_mentions
from mention_jax.models.base import Reranker
from mention_jax.models.settings import Settings
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.store.split import build_hit_matrix
from tests.support import make_corpus, make_post


def test_metrics_on_a_worked_example():
    is_relevant = [[True, False, True], [False, True], [False] * 4 + [True], [False] * 20 + [True]]
    result = compute_metrics(Outcomes(build_hit_matrix(is_relevant), np.array([2, 1, 1, 2])))
    expected = {"queries": 4, "mrr": (1 + 1 / 2 + 1 / 5) / 4, "hits@1": 1 / 4, "hits@3": 2 / 4, "hits@5": 3 / 4}
    expected |= {
        "precision": 1 / 4,
        "recall": 1 / 6,
        "f1": 1 / 5,
        "precision@3": 3 / 12,
        "recall@3": 3 / 6,
        "f1@3": 1 / 3,
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_intervals_match_the_normal_approximation():
    result = compute_metrics(Outcomes(build_hit_matrix([[True], [False]] * 1_250), np.ones(2_500)))
    assert result["intervals"]["mrr"] == pytest.approx([0.5 - 0.0196, 0.5 + 0.0196], abs=0.003)


def test_live_protocol_ranks_before_it_observes_and_skips_no_query():
    posts = [make_post(index, "ann", "@bob") for index in range(8)] + [
        make_post(8, "ann", "@new"),
        make_post(9, "ann", "@new"),
    ]
    (result,) = mj.evaluate(make_corpus(posts), "frequency", quiet=True)
    assert (result["queries"], result["mrr"]) == (2, (0 + 1 / 2) / 2)


@pytest.mark.parametrize(("typed", "expected_mrr"), [(None, 1), (0, 1 / 2), (2, 1 / 2), (3, 1)])
def test_typed_credits_only_the_mention_being_typed(typed, expected_mrr):
    posts = [make_post(index, "ann", "@bob" if index else "@boris") for index in range(4)]
    posts.append(make_post(4, "ann", "ask @boris or @bob", ["bob", "boris"]))
    (result,) = mj.evaluate(make_corpus(posts), "frequency", typed=typed, quiet=True)
    assert result["mrr"] == expected_mrr
    assert result["recall@5"] == 1


class ConstantScorer(Reranker):
    def score(self, queries, candidates):
        return [np.zeros(len(users)) for users in candidates]


def test_paper_protocol_ties_count_against_the_model():
    evaluator = Evaluator(
        make_corpus([make_post(index, "ann", f"@user{index % 4}") for index in range(40)]), "paper", seed=0
    )
    outcomes = evaluator.evaluate_model(ConstantScorer(evaluator.build_split().history, Settings(), {}))
    assert outcomes.hits.argmax(1).tolist() == [3] * 8


def test_paper_protocol_keeps_test_posts_out_of_the_history(corpus):
    evaluator = Evaluator(corpus, "paper", seed=0)
    split, query_count = evaluator.build_split(), len(corpus.get_query_rows())
    assert len(evaluator.test_corpus) == query_count - query_count * 8 // 10
    assert all(split.history.find_row(post.id) < 0 for post in evaluator.test_corpus)
    assert len({*split.train, *split.validation}) == query_count * 8 // 10


def test_paper_protocol_gives_training_queries_the_candidates_of_test_queries():
    users = ["bob", "cy", "dan", "eve", "new", "newer", "bob"]
    posts = [make_post(index, "ann", f"@{user}") for index, user in enumerate(users)] + [make_post(7, "eve")]
    split = Evaluator(add_split(posts, ["train"] * 3 + ["test"] * 4 + [None]), "paper", seed=0).build_split()
    queries = QueryBatch.from_split(split, split.train)
    candidates = [split.history.users.names[user] for user in queries.filters.candidates.get_row(0)]
    assert candidates == ["cy", "dan", "eve", "", "", "bob"]  # unknown users have no name, and the target is last
    counts = count_author_mentions(split.history, queries.get_context(0))[queries.filters.candidates.get_row(0)]
    assert counts.tolist() == [1, 1, 0, 0, 0, 0]


def add_split(posts, labels):
    return mj.read_corpus(make_corpus(posts).posts.append_column("split", pa.array(labels)))


@pytest.mark.parametrize(
    ("protocol", "labels", "expected"),
    [
        ("paper", "test train dev train test train", ("p1 p5", "p2", "p0 p4")),
        ("live", "train train Validation validation test test", ("p0 p1", "p2", "p4 p5")),
    ],
)
def test_a_split_column_fixes_the_split(protocol, labels, expected):
    posts = [make_post(index, "ann", "@bob", channel="a", private=index == 3) for index in range(6)]
    evaluator = Evaluator(add_split(posts, labels.split()), protocol, seed=0)
    split = evaluator.build_split().select_public(seed=0)
    ids = ([split.history.get_cell(row, "id") for row in rows] for rows in (split.train, split.validation))
    assert tuple(map(" ".join, (*ids, evaluator.targets))) == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["train", "test", "train"], "in time order, but the post 'p2'"),
        (["train", "a", "test"], "split must be train, validation or test, not 'a'"),
        (["train", None, "test"], "'p1' has mentions but no split"),
        (["train", "train", "dev"], "no post with mentions has the split 'test'"),
    ],
)
def test_an_invalid_split_column_is_reported(labels, message):
    with pytest.raises(mj.MentionError, match=message):
        mj.evaluate(add_split([make_post(index, "ann", "@bob") for index in range(3)], labels), "recency", quiet=True)


def test_frequency_outperforms_random(corpus):
    random_result, frequency_result = mj.evaluate(corpus, ["random", "frequency"], quiet=True)
    assert random_result["intervals"]["mrr"][1] < frequency_result["intervals"]["mrr"][0]
