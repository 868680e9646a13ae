import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mention_jax.features.word_memory import Spellings
from mention_jax.runtime.arrays import Ragged
from mention_jax.store.id_map import IdMap
from mention_jax.text.columns import StringColumn
from mention_jax.text.mention_columns import MentionFinder
from mention_jax.text.mentions import (
    create_mention_finder,
    find_mention_starts,
    find_mentions,
    is_irregular_handle,
    normalize_handle,
)
from mention_jax.text.spellings import find_capitalized_tokens, split_compounds
from mention_jax.text.tokens import MAX_TOKENS, tokenize, tokenize_column


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("thanks @Bob, and .@ann_1!", ["Bob", "ann_1"]),
        ("ask @john.doe. Or @mary-jane's team", ["john.doe", "mary-jane"]),
        ("@josé and ＠иван", ["josé", "иван"]),
        ("hi @ann@example.org", ["ann@example.org"]),
        ("mail ann@example.org or see https://example.org/@bob", []),
        ("`@property` and ```\n@override\n``` @here @Everyone @", []),
        ("请问@张三你好吗", ["张三"]),
        ("请问@王小明 你好", ["王小明"]),
        ("の@bobに", ["bob"]),
        ("RT@bob art@cy", ["bob"]),
        ("@Ann Lee said, @Ann Leeds did not", ["Ann Lee", "Ann"]),
    ],
)
def test_find_mentions(text, expected):
    assert find_mentions(text, {"张三", "ann lee"}) == create_mention_finder({"张三", "ann lee"})(text) == expected
    assert create_mention_finder({"张三"})(text) == find_mentions(text, {"张三"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The #Flash driver hangs?! https://t.co/x", ["the", "flash", "driver", "hangs", "?", "http"]),
        ("闪存驱动 ok，好", ["闪存", "存驱", "驱动", "ok", "好"]),
        ("ＡＢＣ Straße नमस्ते 🎉", ["abc", "strasse", "नमस्ते", "🎉"]),
        ("hi @john.doe and @ann@example.org", ["hi", "and"]),
    ],
)
def test_tokenize_text(text, expected):
    assert tokenize(text) == expected


def test_compounds_are_split_and_adjacent_words_are_joined():
    assert split_compounds("#TREESAct mmc_init2 https://t.co/aB1 Ohio") == ["trees", "act", "mmc", "init", "2"]
    id_map, texts = (
        IdMap(["", "cleanwater", "wateract", "cleanwateract"]),
        StringColumn.from_strings(["clean water act"]),
    )
    tokens = tokenize_column(texts)
    spellings = Spellings.from_texts(id_map, texts, tokens, Ragged(tokens.offsets, id_map.find_column(tokens.strings)))
    assert spellings.expanded.values.tolist() == [0, 0, 0, 1, 2, 3]


def test_capitalized_tokens_are_found_mid_sentence_and_in_hashtags():
    assert set(find_capitalized_tokens(["Thanks, Ohio! We passed the\nWater Act for Évry #NY20 #now"]).get_row(0)) == {
        "ohio",
        "water",
        "act",
        "évry",
        "ny20",
    }


@pytest.mark.parametrize("handle", ["Ann Lee", "o'brien", "a+b"])
def test_listed_handle_is_fully_removed(handle):
    assert tokenize(f"thanks @{handle.upper()} again", [handle]) == ["thanks", "again"]


@given(st.text(), st.text(), st.sampled_from("@＠"))
def test_tokens_never_contain_handle(before, after, at_sign):
    tokens = tokenize(f"{before}{at_sign}zq9answer{after}")
    assert not any("zq9answer" in token for token in tokens)
    assert len(tokens) <= MAX_TOKENS


HANDLES = st.from_regex(r"[a-z]\w{0,8}[0-9]", fullmatch=True, alphabet="abcXYZ019_")


@given(st.lists(HANDLES, max_size=4), st.sampled_from([" ", ", ", "! ", "\n", " (", "。"]))
def test_handles_are_found_except_in_code_and_addresses(handles, separator):
    assert find_mentions("".join(f"{separator}@{handle}" for handle in handles) + separator, ()) == handles
    for template in ("`@{}`", "me@{}.org", "https://x.org/@{}"):
        assert find_mentions(" ".join(map(template.format, handles)), ()) == []


@given(st.text("@＠ab.-_ 张`:/\n"))
def test_found_handle_occurs_in_text(text):
    assert all(f"@{name}" in text.replace("＠", "@") for name in find_mentions(text, {"a b", "张张"}))


IRREGULAR_HANDLES = [
    *["Mia T.", "Leo Park 🌵", "🌵Leo", "👩‍💻", "C++", "[ops] kim", "d`Arc", "Ann™", "x²", "josé.garcía", "kim#1234"],
    *[
        "Ann (she/her)",
        "Ann @ Acme",
        "ann@home",
        "a b c d e f g h",
        "山田 太郎",
        "Roth, Ida",
        "¯\\_(ツ)_/¯",
        ".dot",
        "K.ß",
    ],
]


@pytest.mark.parametrize("handle", IRREGULAR_HANDLES)
@pytest.mark.parametrize("template", ["@{}", "ask @{} now", "(＠{}), ok", "@{}'s idea", "@{}さん", "`x` @{}. `@bob`"])
def test_known_handle_is_found_and_removed_whole(handle, template):
    text, keys = template.format(handle), {normalize_handle(handle), "ann", "leo", "c"}
    finder = MentionFinder(keys, any(map(is_irregular_handle, keys)))
    assert find_mentions(text, keys) == create_mention_finder(keys)(text) == [handle]
    assert finder.find_column(StringColumn.from_strings([text])).get_rows() == [[handle]]
    assert find_mentions(f"{text} and {text}", keys) == [handle, handle]
    assert tokenize(text, [handle]) == tokenize(template.replace("{}", "bob "))


@given(st.lists(st.sampled_from([*"@＠ .`™é\n-+ß", "ann", "tm", "Lee", "http://", "ss"]), max_size=12).map("".join))
@settings(max_examples=1_000)
def test_fast_searches_match_full_search(text):
    for keys in ({"ann", "anntm", "ann.ss"}, {"ann lee", "ann.", "+", "ann`", "anntm +", "é.é"}):
        finder = MentionFinder(keys, any(map(is_irregular_handle, keys)))
        assert create_mention_finder(keys)(text) == find_mentions(text, keys)
        assert finder.find_column(StringColumn.from_strings([text])).get_row(0) == find_mentions(text, keys)


def test_handle_is_removed_without_its_discriminator():
    assert tokenize("@Blue Jay thanks", ["Blue Jay#0042"]) == ["thanks"]
    assert find_mention_starts("hi @Blue Jay#0043 @blue jay", ["Blue Jay#0042"]) == [18]


@pytest.mark.parametrize("character", "a张")
def test_too_long_name_is_returned_whole(character):
    assert find_mentions(f"@{character * 1_001}", ()) == [character * 1_001]
