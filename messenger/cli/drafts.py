"""From JSON that somebody typed to an envelope."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ..application import Application
from ..bridge import drive
from ..envelope import Envelope
from ..errors import InvalidMessage, MessengerError, RoutingError, UnknownMessage, suggest
from ..message_types import MessageType
from ..options import stamps_for
from ..references import failed
from ..shipment import Shipment
from ..text import clip, printable
from ..wire.stray_fields import stray_fields


class Drafter:
    """Makes envelopes of one type, all with the same options."""

    def __init__(self, app: Application, name: str, bus: str, options: Mapping[str, Any]) -> None:
        catalog = app.catalog
        app.check_bus(bus)
        self.bus, self._name = app.bus.named(bus), name
        route_key = None if name in catalog.types else name
        if name in catalog.types:
            self._readers = [catalog.types[name]]
        elif name in catalog.route_keys:
            self._readers = list({kind.annotation: kind for _, kind in catalog.route_keys[name]}.values())
        else:
            known = [*catalog.types, *catalog.route_keys]
            advice = suggest(name, known) or " Is its module in `imports`?"
            raise UnknownMessage(f"unknown message type or route key {name!r}.{advice}")
        # A route key's handlers may each read other fields, and then only the JSON as typed serves them all.
        self._typed = len(self._readers) == 1 and self._readers[0].name is not None
        self._type = self._readers[0] if self._typed else MessageType(Any)
        stamps = stamps_for({**options, "route_key": route_key})
        self.route = app.router.route(Envelope(None, *stamps), self._type)
        for channel in self.route:
            if channel.transport.in_process and not channel.transport.immediate:
                raise RoutingError(
                    f"transport {channel.name!r} lives in this process's memory, so the message would vanish "
                    "when the command ends. Use another DSN, such as sqlite:///messenger.db"
                )
        self.runs_here = not self.route or any(channel.transport.immediate for channel in self.route)
        if self.runs_here and options["delay"]:
            raise RoutingError(f"{name} is handled at once, so it cannot be delayed. Pass --transport")
        self._dispatcher = app.dispatcher
        self._blank = app.dispatcher.wrap(None, stamps, bus)
        self._shipments: dict[type, Shipment] = {}

    def draft(self, body: bytes) -> Envelope:
        """Of JSON that has passed `check`."""
        return Envelope(self._type.codec.decode(body), *self._blank.stamps)

    def send(self, drafts: Iterable[Envelope]) -> list[Envelope]:
        """Not through the bus, which would wrap each again."""
        return drive(self._dispatcher.dispatch_many(self.bus.name, drafts, after_current=False))

    def check(self, text: str) -> bytes:
        """Raises InvalidMessage for whatever a dispatch or a worker would refuse, or would silently drop."""
        body = _checked_json(text)
        # A field is stray only if every reader would drop it.
        for path, known in stray_fields(self._readers[0].codec, body).items():
            if all(path in stray_fields(other.codec, body) for other in self._readers[1:]):
                field = clip(".".join(path), 200)
                raise InvalidMessage(f"{self._name} has no field {field!r}.{suggest(path[-1], known)}")
        if not self._typed:
            for reader in self._readers:
                reader.codec.decode(body)
        envelope = self._blank.with_message(self._type.codec.decode(body))
        if self.route:
            self._dispatcher.shipment(envelope, self._shipments).pack(envelope)
        return body


def blame(error: Exception) -> str:
    """One line for whatever a dispatch raised."""
    if isinstance(error, MessengerError):
        return printable(str(error))
    return str(failed("a handler or middleware", error))


def _unique(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidMessage(f"the field {clip(key, 200)!r} is given twice")


_parse = json.JSONDecoder(object_pairs_hook=_unique, parse_int=len).decode


def _checked_json(text: str) -> bytes:
    try:
        body = text.encode()
        _parse(text)
    except UnicodeEncodeError:
        raise InvalidMessage("the text is not UTF-8. Save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidMessage(
            f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
        ) from None
    except RecursionError:
        raise InvalidMessage("the JSON nests too deeply") from None
    return body
