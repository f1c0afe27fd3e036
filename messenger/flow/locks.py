"""The lock behind a unique message, as changes to the store.

A dispatch takes it *provisionally*, and confirms it once the broker has the message. A producer that dies
in between thus blocks the key for seconds, not for the whole `ttl`.
"""

import os
from collections import OrderedDict
from typing import Any

from ..durations import to_seconds
from ..passes import Pass
from ..policies import Unique
from ..stamps import LockStamp
from ..store import Change
from .keys import digest, template

_REMEMBERED = 10_000


def new_lock(unique: Unique, name: str, message: Any, body: bytes, held_by: Pass | None) -> LockStamp:
    key = f"unique:{name[:200]}:{digest(body) if unique.key is None else template(unique.key).fill(message)}"
    owner = os.urandom(12).hex()
    if held_by:
        # The same on each run of that handler, so that a run which crashed does not lock out the next.
        held_by.locks_taken += 1
        handlers = [handler.name for handler in held_by.handlers or ()]
        owner = digest(repr((held_by.envelope.message_id, handlers, held_by.locks_taken)).encode())
    return LockStamp(key, owner, to_seconds(unique.ttl), unique.until)


def _values(lock: LockStamp) -> tuple[bytes, bytes]:
    """Provisional, and confirmed."""
    return f"{lock.owner}?".encode(), lock.owner.encode()


class Abandoned:
    """The latest provisional locks that this process gave up, but that the store may still hold.

    A retry takes such a lock over. Otherwise it would be dropped as the duplicate of a message never sent.
    """

    def __init__(self) -> None:
        self._values: OrderedDict[bytes, None] = OrderedDict()

    def __contains__(self, found: bytes | None) -> bool:
        return found in self._values

    def add(self, lock: LockStamp) -> None:
        self._values[_values(lock)[0]] = None
        if len(self._values) > _REMEMBERED:
            self._values.popitem(last=False)

    def discard(self, lock: LockStamp) -> None:
        if self._values:
            self._values.pop(_values(lock)[0], None)


def take(lock: LockStamp, seconds: float, over: bytes | None = None) -> Change:
    provisional, _ = _values(lock)
    return Change(lock.key, provisional, seconds, expect=(None, over or provisional))


def confirm(lock: LockStamp, delay: float) -> Change:
    """Does nothing if a worker has already extended or freed it."""
    provisional, confirmed = _values(lock)
    return Change(lock.key, confirmed, delay + lock.ttl, expect=(provisional,))


def extend(lock: LockStamp, seconds: float) -> Change:
    """Takes it back if it expired and nobody else has it."""
    values = _values(lock)
    return Change(lock.key, values[1], seconds + lock.ttl, expect=(None, *values))


def free(lock: LockStamp) -> Change:
    return Change(lock.key, expect=_values(lock))
