"""Synthetic communities with teams, and the specs without them."""

from collections import Counter
from hashlib import sha256

import msgspec
import pytest

import mention_jax as mj
from mention_jax.data.spec import get_bundled_spec_path
from mention_jax.data.synthetic import generate_posts, read_spec
from mention_jax.data.synthetic.names import generate_names
from mention_jax.text.mentions import find_mentions

SPEC = "[synthetic]\nposts = 200\nusers = 7\n"
TEAM = '[[synthetic.teams]]\nname = "garden"\nsubjects = ["the {hose}"]\nproblems = ["leaks"]\nfixes = ["taped it"]\n'


@pytest.fixture(scope="module")
def community():
    return mj.read_corpus()


def test_posts_are_short_sentences_that_contain_their_mentions(community):
    posts = list(community)
    assert {post.author for post in posts} == set(community.profiles)
    assert all(len(post.text) < 200 and not post.text[0].islower() and post.text[-1] in ".?" for post in posts)
    assert all(find_mentions(post.text, community.profiles) == list(post.mentions) for post in posts)


def test_most_mentions_in_a_channel_go_to_its_team(community):
    teams = [team.name for team in read_spec(get_bundled_spec_path("community")).teams]
    team_by_handle = {handle: teams[index % len(teams)] for index, handle in enumerate(community.profiles)}
    counts = Counter(
        (post.channel, team_by_handle[user] == post.channel) for post in community for user in post.mentions
    )
    assert all(counts[team, True] > 3 * counts[team, False] > 0 for team in teams)


def test_handles_are_unique_and_ascii_for_any_user_count():
    names = generate_names(2_000)
    assert len(names) == 2_000
    assert all(handle.isascii() for handle in names)
    assert names["ines.moreno"] == names["ines.moreno1"] == "Inés Moreno"


def test_a_spec_can_define_its_own_teams(tmp_path):
    (tmp_path / "a.toml").write_text(SPEC + TEAM)
    corpus = mj.read_corpus(tmp_path / "a.toml")
    assert (corpus.source, len(corpus), len(corpus.profiles)) == ("a (synthetic)", 200, 7)
    assert all(post.channel == "garden" and "the {hose}" in post.text.lower() for post in corpus)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{SPEC}topics = 3\n{TEAM}", "topics cannot be set together with teams"),
        (SPEC + TEAM.replace('["leaks"]', "[]"), r"length >= 1 - at `\$.teams\[0\].problems`"),
    ],
)
def test_invalid_teams_are_refused(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(mj.MentionError, match=cause):
        mj.read_corpus(tmp_path / "a.toml")


@pytest.mark.parametrize(("name", "expected"), [("au_hmnn_size", "c441b35b96c1"), ("cmpmf_size", "16100e67a62e")])
def test_a_spec_without_teams_gives_the_posts_of_earlier_releases(name, expected):
    posts = generate_posts(msgspec.structs.replace(read_spec(get_bundled_spec_path(name)), posts=500))
    assert sha256(repr(posts.drop_columns("time").to_pydict()).encode()).hexdigest()[:12] == expected
