import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from threading import Event

import jax
import pytest
from absl import logging as absl_logging
from hypothesis import given
from hypothesis import strategies as st

import mention_jax as mj
from mention_jax.persistence.journal import Journal
from mention_jax.server import bodies, handlers, run
from mention_jax.server.batcher import Batcher, OverloadError
from mention_jax.server.service import READ_CAPACITY
from mention_jax.server.warm_up import warm_up_model
from mention_jax.types import ForgetRequest
from tests.server.support import LIVE_MODEL, TOKEN, encode_post, fetch_handles, observe_posts, start_test_service
from tests.support import get_handles, make_post

JSON = {"Content-Type": "application/json"}
DRAFT = {"text": "hello", "author": "ann"}
POST = encode_post(make_post(0, "ann", "hello")) | {"id": "never stored"}
BODIES = {
    "/recommend": DRAFT,
    "/recommend_many": {"drafts": [DRAFT]},
    "/observe": POST,
    "/observe_many": {"posts": [POST]},
    "/update_post": POST,
    "/forget": {"user": "ann"},
    "/update_users": {"users": [{"handle": "zed"}]},
    "/rename_user": {"handle": "zed", "new_handle": "Zed"},
    "/set_channel_members": {"channel": "dev", "members": ["zed"]},
    "/reload": {},
    "/overview": None,
    "/metrics": None,
}


def call_endpoint(client, path, **headers):
    return client.request("GET" if BODIES[path] is None else "POST", path, json=BODIES[path], headers=headers)


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    with start_test_service(tmp_path_factory.mktemp("shared")) as (client, _):
        yield client


@pytest.fixture
def server(tmp_path):
    with start_test_service(tmp_path) as pair:
        yield pair


def test_http_gives_what_python_gives(server):
    client, python = server[0], mj.load(LIVE_MODEL)
    first, second, third = python.model.history.users.names[1:4]
    new = make_post(10**6, "new", f"a flash driver for @{second}", channel="dev")
    python.observe(new)
    assert [client.post("/observe", json=encode_post(new)).json()["added"] for _ in range(2)] == [1, 0]
    filters = [
        {},
        {"prefix": second[:2]},
        {"candidates": [third, "stranger"]},
        {"exclude": ["new"], "channel": "dev", "reply_to": new.id, "time": new.time},
    ]
    drafts = [{"text": "flash driver", "author": first, **each} for each in filters]
    sent = json.loads(json.dumps(drafts, default=datetime.isoformat))
    many = client.post("/recommend_many", json={"drafts": sent, "k": 3}).json()["results"]
    for draft, body, in_bulk in zip(drafts, sent, many, strict=True):
        expected = [{"user": each.user, "score": each.score} for each in python.recommend(**draft, k=3)]
        assert (
            client.post("/recommend", json=body | {"k": 3}).json() == {"suggestions": expected} != {"suggestions": []}
        )
        assert in_bulk["suggestions"] == [each | {"score": pytest.approx(each["score"], 1e-3)} for each in expected]

    explained = client.post("/recommend", json=sent[0] | {"explain": True}).json()["suggestions"][0]["explanation"]
    for each in explained["posts"]:
        each["time"] = datetime.fromisoformat(each["time"])
    assert explained == asdict(python.recommend(**drafts[0], explain=True)[0].explanation)

    assert [client.post("/forget", json={"user": "NEW"}).json()["found"] for _ in range(2)] == [True, False]
    assert "new" not in fetch_handles(client)


def test_a_private_post_shows_only_in_its_channel(server, capfd, caplog):
    client, _ = server
    observe_posts(client, make_post(10**6, "hermit", "the secret budget", channel="boardroom", private=True))
    draft = {"text": "budget", "author": "ann", "candidates": ["hermit"], "explain": True}
    assert "secret budget" in client.post("/recommend", json=draft | {"channel": "boardroom"}).text
    client.get("/secret?boardroom")
    elsewhere = [client.post("/recommend", json=draft | {"channel": channel}).text for channel in (None, "dev")]
    listings = [client.get(path).raise_for_status().text for path in ("/overview", "/metrics", "/health")]
    assert not re.search("secret|boardroom", str([elsewhere, listings, capfd.readouterr(), caplog.text]))
    assert "hermit" not in str(listings)


def test_starting_a_server_leaves_the_logs_of_the_process_open(tmp_path):
    with (
        (tmp_path / "log").open("w") as stream,
        closing(absl_logging.PythonHandler(stream)),
        start_test_service(tmp_path),
    ):
        assert not stream.closed


def test_metrics_count_requests_and_posts(server):
    client, service = server
    observe_posts(client, make_post(10**6, "ann"))
    for body in (DRAFT, DRAFT, {}):
        client.post("/recommend", json=body)
    assert {
        'mention_jax_request_seconds_count{path="/recommend",status="200"} 2.0',
        'mention_jax_request_seconds_count{path="/recommend",status="422"} 1.0',
        f"mention_jax_posts {service.recommender.model.history.size}.0",
    } <= set(client.get("/metrics").text.splitlines())


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/recommend", b"", 400, "truncated"),
        ("/recommend", b'{"text": ', 400, "truncated"),
        ("/recommend", b'{"text": "\xff", "author": "ann"}', 400, "UTF-8"),
        ("/recommend", b'{"text": "\\ud800", "author": "ann"}', 400, "surrogate"),
        ("/recommend", b'{"text": "", "author": "ann", "k": NaN}', 400, "byte 35"),
        ("/recommend", b'{"text": "", "author": "ann", "k": 1e999}', 400, "out of range"),
        pytest.param("/recommend", b'{"k": ' + b"9" * 9_999 + b"}", 400, "out of range", id="long number"),
        pytest.param("/recommend", b"[" * 100_000, 400, "recursion depth", id="deep nesting"),
        ("/recommend", [DRAFT], 422, "the body must be an object"),
        ("/recommend", {"text": "hello"}, 422, "missing required field `author`"),
        ("/recommend", DRAFT | {"k": 0}, 422, "k must be an integer"),
        ("/recommend", DRAFT | {"k": True}, 422, "k must be an integer"),
        ("/recommend", DRAFT | {"k": 10**30}, 422, "100"),
        ("/recommend", DRAFT | {"time": "2024-01-31T09:30:00"}, 422, "time zone"),
        ("/recommend", DRAFT | {"time": "noon"}, 422, "time: "),
        ("/recommend", DRAFT | {"time": 1_700_000_000}, 422, "time: "),
        ("/recommend", DRAFT | {"text": "x" * (bodies.MAX_TEXT_LENGTH + 1)}, 422, "length <= 40000"),
        ("/recommend", DRAFT | {"candidates": "bob"}, 422, "candidates must be a list"),
        ("/recommend", DRAFT | {"candidates": [" "]}, 422, "candidates[0] must be a string that is not empty"),
        ("/recommend", DRAFT | {"exclude": ["bob"] * (bodies.MAX_HANDLES + 1)}, 422, "length <= 1000"),
        ("/recommend_many", {"drafts": [DRAFT, {"text": 1}]}, 422, "drafts[1].text"),
        ("/recommend_many", {"drafts": [DRAFT] * (bodies.MAX_DRAFTS + 1)}, 422, "length <= 256"),
        ("/recommend_many", {"drafts": [DRAFT] * 21, "explain": True}, 422, "at most 100"),
        ("/observe", POST | {"privat": True}, 422, "unknown field `privat`"),
        ("/observe", POST | {"private": "yes"}, 422, "private must be true or false"),
        ("/observe", POST | {"id": ""}, 422, "id must be a string that is not empty"),
        ("/observe", POST | {"time": "0001-01-01T00:00:00+14:00"}, 422, "1900"),
        ("/observe", POST | {"time": "9999-12-31T23:59:59-14:00"}, 422, "2200"),
        ("/observe_many", {"posts": [POST, POST | {"id": "b", "text": "@" + "x" * 1_001}]}, 422, "length <= 1000"),
        ("/observe_many", {"posts": [POST] * (bodies.MAX_POSTS + 1)}, 422, "length <= 1000"),
        ("/observe_many", {"posts": [POST | {"mentions": ["bob"] * 1_000}] * 11}, 422, "at most 10000 mentions"),
        ("/forget", {}, 422, "either post or user"),
        ("/forget", {"post": "p", "user": "ann"}, 422, "either post or user"),
        ("/forget", {"user": " "}, 422, "user must be a string that is not empty"),
    ],
)
def test_a_malformed_request_gets_its_cause(shared_client, path, body, status, cause):
    response = shared_client.post(path, content=body if isinstance(body, bytes) else json.dumps(body), headers=JSON)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_refused_list_stores_none_of_its_posts(shared_client):
    too_long = encode_post(make_post(2, "ann", "@" + "x" * 1_001))
    assert shared_client.post("/observe_many", json={"posts": [POST | {"author": "lost"}, too_long]}).status_code == 422
    assert "lost" not in fetch_handles(shared_client)


EDGE_CASE_STRINGS = st.text() | st.text('@＠ab.-_ \0`\\"́中ß', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.datetimes().map(lambda time: f"{time}+23:59"),
    lambda inner: (
        st.lists(inner | EDGE_CASE_STRINGS, max_size=3) | st.dictionaries(EDGE_CASE_STRINGS, inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.parametrize(
    ("path", "model"),
    [("/observe", bodies.PostBody), ("/recommend", bodies.RecommendRequest), ("/forget", ForgetRequest)],
)
@given(data=st.data())
def test_no_request_gets_a_server_error(shared_client, path, model, data):
    fields = st.sampled_from(list(model.__struct_fields__))
    changes = data.draw(st.dictionaries(fields, EDGE_CASE_STRINGS) | st.dictionaries(fields, VALUES, max_size=2))
    body = BODIES[path] | ({"id": repr(changes)} if path == "/observe" else {}) | changes
    assert shared_client.post(path, content=json.dumps(body), headers=JSON).status_code in (200, 400, 422)


def test_the_earliest_and_latest_times_give_probabilities(server):
    client, extremes = server[0], ("1900-01-01T00:00:00Z", "2199-12-31T23:59:59Z")
    for time in extremes:
        client.post("/observe", json=POST | {"id": time, "time": time, "text": "hello @bob"}).raise_for_status()
    for time in (*extremes, None):
        suggestions = client.post("/recommend", json=DRAFT | {"time": time, "explain": True}).json()["suggestions"]
        assert [0 <= each["score"] <= 1 for each in suggestions] == [True] * 5


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/plain"}])
def test_a_body_must_be_sent_as_json(shared_client, headers):
    assert shared_client.post("/recommend", content=json.dumps(DRAFT), headers=headers).status_code == 415


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_of_a_body_is_limited(shared_client, chunked):
    body = json.dumps(DRAFT).encode().ljust(bodies.MAX_BODY_BYTES)
    for extra, status in ((b"", 200), (b" ", 413)):
        content = iter([body, extra]) if chunked else body + extra
        assert shared_client.post("/recommend", content=content, headers=JSON).status_code == status


@pytest.mark.parametrize(
    ("remainder", "status"),
    [(b"Content-Length: 9\r\n\r\n{", b" 408 "), (b"Endless: " + b"x" * 20_000, b" 400 ")],
    ids=["body", "header"],
)
def test_a_request_that_never_ends_is_refused(shared_client, monkeypatch, remainder, status):
    monkeypatch.setattr(handlers, "BODY_TIMEOUT_SECONDS", 0.01)
    with socket.create_connection(("127.0.0.1", shared_client.base_url.port), 60) as connection:
        connection.sendall(
            b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n" + remainder
        )
        assert status in connection.recv(99)


@pytest.mark.parametrize("path", BODIES)
def test_other_web_sites_can_neither_read_nor_post(shared_client, path):
    rebound = f"rebound.example:{shared_client.base_url.port}"
    assert call_endpoint(shared_client, path, Host=rebound, Origin=f"http://{rebound}").status_code == 400
    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        assert call_endpoint(shared_client, path, Origin=origin).status_code == 403
    assert call_endpoint(shared_client, path, **{"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_a_token_guards_all_but_the_pages_and_health(tmp_path):
    with start_test_service(tmp_path, token=TOKEN) as (client, _):
        assert set(client.get("/openapi.json").json()["paths"]) == {*BODIES, "/health"}
        for path in BODIES:
            assert call_endpoint(client, path).status_code == 401
            for wrong in (f"Bearer {TOKEN}x", TOKEN, "Bearer é".encode()):
                assert call_endpoint(client, path, Authorization=wrong).status_code == 401
            assert (
                call_endpoint(client, path, Authorization=f"Bearer {TOKEN}", Host="mentions.example").status_code == 200
            )
        for disguised in ("/metrics/", "/%6detrics", "/overview%0A", "/page/%2e%2e/overview", "/page/%2e%2e/app.py"):
            assert client.get(disguised).status_code in (401, 404)
        assert {client.get(path).status_code for path in ("/", "/page/page.js", "/docs", "/health")} == {200}


def test_waiting_jobs_share_a_call_in_order_and_a_bad_one_fails_alone():
    calls = []

    def invert(indices):
        calls.append(indices)
        return [1 / index for index in indices]

    async def submit_all():
        batcher, jobs = Batcher(capacity=6, batch_cost=3), zip([1, 2, 4, 5, 0, 8, 9], "aaaabba", strict=True)
        answers = (batcher.submit(invert, index, batch_key=batch_key) for index, batch_key in jobs)
        return *await asyncio.gather(*answers, return_exceptions=True), await batcher.submit(invert, 10)

    outcomes = [type(each) if isinstance(each, Exception) else each for each in asyncio.run(submit_all())]
    assert outcomes == [1, 0.5, 0.25, 0.2, ZeroDivisionError, 0.125, OverloadError, 0.1]
    assert calls == [[1, 2, 4], [5], [0, 8], [0], [8], [10]]


def test_requests_in_one_batch_get_their_own_results(tmp_path):
    python = mj.load(LIVE_MODEL)
    requests = [
        ([mj.Draft("", author)] * size, 3 + size // 3) for size, author in enumerate(["ann", "bob", "cy", "di"])
    ]
    requests += [([mj.Draft("", author)], 4) for author in python.model.history.users.names[1:6]]

    async def ask_all(service):
        return await asyncio.gather(*(service.recommend(drafts, k, False) for drafts, k in requests))

    with start_test_service(tmp_path) as (_, service):
        for (drafts, k), results in zip(requests, asyncio.run(ask_all(service)), strict=True):
            assert list(map(get_handles, results)) == list(map(get_handles, python.recommend_many(drafts, k)))


def block_function(monkeypatch, owner, name):
    """Make a function block when it is called, and return the events that signal the call and release it."""
    called, release, original = Event(), Event(), getattr(owner, name)

    def wait_for_release(*arguments, **options):
        called.set()
        assert release.wait(60)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, wait_for_release)
    return called, release


def test_overload_is_refused_without_waiting(server, monkeypatch):
    client, service = server
    called, release = block_function(monkeypatch, service.recommender, "recommend_many")
    heavy = {"drafts": [DRAFT | {"candidates": ["bob"] * 900}] * (READ_CAPACITY // 10)}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, "/recommend_many", json=heavy)
        assert called.wait(60)
        refused, health = call_endpoint(client, "/recommend"), client.get("/health")
        release.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [each.status_code for each in (health, first.result(), call_endpoint(client, "/recommend"))] == [200] * 3


def test_suggestions_continue_while_a_forget_is_written(server, monkeypatch):
    client, _ = server
    top_user = fetch_handles(client)[0]
    called, release = block_function(monkeypatch, Journal, "append")
    with ThreadPoolExecutor() as pool:
        forgetting = pool.submit(client.post, "/forget", json={"user": top_user})
        assert called.wait(60)
        during = fetch_handles(client)
        release.set()
    assert forgetting.result().json() == {"found": True}
    assert (top_user in during, top_user in fetch_handles(client)) == (True, False)


def test_an_update_replaces_a_known_post_and_ignores_an_unknown_one(server):
    client, _ = server
    observe_posts(client, make_post(10**6, "ann", "hello @first"))
    edits = [encode_post(make_post(index, "ann", f"hello @second{index}")) for index in (10**6, 10**7)]
    assert [client.post("/update_post", json=edit).json()["found"] for edit in edits] == [True, False]
    assert [fetch_handles(client, prefix=prefix) for prefix in ("first", "second")] == [[], ["second1000000"]]


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHo"])
def test_a_connection_without_a_request_is_closed(shared_client, monkeypatch, sent):
    monkeypatch.setattr(run, "HEADER_TIMEOUT_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", shared_client.base_url.port), 60) as connection:
        connection.sendall(sent)
        assert connection.recv(99) == b""


@pytest.mark.parametrize("name", ["live-hmnn", "au-hmnn"])
def test_nothing_is_compiled_after_the_warm_up(name, caplog):
    loaded = mj.load(LIVE_MODEL.parent / name)
    history = loaded.model.history
    size, (author, other) = history.size, history.users.names[1:3]
    with jax.log_compiles():
        jax.clear_caches()
        warm_up_model(loaded.model)
        assert (history.size, "Compiling" in caplog.text) == (size, True)
        caplog.clear()
        loaded.observe(make_post(10**6, "new", f"hello @{author}"))
        for count in range(1, 20):
            loaded.recommend_many([mj.Draft("hello", author)] * count)
        loaded.forget(user=other)
        loaded.recommend("", author, k=9, explain=True)
    assert "Compiling" not in caplog.text
