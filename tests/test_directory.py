"""The user directory, through the public API. All names and posts are made up."""

from dataclasses import replace
from datetime import timedelta

import pytest

import mention_jax as mj
from mention_jax.data.directory import Directory, Membership, Profile
from tests.support import START, TINY_SETTINGS, get_handles, get_posts, make_corpus, make_post

POSTS = [
    *(make_post(index, "ann", "the flash driver hangs @alba", channel="dev") for index in range(4)),
    make_post(4, "alba", "I fixed the flash driver @ann", channel="dev"),
    make_post(5, "al", "lunch is here", channel="random"),
    make_post(6, "bob", "lunch for @stray", channel="random"),
    *(make_post(7 + index, "cy", "the figures are late", channel="payroll", private=True) for index in range(2)),
    *(make_post(10 + index, "bob", "the weather is fine", channel="random") for index in range(20)),
]


@pytest.fixture(scope="module", params=["live-hmnn", "recency", "au-hmnn"])
def model_directory(request, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    settings = TINY_SETTINGS if request.param == "au-hmnn" else {}
    mj.train(make_corpus(POSTS), request.param, model_directory, quiet=True, **settings)
    return model_directory


@pytest.fixture
def recommender(model_directory):
    return mj.load(model_directory)


def suggest(recommender, text="", author="ann", k=99, **options):
    suggestions = recommender.recommend(text, author, k, **options)
    assert [each.score for each in suggestions] == sorted((each.score for each in suggestions), reverse=True)
    return get_handles(suggestions)


def test_a_new_colleague_is_found_and_has_a_name(recommender):
    recommender.recommend("", "ann", prefix="d")
    recommender.update_users([mj.User("dee", "Dee Okafor", aliases=["Adaeze"])])
    assert [(each.user, each.name) for each in recommender.recommend("", "ann", prefix="adae")] == [
        ("dee", "Dee Okafor")
    ]
    assert "dee" in suggest(recommender)
    assert recommender.recommend("", "ann", prefix="bob")[0].name is None


def test_a_deactivated_user_is_never_suggested_until_reactivated(recommender):
    recommender.update_users([mj.User("ALBA", is_active=False)])
    for options in ({}, {"prefix": "alba"}, {"candidates": ["alba", "bob"]}):
        assert "alba" not in suggest(recommender, **options)
    assert "alba" not in recommender.recommend_table({"author": ["ann"], "text": [""]}, 99)["users"][0].as_py()
    recommender.update_users([mj.User("alba")])
    assert "alba" in suggest(recommender)


def test_a_bot_needs_a_prefix(recommender):
    recommender.update_users([mj.User("alba", is_bot=True)])
    assert "alba" not in suggest(recommender)
    assert "alba" in suggest(recommender, prefix="a")


def test_in_a_complete_directory_other_handles_are_not_users(recommender):
    recommender.update_users([mj.User("ann"), mj.User("bob")], complete=True)
    recommender.update_users([mj.User("al")])
    recommender.observe(make_post(50, "ann", "@typo and @bob"))
    assert get_posts(recommender)["p50"].mentions == ["bob"]
    assert sorted(suggest(recommender)) == ["al", "bob"]
    assert suggest(recommender, prefix="stray") == []
    assert suggest(recommender, candidates=["unknown", "bob"]) == ["bob"]


def test_an_exact_handle_comes_first(recommender):
    assert suggest(recommender, "flash driver", prefix="AL", channel="dev") == ["al", "alba"]
    assert suggest(recommender, "flash driver", k=1, prefix="al", channel="dev") == ["al"]
    assert suggest(recommender, prefix="al", exclude=["al"]) == suggest(recommender, "@al", prefix="al") == ["alba"]


def test_members_rank_above_others_in_a_public_channel(recommender):
    recommender.set_channel_members("dev", ["ann", "bob", "newcomer"])
    handles = suggest(recommender, channel="dev")
    assert (set(handles[:2]), set(handles[2:])) == ({"bob", "newcomer"}, {"al", "alba", "stray"})
    assert "newcomer" not in suggest(recommender, channel="random")
    recommender.set_channel_members("dev", None)
    assert "newcomer" not in suggest(recommender, channel="dev")


@pytest.mark.parametrize(("channel", "private"), [("payroll", False), ("no posts yet", True)])
def test_a_private_channel_suggests_only_members_unless_the_prefix_finds_none(recommender, channel, private):
    recommender.set_channel_members(channel, ["ann", "alba"], private=private)
    assert suggest(recommender, channel=channel) == suggest(recommender, channel=channel, prefix="al") == ["alba"]
    assert suggest(recommender, channel=channel, prefix="b") == ["bob"]
    drafts = [mj.Draft("", "ann", channel), mj.Draft("", "ann", "dev"), mj.Draft("", "ann", channel, prefix="b")]
    assert list(map(len, recommender.recommend_many(drafts, 2))) == [1, 2, 1]


def test_a_member_without_a_post_or_an_entry_is_known_only_in_that_channel():
    recommender = mj.create(make_corpus(POSTS[:7]))
    recommender.set_channel_members("payroll", ["alb", "alba"], private=True)
    assert suggest(recommender, prefix="alb", channel="payroll") == ["alb", "alba"]
    assert suggest(recommender, prefix="alb", channel="dev") == ["alba"]


def test_a_rename_keeps_the_history_the_memberships_and_the_old_handle(recommender):
    recommender.set_channel_members("payroll", ["alba"])
    before = {each.user: each.score for each in recommender.recommend("hello", "ann", 99, channel="dev")}
    recommender.rename_user("alba", "ruiz")
    recommender.rename_user("alba", "ruiz")
    before["ruiz"] = before.pop("alba")
    assert {each.user: each.score for each in recommender.recommend("hello", "ann", 99, channel="dev")} == before
    assert suggest(recommender, prefix="alb") == suggest(recommender, channel="payroll") == ["ruiz"]
    assert "ruiz" not in suggest(recommender, "thanks @alba")
    recommender.observe(make_post(50, "bob", "@alba hello"))
    assert get_posts(recommender)["p50"].mentions == ["ruiz"]


def test_a_former_handle_can_go_to_a_new_user(recommender):
    recommender.rename_user("alba", "ruiz")
    recommender.update_users([mj.User("alba", "Alba Nueva")])
    recommender.forget(user="ruiz")
    assert [each.name for each in recommender.recommend("", "ann", prefix="alba")] == ["Alba Nueva"]


def test_a_rename_merges_a_handle_that_was_only_mentioned(recommender):
    recommender.rename_user("alba", "stray")
    posts = get_posts(recommender)
    assert (posts["p4"].author, posts["p0"].mentions, posts["p6"].mentions) == ("stray", ["stray"], ["stray"])
    assert sorted(suggest(recommender)) == ["al", "bob", "stray"]


def test_renaming_a_user_of_private_posts_does_not_disclose_them(recommender):
    recommender.rename_user("cy", "cyrus")
    assert suggest(recommender, prefix="cy") == []
    assert suggest(recommender, prefix="cy", channel="payroll") == ["cyrus"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each.update_users([mj.User("new"), "bob"]), "users must be a list of User"),
        (lambda each: each.update_users([mj.User("new"), mj.User(" ")]), "handle must be"),
        (lambda each: each.update_users([mj.User("new", aliases="nick")]), "aliases must be a list"),
        (lambda each: each.update_users([mj.User("new", is_active="no")]), "is_active must be true or false"),
        (lambda each: each.update_users([mj.User("new")], complete="yes"), "complete must be"),
        (lambda each: each.rename_user("nobody", "new"), "handle must be a known user"),
        (lambda each: each.rename_user("ann", "BOB"), "new_handle must not be another user's"),
        (lambda each: each.rename_user("ann", ""), "new_handle must be"),
        (lambda each: each.set_channel_members("dev", "bob"), "members must be a list"),
        (lambda each: each.set_channel_members("dev", ["new", 3]), r"members\[1\] must be a string"),
        (lambda each: each.set_channel_members(None, ["new"]), "channel must be"),
    ],
)
def test_invalid_input_names_the_field_and_changes_nothing(call, message):
    recommender = mj.create(make_corpus(POSTS[:7]))
    with pytest.raises(mj.MentionError, match=message):
        call(recommender)
    catalog = recommender.model.history.catalog
    assert (catalog.get_directory(), catalog.users.find("new")) == (Directory(), 0)


def test_evaluation_ignores_statuses_and_memberships(corpus):
    handles = sorted({post.author for post in corpus})
    profiles = {
        handle: Profile(is_active=index % 2 == 0, is_bot=index % 3 == 0) for index, handle in enumerate(handles)
    }
    memberships = {post.channel: Membership((handles[0],), True) for post in corpus}
    directories = (Directory(profiles, memberships, True), Directory(dict.fromkeys(handles, Profile())))
    with_statuses, without = (
        mj.evaluate(replace(corpus, directory=each), "recency", quiet=True) for each in directories
    )
    assert with_statuses == without


def test_reasons_state_facts_from_visible_posts_only():
    recommender = mj.create(make_corpus(POSTS))

    def get_reasons(user, text, **options):
        return set(
            recommender.recommend(text, "ann", candidates=[user], explain=True, **options)[0].explanation.reasons
        )

    assert "You mentioned them 4 times this week" in get_reasons("alba", "")
    assert "You mentioned them 4 times before" in get_reasons("alba", "", time=START + timedelta(days=99))
    assert get_reasons("al", "is lunch here") == {"Wrote about lunch here", "Posted 24 minutes ago"}
    assert "Wrote the post that you are replying to" in get_reasons("al", "", reply_to="p5")
    assert "Wrote about figures" in get_reasons("cy", "the figures", channel="payroll")
    assert get_reasons("cy", "the figures", channel="dev") == set()
