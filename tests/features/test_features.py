import numpy as np
import pytest

from mention_jax.features import phrases, word_memory
from mention_jax.features.schema import AFFINITIES, CANDIDATE_FEATURES
from mention_jax.features.user_embeddings import UserEmbeddings, _build_view_matrices, write_affinities
from mention_jax.models.live_hmnn.lists import CandidateLists, Inputs
from mention_jax.retrieval.filters import Filters
from mention_jax.retrieval.query_batch import QueryBatch
from mention_jax.runtime.arrays import Ragged
from mention_jax.store.building import build_history
from mention_jax.store.context import NO_CUTOFF, QueryContext
from tests.support import add_post, make_corpus, make_post


def build_inputs(history, row, handles, snapshot_row_counts=(0,)):
    filters = Filters.from_candidates(Ragged.from_rows([history.users.find_all(handles)]), True)
    queries = QueryBatch.from_rows(history, np.array([row]))._replace(filters=filters)
    lists = CandidateLists.from_queries(history, UserEmbeddings.from_history(history, snapshot_row_counts), queries)
    return Inputs(*(array[0] for array in lists.select_inputs(lists.requested_positions[None])))


def compute_affinities(embeddings, visible_row_count, author, users):
    affinities = np.zeros((len(users), AFFINITIES.columns["embedding_cosines"].size), np.float32)
    write_affinities(embeddings, QueryContext(author, 0, 0.0, visible_row_count=visible_row_count), users, affinities)
    return affinities


def test_phrase_features_distinguish_a_shared_phrase_from_shared_words():
    texts = {"bob": "clean water act passes today", "cy": "act today passes water clean"}
    posts = [make_post(index, author, text) for index, (author, text) in enumerate(texts.items())]
    history = build_history(make_corpus([*posts, make_post(2, "ann", "our clean water act")]))
    bob, cy = build_inputs(history, 2, texts).features[:, CANDIDATE_FEATURES.columns["phrases"][phrases.WROTE, 0]]
    assert bob[phrases.MAX_UNIGRAM] == cy[phrases.MAX_UNIGRAM] > 0
    assert min(bob[phrases.MAX_PHRASE], bob[phrases.MAX_BIGRAM]) > 0 == cy[phrases.MAX_PHRASE] == cy[phrases.MAX_BIGRAM]


def test_word_memory_counts_each_rare_word_for_its_authors_and_mentioned_users():
    posts = [
        make_post(0, "bob", "zeppelin"),
        make_post(1, "bob", "zeppelin zeppelin gasket"),
        make_post(2, "ann", "zeppelin", ["bob", "cy", "dee", "eve"]),
        make_post(3, "ann", "a Gasket for the zeppelin"),
        make_post(4, "cy", "zeppelin, too late to count"),
    ]
    history = build_history(make_corpus(posts))
    inputs = build_inputs(history, 3, ["bob", "cy", "ann", "nobody"])
    counts = np.expm1(inputs.word_counts / word_memory.CODES_PER_UNIT) / 3
    columns = [word_memory.WROTE, word_memory.MENTIONED]
    gasket, zeppelin = [[1, 0], [0, 0], [0, 0], [0, 0]], [[2, 0.5], [0, 0.5], [0, 0], [0, 0]]
    np.testing.assert_allclose(counts[..., columns].swapaxes(0, 1)[:2], [gasket, zeppelin], rtol=0.03)
    assert inputs.word_features[:3, [word_memory.IS_FILLED, word_memory.IS_CAPITALIZED]].tolist() == [
        [1, 1],
        [1, 0],
        [0, 0],
    ]


@pytest.mark.parametrize(("earlier_text", "draft"), [("#WaterAct", "the Water Act"), ("water", "#WaterAct")])
def test_word_memory_matches_spelling_variants(earlier_text, draft):
    history = build_history(make_corpus([make_post(0, "bob", earlier_text, ["ann"]), make_post(1, "ann", draft)]))
    inputs = build_inputs(history, 1, ["bob"])
    assert inputs.word_counts[0, 0, word_memory.WROTE] > 0
    assert inputs.word_features[0, word_memory.IS_VARIANT] == 1


@pytest.fixture(scope="module")
def two_team_posts():
    """Return posts with a mention between every pair within a team, except a0 and a1."""
    pairs = [(f"{team}{i}", f"{team}{j}") for team in "ab" for i in range(6) for j in range(i) if i > 1 or team == "b"]
    pairs = [*pairs * 3, ("a5", "b5")]
    return [make_post(index, author, f"hello {author[0]}team", [user]) for index, (author, user) in enumerate(pairs)]


def test_embeddings_align_non_adjacent_teammates_and_are_zero_for_new_users(two_team_posts):
    history = build_history(make_corpus(two_team_posts))
    embeddings = UserEmbeddings.from_history(history, (history.size,))
    add_post(history, make_post(999, "newcomer"))
    users = history.users.find_all(["a1", "b1", "newcomer"])
    teammate, outsider, newcomer = compute_affinities(embeddings, NO_CUTOFF, history.users.find("a0"), users).reshape(
        3, 2, -1
    )
    assert (teammate[0, 0], outsider[0, 0]) == pytest.approx((1, -1), abs=0.01)
    assert not newcomer.any()
    word_affinities = compute_affinities(
        embeddings, NO_CUTOFF, history.users.find("a2"), history.users.find_all(["a3", "b3"])
    )
    assert word_affinities.reshape(2, 2, -1)[:, 1, 0] == pytest.approx([1, -1], abs=0.01)  # the word view


def test_peer_features_weight_a_teammate_above_an_outsider(two_team_posts):
    mention_posts = [
        make_post(900, "a3", "zeppelin", ["ours"]),
        make_post(901, "b3", "zeppelin", ["theirs"]),
        make_post(902, "a2", "zeppelin"),
    ]
    history = build_history(make_corpus(two_team_posts + mention_posts))
    inputs = build_inputs(history, history.size - 1, ["ours", "theirs"], (len(two_team_posts),))
    teammate_features, outsider_features = inputs.features[:, CANDIDATE_FEATURES.columns["peers"][0]]
    assert (teammate_features > outsider_features).all() and outsider_features.all()


def test_a_post_with_too_many_mentions_adds_no_comention_edges():
    history = build_history(make_corpus([make_post(0, "ann", "hello", [f"u{index}" for index in range(500)])]))
    _, (adjacency, _) = _build_view_matrices(history.columns, np.arange(1))
    assert adjacency.count_nonzero() == 2 * 500 + 501


def test_affinities_use_only_snapshots_of_visible_rows(two_team_posts):
    full_history, early_history = (build_history(make_corpus(posts)) for posts in (two_team_posts, two_team_posts[:25]))
    users, embeddings = np.arange(1, 13, dtype=np.int32), UserEmbeddings.from_history(full_history, (25, 60))
    assert not compute_affinities(embeddings, 24, 1, users).any()
    np.testing.assert_array_equal(
        compute_affinities(embeddings, 59, 1, users),
        compute_affinities(UserEmbeddings.from_history(early_history, (25,)), 25, 1, users),
    )
