"""The client behind `bus.emit` and `bus.call`: one held connection, shared by every thread and loop."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Coroutine
from contextvars import Context
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from ..bridge import is_driven
from ..durations import format_duration
from ..errors import InvalidMessage, RemoteError, TransportError
from ..forks import reset_after_fork
from ..text import printable
from ..threads import BackgroundLoop
from . import frames
from .connection import MAX_UNSENT, Connection
from .endpoint import Endpoint
from .frames import Error, Event, Reply, Request, pack, unpack
from .names import AUTH, PING, check_event

T = TypeVar("T")

_MARGIN = 1.0
"""The hub's own timeout says more, so it gets this long to arrive."""
_loop = BackgroundLoop()


async def dial(endpoint: Endpoint, *opening: bytes) -> Connection:
    """Connect, and send the token and then the `opening` frames. The caller reads the answers."""
    address = endpoint.address()
    if endpoint.token:
        opening = (pack(Request(AUTH, AUTH, Raw(msgspec.json.encode({"token": endpoint.token})))), *opening)
    try:
        connection = Connection(await address.connect())
    except (FileNotFoundError, ConnectionRefusedError):
        raise TransportError(f"nobody listens on {address}. Is `messenger consume` running?") from None
    except OSError as error:
        raise TransportError(f"cannot connect to {address}: {error.strerror or error}") from None
    connection.send(b"".join(opening))
    return connection


async def incoming(connection: Connection) -> AsyncIterator[tuple[int, bytes]]:
    while data := await connection.read():
        for kind, body in connection.frames.feed(data):
            yield kind, body or b""


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._line: _Line | None = None
        self._numbers = itertools.count()

    async def emit(self, name: str, data: bytes) -> None:
        event = self._checked(pack(Event(check_event(name), Raw(data))), f"the event {name!r}")
        await _on_own_loop(self._request(PING, b"null", event))

    async def call(self, method: str, arguments: bytes) -> bytes:
        return await _on_own_loop(self._request(method, arguments))

    async def close(self) -> None:
        if self._line:
            await _on_own_loop(self._hang_up())

    async def _hang_up(self) -> None:
        line, self._line = self._line, None
        if line:
            line.task.cancel()
            await asyncio.wait([line.task])

    def _checked(self, whole: bytes, what: str) -> bytes:
        if len(whole) > (limit := self._endpoint.max_frame):
            raise InvalidMessage(f"cannot send {what}: it is {len(whole):,} bytes; `max_frame` is {limit:,}")
        return whole

    async def _request(self, method: str, arguments: bytes, event: bytes = b"") -> bytes:
        number, timeout = next(self._numbers), self._endpoint.timeout
        request = self._checked(pack(Request(number, method, Raw(arguments))), f"the call to {method!r}")
        if self._line is None or self._line.ended:
            self._line = _Line(self._endpoint)
        line, answers = self._line, self._line.answers
        try:
            async with asyncio.timeout(timeout + _MARGIN):
                return await line.exchange(number, event + request)
        except TimeoutError:
            if line is self._line and line.answers == answers:
                await self._hang_up()  # its host may have vanished, which the kernel takes minutes to notice
            silence = f"{self._endpoint.address()} did not answer within {format_duration(timeout)}"
            raise TransportError(silence) from None


class _Line:
    """One connection's life. A request that it loses is not sent again, as it may have had its effect."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.ended: str | None = None
        self.answers = 0
        self.task = asyncio.create_task(self._listen(endpoint), context=Context())
        self._connection: Connection | None = None
        self._dialled = asyncio.Event()
        self._waiting: dict[object, asyncio.Future[bytes]] = {}

    async def exchange(self, number: int, request: bytes) -> bytes:
        await self._dialled.wait()
        if self._connection:
            await self._connection.drain(MAX_UNSENT)
        if self.ended or not self._connection:
            raise TransportError(self.ended)
        self._connection.send(request)
        answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._waiting[number] = answer
        try:
            return await answer
        finally:
            del self._waiting[number]

    async def _listen(self, endpoint: Endpoint) -> None:
        reason = f"the connection to {endpoint.address()} ended before the answer came"
        try:
            self._connection = await dial(endpoint)
            self._dialled.set()
            async for kind, body in incoming(self._connection):
                self._deliver(unpack(Reply, body) if kind == frames.REPLY else unpack(Error, body))
        except (TransportError, ValueError) as error:
            reason = printable(str(error))
        finally:
            self.ended = reason
            self._dialled.set()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(TransportError(reason))
            if self._connection:
                self._connection.close()

    def _deliver(self, content: Reply | Error) -> None:
        self.answers += 1
        if isinstance(content, Error) and not isinstance(content.correlation_id, int):
            raise TransportError(f"the server refused: {content.message}")
        if (answer := self._waiting.get(content.correlation_id)) and not answer.done():
            if isinstance(content, Reply):
                answer.set_result(bytes(content.result))
            else:
                answer.set_exception(RemoteError(printable(content.message)))


async def _on_own_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """No user's code runs on that loop, so nothing can hold up its timeouts."""
    future = asyncio.run_coroutine_threadsafe(coroutine, _loop.get())
    return future.result() if is_driven() else await asyncio.wrap_future(future)
