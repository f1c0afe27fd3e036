"""One received payload: decoding it, and giving each of its handlers a pass through the stack."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC
from math import inf
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw, Struct

from ..application import Application
from ..bridge import running_loop
from ..channel import Channel
from ..config.settings import DEFAULT_BUS
from ..dispatching import run_pass
from ..durations import format_duration
from ..envelope import Envelope, assemble, new_message_id
from ..errors import HandlerTimeout, InvalidMessage, MessageExpired, UnknownMessage, Unrecoverable
from ..events import MessageReceived
from ..handlers import Handler
from ..message_types import MessageType
from ..passes import Pass
from ..retry import Retry
from ..scope import Scope
from ..stamps import (
    BaseStamp,
    BusNameStamp,
    DeadlineStamp,
    RedeliveryStamp,
    RetryStamp,
    RouteKeyStamp,
    TimeoutStamp,
)
from ..wire import document
from .decision import Cause, Failure

if TYPE_CHECKING:
    from ..flow.tracking import Record

S = TypeVar("S", bound=BaseStamp)

FIRST_RUN = RedeliveryStamp()
_NOTHING: Mapping[type, Any] = MappingProxyType({})


class Job(Struct, eq=False):
    channel: Channel
    payload: bytes
    name: str = "unreadable message"
    message_id: str = ""
    """Empty if the payload is not a document."""
    due_ms: float | None = None
    """When it became ready, in milliseconds since 1970, if its sender said."""
    body: Raw = Raw()
    bus: str = DEFAULT_BUS
    stamps: tuple[BaseStamp, ...] = ()
    options: Mapping[type, Any] = _NOTHING
    """The last stamp of each class."""
    history: RedeliveryStamp = FIRST_RUN
    matches: Sequence[tuple[Handler, MessageType]] = ()
    timeout: float | None = None
    envelope: Envelope | None = None
    handler: Handler | None = None
    """The one that is running."""
    handled: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = ()
    deadline: float = inf
    """When the running pass times out, by `time.monotonic`."""
    timed_out: bool = False
    overdue: float = 0.0
    """For how long the watchdog has seen the running pass outlast its deadline."""
    stopping: bool = False
    cancelled: bool = False
    began: bool = False
    """Whether the store has been told that it is running, and had no objection."""
    gather: Callable[[Handler, Envelope], Awaitable[None]] | None = None
    """Joins a batch with other jobs. Without it, a batch handler gets a list of one."""
    held_back: bool = False
    """By a limit or a store that is down, which is no failure of the message."""
    result: "Record | None" = None
    """Of a tracked message that ran in a child process."""

    def __repr__(self) -> str:
        return f"<Job {self.name!r} {self.message_id!r}>"  # never the payload

    def open(self, app: Application) -> None:
        """Read the headers and find the handlers. What goes wrong becomes a failure."""
        try:
            self._read(app)
        except UnknownMessage as error:
            self.fail(Cause.UNKNOWN, error)
        except (InvalidMessage, MessageExpired) as error:
            self.fail(Cause.FINAL, error)

    def _read(self, app: Application) -> None:
        received = document.read(self.payload)
        headers, self.body = received.headers, received.body
        self.name = headers.route_key or headers.type or ""
        self.message_id = str(headers.message_id or new_message_id())
        self.due_ms = headers.due_ms
        stamps = self.channel.received
        if headers.route_key:
            stamps = (RouteKeyStamp(headers.route_key), *stamps)
        if headers.stamps:
            stamps = document.read_stamps(headers, app.catalog.stamps) + stamps
            self.apply_stamps(stamps, app)
        self.stamps = stamps
        self.matches = app.catalog.match(headers.type, headers.route_key, self.bus, self.channel.name)
        chosen: Any = self.option(TimeoutStamp)
        self.timeout = chosen.timeout if chosen else self.channel.section.timeout

    def apply_stamps(self, stamps: tuple[BaseStamp, ...], app: Application) -> None:
        options: dict[type, Any] = {type(stamp): stamp for stamp in stamps}
        self.options = options
        self.history = options.get(RedeliveryStamp, self.history)
        self.handled = self.history.handled
        if DeadlineStamp in options:
            expiry = options[DeadlineStamp].at
            if expiry.replace(tzinfo=expiry.tzinfo or UTC).timestamp() <= time.time():
                raise MessageExpired(f"it expired at {expiry.isoformat(timespec='seconds')}")
        if BusNameStamp in options:
            self.bus = options[BusNameStamp].bus
            app.check_bus(self.bus, UnknownMessage)

    def option(self, kind: type[S]) -> S | None:
        """What the dispatch gave, or else what the message's class declares."""
        return self.options.get(kind) or (self.matches[0][1].defaults.get(kind) if self.matches else None)

    @property
    def retry(self) -> Retry:
        declared = self.matches[0][1].retry if self.matches else None
        return (
            self.options[RetryStamp].retry if RetryStamp in self.options else declared or self.channel.retry
        )

    def decode(self, read_as: MessageType) -> Any:
        return read_as.codec.decode(bytes(self.body))

    async def perform(self, scope: Scope) -> None:
        for handler, read_as in self.matches:
            if self.handled and handler.name in self.handled:
                continue
            if handler.name in self.history.given_up:
                self.fail(Cause.FINAL, Unrecoverable(self.history.given_up[handler.name]), handler)
                continue
            if self.stopping:
                self.fail(Cause.SHUTDOWN, asyncio.CancelledError(), handler)
                return
            self.begin(handler)
            try:
                # Decoded for each pass, so that no handler sees what another did to the message.
                message = self.decode(read_as)
            except InvalidMessage as error:
                self.fail(Cause.FINAL, error, handler)
                continue
            try:
                envelope = assemble(message, self.message_id, self.stamps)
                first, self.envelope = self.envelope is None, envelope
                if first and MessageReceived in scope.app.listeners:
                    await scope.emit(MessageReceived(envelope, self.channel.name))
                if handler.mark.batch and self.gather:
                    await self.gather(handler, envelope)
                else:
                    self.envelope = await run_pass(Pass(scope, self.bus, envelope, (handler,)), "consume")
                self.handled += (handler.name,)
            except BaseException as error:  # SystemExit too: one message must not stop the worker
                self._caught(error, handler)

    def begin(self, handler: Handler | None) -> None:
        """Each pass has the whole timeout to itself."""
        self.handler = handler
        self.deadline = time.monotonic() + self.timeout if self.timeout else inf
        self.timed_out, self.overdue = False, 0.0

    def _caught(self, error: BaseException, handler: Handler) -> None:
        if running_loop() and (task := asyncio.current_task()) and task.cancelling():
            task.uncancel()
        if self.timed_out and isinstance(error, asyncio.CancelledError):
            self.fail(Cause.ERROR, self.timeout_error().with_traceback(error.__traceback__), handler)
        elif self.stopping and not self.timed_out:
            self.fail(Cause.SHUTDOWN, error, handler)
        else:
            self.failures += (Failure.raised(error, handler.name),)

    def fail(self, cause: Cause, error: BaseException, handler: Handler | None = None) -> None:
        self.failures += (Failure(cause, error, handler.name if handler else None),)

    def timeout_error(self) -> HandlerTimeout:
        who = self.handler.name if self.handler else "a listener"
        return HandlerTimeout(f"{who} ran past its timeout of {format_duration(self.timeout or 0)}")
