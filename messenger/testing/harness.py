"""What the `messenger_test` fixture gives a test."""

import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar, cast, overload

import pytest

from ..application import Application
from ..bridge import drive, use_pool, wait_on_loop
from ..channel import Channel
from ..durations import Duration, to_seconds
from ..envelope import Envelope
from ..errors import MessengerError, RoutingError, suggest
from ..facade import Messenger
from ..passes import running_pass
from ..references import resolve
from ..stamps import HandledStamp, ReceivedStamp
from ..text import describe
from ..transport import Outgoing
from .journal import Journal, Kind, is_of, read_back
from .overrides import InjectionWithFakes, container_with_fakes
from .rounds import Clock, RehearsedRun, handle_round
from .same_thread import SameThread
from .stand_ins import DirectOutbox, IdleWorker, NoSocket, watch
from .swap import swap_messengers

T = TypeVar("T")

_MOST_ROUNDS = 1000
_ROUNDING = 1e-6
"""So that ten steps of 0.1 reach a delay of 1."""
_FOR_PYTEST = (AssertionError, KeyboardInterrupt, pytest.fail.Exception, pytest.skip.Exception)
"""What a fake or pytest itself raises inside a handler is about the test, so no retry may hide it."""


class MessengerTest:
    """Inside its `with` block, every Messenger keeps its queues and its store in memory."""

    def __init__(self) -> None:
        self.emitted: list[tuple[str, Any]] = []
        """The name and data of each `bus.emit`."""
        self._apps: list[Application] = []
        self._fakes: dict[Any, Any] = {}
        self._clock = Clock()
        self._journal = Journal()
        self._exits = ExitStack()

    @overload
    def sent(self, kind: type[T]) -> list[T]: ...
    @overload
    def sent(self, kind: str = ...) -> list[Any]: ...
    def sent(self, kind: Kind = object) -> list[Any]:
        """The messages of a class or route key that reached a queue, read back from their JSON."""
        return [envelope.message for envelope in self.envelopes(kind)]

    def envelopes(self, kind: Kind = object) -> list[Envelope]:
        """What `sent` gives, with ids and stamps."""
        return [envelope for envelope in self._journal.sent if is_of(envelope, kind)]

    @overload
    def handled(self, kind: type[T]) -> list[T]: ...
    @overload
    def handled(self, kind: str = ...) -> list[Any]: ...
    def handled(self, kind: Kind = object) -> list[Any]:
        """The messages whose handlers have all succeeded, in a drain or in the caller."""
        return [envelope.message for envelope in self._journal.handled if is_of(envelope, kind)]

    @overload
    def failed(self, kind: type[T]) -> list[T]: ...
    @overload
    def failed(self, kind: str = ...) -> list[Any]: ...
    def failed(self, kind: Kind = object) -> list[Any]:
        """The messages that were parked. Their errors no longer fail the test."""
        parked = [envelope for envelope in self._journal.parked if is_of(envelope, kind)]
        for envelope in parked:
            self._journal.acknowledge(envelope)
        return [envelope.message for envelope in parked]

    def errors(self, kind: Kind = object) -> list[BaseException]:
        """The exception of each failed run, retried or not. These no longer fail the test."""
        mishaps = [mishap for mishap in self._journal.mishaps if is_of(mishap.envelope, kind)]
        for mishap in mishaps:
            mishap.overlooked = False
        return [mishap.error for mishap in mishaps]

    async def drain(self, *transports: str) -> None:
        """Handle all that is due, and all that this sends in turn. By default, on every transport."""
        __tracebackhide__ = True
        known = [name for app in self._apps for name in app.channels]
        for name in transports:
            if self._apps and name not in known:
                raise RoutingError(f"unknown transport {name!r}.{suggest(name, known)}")
        for _ in range(_MOST_ROUNDS):
            if not any([await self._handle_due(app, transports) for app in self._apps]):
                return
        raise MessengerError(f"the handlers keep sending: messages are still due after {_MOST_ROUNDS} rounds")

    def drain_sync(self, *transports: str) -> None:
        __tracebackhide__ = True
        wait_on_loop(self.drain, *transports)

    def advance(self, seconds: Duration) -> None:
        """Move the clock of delays, backoff, expiry and the store. The next drain handles what came due."""
        self._clock.elapsed += to_seconds(seconds, "advance") + _ROUNDING

    def override(self, service: Any, fake: T) -> T:
        """Give `fake` to whatever asks for a type, or for one of the container's providers."""
        self._fakes[service] = fake
        for app in self._apps:  # what was built already may hold the real one
            drive(app.sync_scope.close())
            app.reset()
        return fake

    def overlooked(self) -> list[str]:
        """A line for each failure that no retry has mended and that the test has not looked at."""
        return [f"{m.label} failed: {describe(m.error)}" for m in self._journal.mishaps if m.overlooked]

    def raise_overlooked(self) -> None:
        __tracebackhide__ = True
        for mishap in self._journal.mishaps:
            if mishap.overlooked:
                mishap.error.add_note(
                    f"{mishap.label} failed with this. If the test expects it to, "
                    "check messenger_test.errors() or messenger_test.failed()."
                )
                raise mishap.error

    async def _handle_due(self, app: Application, transports: tuple[str, ...]) -> bool:
        __tracebackhide__ = True
        runs = [
            RehearsedRun(channel, delivery.payload, delivery=delivery, clock=self._clock)
            for name, channel in app.channels.items()
            if name in transports or not transports
            for delivery in channel.transport.receive(sys.maxsize, 0)
        ]
        await handle_round(app, runs)
        for run in runs:
            self._journal.record(app, run)
        for failure in (failure for run in runs for failure in run.failures):
            if isinstance(failure.error, _FOR_PYTEST):
                raise failure.error
        return bool(runs)

    def _adopt(self, app: Application) -> None:
        def on_sent(channel: Channel, message: Outgoing) -> None:
            envelope = read_back(app, channel, message)
            self._clock.sent_at[envelope.message_id] = self._clock.elapsed
            self._journal.sent.append(envelope)

        for channel in app.channels.values():
            watch(channel, on_sent)
            cast(Any, channel.transport).clock = self._clock.monotonic
            channel.outbox = cast(Any, DirectOutbox(channel))
        if app.flow.store:
            cast(Any, app.flow.store.store).clock = self._clock.time
        app.container = app.container and container_with_fakes(app.container, self._fakes)
        app.caller = cast(Any, NoSocket(self.emitted))
        self._apps.append(app)
        self._exits.callback(cast(Messenger, app.bus).close_sync)

    def _watch_callers(self, patch: pytest.MonkeyPatch) -> None:
        """A message that is handled in the caller passes no queue, only the stack's last step."""
        step, journal = resolve("messenger.middleware.handle"), self._journal
        handle = step.handle

        async def watched(envelope: Envelope) -> Envelope:
            done: Envelope = await handle(envelope)
            if received := done.last(ReceivedStamp):
                is_immediate = running_pass().scope.app.channels[received.transport].transport.immediate
                if not is_immediate or any(e.message_id == done.message_id for e in journal.handled):
                    return done
            journal.handled.append(done.without(HandledStamp))
            return done

        patch.setattr(step, "handle", watched)

    def __enter__(self) -> Self:
        patch = self._exits.enter_context(pytest.MonkeyPatch.context())
        swap_messengers(patch, self._adopt)
        self._watch_callers(patch)
        patch.setattr("messenger.scope.Injection", partial(InjectionWithFakes, self._fakes))
        patch.setattr(Messenger, "worker", lambda _bus, *names, **_options: self._idle_worker(names))
        self._exits.callback(use_pool, use_pool(SameThread()))
        return self

    def _idle_worker(self, names: tuple[str, ...]) -> IdleWorker:
        return IdleWorker(partial(self.drain, *(name.partition(":")[0] for name in names)))

    def __exit__(self, *exc_info: object) -> None:
        self._exits.close()
