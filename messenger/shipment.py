"""How a message is sent, worked out from its type and its stamps, and reused for others like it."""

from datetime import UTC, datetime, timedelta
from math import inf
from typing import TYPE_CHECKING, Any

from .durations import format_duration
from .envelope import Envelope, assemble
from .errors import InvalidMessage, RoutingError
from .flow.locks import new_lock
from .message_types import MessageType
from .parcels import Parcel
from .passes import Pass
from .stamps import (
    BaseStamp,
    DeadlineStamp,
    DelayStamp,
    ExpiresStamp,
    GroupStamp,
    LockStamp,
    RouteKeyStamp,
    TimeoutStamp,
    TrackStamp,
    UniqueStamp,
)
from .transport import Outgoing
from .wire import document

if TYPE_CHECKING:
    from .application import Application


class Shipment:
    def __init__(self, app: "Application", kind: MessageType, envelope: Envelope) -> None:
        """Of `envelope`, only the stamps matter. Without a route, `channels` is empty."""
        self.stamps = envelope.stamps
        self.channels = app.router.route(envelope, kind)
        self.goes_to_queues = bool(self.channels) and not any(c.transport.immediate for c in self.channels)
        if not self.channels:
            return
        options: dict[type, Any] = kind.defaults | {type(stamp): stamp for stamp in self.stamps}

        def option(stamp_type: type[BaseStamp], field: str) -> Any:
            return getattr(options.get(stamp_type), field, None)

        self._kind = kind
        self._name = type(envelope.message).__name__
        self._route_key: str | None = option(RouteKeyStamp, "route_key")
        self._delay: float = option(DelayStamp, "delay") or 0
        self._expires: float | None = option(ExpiresStamp, "expires")
        self._group: str | None = option(GroupStamp, "group")
        self._unique = option(UniqueStamp, "unique")
        self._track: float | None = option(TrackStamp, "track")
        self._check(app, envelope, options)
        if not self.goes_to_queues:
            self._unique = self._track = None
        self._once_sent = (*self.stamps, *[channel.sent for channel in self.channels])
        # A declared `track` travels too, so that `purge` can see it.
        declared = [options[TrackStamp]] if self._track and options[TrackStamp] not in self.stamps else []
        self._written = document.write_stamps([*self.stamps, *declared])

    def _check(self, app: "Application", envelope: Envelope, options: dict[type, Any]) -> None:
        name = self._name
        if not (self._kind.name or self._route_key):
            raise not_a_message(envelope)
        app.flow.check(options, self._kind)
        if len(self.channels) > 1 and (self._unique or self._track):
            raise RoutingError(
                f"{name} goes to several transports, but `unique` and `track` follow one message"
            )
        if app.isolated and (self._unique or self._track) and app.flow.store and app.flow.store.in_process:
            raise RoutingError(
                "the `store` is in the worker's memory, which an isolated handler cannot reach"
            )
        for channel in self.channels:
            transport, where = channel.transport, repr(channel.name)
            if TimeoutStamp in options and (options[TimeoutStamp].timeout or inf) > transport.max_hold:
                longest = format_duration(transport.max_hold)
                raise RoutingError(f"{name}'s timeout is longer than the {longest} that {where} can hold it")
            if transport.immediate and self._delay:
                raise RoutingError(f"{where} handles {name} at once, so it cannot be delayed")
            if app.isolated and transport.in_process and not transport.immediate:
                raise RoutingError(
                    f"{where} is in the worker's memory, which an isolated handler cannot reach"
                )

    def pack(self, envelope: Envelope, held_by: Pass | None = None) -> list[Parcel]:
        """One for each channel, with SentStamps. `envelope` has the stamps that this was built for."""
        message, message_id, kind = envelope.message, envelope.message_id, self._kind
        body, written, lock = kind.codec.encode(message), self._written, None
        if self._unique:
            lock = new_lock(self._unique, self._route_key or kind.name or "", message, body, held_by)
        if lock or self._expires is not None:
            written = written | document.write_stamps(self._own_stamps(lock))
        due_ms = document.due_in(self._delay)
        payload = document.write(
            body, document.Headers(kind.name, self._route_key, message_id, written or None, due_ms)
        )
        outgoing, parcels = Outgoing(payload, self._delay, self._group), []
        envelope = assemble(message, message_id, self._once_sent)
        for channel in self.channels:
            channel.check_size(payload, self._name)
            parcels.append(Parcel(envelope, channel, outgoing, lock, self._track))
        return parcels

    def _own_stamps(self, lock: LockStamp | None) -> list[BaseStamp]:
        stamps: list[BaseStamp] = [lock] if lock else []
        if self._expires is not None:
            stamps.append(DeadlineStamp(datetime.now(UTC) + timedelta(seconds=self._delay + self._expires)))
        return stamps


def not_a_message(envelope: Envelope) -> InvalidMessage:
    kind = type(envelope.message).__name__
    if isinstance(envelope.message, list):
        return InvalidMessage(
            "to send several messages, use dispatch_many; as one body, a list needs a route_key"
        )
    return InvalidMessage(f"a message is a pydantic model or a dataclass; a {kind} needs a route_key")
