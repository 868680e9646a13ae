import numpy as np
from scipy.optimize import linear_sum_assignment

from mention_jax.models.settings import TopicSettings
from mention_jax.models.topics import fit_topics
from mention_jax.ops import btm


def test_btm_recovers_the_generating_topics():
    rng = np.random.default_rng(0)
    true_topics, prior = rng.dirichlet(np.full(120, 0.1), 5), np.array([0.3, 0.25, 0.2, 0.15, 0.1])
    words = np.concatenate([1 + rng.choice(120, 6, p=true_topics[topic]) for topic in rng.choice(5, 6_000, p=prior)])
    posts = np.repeat(np.arange(6_000), 6)
    fitted_prior, fitted_topics = fit_topics(
        words.astype(np.int32), posts.astype(np.int32), 121, TopicSettings(topics=5)
    )
    distances = np.abs(true_topics[:, None] - fitted_topics[1:].T).sum(2) / 2
    assignment = linear_sum_assignment(distances)
    assert distances[assignment].max() < 0.06
    np.testing.assert_allclose(fitted_prior[assignment[1]], prior, atol=0.02)


def test_a_posts_topics_are_the_mean_over_its_biterms_within_the_window():
    rng = np.random.default_rng(0)
    prior, words = rng.dirichlet(np.ones(3)), np.r_[np.zeros((1, 3)), rng.dirichlet(np.ones(30), 3).T]
    posts = np.zeros((3, 32), np.int32)
    posts[0, :20], posts[1, 0] = rng.integers(1, 31, 20), 4
    joints = [prior * words[posts[0, i]] * words[posts[0, j]] for j in range(20) for i in range(max(j - 14, 0), j)]
    expected = [np.mean([joint / joint.sum() for joint in joints], 0), prior * words[4] / (prior @ words[4]), prior]
    np.testing.assert_allclose(btm.infer_post_topics(btm.Topics(prior, words), posts), expected, rtol=1e-4)
