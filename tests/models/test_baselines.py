from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest

import mention_jax as mj
from mention_jax.models.baselines import pmpr
from mention_jax.ops.factor_graph import propagate_beliefs
from tests.support import TINY_SETTINGS, get_handles, make_corpus, make_post


def test_belief_propagation_is_exact_on_a_tree():
    evidence, coupling = np.array([0.5, -1.0, 2.0, -0.3]), np.zeros((4, 4))
    coupling[[0, 1, 1], [1, 2, 3]] = 1.5, -2.0, 0.7
    states = np.array(list(product([0, 1], repeat=4)))
    weights = np.exp(states @ evidence + ((states @ coupling) * states).sum(1))
    expected = np.log(weights @ states / (weights @ (1 - states)))
    np.testing.assert_allclose(propagate_beliefs(evidence, coupling + coupling.T), expected, rtol=1e-5)


def test_pmpr_trains_on_graphs_of_the_size_that_it_scores(monkeypatch):
    posts = [make_post(index, "ann", "hello all", [f"user{index % 50}"]) for index in range(100)]
    monkeypatch.setattr(pmpr, "_build_adjacency", build_adjacency := Mock(wraps=pmpr._build_adjacency))
    recommender = mj.train(make_corpus(posts), "pmpr", quiet=True, **TINY_SETTINGS)
    recommender.recommend("hello", "ann")
    training_count, scoring_count = (len(call.args[2]) for call in build_adjacency.call_args_list[-2:])
    assert training_count == scoring_count == 50


@pytest.mark.parametrize("model", ["au-hmnn", "cmpmf", "car", "pmpr", "a-uuttm"])
def test_the_draft_text_decides_between_equally_mentioned_users(model):
    rng = np.random.default_rng(0)
    interests = {"bob": ["kernel", "driver", "flash", "boot"], "cy": ["invoice", "refund", "tax", "payment"]}
    posts = []
    for index, expert in enumerate(rng.choice(list(interests), 300).tolist()):
        text = " ".join(rng.choice(interests[expert], 3))
        posts.append(make_post(index, "ann", text, [expert]) if rng.random() < 0.5 else make_post(index, expert, text))
    recommender = mj.train(make_corpus(posts), model, quiet=True, **TINY_SETTINGS | {"max_steps": 0, "epochs": 10})
    assert [get_handles(recommender.recommend(text, "ann", 1)) for text in ("flash driver", "tax refund")] == [
        ["bob"],
        ["cy"],
    ]
