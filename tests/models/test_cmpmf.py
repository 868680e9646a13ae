from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import mention_jax as mj
from mention_jax.features.mention_counts import compute_affinity
from mention_jax.models.cmpmf.clusters import Clusters, normalize_rows
from mention_jax.models.cmpmf.gradients import Members, build_gradient_function
from mention_jax.models.cmpmf.mention_matrix import Cells
from mention_jax.models.cmpmf.model import Cmpmf
from mention_jax.models.registry import build_settings
from mention_jax.models.topics import TopicModel
from mention_jax.ops.cmpmf import compute_penalty
from mention_jax.recommender import build_split
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.store.context import PUBLIC_CONTEXT
from tests.support import TINY_SETTINGS, generate_corpus, make_corpus, make_post

SETTINGS = TINY_SETTINGS | {"user_clusters": 2, "message_clusters": 3, "beta": 0.3, "gamma": 0.2, "l2": 0.1}


def gather_members(blocks, clusters):
    return blocks.reshape(-1, blocks.shape[-1])[clusters.rows]


def get_cluster_labels(clusters):
    return clusters.similarity.membership.argmax(0)[clusters.rows // clusters.similarity.directions.shape[1]]


def compute_pairwise_term(factors, clusters):
    """Return half the sum, over unordered pairs in a cluster, of cosine similarity times squared distance."""
    x, labels = gather_members(clusters.similarity.directions, clusters), get_cluster_labels(clusters)
    first, second = np.transpose([(j, k) for j, k in combinations(range(len(x)), 2) if labels[j] == labels[k]])
    return ((x[first] * x[second]).sum(1) * ((factors[first] - factors[second]) ** 2).sum(1)).sum() / 2


@pytest.mark.parametrize("published", [True, False])
def test_hand_written_gradients_match_the_objective(published):
    split = build_split(generate_corpus(posts=400, users=15), "live", seed=0)
    settings = build_settings("cmpmf", SETTINGS | {"published": published})
    task, users, messages = Cmpmf.build_task(split, settings)
    cells = Cells.from_split(
        split, TopicModel.from_split(split, settings), settings.negatives, settings.seed, published
    )
    context = 0.6 * cells.relevance + 0.4 * cells.affinity
    assert cells.labels.all() == published

    def compute_objective(params):
        u, v = gather_members(params["U"], users), gather_members(params["V"], messages)
        products = (u[cells.users] * v[cells.messages]).sum(1)
        fitted = jax.nn.sigmoid(context * products if published else products + 20 * (context - 0.3))
        similarity_loss = 0.3 * compute_pairwise_term(u, users) + 0.2 * compute_pairwise_term(v, messages)
        return ((cells.labels - fitted) ** 2).sum() / 2 + similarity_loss + 0.1 / 2 * ((u**2).sum() + (v**2).sum())

    params = jax.tree.map(lambda factors: jnp.array(5 * factors), task.params)
    entries = jax.tree.map(lambda array: jnp.array(array[0]), task.sharded_constants)
    assert len(entries.by_user.rows) > params["U"][..., 0].size + 1  # some user needs several strips
    epoch, compute_gradients = task.build_epoch(0), jax.jit(task.gradients)
    steps = [  # of one iteration
        compute_gradients(params, epoch.build_batch(step, np.arange(1)).shards, (task.constants, entries))
        for step in range(epoch.steps // settings.iterations)
    ]
    assert len({float(loss) for loss, _ in steps}) == (10 if published else 1)
    loss, gradients = jax.tree.map(lambda *terms: sum(terms), *steps)
    expected_loss, expected = jax.jit(jax.value_and_grad(compute_objective))(params)
    assert float(loss) == pytest.approx(float(expected_loss), rel=1e-4)
    for name in "UV":
        np.testing.assert_allclose(gradients[name], expected[name], rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("float32_products")
def test_low_rank_terms_match_the_pairwise_sums():
    rng = np.random.default_rng(0)
    clusters = Clusters.from_features(rng.dirichlet(np.ones(5), 90), 3, seed=0)
    assert clusters.similarity.membership.sum(1).min() > 1  # clusters span several blocks
    factors = rng.normal(size=(*clusters.similarity.totals.shape[:2], 4)).astype(np.float32)
    loss, gradient = compute_penalty(factors, clusters.similarity, 1.0, 0.0)
    x, v, labels = (
        gather_members(clusters.similarity.directions, clusters),
        gather_members(factors, clusters),
        get_cluster_labels(clusters),
    )
    similarity = x @ x.T * (labels[:, None] == labels)
    np.testing.assert_allclose(
        gather_members(gradient, clusters), (similarity[..., None] * (v[:, None] - v)).sum(1), atol=1e-3
    )
    assert loss == pytest.approx(compute_pairwise_term(v, clusters), rel=1e-4)


def test_cell_affinity_and_relevance_exclude_the_message_itself():
    posts = [
        make_post(0, "ann", "a b", ["bob"]),
        make_post(1, "ann", "a b", ["bob", "cy"]),
        make_post(2, "ann", "c d", ["bob"]),
    ]
    split = build_split(make_corpus([*posts, make_post(3, "bob", "c d", ["ann"])]), "live", seed=0)
    topics = TopicModel.from_split(split, build_settings("cmpmf", TINY_SETTINGS))
    cells = Cells.from_split(split, topics, 20, seed=0)
    values_by_cell = {(j, split.history.users.names[i]): (r, s) for i, j, r, _, s in zip(*cells, strict=True)}
    assert (values_by_cell[0, "bob"], values_by_cell[1, "cy"], values_by_cell[0, "cy"], values_by_cell[3, "ann"]) == (
        (1, 1),
        (1, 0),
        (0, 0.5),
        (1, 0),
    )
    pair = (
        topics.get_user_topics(cells.users, split.public_context),
        topics.get_post_topics(split.train[cells.messages]),
    )
    np.testing.assert_allclose(cells.relevance, 1 - np.nan_to_num(jensenshannon(*pair, base=2, axis=1)) ** 2, atol=1e-4)


def test_published_affinity_is_eq_6_over_all_of_the_authors_queries():
    posts = [make_post(0, "ann", "a b", ["bob"]), make_post(1, "ann", "a b", ["bob", "cy"])]
    split = build_split(make_corpus(posts), "live", seed=0)
    topics = TopicModel.from_split(split, build_settings("cmpmf", TINY_SETTINGS))
    assert Cells.from_split(split, topics, 0, 0, counts_own_message=True).affinity.tolist() == [1, 1, 0.5]


def test_published_user_topics_are_those_of_the_joined_posts():
    texts = {"ann": ["a b", "c", "d a c"], "bob": ["a b c d a c"], "cy": ["d d b"]}
    posts = [(author, text) for author, author_texts in texts.items() for text in author_texts]
    corpus = make_corpus(make_post(index, *post, ["dee"]) for index, post in enumerate(posts))
    recommender = mj.train(corpus, "cmpmf", quiet=True, published=True, **TINY_SETTINGS)
    history, topics = recommender.model.history, recommender.model.topics

    def get_user_topics(handle):
        return topics.get_user_topics(history.users.find_all([handle]), PUBLIC_CONTEXT)

    np.testing.assert_allclose(get_user_topics("ann"), topics.get_post_topics(np.array([3], np.int32)), atol=1e-5)
    get_user_topics("cy")
    recommender.observe_many([make_post(5, "cy", "c a"), make_post(6, "eve", "d d b c a")])
    np.testing.assert_allclose(get_user_topics("cy"), topics.get_post_topics(np.array([6], np.int32)), atol=1e-5)
    recommender.forget(post="p4")
    np.testing.assert_allclose(get_user_topics("cy"), topics.get_post_topics(np.array([5], np.int32)), atol=1e-5)


@pytest.mark.parametrize("published", [True, False])
def test_the_score_has_topic_relevance_and_mention_affinity(corpus, published):
    model = mj.train(corpus, "cmpmf", quiet=True, published=published, **TINY_SETTINGS).model
    queries, users = QueryBatch.from_rows(model.history, corpus.get_query_rows()[-1:]), np.arange(1, 30, dtype=np.int32)
    context, (topics,) = queries.get_context(0), model.topics.infer_text_topics(queries.words)
    relevance = 1 - jensenshannon(model.topics.get_user_topics(users, context), topics[None], base=2, axis=1) ** 2
    affinity = compute_affinity(model.history, context)[users]
    assert min(np.ptp(relevance), np.ptp(affinity)) > 0.05
    combined, products = (
        0.6 * relevance + 0.4 * affinity,
        model.weights["user_factors"][users] @ model.fold_in_message(topics),
    )
    expected = combined * products if published else products + 20 * (combined - 0.3)
    np.testing.assert_allclose(model.score(queries, [users])[0], expected, atol=1e-3 * abs(expected).max())


@pytest.mark.usefixtures("float32_products")
def test_gradients_on_plain_arrays_match_the_equations():
    rng = np.random.default_rng(0)
    members = [Members(rng.random((count, 3)), rng.integers(2, size=count)) for count in (5, 7)]
    cells, context = np.nonzero(rng.random((5, 7)) < 0.4), rng.random((5, 7))

    def compute_objective(*factors):
        fitted = jax.nn.sigmoid(context * (factors[0] @ factors[1].T))[cells]
        loss = ((1 - fitted) ** 2).sum() / 2
        for weight, matrix, (features, clusters) in zip((0.3, 0.2), factors, members, strict=True):
            similarity = normalize_rows(features) @ normalize_rows(features).T * (clusters[:, None] == clusters)
            loss += weight / 4 * (similarity * ((matrix[:, None] - matrix[None]) ** 2).sum(2)).sum()
            loss += 0.1 / 2 * (matrix**2).sum()
        return loss

    factors = [rng.normal(size=(count, 4)).astype(np.float32) for count in (5, 7)]
    arguments = cells, np.ones(len(cells[0])), context[cells], *members
    actual = build_gradient_function(*arguments, beta=0.3, gamma=0.2, l2=0.1)(*factors)
    expected = jax.tree.leaves(jax.jit(jax.value_and_grad(compute_objective, (0, 1)))(*factors))
    for actual_term, expected_term in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_term, expected_term, rtol=1e-4, atol=1e-5)


def test_fold_in_is_the_similarity_weighted_mean_of_the_cluster(corpus, monkeypatch):
    monkeypatch.setattr("mention_jax.models.cmpmf.model.run_task", lambda task, _: task.params)
    split, settings = build_split(corpus, "live", seed=0), build_settings("cmpmf", SETTINGS)
    model, (task, _, messages) = Cmpmf.fit(split, settings, None), Cmpmf.build_task(split, settings)
    topics = model.topics.get_post_topics(split.train)
    weights = (
        normalize_rows(topics)
        @ normalize_rows(topics[7])
        * (get_cluster_labels(messages) == get_cluster_labels(messages)[7])
    )
    np.testing.assert_allclose(
        model.fold_in_message(topics[7]),
        weights @ gather_members(task.params["V"], messages) / weights.sum(),
        atol=1e-5,
    )


def test_a_variant_keeps_only_its_own_term(corpus):
    terms_by_variant = {}
    for name in ("tr-cmpmf", "ua-cmpmf", "ps-cmpmf", "ss-cmpmf", "pmf"):
        model = mj.train(corpus, name, quiet=True, published=True, **TINY_SETTINGS).model
        multiplier, _ = model.compute_context_terms(model.settings, np.array([0.25]), np.array([0.5]))
        terms_by_variant[name] = (multiplier.item(), model.settings.beta, model.settings.gamma)
    assert list(terms_by_variant.values()) == [(0.25, 0, 0), (0.5, 0, 0), (1, 0.01, 0), (1, 0, 0.01), (1, 0, 0)]
