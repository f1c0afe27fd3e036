"""What belongs to one event loop: a container, and the middleware and handler calls built from it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import Context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .acknowledger import Acknowledger
from .bridge import adopt_loop, drive, in_thread, is_driven, on_loop
from .bus import Bus
from .envelope import Envelope
from .errors import BatchFailed, ConfigError
from .events import Event
from .handlers import Handler
from .plugins import missing_library
from .references import failed, resolve
from .services.injection import Injection
from .services.parameters import Parameter
from .stack import Middleware, Stack
from .text import describe

if TYPE_CHECKING:
    from .application import Application
    from .services.container import Container

logger = logging.getLogger("messenger")

_CLOSER = "messenger-closer"


class Scope:
    def __init__(self, app: "Application") -> None:
        self.app = app
        self.stacks: dict[tuple[str, str], Stack] = {}
        self._injections: dict[Handler | Middleware, Injection] = {}
        self._middleware: dict[Middleware, Any] = {}
        self._closer: asyncio.Task[None] | None = None

    @cached_property
    def _container(self) -> "Container | None":
        if self.app.container is None:
            return None
        try:
            from .services.container import Container
        except ModuleNotFoundError as error:
            raise missing_library(error, "`container`") from None
        with self.app.lock, self.app.config.at("container"):
            return vars(self).get("_container") or Container(self.app.container)

    def _injection(self, needy: Handler | Middleware) -> Injection:
        if (injection := self._injections.get(needy)) is None:
            container = self._container if needy.parameters else None
            injection = self._injections[needy] = Injection(needy.name, needy.parameters, container)
            if isinstance(needy, Middleware) and injection.is_per_call:
                raise ConfigError(f"{needy.name} outlives a message, so it cannot take what belongs to one")
        return injection

    def check(self) -> list[Injection]:
        """Find a source for every parameter, without building any service."""
        catalog = self.app.catalog
        middleware = [
            entry for entries in self.app.middleware.values() for entry in entries if entry.is_class
        ]
        listeners = [listener for _, listener in catalog.listeners]
        remote = [function.handler for function in self.app.functions]
        return [self._injection(needy) for needy in (*catalog.handlers, *listeners, *remote, *middleware)]  # type: ignore[arg-type]

    def provides(self, parameter: Parameter) -> bool:
        """Whether it asks for a service. `count: int` does not, whichever ints the container has."""
        if any(isinstance(kind, type) and issubclass(kind, Bus) for kind in parameter.types):
            return True
        if any(type(extra).__module__.endswith(".wiring") for extra in parameter.extras):
            return True
        is_plain = all(getattr(kind, "__module__", "") == "builtins" for kind in parameter.types)
        return bool(not is_plain and self._container and self._container.find(parameter))

    async def open(self) -> None:
        """Build everything that a worker will use, so that a mistake shows at start-up."""
        adopt_loop()
        try:
            injections = self.check()
            if self._container:
                await self._container.open()
            for injection in injections:
                await injection.open()
            for bus in self.app.middleware:
                await self.stack(bus, "consume")
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:
            raise failed("starting the services", error) from error

    async def close(self) -> None:
        closer, self._closer = self._closer, None
        if closer:
            closer.get_loop().call_soon_threadsafe(closer.cancel)
        container = vars(self).pop("_container", None)
        self.stacks, self._injections, self._middleware = {}, {}, {}
        if container:
            await container.close()

    def _close_with_loop(self) -> None:
        """`asyncio.run` ends by cancelling its tasks, so one waits for that.

        An async generator would be told too late: the resources' own are cut off at the same moment.
        """
        if self._closer or self is self.app.sync_scope or is_driven():
            return
        if self._container and self._container.resources:
            self._closer = asyncio.create_task(self._close_if_cancelled(), name=_CLOSER, context=Context())

    async def _close_if_cancelled(self) -> None:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if self._closer is asyncio.current_task():
                self._closer = None
                if unwinding := [
                    t for t in asyncio.all_tasks() if t.cancelling() and t.get_name() != _CLOSER
                ]:
                    await asyncio.wait(unwinding)  # their rollbacks still need the resources
                await self.close()
            raise

    async def stack(self, bus: str, phase: str) -> Stack:
        if (stack := self.stacks.get((bus, phase))) is None:
            entries = [entry for entry in self.app.middleware[bus] if entry.phase in (None, phase)]
            steps = [(entry, await self._build(entry)) for entry in entries]
            end = resolve("messenger.middleware.handle:handle")
            if phase == "dispatch":
                end = partial(resolve("messenger.middleware.send:send"), call_next=end)
            stack = self.stacks.setdefault((bus, phase), Stack(steps, end))
        return stack

    async def _build(self, entry: Middleware) -> Any:
        if entry not in self._middleware:
            services = {}
            if entry.is_class:
                self._close_with_loop()
                services = await self._injection(entry).values({Bus: self.app.bus})
            self._middleware.setdefault(entry, entry.build(services))
        return self._middleware[entry]

    def call(self, handler: Handler, argument: Any, envelope: Envelope | None) -> Awaitable[Any]:
        """Run a handler or listener where its kind belongs: on a loop if async, on a thread if plain."""
        function: Callable[[Any], Any] = handler.call
        if handler.parameters or handler.mark.batch:
            self._close_with_loop()
            function = partial(self._inject_and_call if handler.is_async else self._drive, handler, envelope)
        if not handler.is_async:
            return in_thread(function, argument)
        return on_loop(function, argument) if is_driven() else function(argument)

    def _drive(self, handler: Handler, envelope: Envelope | None, argument: Any) -> Any:
        return drive(self._inject_and_call(handler, envelope, argument))

    async def _inject_and_call(
        self, handler: Handler, envelope: Envelope | None, argument: Any, exits: AsyncExitStack | None = None
    ) -> Any:
        injection = self._injection(handler)
        if injection.enters_contexts and exits is None:
            async with AsyncExitStack() as exits:
                return await self._inject_and_call(handler, envelope, argument, exits)
        ack = Acknowledger() if injection.wants_ack else None
        values = await injection.values({Envelope: envelope, Acknowledger: ack, Bus: self.app.bus}, exits)
        try:
            result = handler.call(argument, **values)
            if handler.is_async:
                result = await result
        except BatchFailed as partly:
            if handler.mark.batch is None:
                raise
            return partly.check(len(argument))  # the rest succeeded, so their transaction must commit
        if ack:
            ack.raise_unless_acked()
        return result

    async def emit(self, event: Event) -> None:
        for listener in self.app.listeners.get(type(event), ()):
            try:
                await self.call(listener, event, getattr(event, "envelope", None))
            except Exception as error:
                logger.error("The listener %s failed: %s", listener.name, describe(error), exc_info=error)
