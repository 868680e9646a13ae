"""A real server on a thread, on a free loopback port."""

from contextlib import contextmanager
from dataclasses import asdict
from threading import Thread

import httpx
import uvicorn

from mention_jax.server.address import bind_socket, start_listening
from mention_jax.server.app import create_app
from mention_jax.server.run import build_config
from mention_jax.server.service import open_service
from tests.support import ROOT

LIVE_MODEL = ROOT / "tests/stored/format-1/live-hmnn"
PAGE_DIRECTORY = ROOT / "mention_jax/server/page"
TOKEN = "a-token-for-the-tests"


@contextmanager
def start_test_server(app):
    with bind_socket("127.0.0.1", 0, None) as listener:
        start_listening(listener)
        server, url = uvicorn.Server(build_config(app)), f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with create_client(url) as client:
                client.get("/health")
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def start_test_service(temporary_directory, directory=LIVE_MODEL, token=None):
    """Yield a client and the service behind it."""
    with (
        open_service(directory, temporary_directory / "journal.sqlite") as service,
        start_test_server(create_app(service, "127.0.0.1", token)) as client,
    ):
        yield client, service


def create_client(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def encode_post(post):
    return asdict(post) | {"time": post.time.isoformat()}


def observe_posts(client, *posts):
    return client.post("/observe_many", json={"posts": list(map(encode_post, posts))}).raise_for_status().json()


def fetch_handles(client, **draft):
    response = client.post("/recommend", json={"text": "", "author": "ann", "k": 100} | draft)
    return [each["user"] for each in response.raise_for_status().json()["suggestions"]]
