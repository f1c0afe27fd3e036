"""A tracked message's record in the store: reading it, waiting on it, and cancelling."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from ..bridge import is_driven
from ..catalog import Catalog
from ..durations import format_duration
from ..errors import HandlerFailed, InvalidMessage, MessageCancelled, UnknownMessage
from ..stamps import LockStamp
from ..store import Change
from ..wire.codec import codec_for
from . import locks
from .shared import SharedState

State: TypeAlias = Literal["waiting", "running", "retrying", "done", "failed", "cancelled", "unknown"]

_ENDED = ("done", "failed", "cancelled")
UNFINISHED_TTL = 14 * 86400
"""An unfinished message's record outlasts any likely backlog, however short its `track`."""
_FLAG_TTL = 400 * 86400
"""A cancelled message may be delayed for long. The worker that drops it shortens this."""


@dataclass(frozen=True)
class Status:
    state: State
    attempt: int = 0
    """The run that is under way or ended last; 0 before the first."""
    error: str | None = None
    """The latest failure, as `ExceptionName: text`."""


class Record(Struct, omit_defaults=True, gc=False):
    state: State
    track: float = 0
    attempt: int = 0
    error: str | None = None
    handler: str | None = None
    result: str | None = None
    """As JSON."""
    result_error: str | None = None
    lock: LockStamp | None = None
    """Of a unique message that waits, so that cancelling it frees the key."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def write(message_id: str, record: Record, delay: float = 0, over: bytes | None = None) -> Change:
    ttl = record.track if record.state in _ENDED else delay + max(record.track, UNFINISHED_TTL)
    return Change(f"status:{message_id}", _encode(record), ttl, None if over is None else (over,))


def start_afresh(
    message_id: str, track: float, lock: LockStamp | None = None, delay: float = 0
) -> list[Change]:
    return [Change(cancel_key(message_id)), write(message_id, Record("waiting", track, lock=lock), delay)]


def erase(message_id: str, track: float, lock: LockStamp | None) -> Change:
    return Change(f"status:{message_id}", expect=(_encode(Record("waiting", track, lock=lock)),))


def cancel_key(message_id: str) -> str:
    return f"cancel:{message_id}"


def let_flag_expire(message_id: str, seconds: float) -> Change:
    """Not at once: the worker may yet die before the broker hears that the message is dropped."""
    return Change(cancel_key(message_id), b"1", seconds, expect=(b"1",))


class Tracker:
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared

    async def _read(self, message_id: str) -> tuple[Record, bytes | None]:
        if not isinstance(message_id, str):
            raise TypeError(
                f"expected a message's id, such as envelope.message_id; got {type(message_id).__name__}"
            )
        (found,) = await self._shared.apply([Change.read(f"status:{message_id}")])
        return (_decode(found) if found else Record("unknown")), found

    async def status(self, message_id: str) -> Status:
        record, _ = await self._read(message_id)
        return Status(record.state, record.attempt, record.error)

    async def cancel(self, message_id: str) -> bool:
        record, stored = await self._read(message_id)
        if record.state in (*_ENDED, "unknown"):
            return record.state == "cancelled"
        # A worker writes `running` and then reads the flag, so one of the two always sees the other.
        changes = [Change(cancel_key(message_id), b"1", _FLAG_TTL)]
        if record.state != "running":
            record.state = "cancelled"
            changes.append(write(message_id, record, over=stored))
        found = await self._shared.apply(changes)
        if record.lock and found[-1] == stored:  # no worker has started it meanwhile
            await self._shared.apply([locks.free(record.lock)])
        return True

    async def result(self, message_id: str, timeout: float | None, catalog: Catalog) -> Any:
        began, pause = time.monotonic(), 0.002
        while (record := (await self._read(message_id))[0]).state not in _ENDED:
            if record.state == "unknown":
                raise UnknownMessage(
                    f"nothing is known of {message_id!r}: it is not tracked, or too long ago"
                )
            if timeout is not None:
                if (left := began + timeout - time.monotonic()) <= 0:
                    raise TimeoutError(
                        f"{message_id!r} is still {record.state} after {format_duration(timeout)}"
                    )
                pause = min(pause, left)
            if is_driven():
                time.sleep(pause)
            else:
                await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.25)
        if record.state == "cancelled":
            raise MessageCancelled(f"{message_id!r} was cancelled")
        if record.state == "failed":
            raise HandlerFailed(record.error or "")
        if record.result_error:
            raise InvalidMessage(
                f"{message_id!r} succeeded, but its result was not kept: {record.result_error}"
            )
        returns = next((h.returns for h in catalog.handlers if h.name == record.handler), Any)
        return codec_for(returns).decode(record.result.encode()) if record.result else None
