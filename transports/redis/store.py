"""The store contract, on Redis: one script call for a batch."""

from collections.abc import Sequence
from time import monotonic

from msgspec import msgpack

from messenger.store import Applied, Change, Store
from messenger.transport import InFlight, TransportSettings

from .address import Address
from .client import Client, Script

# The braces keep every key in one cluster slot. The 1 is the layout's version, and also keeps these keys
# apart from those of a queue named "store".
PREFIX = b"messenger:{store}:1:"

_APPLY = Script("store")
_LONGEST_TTL = 1e11
_ABSENT = _ANY = -1


class RedisStore(Store):
    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        self._client = Client(Address(settings.dsn, settings.folder))

    def apply(self, changes: Sequence[Change], timeout: float) -> Applied:
        if not changes:
            return Applied([], self.apply([Change.read("")], timeout).now)
        writes, deadline = any(change.expect != () for change in changes), monotonic() + timeout
        return _unpack(self._client.run(_APPLY, _keys(changes), _pack(changes), deadline, replicated=writes))

    def start_apply(self, changes: Sequence[Change]) -> InFlight[Applied] | None:
        if not self._client.can_start or type(self).apply is not RedisStore.apply:
            return None
        flight = self._client.start(_APPLY.command(_keys(changes), _pack(changes)))
        return flight and flight.then(_unpack)

    def close(self) -> None:
        self._client.close()


def _keys(changes: Sequence[Change]) -> list[bytes]:
    """They are not packed: only if a cluster sees them can it redirect rightly while their slot moves."""
    return [PREFIX + change.key.encode("utf-8", "surrogatepass") for change in changes]


def _unpack(reply: list[bytes]) -> Applied:
    head, values = reply
    seconds, microseconds, *sizes = msgpack.decode(head)
    end = 0
    found = [None if size == _ABSENT else values[end : (end := end + size)] for size in sizes]
    return Applied(found, seconds + microseconds / 1e6)


def _pack(changes: Sequence[Change]) -> tuple[bytes, bytes]:
    """The arguments of `store.lua`. Redis's MessagePack has no binary type, so the strings go beside it."""
    numbers: list[int] = []
    strings: list[bytes] = []
    for change in changes:
        value, ttl, expect = change.value, change.ttl, change.expect
        count = _ANY if expect is None else len(expect)
        if value is not None and ttl > 0:
            numbers += len(value), int((ttl if ttl < _LONGEST_TTL else _LONGEST_TTL) * 1000) + 1, count
            strings.append(value)
        else:
            numbers += 0, 0, count
        for expected in expect or ():
            if expected is None:
                numbers.append(_ABSENT)
            else:
                numbers.append(len(expected))
                strings.append(expected)
    return msgpack.encode(numbers), b"".join(strings)
