"""The review page's server. It answers only this machine's browser, and only with the token."""

import logging
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from shortlist.errors import JobStopped, ShortlistError
from shortlist.jobs.review import ReviewJob
from shortlist.teaching.background import BackgroundPlanner
from shortlist.web import review_views as views
from shortlist.web.server import address, listen, new_token, private_app, uvicorn_server

logger = logging.getLogger("shortlist")

_STATIC = {"review.css": "text/css", "review.js": "text/javascript", "search.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RowAnswer(BaseModel):
    row: int
    labels: dict[str, list[str]] | None  # None: skip
    alike: list[int] = []
    replaces: int | None = None  # the row's decision, as this tab last saw it


class Undo(BaseModel):
    number: int


class ReviewPage:
    """Open `url` in a browser while `serve` runs."""

    def __init__(self, job: ReviewJob, listener: socket.socket | None = None) -> None:
        self.job, self.review, self._listener = job, job.review, listener or listen()
        self._token, self._planner = new_token(), BackgroundPlanner(job.review.planner)
        self.url = f"{address(self._listener)}/?token={self._token}"
        self._changed, self._learning, self._failure = threading.Event(), False, ""
        self._server = uvicorn_server(self._app())

    def serve(self) -> None:
        """Until Finish, `stop`, Ctrl-C or SIGTERM. The model learns meanwhile."""
        with self._listener, self._learning_meanwhile(), suppress(KeyboardInterrupt):
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    @contextmanager
    def _learning_meanwhile(self) -> Iterator[None]:
        def keep_learning() -> None:
            while self._changed.wait() and not self._server.should_exit:
                self._changed.clear()
                if self.review.due:
                    self._learn()

        thread = threading.Thread(target=keep_learning, daemon=True)
        thread.start()
        self._changed.set()
        try:
            yield
        finally:
            self.stop()
            self._changed.set()
            self._planner.close()
            thread.join()

    def _learn(self) -> None:
        self._learning = True
        try:
            self.review.learn(planner=self._planner)
            self._failure = ""
            self._changed.set()  # More answers may have come meanwhile.
        except ShortlistError as error:  # The person can go on with the rows that are planned.
            if not self._server.should_exit:
                self._failure = str(error)
                logger.warning("The model cannot learn: %s", error)
        finally:
            self._learning = False

    def _status(self) -> dict[str, Any]:
        return views.status(self.review) | {"learning": self._learning, "failure": self._failure}

    def _showing(self, row: int | None = None, **more: Any) -> JSONResponse:
        """That row, or else the next."""
        with self.review.lock:
            card = self.review.next(wait=False) if row is None else self.review.card(row)
            shown = {"card": card and views.card(self.job, card), "status": self._status()}
        self._changed.set()
        return JSONResponse(shown | more)

    def _app(self) -> FastAPI:
        app = private_app(openapi_url=None)
        app.middleware("http")(self._guard)
        app.include_router(self._api(), prefix="/api")
        for kind, code in ((ShortlistError, 400), (JobStopped, 507), (OSError, 507)):
            app.add_exception_handler(
                kind, lambda _, error, code=code: JSONResponse({"error": str(error)}, code)
            )

        @app.get("/")
        async def page() -> Response:
            html = Template(_static("review.html")).substitute(token=self._token)
            return Response(html, media_type="text/html")

        @app.get("/{name}")
        async def static(name: str) -> Response:
            kind = _STATIC.get(name)
            return Response(_static(name), media_type=kind) if kind else Response(status_code=404)

        return app

    async def _guard(
        self, request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """Another site's page can make a browser call this port, even under that site's name."""
        port, host = self._listener.getsockname()[1], request.headers.get("host")
        own = [f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")]
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = bearer or request.query_params.get("token", "")
        if host not in own or request.headers.get("origin") not in (None, f"http://{host}"):
            response = Response(status_code=403)
        elif not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            response = Response(status_code=401)
        else:
            response = await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def _api(self) -> APIRouter:
        # Answers stay on the event loop, so that each tab's check and its answer are one step.
        api, review = APIRouter(), self.review

        @api.get("/tasks")
        async def tasks() -> Response:
            name = Path(self.job.table.name).name
            return JSONResponse({"file": name, "tasks": views.tasks(review.model)})

        @api.get("/next")
        async def next_row() -> Response:
            return self._showing()

        @api.get("/rows/{row}")
        async def one_row(row: int) -> Response:
            return self._showing(row)

        @api.get("/status")
        async def status() -> Response:
            return JSONResponse(self._status())

        @api.get("/history")
        async def history(query: str = "") -> Response:
            return JSONResponse({"history": views.history(review, query=query)})

        @api.post("/answer")
        async def answer(given: RowAnswer) -> Response:
            earlier = review.decision(given.row)
            if earlier and earlier.labels is not None and earlier.number != given.replaces:
                return self._showing(given.row)  # Another tab was first.
            if given.labels is None:
                return self._showing(number=review.skip(given.row).number)
            return self._showing(number=review.answer(given.row, given.labels, given.alike).number)

        @api.post("/undo")
        async def undo(given: Undo) -> Response:
            undone = review.undo(given.number)
            return self._showing(review.queue.row(undone.texts[0]) if undone else None)

        @api.post("/save")
        def save() -> Response:
            self.job.save()
            return JSONResponse({"output": self.job.output})

        @api.post("/finish")
        def finish() -> Response:
            saved = save()
            self.stop()
            return saved

        return api


def _static(name: str) -> str:
    return (files("shortlist.web") / "static" / name).read_text(encoding="utf-8")
