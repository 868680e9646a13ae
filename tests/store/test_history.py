from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mention_jax.features.vocabulary import Vocabulary
from mention_jax.models.au_hmnn.memories import UserPostSampler
from mention_jax.models.au_hmnn.training_tiles import TileSampler
from mention_jax.models.registry import build_settings
from mention_jax.retrieval.candidates import generate_candidates
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.store.building import build_history
from mention_jax.store.compaction import compact_history
from mention_jax.store.context import PUBLIC_CONTEXT
from mention_jax.store.split import Split
from tests.support import add_post, make_corpus, make_post

HANDLES = st.sampled_from(["ann", "bob", "cy", "dee"])
CONTENTS = st.tuples(HANDLES, st.text("ab ", max_size=8), st.lists(HANDLES, max_size=3), st.sampled_from([None, "x"]))


def get_index_contents(history):
    """Every list of the index and every memory, by names instead of numbers."""
    users, channels, words = (id_map.names for id_map in (history.users, history.channels, history.words))
    names_by_kind = [users, users, users, channels, words, ["posts"], ["queries"]]
    memories = UserPostSampler(history, Vocabulary.from_frequent_words(history, 0, 1), (2, 4), seed=0)
    lists = [
        {name: history.get_rows(np.int64(kind), key, PUBLIC_CONTEXT) for key, name in enumerate(names)}
        for kind, names in enumerate(names_by_kind)
    ]
    sampled = memories.sample_rows(np.arange(len(users)))
    lists.append({name: rows[rows >= 0] for name, rows in zip(users, sampled, strict=True)})
    return [{name: [history.get_cell(row, "id") for row in rows] for name, rows in each.items()} for each in lists]


@given(st.lists(CONTENTS, min_size=1, max_size=25), st.randoms())
def test_posts_in_any_order_and_twice_give_the_same_history(rows, random):
    posts = [make_post(index, *row[:3], channel=row[3]) for index, row in enumerate(rows)]
    shuffled = random.sample(posts, len(posts))
    history = build_history(make_corpus(shuffled[:1]))
    for each in shuffled + shuffled[:3]:
        add_post(history, each)
    assert get_index_contents(history) == get_index_contents(build_history(make_corpus(posts)))
    assert compact_history(history).base.raw_columns["id"].to_pylist() == [each.id for each in posts]


def build_query_inputs(history, row):
    queries = QueryBatch.from_rows(history, np.array([row]))
    candidates = generate_candidates(history, queries, 100).values
    memories = UserPostSampler(history, Vocabulary.from_frequent_words(history, 1_000, 500), (5, 32), seed=0)
    words = memories.encode_rows(memories.sample_rows(candidates, queries.get_context(0)))
    return queries.contexts, queries.words, candidates, words


def test_later_posts_change_no_earlier_query(corpus):
    posts = list(corpus)
    changed = [
        replace(each, author=f"new{each.id}", text="other words", mentions=[each.author]) for each in posts[1_200:]
    ]
    histories = [build_history(make_corpus(each)) for each in (posts, posts[:1_200] + changed)]
    rows = [row for row in corpus.get_query_rows() if 1_100 < row < 1_200]
    assert len(rows) > 10
    for row in rows:
        np.testing.assert_equal(*(build_query_inputs(history, row) for history in histories))


def test_retrieval_finds_strangers_by_words_channel_and_reply():
    crowd = [make_post(index, f"user{index}", "hello there", channel="lobby") for index in range(10, 200)]
    posts = [
        make_post(0, "expert", "zeppelin engines", channel="lobby"),
        make_post(1, "parent", "anyone around", channel="lobby"),
        make_post(2, "neighbour", "good morning", channel="hangar"),
        make_post(3, "ann", "hello @friend", channel="lobby"),
        *crowd,
        make_post(200, "ann", "my zeppelin is broken @late", channel="hangar", reply_to="p1"),
    ]
    history = build_history(make_corpus(posts))
    found = generate_candidates(
        history, QueryBatch.from_rows(history, np.array([history.size - 1]))._replace(k=1), 4
    ).values
    assert {history.users.names[user] for user in found} == {"expert", "parent", "neighbour", "friend"}


def test_memories_prefer_posts_that_are_not_queries():
    posts = [make_post(index, "ann", "some words", ["bob"] if index > 1 else []) for index in range(30)]
    history = build_history(make_corpus(posts))
    rows = UserPostSampler(history, Vocabulary.from_frequent_words(history, 30, 9), (5, 4), seed=0).sample_rows(
        np.array([1])
    )[0]
    assert (set(rows[:2]), len(set(rows))) == ({0, 1}, 5)


@pytest.mark.parametrize("protocol", ["live", "paper"])
def test_a_training_query_never_meets_itself(protocol):
    posts = [make_post(index, f"user{index % 3}", f"word{index} word{index}", ["bob"]) for index in range(18)]
    split = Split.from_history(build_history(make_corpus(posts)), protocol, seed=0)
    vocabulary = Vocabulary.from_frequent_words(split.history, split.visible_row_count, 99)
    epoch = TileSampler(split, vocabulary, build_settings("au-hmnn", {"batch_size": 2})).build_epoch(0)
    for step in range(epoch.steps):
        tiles = epoch.build_batch(step, np.arange(epoch.entry_count)).shards
        for drafts, author in zip(tiles.drafts, tiles.memories[:, 0], strict=True):
            assert author.any()
            assert set(drafts.flat) & set(author.flat) == {0}


def test_a_uniform_epoch_holds_each_query_once_and_a_host_can_build_any_part_of_a_batch(corpus):
    split = Split.from_history(build_history(corpus), "live", seed=0)
    vocabulary = Vocabulary.from_frequent_words(split.history, split.visible_row_count, 999)
    epoch = TileSampler(split, vocabulary, build_settings("au-hmnn", {"batch_size": 64, "half_life": 0})).build_epoch(0)
    batches = [epoch.build_batch(step, np.arange(epoch.entry_count)) for step in range(epoch.steps)]
    drafts = np.concatenate([batch.shards.drafts[batch.shards.labels.any(2)] for batch in batches])
    assert sorted(drafts.tolist()) == sorted(
        vocabulary.encode(split.history.columns.words.take(split.train), 32).tolist()
    )
    assert sum(batch.examples for batch in batches) == len(split.train)
    np.testing.assert_equal(
        tuple(epoch.build_batch(0, np.array([2, 3])).shards), [each[2:4] for each in batches[0].shards]
    )


def test_holding_out_fewer_queries_trains_on_the_rest_and_still_hides_the_held_ones(corpus):
    split = Split.from_history(build_history(corpus), "live", seed=0)
    limited = split.limit_validation(5)
    assert (limited.validation.tolist(), limited.visible_row_count) == (
        split.validation[-5:].tolist(),
        split.validation[-5],
    )
    assert limited.train.tolist() == [*split.train, *split.validation[:-5]]
