"""How a queue is laid out in Redis. `layout.lua` is the server's half of this file."""

import json
from typing import NamedTuple, Self

from messenger.errors import ConfigError
from messenger.transport import TransportSettings

GROUP = b"messenger"
FIELD = b"message"
BATCH = 1000
"""The most messages in one script call, which bounds how long the server does nothing else."""
LARGE = 16_384
"""Lua copies and hashes every string, so payloads above this size stay out of scripts where they can."""


class Keys(NamedTuple):
    stream: bytes
    delayed: bytes
    ready: bytes
    swept: bytes

    @classmethod
    def of(cls, settings: TransportSettings) -> Self:
        stream = f"messenger:{{{settings.queue}}}"
        ready = settings.dsn.options.get("list", "messenger:{{queue}}:ready")
        if "{queue}" not in ready:
            raise ConfigError(
                f"list in {settings.dsn} must contain {{queue}}, so that queues do not share it"
            )
        names = stream, f"{stream}:delayed", ready.replace("{queue}", settings.queue), f"{stream}:swept"
        if len(set(names)) < len(names):
            raise ConfigError(f"list in {settings.dsn} names a key that the queue already uses")
        return cls(*(name.encode() for name in names))


def payload_of(fields: list[bytes]) -> bytes:
    """A stranger's entry becomes a document that is no message, so the worker parks it with nothing lost."""
    for index in range(0, len(fields), 2):
        if fields[index] == FIELD:
            return fields[index + 1]
    return json.dumps(
        {"redis_stream_entry": [field.decode(errors="surrogateescape") for field in fields]}
    ).encode()


def microseconds(delay: float) -> bytes:
    return b"%d" % (min(delay, 1e12) * 1e6 + 1) if delay > 0 else b"0"
