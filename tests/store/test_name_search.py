"""Prefix search. All names are made up."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mention_jax as mj
from tests.support import get_handles, make_corpus, make_post


def create_recommender(users):
    recommender = mj.train(make_corpus([make_post(0, "writer", "@zz")]), "recency", quiet=True)
    recommender.update_users(users)
    return recommender


def find_handles(recommender, prefix, **options):
    return get_handles(recommender.recommend("", "writer", 99, prefix=prefix, **options))


@pytest.mark.parametrize(
    ("name", "matching", "other"),
    [
        (
            "Éloïse Marchand",
            ["elo", "ÉLOI", "e\u0301lo", "éloïse m", "march", "ｅｌｏ", "eloise ", "@elo"],
            ["lo", "e "],
        ),
        ("Bjørn Łucki-Đorđević", ["bjorn", "BJØ", "luc", "dord", "łucki-đ", "lucki d"], ["jorn", "bjorn d"]),
        ("İpek Işık", ["ipek", "İP", "isik", "IŞIK", "ış"], ["pek"]),
        ("Jörg Weiß", ["weiss", "WEIß", "jorg"], ["eis"]),
        ("Seán O’Brien (Shay)", ["o'b", "o’b", "obr", "brien", "shay", "(sh"], ["rien", "o'c"]),
        ("Οδυσσέας Ёлкин", ["οδυσσεας", "ΟΔΥΣΣΕΑΣ", "елк"], ["δυ"]),
        ("مُحَمَّد أمين", ["محم", "امي"], ["حمد"]),
        ("곽서연", ["ㄱ", "고", "과", "곽", "곿", "곽ㅅ", "곽서", "곽성", "곽서여", "서연"], ["가", "ㅂ", "ㅏ"]),
        (unicodedata.normalize("NFD", "김의현"), ["기", "김으", "김의", "김읳", "의현"], ["김이"]),
        ("张伟明", ["张", "伟明", "zh", "zhang'wei", "zhangw", "zhang wei", "wei"], ["明伟", "hang"]),
        ("タナカ ユウジ", ["た", "たn", "たｎ", "たなか", "ﾀﾅ", "ゆうし", "タナカユ"], ["たか"]),
        ("สมชาย ใจดี", ["สม", "ชาย", "ใจดี"], ["ยส"]),
    ],
)
def test_a_prefix_matches_a_segment_in_any_spelling(name, matching, other):
    for user in (mj.User("u1", name), mj.User("u1", aliases=["x", name]), mj.User(name)):
        recommender = create_recommender([user])
        found = [prefix for prefix in matching + other if find_handles(recommender, prefix) == [user.handle]]
        assert found == matching
    for prefix in matching + other:  # as an unknown candidate
        assert bool(find_handles(create_recommender([]), prefix, candidates=[name])) == (prefix in matching)


def test_a_prefix_does_not_span_two_names_and_punctuation_is_literal():
    recommender = create_recommender([mj.User("ann", "Lee"), mj.User("_bob"), mj.User("nora.white")])
    assert [find_handles(recommender, each) for each in ("ann l", "_", "nora.w", "nora_", "whi")] == [
        [],
        ["_bob"],
        ["nora.white"],
        [],
        ["nora.white"],
    ]


WORDS = st.text("abc", min_size=1, max_size=6)


@given(st.lists(st.tuples(st.integers(0, 5), WORDS, WORDS), max_size=12), WORDS)
def test_the_index_follows_updates(updates, prefix):
    recommender, names = create_recommender([]), {}
    for number, *words in updates:
        names[f"u{number}"] = words
        recommender.update_users([mj.User(f"u{number}", " ".join(words))])
        expected = {
            each
            for each, (first, last) in names.items()
            if (first + last).startswith(prefix) or last.startswith(prefix)
        }
        assert set(find_handles(recommender, prefix)) == expected


def test_retrieval_finds_matches_beyond_its_first_chunks():
    recommender = mj.create()
    recommender.update_users(mj.User(f"user{index:05}", is_active=index >= 9_000) for index in range(9_020))
    assert len(find_handles(recommender, "u")) == len(find_handles(recommender, "")) == 20
    assert find_handles(recommender, "user0901") == [f"user0901{digit}" for digit in range(10)]
