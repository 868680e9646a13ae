from dataclasses import replace

import jax
import pytest

import mention_jax as mj
from tests.support import generate_corpus, make_post


@pytest.fixture
def compilations():
    events = []

    def record_event(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):  # emitted even on a persistent cache hit
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.mark.parametrize("model", ["live-hmnn", "au-hmnn", "u-mnn", "cmpmf", "pmpr", "car", "a-uuttm"])
def test_nothing_is_compiled_after_the_first_suggestion(model, get_model_directory, compilations):
    corpus = generate_corpus(posts=900, users=250, seed=1)  # more users than any model retrieves
    recommender = mj.load(get_model_directory(model))
    recommender.observe_many(replace(post, id=f"added{post.id}") for post in corpus)
    jax.clear_caches()
    compilations.clear()
    texts = corpus.posts["text"].to_pylist()
    handles = sorted(set(corpus.posts["author"].to_pylist())) + [f"new{index}" for index in range(300)]
    recommender.recommend(texts[0], handles[0])
    assert compilations
    compilations.clear()
    for index, count in enumerate([1, 2, 9, 10, 19, 50, 130, 300]):
        text = " ".join(texts[: count - 1])
        recommender.observe(make_post(index, handles[count], text, [handles[0]], channel=f"c{index}"))
        assert recommender.recommend(text, handles[0], k=count)
        assert recommender.recommend(text, handles[0], candidates=handles[1 : count + 1])
    assert not compilations


@pytest.mark.parametrize("model", ["live-hmnn", "au-hmnn", "cmpmf"])
def test_nothing_is_compiled_after_the_first_batch(model, corpus, get_model_directory, compilations):
    recommender = mj.load(get_model_directory(model))
    jax.clear_caches()
    compilations.clear()
    drafts = corpus.posts.select(["text", "author"])
    recommender.recommend_table(drafts.slice(0, 2))
    assert compilations
    compilations.clear()
    for count in (1, 3, 17, 100, 700):
        recommender.observe(make_post(count, f"new{count}", drafts["text"][count].as_py()))
        assert len(recommender.recommend_table(drafts.slice(0, count), k=count)) == count
    assert not compilations
