"""AU-HMNN's path through the device: configs, sharding, transfers and resident memories."""

import json
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import mention_jax as mj
from mention_jax.models.au_hmnn import model as au_hmnn
from mention_jax.models.au_hmnn import scorer
from mention_jax.models.live_hmnn import model as live_hmnn
from mention_jax.ops.devices import CPU_CONFIG, GPU_CONFIG
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.store.building import build_history
from mention_jax.store.split import Split
from tests.models import reference_au_hmnn as reference
from tests.support import make_post, run_python

RECOMMEND = """
import json, sys, jax, mention_jax as mj
from tests.support import START
recommender, drafts = mj.load(sys.argv[1]), json.loads(sys.argv[2])
assert jax.local_device_count() == 4
recommender.recommend_table(drafts)
recommender.observe(mj.Post(**json.loads(sys.argv[3]), time=START))
single = {name: values[:1] for name, values in drafts.items()}
print(json.dumps([recommender.recommend_table(table, 40).to_pylist() for table in (drafts, single)]))
"""


@pytest.fixture(scope="module")
def model_directory(get_model_directory):
    return get_model_directory("au-hmnn")


@pytest.fixture(scope="module")
def handles(corpus):
    return sorted(set(corpus.posts["author"].to_pylist()))


@pytest.fixture(scope="module")
def drafts(corpus, handles):
    """Lists of 0 to 40 candidates, so that some span two segments."""
    rng, posts = np.random.default_rng(0), corpus.posts.slice(0, 90)
    candidates = [rng.permutation([*handles, "unknown"])[: index % 41].tolist() for index in range(len(posts))]
    return {"text": posts["text"].to_pylist(), "author": posts["author"].to_pylist(), "candidates": candidates[::-1]}


def assert_same_scores(actual, expected):
    assert any(row["users"] for row in expected)
    for rows in zip(actual, expected, strict=True):
        actual_scores, expected_scores = (dict(zip(row["users"], row["scores"], strict=True)) for row in rows)
        assert actual_scores == pytest.approx(expected_scores, abs=1e-4)
        assert rows[0]["scores"] == sorted(rows[0]["scores"], reverse=True)


def slice_drafts(drafts, start, end):
    return {name: values[start:end] for name, values in drafts.items()}


def test_both_configs_and_both_kernels_give_the_same_scores(model_directory, drafts, monkeypatch):
    results = []
    for config in (CPU_CONFIG, GPU_CONFIG):
        monkeypatch.setattr(au_hmnn, "get_backend_config", lambda config=config: config)
        recommender = mj.load(model_directory)
        singles = [recommender.recommend_table(slice_drafts(drafts, row, row + 1), 40) for row in range(90)]
        results += [[table.to_pylist()[0] for table in singles], recommender.recommend_table(drafts, 40).to_pylist()]
        top_three = recommender.recommend_table(drafts, 3).to_pylist()
        assert top_three == [{name: values[:3] for name, values in row.items()} for row in results[-1]]
    for result in results[1:]:
        assert_same_scores(result, results[0])


def test_live_hmnn_gives_the_same_scores_with_both_configs(get_model_directory, drafts, monkeypatch):
    trained, results = mj.load(get_model_directory("live-hmnn")).model, []
    for config in (CPU_CONFIG, GPU_CONFIG):
        monkeypatch.setattr(live_hmnn, "get_backend_config", lambda config=config: config)
        model = live_hmnn.LiveHmnn(trained.history, trained.settings, trained.weights)
        results.append(mj.Recommender(model).recommend_table(drafts, 40).to_pylist())
    assert_same_scores(*results)


def test_four_devices_give_the_same_scores_as_one(model_directory, drafts):
    added = {"id": "new", "author": "unknown", "text": drafts["text"][0]}
    arguments = (model_directory, json.dumps(drafts), json.dumps(added))
    result = run_python(RECOMMEND, *arguments, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert result.returncode == 0, result.stderr
    recommender = mj.load(model_directory)
    recommender.observe(replace(make_post(0, "unknown"), **added))
    expected = recommender.recommend_table(drafts, 40).to_pylist()
    bulk, single = json.loads(result.stdout)
    assert_same_scores(bulk + single, expected + expected[:1])


@pytest.mark.parametrize("draft_count", [1, 90])
def test_a_warm_call_transfers_only_tokens_and_indices_in_and_the_top_k_out(
    model_directory, drafts, draft_count, monkeypatch
):
    recommender, table = mj.load(model_directory), slice_drafts(drafts, 0, draft_count)
    expected = recommender.recommend_table(table)
    sent, fetched = [], []

    def record_transfers(arrays, function, *arguments, **options):
        arrays.extend(leaf for leaf in jax.tree.leaves(arguments) if arrays is fetched or isinstance(leaf, np.ndarray))
        return function(*arguments, **options)

    model_scorer = recommender.model._scorer
    monkeypatch.setattr(model_scorer, "_score_tile", partial(record_transfers, sent, model_scorer._score_tile))
    monkeypatch.setattr(jax, "device_put", partial(record_transfers, sent, jax.device_put))
    monkeypatch.setattr(jax, "device_get", partial(record_transfers, fetched, jax.device_get))
    # The guard's context manager covers one thread, and its global setting the scorer's threads too.
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        assert recommender.recommend_table(table) == expected
    finally:
        jax.config.update("jax_transfer_guard", "allow")
    assert {array.dtype for array in sent} == {np.dtype(np.int32)}
    assert not [array.shape for array in sent if array.shape[-2:] == recommender.model.post_sampler.shape]
    # A tile's few results come back without `device_get`.
    assert {array.shape[-2:] for array in fetched} == ({(2, scorer.TOP_COUNT)} if draft_count > 1 else set())


@pytest.mark.parametrize("draft_count", [1, 90])
def test_an_observed_or_forgotten_post_changes_the_next_result(model_directory, corpus, draft_count):
    recommender, (first, second, *_) = mj.load(model_directory), corpus
    new_handles = [f"new{index}" for index in range(70)]  # more than one scatter updates
    table = {"text": [first.text] * draft_count, "author": [first.author] * draft_count}
    table["candidates"] = [[new_handles[0], new_handles[-1]]] * draft_count
    before = recommender.recommend_table(table)["scores"][-1].as_py()
    recommender.observe_many(make_post(10_000 + index, name, second.text) for index, name in enumerate(new_handles))
    after = recommender.recommend_table(table)["scores"][-1].as_py()
    assert after[0] == pytest.approx(after[1], abs=1e-5)
    assert abs(after[0] - before[0]) > 1e-3
    recommender.forget(post="p10000")
    forgotten = recommender.recommend_table(table).to_pylist()[-1]
    assert dict(zip(*forgotten.values(), strict=True)) == pytest.approx(
        {"new0": before[0], "new69": after[0]}, abs=1e-5
    )


def test_a_post_observed_during_a_stream_counts_from_the_next_batch(model_directory, drafts):
    recommender = mj.load(model_directory)
    before = recommender.recommend_table(drafts, 40).to_pylist()

    def generate_tables():
        yield drafts
        recommender.observe(make_post(10_000, "unknown", drafts["text"][0]))
        yield drafts

    first, second = (batch.to_pylist() for batch in recommender.recommend_batches(generate_tables(), 40))
    assert first == before != second
    assert second == recommender.recommend_table(drafts, 40).to_pylist()


def test_the_memory_table_grows_past_its_capacity(model_directory, drafts):
    recommender = mj.load(model_directory)
    recommender.recommend("", "ann")
    recommender.observe_many(make_post(10_000 + index, f"new{index}", drafts["text"][0]) for index in range(4_100))
    first, last, unknown = recommender.recommend("", "ann", candidates=["new0", "new4099", "unknown"], k=3)
    scores = {suggestion.user: suggestion.score for suggestion in (first, last, unknown)}
    assert scores["new0"] == pytest.approx(scores["new4099"], abs=1e-5)
    assert abs(scores["new0"] - scores["unknown"]) > 1e-3


@pytest.mark.parametrize("protocol", ["live", "paper"])
def test_a_query_from_the_history_sees_only_its_own_memories(model_directory, corpus, protocol):
    """Early queries, whose authors have so few posts that the query itself would be in their memory."""
    model = mj.load(model_directory).model
    history = build_history(corpus.take(range(200)))
    model, split = model.bind_history(history), Split.from_history(history, protocol, 0)
    queries = QueryBatch.from_split(split, split.train[5:])
    rankings, weights = model.rank(queries), jax.tree.map(np.float64, model.weights)
    drafts = model.vocabulary.encode(queries.words, 32)
    for query in range(queries.size):
        context, start = queries.get_context(query), rankings.users.offsets[query]
        rows = model.post_sampler.sample_rows(np.array([context.author, rankings.users.values[start]]), context)
        author, candidate = model.post_sampler.encode_rows(rows)
        author[rows[0] == context.query_row] = 0
        expected = reference.compute_log_odds(weights, drafts[query], author, candidate, 2, "au-hmnn")
        assert rankings.scores[start] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_lower_precision_gives_nearly_the_same_scores(model_directory, drafts, precision):
    expected, actual = (
        np.concatenate(mj.load(model_directory, precision=name).recommend_table(drafts)["scores"].to_pylist())
        for name in ("float32", precision)
    )
    np.testing.assert_allclose(actual, expected, atol=0.05 * abs(expected).max())


def test_an_unknown_precision_is_rejected(model_directory):
    with pytest.raises(mj.MentionError, match="precision must be one of float32, tf32, float16; got 'bfloat16'"):
        mj.load(model_directory, precision="bfloat16")
