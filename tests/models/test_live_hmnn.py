from dataclasses import replace

import numpy as np
import pytest

import mention_jax as mj
from mention_jax.evaluation.metrics import compute_metrics
from mention_jax.evaluation.protocols import Evaluator
from mention_jax.features import embedding_refresh
from mention_jax.features.user_embeddings import WEIGHT_KEYS
from mention_jax.models.live_hmnn import model as live_hmnn
from mention_jax.models.live_hmnn.examples import build_validation_examples
from mention_jax.models.live_hmnn.lists import LIST_SIZE, Inputs
from mention_jax.models.registry import build_settings
from mention_jax.recommender import build_split, fit_model
from mention_jax.text.mentions import strip_handles
from mention_jax.training.task import RunOptions
from tests.support import TINY_SETTINGS, generate_corpus, get_handles, make_corpus, make_post


@pytest.fixture(scope="module")
def trained_model(corpus):
    return mj.train(corpus, quiet=True, epochs=1).model


def build_recommender(model, posts, snapshot_count=0):
    """Bind the weights to `posts`. Only embeddings are user-specific, so any history works with 0 snapshots."""
    weights = model.weights | {name: model.weights[name][:snapshot_count] for name in WEIGHT_KEYS}
    history = build_split(make_corpus(posts), "live", 0).history
    return mj.Recommender(live_hmnn.LiveHmnn(history, model.settings, weights))


def test_a_query_has_the_same_inputs_in_training_after_observe_and_after_loading(
    corpus, trained_model, tmp_path, monkeypatch
):
    posts, split = list(corpus), build_split(corpus, "live", 0)
    training_inputs = build_validation_examples(split).inputs
    monkeypatch.setattr(embedding_refresh, "_MIN_INTERVAL", len(posts))  # keeps the snapshot that validation has
    captured_inputs = []
    monkeypatch.setattr(
        live_hmnn.LiveHmnn,
        "_compute_log_odds",
        lambda _, inputs, count: captured_inputs.append(inputs) or np.zeros((count, LIST_SIZE)),
    )
    recommender, observed_count = build_recommender(trained_model, posts[:900], snapshot_count=1), 900
    late_post = posts.pop(1_000)
    posts.insert(1_100, late_post)
    for example_index, row in list(enumerate(split.validation))[::9]:
        for post in posts[observed_count:row]:
            recommender.observe(post)
        observed_count, query_post = row, posts[row]
        recommender.save(tmp_path)
        for instance in (recommender, mj.load(tmp_path)):
            instance.recommend(
                strip_handles(query_post.text),
                query_post.author,
                channel=query_post.channel,
                reply_to=query_post.reply_to,
                time=query_post.time,
            )
            for field, served_array, training_array in zip(
                Inputs._fields, captured_inputs.pop().cast_to_float16(), training_inputs, strict=True
            ):
                assert training_array[example_index].any()
                is_by_candidate = field in Inputs._fields[:4]
                for served_list in [np.concatenate(served_array)] if is_by_candidate else served_array:
                    np.testing.assert_array_equal(served_list, training_array[example_index])


def test_scores_are_probabilities_that_only_a_prefix_changes(corpus, trained_model):
    recommender, author = mj.Recommender(trained_model), next(iter(corpus)).author
    first, second, *remaining = suggestions = recommender.recommend("hello", author, k=99)
    assert all(0 < suggestion.score < 1 for suggestion in suggestions)
    for filters in (
        {"exclude": [first.user]},
        {"candidates": get_handles([second, remaining[-1]])},
    ):
        assert recommender.recommend("hello", author, **filters)[0].score == pytest.approx(second.score, rel=1e-4)


def test_with_a_prefix_the_score_is_the_probability_of_being_the_user_typed(corpus, trained_model):
    recommender, author = mj.Recommender(trained_model), next(iter(corpus)).author
    unlikely = recommender.recommend("hello", author, k=99)[-1]
    matches = recommender.recommend("hello", author, k=99, prefix=unlikely.user[0])
    assert unlikely.score < matches[-1].score and sum(each.score for each in matches) < 1
    (filtered,) = recommender.recommend("hello", author, prefix=unlikely.user[0], candidates=[matches[-1].user])
    assert filtered.score == pytest.approx(matches[-1].score, rel=1e-4)


def test_is_calibrated_and_beats_the_rule_baselines_on_complete_and_truncated_drafts():
    corpus = generate_corpus(posts=6_000, mention_rate=0.5)
    evaluators = {typed: Evaluator(corpus, "live", 0, typed) for typed in (None, 0, 4)}
    split = evaluators[None].build_split()
    model, *baselines = (
        fit_model(split, name, build_settings(name, {}), RunOptions(quiet=True))
        for name in ("live-hmnn", "recency", "frequency")
    )
    metrics = {typed: compute_metrics(evaluator.evaluate_model(model)) for typed, evaluator in evaluators.items()}
    for typed in (None, 0):  # a prefix of four letters leaves one match for any model
        for baseline in baselines:
            assert metrics[typed]["mrr"] > compute_metrics(evaluators[typed].evaluate_model(baseline))["mrr"]
    assert metrics[None]["calibration_error"] < 0.07  # sampling alone gives about 0.035 on this many queries
    assert metrics[4]["mrr"] > metrics[None]["mrr"]


def test_mrr_is_at_least_that_of_recency_on_a_small_corpus():
    live_metrics, recency = mj.evaluate(
        generate_corpus(posts=400, users=15, mention_rate=0.2), ["live-hmnn", "recency"], quiet=True
    )
    assert live_metrics["mrr"] >= recency["mrr"]


CHAT_POSTS = [
    make_post(0, "ann", "hello @bob", channel="dev"),
    make_post(1, "cy", "the zeppelin engine needs new gaskets", channel="dev"),
    make_post(2, "dee", "the secret zeppelin budget", channel="board", private=True),
    make_post(3, "eve", "my zeppelin diary", private=True),
    make_post(4, "bob", "lunch anyone @cy", channel="dev"),
]


def test_an_observed_post_affects_the_next_suggestion(trained_model):
    recommender = build_recommender(trained_model, CHAT_POSTS)
    recommender.observe(make_post(5, "newcomer", "how do I start", channel="help"))
    assert get_handles(recommender.recommend("like this", "ann", 1, channel="help", reply_to="p5")) == ["newcomer"]


def test_an_explanation_has_the_attended_posts_and_applicable_labels(trained_model):
    recommender = build_recommender(trained_model, CHAT_POSTS)
    plain, explained = (
        recommender.recommend("zeppelin gaskets", "ann", candidates=["cy"], explain=explain)[0]
        for explain in (False, True)
    )
    assert replace(explained, explanation=None) == plain
    assert {post.id for post in explained.explanation.posts} == {"p1", "p4"}
    assert sum(post.attention for post in explained.explanation.posts) == pytest.approx(1)
    assert {"they use the draft's words", "wrote similar posts"} & set(explained.explanation.signals)
    assert "the author has mentioned them" not in explained.explanation.signals


@pytest.mark.parametrize("model", ["live-hmnn", "au-hmnn", "u-mnn"])
@pytest.mark.parametrize(("channel", "private"), [("board", {"p2"}), ("dev", set()), (None, set()), ("new", set())])
def test_a_private_post_is_quoted_only_in_its_own_channel(model, channel, private, explainers):
    suggestions = explainers[model].recommend("secret zeppelin diary", "ann", 9, channel=channel, explain=True)
    quoted = {post.id for suggestion in suggestions for post in suggestion.explanation.posts}
    assert quoted & {"p1", "p2", "p3"} == {"p1", *private}


@pytest.fixture(scope="module")
def explainers(trained_model, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("private")
    build_recommender(trained_model, CHAT_POSTS).save(model_directory)
    corpus = make_corpus([*CHAT_POSTS, make_post(5, "fay", "the zeppelin")])  # the vocabulary needs two public uses
    recommenders = {name: mj.train(corpus, name, quiet=True, **TINY_SETTINGS) for name in ("au-hmnn", "u-mnn")}
    return recommenders | {"live-hmnn": mj.load(model_directory)}


def test_au_hmnn_explains_with_attention_on_posts_and_words(explainers):
    (suggestion,) = explainers["au-hmnn"].recommend("zeppelin", "dee", channel="board", candidates=["cy"], explain=True)
    posts = {post.author: post for post in suggestion.explanation.posts}
    assert {author: post.attention for author, post in posts.items()} == pytest.approx({"cy": 1, "dee": 1})
    assert set(posts["cy"].words) == {"the", "zeppelin"}
    assert sum(posts["cy"].words.values()) == pytest.approx(1)


def test_forgetting_a_post_equals_never_observing_it(corpus, trained_model):
    posts = list(corpus)
    row = corpus.get_query_rows()[-2]
    after_deletion, without_post = (
        build_recommender(trained_model, posts),
        build_recommender(trained_model, posts[:row] + posts[row + 1 :]),
    )
    draft = mj.Draft(strip_handles(posts[row].text), posts[row].author, posts[row].channel)
    assert after_deletion.recommend_many([draft]) != without_post.recommend_many([draft])
    after_deletion.forget(post=posts[row].id)
    assert after_deletion.recommend_many([draft], explain=True) == without_post.recommend_many([draft], explain=True)


def test_save_omits_forgotten_posts_and_users(trained_model, tmp_path):
    recommender = build_recommender(
        trained_model, [*CHAT_POSTS, make_post(5, "ann", "ask @Dee or @deedee about it", channel="dev")]
    )
    recommender.forget(user="DEE")
    recommender.forget(post="p3")
    recommender.save(tmp_path)
    history = mj.load(tmp_path).model.history
    assert history.base.raw_columns["id"].to_pylist() == ["p0", "p1", "p4", "p5"]
    assert history.get_cell(3, "text").split() == ["ask", "or", "@deedee", "about", "it"]
    assert set(history.users.ids) == {"ann", "bob", "cy", "deedee"}
    assert not {"secret", "budget", "diary", "board"} & {*history.words.names, *history.channels.names}
