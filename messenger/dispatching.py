"""What `dispatch`, `dispatch_many` and `ask` do, whether they are awaited or driven."""

from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any

from .bridge import is_driven
from .channel import Channel
from .config.settings import DEFAULT_BUS
from .envelope import Envelope, assemble, new_message_id
from .errors import MessengerError, RoutingError
from .handlers import Handler
from .parcels import Parcel, admit, as_duplicate, deliver, discard, post_to_outboxes, release
from .passes import Held, Pass, current_pass
from .shipment import Shipment, not_a_message
from .stamps import (
    BaseStamp,
    BusNameStamp,
    DeadlineStamp,
    DelayStamp,
    DuplicateStamp,
    ErrorStamp,
    HandledStamp,
    LockStamp,
    ReceivedStamp,
    RedeliveryStamp,
    RouteKeyStamp,
    SentStamp,
    TransportStamp,
)

if TYPE_CHECKING:
    from .application import Application
    from .scope import Scope

_HISTORY = (
    ReceivedStamp,
    SentStamp,
    HandledStamp,
    RedeliveryStamp,
    ErrorStamp,
    DeadlineStamp,
    BusNameStamp,
    LockStamp,
    DuplicateStamp,
)


class Dispatcher:
    def __init__(self, app: "Application") -> None:
        self._app = app
        self._unstamped: dict[type, Shipment] = {}
        self._bus_names = {bus: BusNameStamp(bus) for bus in app.buses}
        self._bare = {
            bus for bus, stack in app.middleware.items() if all(m.phase == "consume" for m in stack)
        }
        """With no middleware to pass, a routed message goes straight to its queues."""

    def wrap(self, message: Any, stamps: tuple[BaseStamp, ...], bus: str) -> Envelope:
        if isinstance(message, Envelope):
            if any(type(stamp) is TransportStamp for stamp in stamps):
                message = message.without(TransportStamp)
            envelope: Envelope = message.without(*_HISTORY).with_stamps(*stamps)
        else:
            envelope = Envelope(message, *stamps) if stamps else assemble(message, new_message_id(), ())
        if outer := current_pass.get():
            given = {type(stamp) for stamp in envelope.stamps}
            if inherited := [s for s in outer.envelope.stamps if s.propagates and type(s) not in given]:
                envelope = envelope.with_stamps(*inherited)
        return envelope if bus == DEFAULT_BUS else envelope.with_stamps(self._bus_names[bus])

    def route(self, envelope: Envelope) -> list[Channel]:
        """Empty if the message is to be handled in the caller."""
        return self._app.router.route(envelope, self._app.catalog.type_of(envelope.message))

    def shipment(self, envelope: Envelope, known: dict[type, Shipment] | None = None) -> Shipment:
        """`known` lets the messages of one call share theirs. Only those with no stamps are kept for good."""
        cls, stamps = type(envelope.message), envelope.stamps
        if not stamps:
            known = self._unstamped
        found = known.get(cls) if known else None
        if found is None or (stamps and not _identical(found.stamps, stamps)):
            found = Shipment(self._app, self._app.catalog.type_of(envelope.message), envelope)
            if known is not None:
                known[cls] = found
        return found

    def dispatch(self, bus: str, envelope: Envelope) -> Awaitable[Envelope]:
        if bus in self._bare and (shipment := self.shipment(envelope)).goes_to_queues:
            return deliver(self._app, shipment.pack(envelope))
        return run_pass(Pass(self._app.scope(), bus, envelope), "dispatch")

    async def dispatch_many(
        self, bus: str, envelopes: Iterable[Envelope], after_current: bool, outbox: object = None
    ) -> list[Envelope]:
        """Every message passes the stack before any is sent, so one that is refused stops them all."""
        if after_current and outbox is not None:
            raise TypeError("pass after_current or outbox, not both: each decides when the message is sent")
        app, scope, results = self._app, self._app.scope(), list[Envelope]()
        outer = current_pass.get() if after_current else None
        waits = after_current or outbox is not None
        batch: list[Held] = []
        unique: dict[int, Parcel] = {}
        known: dict[type, Shipment] = {}
        for envelope in envelopes:
            before = len(batch)
            if bus in self._bare and (shipment := self.shipment(envelope, known)).goes_to_queues:
                batch += (parcels := shipment.pack(envelope, outer))
                envelope = parcels[0].envelope
            else:
                this = Pass(scope, bus, envelope, batch=batch, held_by=outer)
                envelope = await (self.hold_back(this) if waits else run_pass(this, "dispatch"))
            if app.flow.store and len(batch) > before and isinstance(last := batch[-1], Parcel) and last.lock:
                unique[len(results)] = last
            results.append(envelope)
        if outbox is not None:
            await post_to_outboxes(scope, batch, outbox)
            return results
        await admit(scope, [item for item in batch if isinstance(item, Parcel)], held=outer is not None)
        for index, parcel in unique.items():
            if parcel.duplicate:
                results[index] = as_duplicate(results[index])
        await _release_after(outer, scope, batch)
        return results

    async def hold_back(self, this: Pass) -> Envelope:
        """Add the message to `this.batch`. A mistake shows now, while the caller can still roll back."""
        if self.route(this.envelope):
            return await run_pass(this, "dispatch")
        assert this.batch is not None
        self.local_handlers(this.bus, this.envelope)
        this.batch.append(partial(self.dispatch, this.bus, this.envelope))
        return this.envelope

    async def ask(self, bus: str, envelope: Envelope) -> Any:
        this, name = Pass(self._app.scope(), bus, envelope), type(envelope.message).__name__
        this.handlers = self.local_handlers(bus, envelope, asked=True)
        if len(this.handlers) > 1:
            names = ", ".join(handler.name for handler in this.handlers)
            raise RoutingError(f"ask() needs exactly one handler, and {name} has: {names}")
        if handled := (await run_pass(this, "dispatch")).last(HandledStamp):
            return handled.result
        raise MessengerError(f"middleware stopped {name} before its handler")

    def local_handlers(self, bus: str, envelope: Envelope, asked: bool = False) -> list[Handler]:
        """The handlers of a message that is to be handled in the caller, if it may be."""
        app, cls = self._app, type(envelope.message)
        message_type = app.catalog.type_of(envelope.message)
        if not asked and app.buses[bus].unrouted == "error":
            raise RoutingError(f"{cls.__name__} has no route, which `unrouted: error` forbids")
        delay = envelope.last(DelayStamp) or (None if asked else message_type.defaults.get(DelayStamp))
        if delay and delay.delay:
            raise RoutingError(f"{cls.__name__} has no route, so it cannot be delayed. Give it a transport")
        key = envelope.last(RouteKeyStamp) or message_type.defaults.get(RouteKeyStamp)
        if not key and not message_type.name:
            raise not_a_message(envelope)
        return [handler for handler, _ in app.catalog.match(cls, key.route_key if key else None, bus, None)]


def _identical(these: tuple[BaseStamp, ...], those: tuple[BaseStamp, ...]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


async def run_pass(this: Pass, phase: str) -> Envelope:
    """Send the envelope through the stack and then, if that succeeded, release what it held back."""
    scope, outer = this.scope, current_pass.get()
    stack = scope.stacks.get((this.bus, phase)) or await scope.stack(this.bus, phase)
    token = current_pass.set(this)
    try:
        envelope = stack.on_thread(this.envelope) if is_driven() else await stack.on_loop(this.envelope)
        this.succeeded = True
    except BaseException:
        this.succeeded = False
        await discard(scope, this.held)
        raise
    finally:
        current_pass.reset(token)
    if this.held:
        await _release_after(outer, scope, this.held)
    return envelope


async def _release_after(outer: Pass | None, scope: "Scope", held: Sequence[Held]) -> None:
    if outer is None or outer.succeeded:
        await release(scope, held)
    elif outer.succeeded is None:
        outer.held += held
    else:
        await discard(scope, held)
        raise MessengerError("after_current: the message that this one waits for has already failed")
