"""One queue's keys, with the client that reaches them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any, Self

from redis.crc import key_slot

from messenger.errors import ConfigError
from messenger.transport import TransportSettings

from .address import Address
from .client import Client, Script
from .layout import GROUP, Keys

_script = cache(Script)


class Queue:
    def __init__(
        self,
        settings: TransportSettings,
        keys: Keys | None = None,
        group: bytes = GROUP,
        dialect: bytes = b"",
    ) -> None:
        """`dialect` is Lua that redefines parts of `layout.lua`, for a queue that another system lays out."""
        address = Address(settings.dsn, settings.folder)
        self.settings = settings
        self.keys = keys or Keys.of(settings)
        self.group = group
        self._dialect = dialect
        self.client = Client(address)
        self.may_create = b"%d" % settings.auto_setup
        self.lease_ms = max(1, round(settings.lease * 1000))
        if address.kind == "cluster" and len(set(map(key_slot, self.keys))) > 1:
            raise ConfigError(
                f"in a Redis Cluster, the list {self.keys.ready.decode()} must share a hash slot with "
                f"{self.keys.stream.decode()}. Put {{{{queue}}}} in the list option"
            )

    @classmethod
    def of_failures(cls, settings: TransportSettings) -> Self:
        return cls(replace(settings, queue=settings.failure_queue, auto_setup=True))

    def script(self, name: str) -> Script:
        return _script("layout", self._dialect, name)

    def deadline(self) -> float:
        return monotonic() + self.settings.io_timeout

    def call(self, *words: bytes) -> Any:
        return self.client.call(self.keys.stream, words, self.deadline())

    def run(self, name: str, args: Sequence[bytes] = ()) -> Any:
        return self.client.run(self.script(name), self.keys, args, self.deadline())
