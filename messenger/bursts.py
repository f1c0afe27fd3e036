"""The calls that one event loop made in one turn. They are written together, and answered together."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import Any

from .threads import Mailbox


class Burst:
    __slots__ = ("calls", "count", "deadline", "mailbox", "size")

    def __init__(self, mailbox: Mailbox, timeout: float) -> None:
        self.mailbox, self.deadline = mailbox, time.monotonic() + timeout
        self.calls: list[tuple[Sequence[Any], asyncio.Future[Any]]] = []
        self.count = self.size = 0

    def wanted_items(self) -> list[Any]:
        """Those of cancelled callers are dropped for good."""
        self.calls = [call for call in self.calls if not call[1].cancelled()]
        return [item for items, _ in self.calls for item in items]


def answer(bursts: Iterable[Burst], results: Sequence[Any]) -> None:
    """On their loop: give each caller its own part of the results."""
    end = 0
    for burst in bursts:
        for items, future in burst.calls:
            start, end = end, end + len(items)
            if not future.done():
                future.set_result(results[start:end])
