"""One server process, from an empty directory: the walk in docs/serving.md, reloads under load, and kill -9."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import mention_jax as mj
from tests.cli.test_serve import start_server_process
from tests.server.support import create_client, fetch_handles, observe_posts
from tests.support import ROOT, get_handles, get_posts, make_corpus, make_post

STEP_PATTERN = re.compile(r"^post (\w+) '([^']*)'(?:\n# suggests (.*))?$", re.MULTILINE)


def run_documented_walk(client):
    steps = STEP_PATTERN.findall((ROOT / "docs/serving.md").read_text())
    assert {path for path, _, _ in steps} == {
        "recommend", "observe", "update_post", "forget", "update_users", "rename_user", "set_channel_members",
    }  # fmt: skip
    for path, body, expected in steps:
        response = client.post(f"/{path}", json=json.loads(body)).raise_for_status().json()
        if path == "recommend":
            suggested = ", ".join(f"{each['user']} ({each['name']})" for each in response["suggestions"])
            assert (suggested or "nobody") == expected, body


def reload_under_load(client):
    """Return the ids of the posts that 32 clients observed during ten reloads."""
    is_stopped, indices = Event(), count(1_000)

    def send_requests(_):
        post_ids = []
        with create_client(client.base_url) as own_client:
            while not is_stopped.wait(0.2):
                observe_posts(own_client, post := make_post(next(indices), "ann", "hello @ines"))
                post_ids.append(post.id)
                assert fetch_handles(own_client)
        return post_ids

    with ThreadPoolExecutor(32) as pool:
        results = pool.map(send_requests, range(32))
        try:
            for _ in range(10):
                assert client.post("/reload").raise_for_status().json() == {"model": "live-hmnn"}
            time.sleep(0.3)
        finally:
            is_stopped.set()
        return {post_id for post_ids in results for post_id in post_ids}


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_walk_then_reloads_then_kill_9(tmp_path):
    with start_server_process(tmp_path, "--create") as (process, client):
        run_documented_walk(client)
        response = client.post("/rename_user", json={"handle": "ann", "new_handle": "ines"})
        assert (response.status_code, response.json()["detail"][:10]) == (422, "new_handle")
        post_ids, expected_handles = reload_under_load(client), fetch_handles(client)
        assert len(post_ids) >= 32
        assert f"mention_jax_posts {len(get_posts(mj.load(tmp_path))):.1f}" in client.get("/metrics").text

        (weights_path,) = tmp_path.glob("state-*/weights.npz")
        weights_path.rename(tmp_path / "intact.npz")
        response = client.post("/reload")
        assert (response.status_code, "is damaged" in response.json()["detail"]) == (409, True)
        process.send_signal(signal.SIGHUP)
        assert any("the current model stays in service" in line for line in iter(process.stderr.readline, ""))
        assert fetch_handles(client) == expected_handles

        mj.train(make_corpus([make_post(0, "ann", "hi @ines")]), "recency", tmp_path, overwrite=True, quiet=True)
        wait_until(lambda: client.get("/overview").json()["model"] == "recency")
        client.post("/update_users", json={"users": [{"handle": "zoe", "name": "Zoë Adeyemi"}]}).raise_for_status()
        process.send_signal(signal.SIGKILL)
    recommender = mj.load(tmp_path)
    assert post_ids <= get_posts(recommender).keys()
    assert set(get_handles(recommender.recommend("", "ann", 99))) == {*expected_handles, "zoe"}
