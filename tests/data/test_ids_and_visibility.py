"""Content ids, and the private flag of posts and profiles."""

import pytest

import mention_jax as mj
from mention_jax.data.assembly import ReadStatistics, assemble_corpus
from mention_jax.data.content_ids import compute_content_ids
from mention_jax.data.directory import Directory, Profile
from mention_jax.data.spec import Spec

HEADER = "author,time,text,channel\n"
ROW = "@Ann,2024-01-01,mail bob@example.org 你好,dev\n"
ROW_ID = "abde57c40b5c8d0d7737f3b7"  # saved models hold such ids


def read_csv_files(directory, *contents, **options):
    paths = [directory / f"{index}.csv" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content, encoding="utf-8")
    return mj.read_corpus(paths, **options)


def test_content_id_is_independent_of_row_index_and_spelling(tmp_path):
    other_row = "bob,2023-01-01,hi,\n"
    assert [post.id for post in read_csv_files(tmp_path, HEADER + ROW)] == [ROW_ID]
    assert list(read_csv_files(tmp_path, HEADER + other_row + ROW.replace("@Ann", "ANN")))[1].id == ROW_ID


@pytest.mark.parametrize(("old", "new"), [("Ann", "Ana"), ("01-01", "01-02"), ("mail", "ask"), ("dev", "")])
def test_content_id_depends_on_each_field(tmp_path, old, new):
    assert not next(iter(read_csv_files(tmp_path, HEADER + ROW.replace(old, new)))).id.startswith(ROW_ID)


def test_exact_duplicates_are_numbered_across_files(tmp_path):
    corpus = read_csv_files(tmp_path, HEADER + ROW * 2, f"id,{HEADER}7,{ROW}", HEADER + ROW)
    expected = [ROW_ID, f"{ROW_ID}-2", f"{ROW_ID}-3"]
    assert corpus.posts["id"].to_pylist() == [*expected[:2], "7", expected[2]]
    assert compute_content_ids(corpus.posts.take([0, 1, 3])).to_pylist() == expected


def test_twitter_table_gets_content_ids(tmp_path):
    posts = read_csv_files(
        tmp_path, HEADER + ROW * 2, HEADER + "cy,2024-02-01,hi @ann,\n", format="twitter-table"
    ).posts
    assert len(posts) == 3
    assert posts["id"].to_pylist() == compute_content_ids(posts).to_pylist()


@pytest.mark.parametrize("order", [1, -1])
def test_post_is_private_if_any_copy_is(tmp_path, order):
    rows = "".join(["1,ann,2024-01-01,hi,,no\n", "1,ann,2024-01-01,hi,dm,yes\n"][::order])
    corpus = read_csv_files(tmp_path, "id,author,time,text,channel,private\n" + rows)
    assert [(post.private, post.channel) for post in corpus] == [(True, "dm")]
    rows = "".join(["ann,2024-01-01,hi,no\n", "ann,2024-01-01,hi,yes\n"][::order]) + "bob,2024-01-02,hi,no\n"
    assert [post.private for post in read_csv_files(tmp_path, "author,time,text,private\n" + rows)] == [
        True,
        True,
        False,
    ]


def test_shared_marks_all_posts_public(tmp_path):
    assert not any(
        post.private
        for post in read_csv_files(tmp_path, "author,time,text,private\nann,2024-01-01,hi,yes", shared=True)
    )
    (tmp_path / "spec.toml").write_text("[corpus]\npath = '0.csv'\nshared = true")
    assert not any(post.private for post in mj.read_corpus(tmp_path / "spec.toml"))


def test_export_profile_is_private_if_user_occurs_only_in_private_posts(tmp_path):
    content = "author,time,text,private\nann,2024-01-01,@bob @cy,yes\ndee,2024-01-02,@CY,no\n"
    (tmp_path / "users.tsv").write_text("handle\nann\n")
    corpus = read_csv_files(tmp_path, content, users=tmp_path / "users.tsv")
    assert not corpus.profiles["ann"].is_private
    profiles = dict.fromkeys(("Ann", "bob", "cy", "dee", "eve"), Profile())
    for spec, expected in ((Spec(), ["Ann", "bob"]), (Spec(shared=True), [])):
        marked = assemble_corpus([corpus.posts], "export", ReadStatistics(), spec, Directory(profiles)).profiles
        assert [handle for handle, profile in marked.items() if profile.is_private] == expected
