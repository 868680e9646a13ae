"""Middleware: access control, and Prometheus metrics, whose labels come from fixed sets and hold no user's text."""

from collections.abc import Container
from dataclasses import dataclass
from hmac import compare_digest
from time import perf_counter

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mention_jax.server.handlers import build_error_response
from mention_jax.server.service import Service

_BUCKET_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
# These hold nothing from the history. Any other path is guarded, whether or not it has a route.
_PUBLIC_PATHS = ("/", "/health", "/docs", "/docs/openapi.json", "/openapi.json")
_PUBLIC_PREFIXES = ("/page/", "/swagger/")
_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
# Swagger UI is started by a script in its page, and styles some elements inline.
_DOCS_POLICY = f"{_PAGE_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


@dataclass
class AccessMiddleware:
    """Refuses a request before its body is read, and tells browsers to keep every response to this origin."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        policy = _DOCS_POLICY if scope["path"] == "/docs" else _PAGE_POLICY

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS, (b"content-security-policy", policy.encode())]
            await send(message)

        await (self._check_access(scope["path"], Headers(scope=scope)) or self.app)(scope, receive, send_with_headers)

    def _check_access(self, path: str, headers: Headers) -> Response | None:
        if path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES):
            return None
        if self.token is None:
            own_origin = f"http://{headers['host']}"
            # A browser leaves Origin out of some reads, but then says where they come from in Sec-Fetch-Site.
            if headers.get("origin", own_origin) != own_origin or headers.get("sec-fetch-site") in (
                "cross-site",
                "same-site",
            ):
                return build_error_response(403, "other web sites may not call this server")
            return None
        scheme, _, received_token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and compare_digest(received_token.encode(), self.token.encode()):
            return None
        return build_error_response(401, "send the header Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "mention_jax_request_seconds",
            "Time to respond.",
            ["path", "status"],
            registry=registry,
            buckets=_BUCKET_SECONDS,
        )
        posts = Gauge("mention_jax_posts", "Posts in the history.", registry=registry)
        posts.set_function(lambda: service.recommender.model.history.size)
        load = Gauge("mention_jax_queued_units", "Cost of unfinished jobs.", ["queue"], registry=registry)
        load.labels("suggesting").set_function(lambda: service.read_queue.load)
        load.labels("changing").set_function(lambda: service.write_queue.load)


@dataclass
class TimingMiddleware:
    app: ASGIApp
    requests: Histogram
    paths: Container[str]  # any other is counted as "other"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, path = perf_counter(), scope["path"] if scope["path"] in self.paths else "other"

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.requests.labels(path, message["status"]).observe(perf_counter() - start)
            await send(message)

        await self.app(scope, receive, send_and_count)
