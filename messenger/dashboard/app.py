"""The ASGI application: who may come in, and the page's API."""

import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from ..errors import ConfigError, MessengerError
from ..facade import Messenger
from ..forks import reset_after_fork
from . import actions
from .board import MINUTES_PER_BAR, Board
from .census import Busy, Census
from .guard import is_from_the_page, with_safety_headers

T = TypeVar("T")
Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

_STATIC = Path(__file__).with_name("static")
_LARGEST_REQUEST = 16_384


class _Steering(msgspec.Struct, forbid_unknown_fields=True):
    transport: str


class Dashboard:
    """An ASGI app, to mount under any prefix. Building one reads nothing and opens no connection.

    `authorize`, plain or async, gets every request. True lets it in, a Response is sent instead, and anything
    else is a 403. With `embedded=False` the application's code is not imported, and `memory://` is not shown.
    """

    def __init__(self, bus: Messenger, *, authorize: Authorize, embedded: bool = True) -> None:
        if not isinstance(bus, Messenger):
            raise TypeError(f"Dashboard takes a Messenger, not a {type(bus).__name__}")
        if not callable(authorize):
            raise TypeError(
                "`authorize` must be a function that takes the request and returns True to let it in"
            )
        self._build = partial(Board, bus, embedded)
        self._authorize = authorize
        self._app = Starlette(
            routes=[
                Route("/", lambda _: FileResponse(_STATIC / "index.html")),
                Mount("/static", StaticFiles(directory=_STATIC)),
                self._api("GET", "state", self._state),
                self._api("GET", "samples/{queue:int}/{group}", self._samples),
                self._api("POST", "scan", self._scan),
                self._api("POST", "search", self._search),
                self._api("POST", "payload", self._payload),
                *(self._api("POST", verb, partial(self._change, verb)) for verb in ("retry", "remove")),
                *(self._api("POST", verb, partial(self._steer, verb)) for verb in ("pause", "resume")),
            ],
            lifespan=self._lifespan,
        )
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._board: Board | None = None

    def open(self) -> Board:
        """Check the configuration now, instead of at the first request."""
        with self._lock:
            self._board = self._board or self._build()
            return self._board

    def close(self) -> None:
        """Drop its connections. The next request opens them again."""
        with self._lock:
            board, self._board = self._board, None
        if board:
            board.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            verdict: object = await run_in_threadpool(self._authorize, Request(scope))
            if inspect.isawaitable(verdict):
                verdict = await verdict
            if isinstance(verdict, Response):
                return await verdict(scope, receive, send)
            send = with_safety_headers(send)
            if verdict is not True:
                return await PlainTextResponse("You are not allowed to do this.", 403)(scope, receive, send)
        return await self._app(dict(scope), receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(self.close)

    def _api(self, method: str, path: str, answer: Callable[[Request, bytes], object]) -> Route:
        """`answer` may block. It returns a Response, or data for JSON."""

        async def endpoint(request: Request) -> Response:
            if not is_from_the_page(request):
                raise HTTPException(403, "This request did not come from the dashboard's own page.")
            body = b""
            async for chunk in request.stream():
                if len(body := body + chunk) > _LARGEST_REQUEST:
                    raise HTTPException(413, f"A request may have {_LARGEST_REQUEST:,} bytes.")
            try:
                result = await run_in_threadpool(answer, request, body)
            except MessengerError as error:
                status = 409 if isinstance(error, Busy) else 400 if isinstance(error, ConfigError) else 502
                raise HTTPException(status, str(error)) from None
            if isinstance(result, Response):
                return result
            return Response(msgspec.json.encode(result), media_type="application/json")

        return Route(f"/api/{path}", endpoint, methods=[method])

    def _state(self, request: Request, _: bytes) -> object:
        spans = {str(span): span for span in MINUTES_PER_BAR}
        if (span := spans.get(request.query_params.get("minutes", "60"))) is None:
            raise HTTPException(400, f"`minutes` is one of {', '.join(spans)}.")
        return self.open().state(span)

    def _samples(self, request: Request, _: bytes) -> object:
        return self._census(request.path_params["queue"]).samples(request.path_params["group"])

    def _scan(self, _: Request, body: bytes) -> object:
        self._readable(_decode(body, actions.Target)).count()
        return {}

    def _search(self, _: Request, body: bytes) -> object:
        wanted = _decode(body, actions.Search)
        return actions.search(self._readable(wanted), wanted)

    def _payload(self, _: Request, body: bytes) -> object:
        choice = _decode(body, actions.Choice)
        if (found := actions.payload(self._readable(choice), choice)) is None:
            raise HTTPException(404, "This message is no longer in the failure queue.")
        return found

    def _change(self, verb: str, _: Request, body: bytes) -> object:
        choice = _decode(body, actions.Choice)
        return _Progress(actions.change(self._readable(choice), verb, choice))

    def _steer(self, verb: str, _: Request, body: bytes) -> object:
        board, name = self.open(), _decode(body, _Steering).transport
        board.queues.check_name(name)
        if board.fleet is None:
            raise ConfigError("Reaching the workers needs a `store` that they share with the dashboard.")
        (board.fleet.pause if verb == "pause" else board.fleet.resume)([name])
        board.changed()
        return {}

    def _census(self, number: int) -> Census:
        if number >= len(censuses := self.open().censuses):
            raise HTTPException(404, "There is no such failure queue.")
        return censuses[number]

    def _readable(self, target: actions.Target) -> Census:
        census = self._census(target.queue)
        if census.queue.transport.scans and not target.scan:
            raise HTTPException(409, "This broker has no look-up, so this needs your consent to a scan.")
        return census


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not understood: {error}") from None


class _Progress(StreamingResponse):
    """A line of JSON for each report. The work stops between two pages if the viewer goes away."""

    def __init__(self, reports: Generator[dict[str, Any], None, None]) -> None:
        lines = (msgspec.json.encode(report) + b"\n" for report in reports)
        super().__init__(lines, media_type="application/x-ndjson", headers={"x-accel-buffering": "no"})
        self._reports = reports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await run_in_threadpool(self._reports.close)
