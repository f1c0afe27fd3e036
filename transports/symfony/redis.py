"""Symfony's Redis transport: a stream, and a sorted set of delayed messages. `layout.lua` has the rest."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from messenger.errors import ConfigError, InvalidMessage
from messenger.transport import Action, Outgoing, Results, Settlement, TransportSettings

from ..redis import RedisTransport
from ..redis.layout import Keys
from ..redis.queue import Queue
from .base import Translating
from .translation import PhpMessage

_LAYOUT = Path(__file__).with_name("layout.lua").read_bytes()
_PHP_STRING = re.compile(rb's:\d+:"(.*)";', re.DOTALL)


class _Packed(Outgoing):
    pass


class _Entry(Struct, omit_defaults=True):
    body: str
    headers: dict[str, str | int | float | bool | None] | tuple[()]
    uniqid: str = ""


class SymfonyRedisTransport(Translating, RedisTransport):
    native = RedisTransport
    packed = _Packed
    own_options = ("group", "redeliver_timeout")

    def open_queues(self) -> tuple[Queue, Queue]:
        dsn = self.settings.dsn
        if (path := dsn.path.strip("/")) and not path.isdecimal() and "+" not in dsn.scheme:
            raise ConfigError(f"the path of {dsn} is the database's number. Name the stream with `queue`")
        if "list" in dsn.options or dsn.scheme.endswith("+cluster"):
            raise ConfigError(f"`format: symfony` works with neither a list nor a cluster, as in {dsn}")
        patience = dsn.seconds("redeliver_timeout", "1h")
        settings = self.without_format(self.settings)
        queue = _shared_queue(settings, dsn.options.get("group") or "symfony", patience)
        return queue, Queue.of_failures(settings)

    def pack(self, message: PhpMessage, delay: float) -> Outgoing:
        try:
            entry = _Entry(message.body.decode(), message.headers, os.urandom(12).hex() if delay > 0 else "")
        except UnicodeDecodeError:
            raise InvalidMessage("its body is not UTF-8, which Symfony's Redis transport needs") from None
        return _Packed(json.encode(entry), delay)

    def unpack(self, payload: bytes, receipt: Any) -> PhpMessage | None:
        wrapped = _PHP_STRING.fullmatch(payload)  # phpredis does this by default, and reads either form
        try:
            entry = json.decode(wrapped[1] if wrapped else payload, type=_Entry)
        except (ValueError, RecursionError):
            return None
        return PhpMessage(entry.body.encode(), entry.headers or {})

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        for settlement in settlements:
            # PHP would not look at a released entry for an hour. A copy cannot keep a count of crashes.
            if settlement.action is Action.RELEASE and not settlement.delivery.crashes:
                with suppress(InvalidMessage):  # then it is of no use to PHP, and is released as it is
                    settlement.copy = self._outgoing(Outgoing(settlement.delivery.payload))
                    settlement.action = Action.RETRY
        return super().settle(settlements)


def _shared_queue(settings: TransportSettings, group: str, redeliver_timeout: float) -> Queue:
    stream, ours = settings.queue.encode(), b"messenger:{%b}:symfony" % settings.queue.encode()
    keys = Keys(stream, stream + b"__queue", ours + b":unused", ours + b":swept")
    escaped = b"".join(b"\\%03d" % byte for byte in group.encode())
    constants = b"GROUP = '%b'\nlocal PHP_LEASE = %d\n" % (escaped, redeliver_timeout * 1000)
    return Queue(settings, keys, group.encode(), constants + _LAYOUT)
