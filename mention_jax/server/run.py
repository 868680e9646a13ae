"""Loads a model, warms it up, and serves it until the process is stopped."""

import asyncio
import gc
import logging
import sys
import webbrowser
from pathlib import Path
from socket import socket
from threading import Thread
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from mention_jax.persistence.manifest import JOURNAL_NAME
from mention_jax.server.address import format_host, start_listening
from mention_jax.server.app import create_app
from mention_jax.server.overview import SYNTHETIC_NOTE, is_synthetic
from mention_jax.server.service import open_service
from mention_jax.server.signals import handle_hangup
from mention_jax.server.warm_up import warm_up_model
from mention_jax.training.progress import describe_devices

MAX_CONNECTIONS = 1_000
HEADER_TIMEOUT_SECONDS = 10


def run_server(
    model_directory: Path,
    journal_file: Path | None,
    listener: socket,
    token: str | None,
    open_page: bool,
    precision: str,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s: %(message)s")
    with open_service(model_directory, journal_file, precision) as service:
        handle_hangup(lambda: setattr(service.replica, "is_reload_requested", True))
        journal_file = journal_file or model_directory / JOURNAL_NAME
        print(f"{describe_devices()}\nJournal: {journal_file}\nWarming up {service.recommender}", file=sys.stderr)
        if is_synthetic(service.recommender.model.history):
            print(SYNTHETIC_NOTE, file=sys.stderr)
        warm_up_model(service.recommender.model)
        # Most live objects stay alive, and scanning them again would pause requests.
        gc.collect()
        gc.freeze()
        server = uvicorn.Server(build_config(create_app(service, format_host(listener), token)))
        start_listening(listener)
        url = f"http://{format_host(listener)}:{listener.getsockname()[1]}"
        print(f"Ready at {url}", flush=True)
        if open_page:  # on a thread, since a browser in the terminal would not return
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])


def build_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=_HeaderTimeoutProtocol,  # the faster parser puts no limit on the size of headers
        ws="none",
        lifespan="off",
        log_config=None,  # uvicorn's own would close every log handler in the process, and absl's closes its stream
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=30,
    )


class _HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection whose request head does not arrive in time. uvicorn times only the wait after a response."""

    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update_timer()

    def _update_timer(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._header_timer = self._header_timer or self.loop.call_later(
                HEADER_TIMEOUT_SECONDS, self.transport.close
            )
        elif self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
