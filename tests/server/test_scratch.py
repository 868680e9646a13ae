"""The scratch copy, over HTTP."""

import pytest

import mention_jax as mj
from mention_jax.server import scratch
from tests.server.support import TOKEN, create_client, encode_post, fetch_handles, observe_posts, start_test_service
from tests.support import get_posts, make_corpus, make_post

DRAFT = {"text": "quasar", "author": "ann", "explain": True}


@pytest.fixture
def server(tmp_path):
    """Yield clients for the real model and for its scratch copy, and the service."""
    with (
        start_test_service(tmp_path) as (client, service),
        create_client(client.base_url.join("/scratch")) as scratch_client,
    ):
        yield client, scratch_client, service


def test_changes_reach_only_the_copy_until_it_is_reset(server, tmp_path):
    client, scratch_client, service = server
    posts, handles = get_posts(service.recommender), fetch_handles(client)
    journal = {path: path.read_bytes() for path in tmp_path.glob("journal*")}
    assert fetch_handles(scratch_client) == handles
    observe_posts(scratch_client, make_post(10**6, "ann", "hello @newcomer"))
    edited = next(post for post in posts.values() if post.author != handles[0])
    for path, body in (("/update_post", encode_post(edited) | {"text": "edited"}), ("/forget", {"user": handles[0]})):
        assert scratch_client.post(path, json=body).json() == {"found": True}
    assert set(fetch_handles(scratch_client)) == {"newcomer", *handles[1:]}
    assert (get_posts(service.recommender), fetch_handles(client)) == (posts, handles)
    assert {path: path.read_bytes() for path in tmp_path.glob("journal*")} == journal
    scratch_client.post("/reset", json={}).raise_for_status()
    assert fetch_handles(scratch_client) == handles


def test_the_copy_has_nothing_private(server):
    client, scratch_client, _ = server
    secret = make_post(10**6, "hermit", "quasar secret", channel="boardroom", private=True)
    observe_posts(client, secret, make_post(10**6 + 1, "later", "public"))
    draft = DRAFT | {"channel": "boardroom", "prefix": "herm"}
    assert "quasar secret" in client.post("/recommend", json=draft).text
    assert scratch_client.post("/recommend", json=draft).json() == {"suggestions": []}
    assert scratch_client.post("/forget", json={"user": "hermit"}).json() == {"found": False}
    assert fetch_handles(scratch_client, prefix="later") == ["later"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/forget", {"post": "p1000000"}),
        ("/forget", {"user": "pal"}),
        ("/update_post", encode_post(make_post(10**6, "zed", "quasar"))),
        ("/observe", encode_post(make_post(10**6, "zed", "quasar", private=True))),
    ],
)
def test_what_the_real_model_removes_leaves_the_copy(server, path, body):
    client, scratch_client, _ = server
    observe_posts(client, make_post(10**6, "zed", "quasar for @pal", mentions=[]))
    draft = DRAFT | {"candidates": ["zed"]}
    assert "@pal" in scratch_client.post("/recommend", json=draft).text
    client.post(path, json=body).raise_for_status()
    assert "@pal" not in scratch_client.post("/recommend", json=draft).raise_for_status().text


def test_a_new_real_post_does_not_discard_the_copy(server):
    client, scratch_client, _ = server
    observe_posts(scratch_client, make_post(10**6, "newcomer"))
    observe_posts(client, make_post(10**6 + 1, "other"))
    assert fetch_handles(scratch_client, prefix="newc") == ["newcomer"]


def test_the_copy_and_its_changes_are_bounded(server, monkeypatch):
    client, scratch_client, _ = server
    monkeypatch.setattr(scratch, "MAX_COPIED_POSTS", 2)
    monkeypatch.setattr(scratch, "MAX_CHANGE_CHARACTERS", 3_000)
    observe_posts(client, *(make_post(10**6 + index, f"user{index}") for index in range(3)))
    assert scratch_client.get("/overview").json()["authors"] == ["user1", "user2"]
    bodies = [encode_post(make_post(index, "ann", "x" * 1_000)) | {"id": f"new{index}"} for index in range(3)]
    responses = [scratch_client.post("/observe", json=body) for body in bodies]
    assert [response.status_code for response in responses] == [200, 200, 422]
    assert "at most 3,000 characters" in responses[-1].text
    scratch_client.post("/reset", json={})
    assert scratch_client.post("/observe", json=bodies[-1]).json() == {"added": 1}


def test_a_model_without_public_posts_has_an_empty_copy(tmp_path):
    corpus = make_corpus([make_post(0, "ann", "hello @bob", private=True)])
    mj.train(corpus, "recency", tmp_path / "model", quiet=True)
    with start_test_service(tmp_path, tmp_path / "model") as (client, _):
        assert client.post("/scratch/recommend", json={"text": "", "author": "ann"}).json() == {"suggestions": []}
        assert client.get("/overview").json()["newest_post_time"] is None


def test_the_copy_needs_the_token(tmp_path):
    with start_test_service(tmp_path, token=TOKEN) as (client, _):
        for path, body in (("/scratch/recommend", DRAFT), ("/scratch/reset", {})):
            assert client.post(path, json=body).status_code == 401
            assert client.post(path, json=body, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get("/docs/openapi.json").status_code == 200
