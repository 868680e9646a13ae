"""Adds endpoints to a FastAPI app, with msgspec bodies and an HTTP status for each kind of failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, get_type_hints

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from mention_jax.errors import MentionError
from mention_jax.persistence.journal import JournalError
from mention_jax.server.batcher import OverloadError
from mention_jax.server.bodies import EXAMPLES, ErrorResponse, decode_time
from mention_jax.validation import validate

Endpoint = Callable[..., Awaitable[Any]]
BODY_TIMEOUT_SECONDS = 10
_JSON = "application/json"
_MAX_DETAIL_LENGTH = 300


def build_error_response(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": cause[:_MAX_DETAIL_LENGTH]}, status, headers)


def add_endpoints(app: FastAPI, endpoints: Mapping[str, Endpoint], **route_options: Any) -> None:
    """Add a POST route for each endpoint that has a `body` parameter, and a GET route for the others.

    This builds the OpenAPI document, so it must follow all other routes.
    """
    components: dict[str, Any] = {}

    def describe_content(body_type: type) -> dict[str, Any]:
        (schema,), definitions = msgspec.json.schema_components(
            [body_type],
            schema_hook=lambda _: {"type": "string", "format": "date-time"},
            ref_template="#/components/schemas/{name}",
        )
        components.update(definitions)
        return {"content": {_JSON: {"schema": schema, "example": EXAMPLES.get(body_type)}}}

    for path, endpoint in endpoints.items():
        types = get_type_hints(endpoint)
        responses = {200: describe_content(types["return"]), "4XX": describe_content(ErrorResponse)}
        request = {"requestBody": describe_content(types["body"]) | {"required": True}} if "body" in types else None
        app.add_api_route(
            path,
            _build_handler(endpoint, types.get("body")),
            methods=["POST" if request else "GET"],
            name=path[1:],
            description=endpoint.__doc__,
            responses=responses,  # type: ignore[arg-type]
            openapi_extra=request,
            **route_options,
        )
    app.openapi().setdefault("components", {})["schemas"] = components


def _build_handler(endpoint: Endpoint, body_type: type | None) -> Callable[[Request], Awaitable[Response]]:
    async def handle_request(request: Request) -> Response:
        try:
            result = await (
                endpoint(validate(await _read_json(request), body_type, decode_time)) if body_type else endpoint()
            )
        except OverloadError:
            return build_error_response(429, "the queue is full; try again shortly", {"Retry-After": "1"})
        except JournalError as error:
            logging.getLogger(__name__).error("%s", error)
            return build_error_response(503, "the change could not be stored; the server's log has the cause")
        except MentionError as error:
            return build_error_response(422, str(error))
        return Response(msgspec.json.encode(result), media_type=_JSON)

    return handle_request


async def _read_json(request: Request) -> Any:
    # No other site can make a browser send this type without the server's consent.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        raise HTTPException(415, f"send the header Content-Type: {_JSON}")
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            return msgspec.json.decode(await request.body())
    except (TimeoutError, ClientDisconnect):
        cause = f"the body did not arrive in {BODY_TIMEOUT_SECONDS} s"
        raise HTTPException(408, cause, {"Connection": "close"}) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None
