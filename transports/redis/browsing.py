"""Listing and deleting the messages that no worker holds."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from messenger.transport import Outgoing, Stored

from .layout import BATCH, payload_of
from .queue import Queue

_FIRST_PAGE = 16
_PAGE_BYTES = 4 << 20


def browse(queue: Queue) -> Generator[Sequence[Stored], None, None]:
    # A list's items have no ids to remove them by, so they first join the stream, as they would for a worker.
    listed = queue.call(b"LLEN", queue.keys.ready)
    while listed > 0 and (moved := queue.run("browse", (b"list", b"%d" % listed))):
        listed -= moved
    started, last_id, last_due = queue.run("browse", [b"bounds"])
    yield from _pages(queue, b"stream", b"0-0", last_id, queue.lease_ms, _entries)
    yield from _pages(queue, b"delayed", b"-inf", last_due, started, _delayed)


def remove(queue: Queue, messages: Sequence[Stored]) -> None:
    for start in range(0, len(messages), BATCH):
        receipts = [word for stored in messages[start : start + BATCH] for word in stored.receipt]
        queue.run("browse", [b"remove", b"%d" % queue.lease_ms, *receipts])


def _pages(
    queue: Queue,
    step: bytes,
    cursor: bytes,
    last: bytes,
    argument: int,
    convert: Callable[[list[Any]], list[Stored]],
) -> Iterator[Sequence[Stored]]:
    size = _FIRST_PAGE
    while cursor != last and (
        reply := queue.run("browse", (step, cursor, last, b"%d" % size, b"%d" % argument))
    ):
        cursor, items = reply
        if page := convert(items):
            largest = max(len(stored.message.payload) for stored in page)
            size = min(4 * size, BATCH, _PAGE_BYTES // (largest + 1) + 1)
            yield page


def _entries(flat: list[Any]) -> list[Stored]:
    return [
        Stored(Outgoing(found if isinstance(found, bytes) else payload_of(found)), (b"stream", id))
        for id, found in zip(flat[::2], flat[1::2], strict=True)
    ]


def _delayed(members: list[Any]) -> list[Stored]:
    return [
        Stored(Outgoing(member[stamp_width:], int(microseconds_left) / 1e6), (b"delayed", member))
        for member, microseconds_left, stamp_width in members
    ]
