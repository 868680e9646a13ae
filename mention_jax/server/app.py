"""The routes, and the middleware in front of them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from mention_jax.errors import MentionError
from mention_jax.persistence.directory_changes import plan_members_change, plan_rename, plan_users_change
from mention_jax.server import bodies
from mention_jax.server.handlers import Endpoint, add_endpoints
from mention_jax.server.middleware import AccessMiddleware, Metrics, TimingMiddleware
from mention_jax.server.overview import Overview
from mention_jax.server.scratch import ScratchService
from mention_jax.server.service import Service
from mention_jax.types import Draft, ForgetRequest, MembersRequest, Post, RenameRequest

_PAGE_DIRECTORY = Path(__file__).parent / "page"


def create_app(service: Service, host: str, token: str | None) -> ASGIApp:
    metrics, endpoints = Metrics(service), _build_endpoints(service)
    api = FastAPIOffline(
        title="mention_jax",
        summary="Suggests whom to @mention in a draft post.",
        version=version("mention_jax"),
        redoc_url=None,
        static_url="/swagger",
        redirect_slashes=False,
        # Without `validatorUrl`, the page would call an external validator.
        swagger_ui_parameters={"validatorUrl": None, "url": "/docs/openapi.json"},
    )
    # `AccessMiddleware` checks the token. This only gives the OpenAPI page a field for it.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []

    @api.get("/metrics", response_class=PlainTextResponse, dependencies=security)
    async def get_metrics() -> Response:
        """Return metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.post("/reload", dependencies=security)
    async def reload() -> dict[str, str]:
        """Switch to the model that is now in the directory, and then respond. If it is damaged, the old one stays."""
        try:
            await service.reload()
        except MentionError as error:
            raise HTTPException(409, f"{error}; the current model stays in service") from None
        return {"model": service.recommender.model.name}

    @api.get("/health")
    async def get_health() -> dict[str, str]:
        """Respond only once the model is loaded and warm. This needs no token."""
        return {"status": "ready"}

    @api.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_PAGE_DIRECTORY / "index.html")

    @api.get("/docs/openapi.json", include_in_schema=False)
    async def get_docs_schema() -> dict[str, Any]:
        """Return the OpenAPI document with the scratch copy as the server of every endpoint that has one."""
        servers = {"servers": [{"url": "/scratch", "description": "A scratch copy. Omit /scratch for the real model."}]}
        paths = {path: item | servers if path in endpoints else item for path, item in api.openapi()["paths"].items()}
        return api.openapi() | {"paths": paths}

    api.mount("/scratch", _create_scratch_app(ScratchService(service)))
    api.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    add_endpoints(api, endpoints, dependencies=security)
    app: ASGIApp = AccessMiddleware(RequestBodyLimitMiddleware(api, bodies.MAX_BODY_BYTES), token)
    if token is None:  # against DNS rebinding: a site that resolves to this machine still sends its own name
        app = TrustedHostMiddleware(app, ["localhost", "127.0.0.1", "[::1]", host])
    return TimingMiddleware(app, metrics.requests, endpoints)


def _create_scratch_app(scratch: ScratchService) -> FastAPI:
    async def reset(body: bodies.Empty) -> bodies.Empty:
        await scratch.reset()
        return body

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    add_endpoints(app, _build_endpoints(scratch) | {"/reset": reset})
    return app


def _build_endpoints(service: Service) -> dict[str, Endpoint]:
    async def recommend_drafts(drafts: list[msgspec.Struct], k: int, explain: bool) -> list[bodies.RecommendResponse]:
        results = await service.recommend([bodies.copy_fields(draft, Draft) for draft in drafts], k, explain)
        return [
            bodies.RecommendResponse([bodies.copy_fields(each, bodies.SuggestionBody) for each in suggestions])
            for suggestions in results
        ]

    async def recommend(body: bodies.RecommendRequest) -> bodies.RecommendResponse:
        """Return users to mention in a draft, best first."""
        return (await recommend_drafts([body], body.k, body.explain))[0]

    async def recommend_many(body: bodies.RecommendManyRequest) -> bodies.RecommendManyResponse:
        """Return the result of `/recommend` for each draft, in order."""
        return bodies.RecommendManyResponse(await recommend_drafts(body.drafts, body.k, body.explain))

    async def observe(body: bodies.PostBody) -> bodies.ObserveResponse:
        """Add a post to the history. It is on disk before the response. A known id changes nothing."""
        return bodies.ObserveResponse(await service.observe([bodies.copy_fields(body, Post)]))

    async def observe_many(body: bodies.ObserveManyRequest) -> bodies.ObserveResponse:
        """Add all of the posts, or none."""
        return bodies.ObserveResponse(await service.observe([bodies.copy_fields(post, Post) for post in body.posts]))

    async def update_post(body: bodies.PostBody) -> bodies.FoundResponse:
        """Replace the post that has this id. An unknown id changes nothing, and a private post stays private."""
        return bodies.FoundResponse(await service.update_post(bodies.copy_fields(body, Post)))

    async def forget(body: ForgetRequest) -> bodies.FoundResponse:
        """Remove either a post or a user from the history."""
        return bodies.FoundResponse(await service.forget(body))

    async def update_users(body: bodies.UpdateUsersRequest) -> bodies.Empty:
        """Add users to the directory, or replace their entries. All are taken or none."""
        await service.change_directory(lambda _: plan_users_change(body.users, body.complete), len(body.users))
        return bodies.Empty()

    async def rename_user(body: RenameRequest) -> bodies.Empty:
        """Give a user another handle. Their history stays, and the old handle still identifies them."""
        await service.change_directory(lambda history: plan_rename(history, body.handle, body.new_handle))
        return bodies.Empty()

    async def set_channel_members(body: MembersRequest) -> bodies.Empty:
        """Replace the list of a channel's members."""
        await service.change_directory(lambda history: plan_members_change(history, body), len(body.members or ()))
        return bodies.Empty()

    async def get_overview() -> Overview:
        """Return the model's name, the most active authors, and the most active channels without private posts."""
        return await service.get_overview()

    posted: list[Endpoint] = [recommend, recommend_many, observe, observe_many, update_post, forget]
    posted += [update_users, rename_user, set_channel_members]
    return {f"/{endpoint.__name__}": endpoint for endpoint in posted} | {"/overview": get_overview}
