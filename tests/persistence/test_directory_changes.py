"""Directory changes outlive a save, a compaction, an export and another training. All names are made up."""

import shutil

import pytest

import mention_jax as mj
from mention_jax.data.directory import Profile
from mention_jax.server.export import export_posts
from tests.support import ROOT, get_handles, get_posts, make_corpus, make_post

POSTS = [make_post(0, "ann", "hello @bob"), make_post(1, "bob", "hello @ann"), make_post(2, "cy", "hello @ann")]


def get_state(recommender):
    directory = recommender.model.history.catalog.get_directory()
    members = {channel: (set(each.handles), each.is_private) for channel, each in directory.memberships.items()}
    posts = {id: (post.author, post.mentions) for id, post in get_posts(recommender).items()}
    return (
        posts,
        directory.profiles,
        members,
        directory.is_complete,
        set(get_handles(recommender.recommend("", "x", 99))),
    )


def update_and_rename(recommender):
    recommender.update_users([mj.User("ann", "Ann Lee", ["Annie"]), mj.User("cy", is_active=False)], complete=True)
    recommender.set_channel_members("payroll", ["ann", "dee"], private=True)
    recommender.observe(early_post := make_post(3, "ann", "soon renamed"))
    recommender.rename_user("ann", "lee")
    recommender.observe(late_post := make_post(4, "bob", "hello @lee"))
    return [early_post, late_post]


def swap_handles(recommender):
    recommender.update_users([mj.User("ann", "Ann Lee"), mj.User("bob", "Bob Ito")])
    recommender.set_channel_members("payroll", ["ann"])
    for handle, new_handle in (("ann", "spare"), ("bob", "ann"), ("spare", "bob")):
        recommender.rename_user(handle, new_handle)


def reuse_handle(recommender):
    recommender.rename_user("ann", "lee")
    recommender.update_users([mj.User("ann", "Ann Nowak")])
    recommender.observe(post := make_post(3, "ann", "I am new"))
    return [post]


def rename_back(recommender):
    for handle, new_handle in (("ann", "lee"), ("lee", "ann"), ("ann", "Ann")):
        recommender.rename_user(handle, new_handle)


@pytest.mark.parametrize("make_changes", [update_and_rename, swap_handles, reuse_handle, rename_back])
def test_changes_survive_a_save_and_training_on_an_export_with_old_or_new_handles(make_changes, tmp_path):
    model_directory, export_path = tmp_path / "model", tmp_path / "posts.parquet"
    recommender = mj.train(make_corpus(POSTS), "recency", model_directory, quiet=True)
    new_posts = make_changes(recommender) or []
    expected = get_state(recommender)
    recommender.save(model_directory)
    assert get_state(mj.load(model_directory)) == expected
    export_posts(model_directory, None, export_path)
    assert get_state(mj.train(mj.read_corpus(export_path), "recency", quiet=True)) == expected
    mj.train(mj.read_corpus(export_path), "recency", model_directory, overwrite=True, quiet=True)
    assert get_state(mj.load(model_directory)) == expected
    mj.train(make_corpus(POSTS + new_posts), "recency", model_directory, overwrite=True, quiet=True)
    assert get_state(mj.load(model_directory)) == expected


@pytest.mark.parametrize("handle", ["quillon", "zephyrine"])
def test_forgetting_a_user_erases_all_their_names_from_the_disk(handle, tmp_path):
    corpus = make_corpus([*POSTS, make_post(3, "quillon", "hi"), make_post(4, "bob", "ask @quillon")])
    recommender = mj.train(corpus, "recency", tmp_path, quiet=True)
    recommender.update_users([mj.User("quillon", "Xanthippe Vance", ["Wobbles"]), mj.User("bob", "Bob Ito")])
    recommender.set_channel_members("payroll", ["quillon", "bob"])
    recommender.rename_user("quillon", "zephyrine")
    recommender.save(tmp_path)
    recommender.forget(user=handle)
    recommender.save(tmp_path)
    for _ in range(2):
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).lower()
        assert [
            name for name in (b"quillon", b"zephyrine", b"xanthippe", b"wobbles", b"bob ito") if name in stored
        ] == [b"bob ito"]
        assert mj.load(tmp_path).recommend("", "ann", prefix="x") == recommender.recommend("", "ann", prefix="x") == []
        mj.train(corpus, "recency", tmp_path, overwrite=True, quiet=True)


def test_the_stored_journal_has_the_directory_that_it_had(tmp_path):
    shutil.copy(ROOT / "tests/stored/journal-2/journal.sqlite", tmp_path)
    mj.train(make_corpus(POSTS), "recency", tmp_path, quiet=True)
    assert get_state(mj.load(tmp_path))[1:3] == (
        {
            "okafor": Profile("Dee Okafor", aliases=("Adaeze",), former_handles=("dee",)),
            "deploy": Profile(is_bot=True, is_active=False),
        },
        {"board": ({"okafor", "cy"}, True)},
    )
