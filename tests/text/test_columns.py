"""Vectorized column functions match their scalar references."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mention_jax.retrieval.filters import DraftColumns
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.retrieval.rankings import select_top_k
from mention_jax.runtime.arrays import Ragged
from mention_jax.store.building import build_history
from mention_jax.store.compaction import copy_history
from mention_jax.store.id_map import IdMap
from mention_jax.text.columns import StringColumn, StringLists
from mention_jax.text.mentions import find_mentions, normalize_handle
from mention_jax.text.redaction import redact_text
from mention_jax.text.tokens import preprocess_texts, tokenize_column
from mention_jax.types import Draft
from tests.support import add_post, make_corpus, make_post
from tests.text import reference_tokenizer as reference

FRAGMENTS = [
    *"aZ9_ \n\t\0.-'?:/`#@＠éİßǰ\u0301\u0308\u200d\ufe0f\xa0\u3000…ﬁ㍿™🎉张三ーｶﾞก\u1100\u1161",
    *["http", "https://", "://", "```", "RT", "a" * 39, "闪存驱动", "ann", "Ann Lee", "o'brien", "example.org"],
    *["@ann", "@Ann Lee", "@o'brien", "@张三", "me@example.org", "password=abcdefgh", "-----BEGIN PRIVATE KEY-----"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=25).map("".join)
HANDLES = ["ann", "o'brien", "张三", "Ann Lee"]


def tokenize_rows(texts, mentions):
    return tokenize_column(preprocess_texts(StringColumn.from_strings(texts), StringLists.from_lists(mentions)))


@settings(max_examples=500)
@given(st.lists(st.tuples(TEXTS, st.lists(st.sampled_from(HANDLES), max_size=2)), min_size=1, max_size=5))
def test_tokens_match_reference(rows):
    assert tokenize_rows(*zip(*rows, strict=True)).get_rows() == [reference.tokenize(*row) for row in rows]


def test_tokens_match_reference_for_all_code_points_and_length_limits():
    codes = [*range(0xD800), *range(0xE000, 0x20100), *range(0xE0000, 0xE0200), 0x10FFFF]
    texts = ["e".join(map(chr, codes[start : start + 50])) for start in range(0, len(codes), 50)]
    texts += [
        "a " * 300,
        "闪存" * 200,
        "é" * 41,
        "a" * 80,
        " " * 7_998 + "abcd",
        "\u3000" * 7_998 + "a@bcd",
        "ﷺ" * 9_000,
    ]
    assert tokenize_rows(texts, [()] * len(texts)).get_rows() == list(map(reference.tokenize, texts))


HISTORIES = [build_history(make_corpus([make_post(0, "zed", "ann", handles)])) for handles in (HANDLES[:-1], HANDLES)]


@settings(max_examples=300)
@given(st.lists(TEXTS, min_size=1, max_size=5), st.sampled_from(HISTORIES))
def test_batch_mentions_and_redaction_match_scalar_functions(texts, history):
    queries = QueryBatch.from_drafts(history, DraftColumns.from_drafts([Draft(text, "zed") for text in texts]), 1)
    for index, text in enumerate(texts):
        mentions = find_mentions(text, history.users.ids)
        assert queries.mentioned.get_row(index).tolist() == [user for user in history.users.find_all(mentions) if user]
        assert queries.tokens.get_row(index) == reference.tokenize(redact_text(text), mentions)


def test_new_handle_with_space_invalidates_mention_cache():
    history, texts = copy_history(HISTORIES[0]), StringColumn.from_strings(["@Ann Lee"])
    assert history.get_mention_finder().find_column(texts).get_rows() == [["Ann"]]
    add_post(history, make_post(1, "Ann Lee"))
    assert history.get_mention_finder().find_column(texts).get_rows() == [["Ann Lee"]]


@given(
    st.lists(st.lists(st.text("aA\0é@", max_size=18), max_size=20), max_size=4),
    st.sampled_from([str, normalize_handle]),
)
def test_column_lookup_matches_scalar_lookup_as_id_map_grows(batches, key):
    id_map, names = IdMap(key=key), [name for batch in batches for name in batch]
    for batch in batches:
        for name in batch:
            id_map.add(name)
        assert id_map.find_column(StringColumn.from_strings(names)).tolist() == list(map(id_map.find, names))


@given(st.lists(st.lists(st.integers(-3, 3), max_size=70), max_size=4), st.integers(1, 80))
def test_top_k_equals_prefix_of_stable_sort(lists, k):
    candidates = Ragged.from_rows([np.arange(len(scores), dtype=np.int32) for scores in lists])
    rankings = select_top_k(candidates, np.array([score for scores in lists for score in scores], np.float64), k)
    for index, scores in enumerate(lists):
        assert rankings.users.get_row(index).tolist() == np.argsort(np.negative(scores), kind="stable")[:k].tolist()
