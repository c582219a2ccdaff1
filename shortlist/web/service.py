"""A model behind an HTTP service."""

import logging
import os
import time
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from shortlist import __version__
from shortlist.errors import JobStopped, ShortlistError
from shortlist.options import ServiceLimits
from shortlist.pipeline.live import LiveRun, QueueFull, Rows
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.result import Result, file_fields
from shortlist.scorers.base import Progress, no_progress
from shortlist.web import server
from shortlist.web.metrics import ServiceMetrics
from shortlist.web.schema import TextReader, classify_operation

if TYPE_CHECKING:
    from shortlist.classifier import ShortlistClassifier

logger = logging.getLogger("shortlist")


def serve(
    model: "ShortlistClassifier | Pipeline",
    host: str = server.LOOPBACK,
    port: int = 8080,
    *,
    token: str | None = None,
    say: Callable[[str], None] = lambda message: print(message, flush=True),
    **options: Any,
) -> None:
    """Serve until Ctrl-C or SIGTERM. `options` are those of `create_app`.

    The token is `token`, or SHORTLIST_TOKEN, or a new one, which goes to `say` with the address.
    """
    # A taken port shows before weighing is paid for. It then stays shut until the model is ready.
    server.listen(host, port).close()
    given = token or os.environ.get("SHORTLIST_TOKEN", "").strip()
    token = given or server.new_token()
    app = create_app(model, token, **options)
    listener = server.listen(host, port)
    if not given:
        say(f"Token: {token}")
    say(f"Serving on {server.address(listener)}")
    server.run(app, listener)


def create_app(
    model: "ShortlistClassifier | Pipeline",
    token: str,
    *,
    details: bool = False,
    evidence: bool = False,
    progress: Progress = no_progress,
    **limits: Any,
) -> FastAPI:
    """Weigh the LLM and certify the bound, and give the ASGI app. `limits`: see `ServiceLimits`."""
    if not (token and token.isascii() and token.isprintable() and token == token.strip()):
        raise ShortlistError("The token must be printable ASCII, since it goes into a header.")
    pipeline = model if isinstance(model, Pipeline) else model.pipeline()
    fields, checked = file_fields(details, evidence), ServiceLimits(**limits)

    def build_rows(result: Result) -> Rows:
        return result.records(fields, prefixed=True)

    with ExitStack() as stack:
        run = stack.enter_context(LiveRun(pipeline, build_rows, checked, progress))
        run.prepare()
        # This opens the encoder and whatever else the first request would wait for.
        build_rows(pipeline.replace(llm=None, max_error=None).run(["warm up"]))
        closing = stack.pop_all()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing:
            yield

    app = server.private_app(
        title="Shortlist", version=__version__, lifespan=lifespan, max_body_size=checked.max_bytes
    )
    guard, metrics = [server.requires_token(token)], ServiceMetrics(run)
    reader = TextReader(pipeline.model.text_columns, checked.max_texts)

    @app.post(
        "/v1/classify", dependencies=guard, **classify_operation(pipeline, fields, checked, reader)
    )
    async def classify(request: Request) -> Response:
        """A row for each text, in order, as `shortlist classify` writes it."""
        start, status = time.perf_counter(), 200
        try:
            texts = reader.read(await request.body())
            return JSONResponse({"rows": await run.rows(texts) if texts else []})
        except Exception as error:
            refusal = _refusal(error)
            status = refusal.status_code
            raise refusal from None
        finally:
            metrics.latency.labels(status).observe(time.perf_counter() - start)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready. It stays ready while the LLM is down."""
        return {"status": "ready"}

    refused: dict[Any, Any] = {401: {"description": "The token is missing or wrong."}}

    @app.get("/metrics", dependencies=guard, response_class=PlainTextResponse, responses=refused)
    def prometheus_metrics() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _refusal(error: Exception) -> StarletteHTTPException:
    match error:
        case StarletteHTTPException():
            return error
        case QueueFull():
            return HTTPException(429, str(error), {"Retry-After": "1"})
        case ClientDisconnect():
            return HTTPException(422, "The body broke off.")
        case ShortlistError():
            return HTTPException(422, str(error))
        case JobStopped():
            return HTTPException(503, str(error))
    # Without its message, which may quote a text.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s, at:\n%s", type(error).__name__, frames)
    return HTTPException(500)
