"""The contract that every model must satisfy."""

from dataclasses import asdict, replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import mention_jax as mj
from mention_jax.models.registry import MODELS
from tests.support import START, TINY_SETTINGS, get_handles, make_corpus, make_post

TEXT = "bilo zofo rufo"


@pytest.fixture(scope="module", params=MODELS)
def model_directory(request, get_model_directory):
    return get_model_directory(request.param)


@pytest.fixture
def recommender(model_directory):
    return mj.load(model_directory)


@pytest.fixture(scope="module")
def drafts(corpus):
    posts = list(corpus)[-12:]
    handles = sorted({post.author for post in corpus})[:11]
    retrieved = [mj.Draft(post.text, post.author, post.channel, post.reply_to) for post in posts]
    return retrieved + [mj.Draft(post.text, posts[0].author, candidates=handles) for post in posts]


@pytest.fixture
def author(drafts):
    return drafts[0].author


def assert_close(actual, expected):
    for first, second in zip(actual, expected, strict=True):
        assert {suggestion.user: suggestion.score for suggestion in first} == pytest.approx(
            {suggestion.user: suggestion.score for suggestion in second}, abs=1e-4
        )


@pytest.mark.parametrize(
    "text", [TEXT, "", "entirely unknown words", "闪存驱动", "long " * 50_000], ids=lambda text: text[:9]
)
@pytest.mark.parametrize("is_known", [True, False])
def test_any_draft_gets_k_distinct_users_best_first(recommender, author, text, is_known):
    suggestions = recommender.recommend(
        text, author if is_known else "stranger", k=7, channel="nowhere", reply_to="nothing"
    )
    scores = [suggestion.score for suggestion in suggestions]
    assert len(set(get_handles(suggestions)) - {author if is_known else "stranger"}) == 7
    assert np.isfinite(scores).all()
    assert scores == sorted(scores, reverse=True)


def test_a_large_k_returns_all_users_except_the_author(recommender, corpus, author):
    all_handles = {handle for post in corpus for handle in (post.author, *post.mentions)} | {"Quiet_One"}
    assert sorted(get_handles(recommender.recommend(TEXT, author.upper(), k=999))) == sorted(all_handles - {author})


def test_candidates_exclude_and_prefix_filter_the_suggestions(recommender, author):
    first, second, third = get_handles(recommender.recommend(TEXT, author, k=3))
    assert first not in get_handles(recommender.recommend(TEXT, author, k=99, exclude=[first.upper()]))
    assert first not in get_handles(recommender.recommend(f"{TEXT} @{first}", author, k=99))
    candidates = [third, "newcomer", f"@{third.upper()}", author, second, "another"]
    assert sorted(get_handles(recommender.recommend(TEXT, author, candidates=candidates, exclude=[second]))) == sorted(
        [third, "newcomer", "another"]
    )
    assert get_handles(recommender.recommend(TEXT, author, candidates=candidates, prefix="NEW")) == ["newcomer"]
    assert recommender.recommend(TEXT, author, candidates=[]) == []
    assert recommender.recommend(TEXT, author, prefix="no such") == []


@pytest.mark.parametrize("prefix", ["quiet_", "@Qui", "ZOË", "van d", "dijk"])
def test_a_prefix_finds_any_known_user(recommender, author, prefix):
    assert get_handles(recommender.recommend(TEXT, author, prefix=prefix)) == ["Quiet_One"]


def test_batching_and_order_change_no_score(recommender, drafts):
    unbatched = [recommender.recommend_many([draft], k=20)[0] for draft in drafts]
    assert_close(recommender.recommend_many(drafts, k=20), unbatched)
    reversed_drafts = [replace(draft, candidates=draft.candidates and draft.candidates[::-1]) for draft in drafts[::-1]]
    assert_close(recommender.recommend_many(reversed_drafts, k=20), unbatched[::-1])
    assert recommender.recommend_many([]) == []


def test_a_table_gives_the_same_suggestions_as_its_drafts(recommender, drafts, author):
    drafts = [
        *drafts,
        mj.Draft(TEXT, author, prefix="qui", time=START),
        mj.Draft(f"{TEXT} @Stranger", "nobody", candidates=["STRANGER", "New", "Nobody", author, "new"]),
        mj.Draft(TEXT, author, candidates=["NEW", "other"], exclude=["Other"]),
        mj.Draft(TEXT, author, candidates=[]),
    ]
    rows = recommender.recommend_table(pa.Table.from_pylist(list(map(asdict, drafts))), k=20).to_pylist()
    assert_close(
        [list(map(mj.Suggestion, row["users"], row["scores"])) for row in rows],
        recommender.recommend_many(drafts, k=20),
    )
    assert [set(row["users"]) for row in rows[-4:]] == [{"Quiet_One"}, {"New", author}, {"NEW"}, set()]


def test_observed_posts_take_effect_immediately_and_are_saved(recommender, corpus, drafts, author, tmp_path):
    recommender.recommend_many(drafts)
    recommender.recommend(TEXT, author, prefix="new")
    last_time = list(corpus)[-1].time
    recommender.observe(
        mj.Post("n1", "Newcomer", last_time + timedelta(minutes=1), f"hello @{author}", channel="fresh")
    )
    recommender.observe(mj.Post("n2", author, last_time + timedelta(minutes=2), "welcome @newcomer", reply_to="n1"))
    for index, post in enumerate(list(corpus)[100:160]):
        recommender.observe(replace(post, id=f"late{index}", time=last_time - timedelta(hours=index)))
    assert "Newcomer" in get_handles(recommender.recommend(TEXT, author, k=99))
    assert get_handles(recommender.recommend(TEXT, author, prefix="new")) == ["Newcomer"]
    recommender.save(tmp_path)
    assert_close(mj.load(tmp_path).recommend_many(drafts, k=20), recommender.recommend_many(drafts, k=20))


def test_a_repeated_id_changes_nothing(recommender, corpus, drafts):
    before = recommender.recommend_many(drafts)
    for post in list(corpus)[-30:]:
        recommender.observe(replace(post, mentions=["intruder"]))
    assert recommender.recommend_many(drafts) == before


def test_a_forgotten_user_is_never_suggested(recommender, drafts, author, tmp_path):
    (top_user,) = get_handles(recommender.recommend(TEXT, author, k=1))
    for handle in (top_user, "quiet_one", "never known"):
        recommender.forget(user=handle)
    recommender.save(tmp_path)
    for instance in (recommender, mj.load(tmp_path)):
        assert not {top_user, "Quiet_One", ""} & set(get_handles(instance.recommend(TEXT, author, k=99)))
        assert instance.recommend(TEXT, author, prefix="dijk") == []
    recommender.observe(make_post(0, author, f"welcome back @{top_user}"))
    assert top_user in get_handles(recommender.recommend(TEXT, author, k=99))


def test_a_single_post_history_and_an_empty_history(recommender, tmp_path):
    single_post_recommender = mj.train(
        make_corpus([make_post(0, "ann", "@bob")]), recommender.model.name, quiet=True, **TINY_SETTINGS
    )
    assert get_handles(single_post_recommender.recommend("hello", "ann")) == ["bob"]
    single_post_recommender.forget(post="p0")
    single_post_recommender.save(tmp_path)
    assert mj.load(tmp_path).recommend("hello", "ann") == []
    single_post_recommender.observe(make_post(1, "cy", "hello"))
    assert get_handles(single_post_recommender.recommend("hello", "ann")) == ["cy"]
