"""Puts the routes behind the guard, with those that describe the server itself."""

import logging

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from uwaga.errors import UwagaError
from uwaga.server import chat, completions, replies, tasks
from uwaga.server.catalogue import Catalogue
from uwaga.server.errands import divert
from uwaga.server.guard import ASSETS, Access, Guard
from uwaga.server.metrics import Metrics
from uwaga.server.replies import Json

router, unlocked = APIRouter(), APIRouter()


class Error(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Failure(BaseModel):
    error: Error


def create_app(catalogue: Catalogue, access: Access) -> FastAPI:
    app = FastAPIOffline(
        title="uwaga",
        version="1",
        redoc_url=None,
        static_url=ASSETS,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call an outside service
        exception_handlers=dict.fromkeys((UwagaError, RequestValidationError, HTTPException), replies.handle),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # it sees bodies
    )
    app.state.catalogue, app.state.metrics = catalogue, Metrics(catalogue)
    asks_for_key = [Depends(HTTPBearer(auto_error=False))] if access.key else []  # in the docs; the guard checks it
    for each in (chat.router, completions.router, tasks.router, router):
        app.include_router(each, dependencies=asks_for_key, responses={"4XX": {"model": Failure}})
    app.include_router(unlocked)
    app.add_middleware(Guard, access, app.state.metrics.count)
    if access.origins:
        app.add_middleware(CORSMiddleware, access.origins, ["GET", "POST"], ["*"])
    logging.getLogger("uwaga").addFilter(divert)
    return app


@router.get("/v1/models")
async def models(request: Request) -> Json:
    """Every model and adapter, with its tasks."""
    return {"object": "list", "data": [await model(request, name) for name in request.app.state.catalogue.served]}


@router.get("/v1/models/{name:path}")
async def model(request: Request, name: str) -> Json:
    catalogue: Catalogue = request.app.state.catalogue
    tasks = sorted(catalogue.find(name).model.tasks)
    return {"id": name, "object": "model", "created": catalogue.created, "owned_by": "uwaga", "tasks": tasks}


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@unlocked.get("/health")
async def health() -> Json:
    """Answers once every model is loaded."""
    return {"status": "ok"}


@unlocked.get("/", include_in_schema=False)
async def front_page() -> Response:
    return RedirectResponse("docs")
