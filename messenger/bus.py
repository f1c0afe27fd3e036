"""The bus: what application code calls."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from .bridge import drive
from .durations import Duration, to_seconds
from .envelope import Envelope
from .options import DispatchOptions, stamps_for
from .stamps import BaseStamp, MessageIdStamp

if TYPE_CHECKING:
    from .application import Application
    from .flow.tracking import Status


class Bus:
    """Safe on any thread and any event loop. Each async method has a `_sync` twin for plain code."""

    def __init__(self, name: str, load: Callable[[], "Application"]) -> None:
        self.name = name
        self._load = load

    def load(self) -> "Application":
        """Import the application's code, on first use."""
        return self._load()

    def named(self, name: str) -> "Bus":
        """Another bus, declared under `buses`."""

        def load() -> "Application":
            app = self._load()
            app.check_bus(name)
            return app

        return Bus(name, load)

    async def dispatch(
        self,
        message: Any,
        *stamps: BaseStamp,
        after_current: bool = False,
        outbox: object = None,
        **options: Unpack[DispatchOptions],
    ) -> Envelope:
        """Send a message or an envelope, and return once the broker has confirmed it.

        With no route it is handled here and now. `after_current` holds it until the running handler's
        pass has succeeded, and drops it if that fails. `outbox` is a database connection or session: the
        message is stored in its transaction, and sent once that commits.
        """
        dispatcher = self._load().dispatcher
        envelope = dispatcher.wrap(message, stamps + stamps_for(options) if options else stamps, self.name)
        if after_current or outbox is not None:
            return (await dispatcher.dispatch_many(self.name, [envelope], after_current, outbox))[0]
        return await dispatcher.dispatch(self.name, envelope)

    async def dispatch_many(
        self,
        messages: Iterable[Any],
        *stamps: BaseStamp,
        after_current: bool = False,
        outbox: object = None,
        **options: Unpack[DispatchOptions],
    ) -> list[Envelope]:
        """Send messages in batches. If one is invalid, none is sent."""
        if isinstance(messages, Mapping | str | bytes):
            raise TypeError(
                "dispatch_many takes several messages, as in a list; for one message, use dispatch"
            )
        dispatcher = self._load().dispatcher
        stamps += stamps_for(options)
        if any(isinstance(stamp, MessageIdStamp) for stamp in stamps):
            raise TypeError(
                "messages cannot share an id; pass Envelope(message, MessageIdStamp(id)) for each"
            )
        envelopes = (dispatcher.wrap(message, stamps, self.name) for message in messages)
        return await dispatcher.dispatch_many(self.name, envelopes, after_current, outbox)

    async def ask(self, query: Any, *stamps: BaseStamp) -> Any:
        """Handle a message here, whatever its route, and return the result of its one handler."""
        dispatcher = self._load().dispatcher
        return await dispatcher.ask(self.name, dispatcher.wrap(query, stamps, self.name))

    async def status(self, message_id: str) -> "Status":
        """Where a message dispatched with `track` stands."""
        return await self._load().flow.tracker.status(message_id)

    async def result(self, message_id: str, timeout: Duration | None = 30) -> Any:
        """Wait for a tracked message's result. Raises HandlerFailed, MessageCancelled or TimeoutError."""
        app, seconds = self._load(), None if timeout is None else to_seconds(timeout, "timeout")
        return await app.flow.tracker.result(message_id, seconds, app.catalog)

    async def cancel(self, message_id: str) -> bool:
        """Drop a tracked message, or interrupt its handler. False if it is unknown, done or failed."""
        return await self._load().flow.tracker.cancel(message_id)

    async def emit(self, event: str, data: Any = None) -> None:
        """Pass an event to whoever subscribes to it now, and return once the socket's server has it."""
        await self._load().remote().emit(event, data)

    async def call(self, method: str, /, **arguments: Any) -> Any:
        """Run an `@rpc` method in a worker. Raises RemoteError, or TransportError if no answer comes."""
        return await self._load().remote().call(method, arguments)

    def dispatch_sync(
        self,
        message: Any,
        *stamps: BaseStamp,
        after_current: bool = False,
        outbox: object = None,
        **options: Unpack[DispatchOptions],
    ) -> Envelope:
        return drive(self.dispatch(message, *stamps, after_current=after_current, outbox=outbox, **options))

    def dispatch_many_sync(
        self,
        messages: Iterable[Any],
        *stamps: BaseStamp,
        after_current: bool = False,
        outbox: object = None,
        **options: Unpack[DispatchOptions],
    ) -> list[Envelope]:
        return drive(
            self.dispatch_many(messages, *stamps, after_current=after_current, outbox=outbox, **options)
        )

    def ask_sync(self, query: Any, *stamps: BaseStamp) -> Any:
        return drive(self.ask(query, *stamps))

    def status_sync(self, message_id: str) -> "Status":
        return drive(self.status(message_id))

    def result_sync(self, message_id: str, timeout: Duration | None = 30) -> Any:
        return drive(self.result(message_id, timeout))

    def cancel_sync(self, message_id: str) -> bool:
        return drive(self.cancel(message_id))

    def emit_sync(self, event: str, data: Any = None) -> None:
        drive(self.emit(event, data))

    def call_sync(self, method: str, /, **arguments: Any) -> Any:
        return drive(self.call(method, **arguments))
