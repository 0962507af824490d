"""The server's routes."""

from concurrent.futures import Executor
from importlib.metadata import version
from pathlib import Path

from fastapi import Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from jinja2 import Environment, FileSystemLoader
from starlette.types import ASGIApp

from arca.evaluate.prediction.drawing import PALETTE
from arca.evaluate.prediction.grounder import Grounder
from arca.evaluate.serving.answers import Answers
from arca.evaluate.serving.lingering import LingeringClose
from arca.evaluate.serving.queue import Queue
from arca.evaluate.serving.schema import REFUSALS, Grounding, Health, Refusal, request_body


def make_app(grounder: Grounder, pool: Executor, health: Health, allowed_hosts: list[str]) -> ASGIApp:
    """Make the app. The workers of `pool` do all that takes time, so that the event loop is always free to refuse."""
    answers, queue = Answers(grounder, health.limits), Queue(pool, health.limits)
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    html = templates.get_template("page.html").render(health=health, palette=PALETTE)
    # FastAPI's own /docs loads its script from a third party, and is blank without the internet.
    app = FastAPIOffline(
        title="arca", summary="Find what phrases refer to in a photo.", version=version("arca-rec"), redoc_url=None
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)

    @app.post(
        "/predict",
        response_model=list[Grounding],
        responses={status: {"model": Refusal, "description": cause} for status, cause in REFUSALS.items()},
        openapi_extra={"requestBody": request_body(health.limits)},
        operation_id="predict",
    )
    async def predict(request: Request) -> Response:
        """Find each phrase in the photo. The answer is that of `arca predict --json`, in the order of the phrases."""
        return await queue.process(request, answers.predict)

    @app.get("/health", operation_id="health", summary="Health")
    async def tell_health() -> Health:
        """Tell what is being served, within which limits, and how busy the server is."""
        return health.model_copy(update={"queue": queue.length})

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html)

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        return await queue.process(request, answers.preview)

    return LingeringClose(app)
