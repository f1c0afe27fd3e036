"""Calls from one event loop that are written together, and answered together."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from .transport import InFlight, all_failed


class Burst:
    __slots__ = ("calls", "count", "deadline", "flight", "report", "size")

    def __init__(self, timeout: float, report: Callable[["Burst", Sequence[Any]], None]) -> None:
        """`report` is how another thread passes on the results."""
        self.deadline, self.report = time.monotonic() + timeout, report
        self.calls: list[tuple[Sequence[Any], asyncio.Future[Any]]] = []
        self.count = self.size = 0
        self.flight: InFlight[Sequence[Any]] | None = None
        """Set while its items are written and not answered."""

    def wanted_items(self) -> list[Any]:
        """Those of cancelled callers are dropped for good."""
        self.calls = [call for call in self.calls if not call[1].cancelled()]
        return [item for items, _ in self.calls for item in items]

    def finish_flight(self, wait: float) -> Sequence[Any] | None:
        """Without results, it is either still in flight or has to be written again."""
        assert self.flight
        try:
            results = self.flight.finish(wait)
        except Exception as error:
            if not wait and isinstance(error, BlockingIOError):
                return None
            results = all_failed(error, self.count)
        self.flight = None
        return results

    def answer(self, results: Sequence[Any]) -> None:
        """On its loop: give each caller its own part of the results."""
        end = 0
        for items, future in self.calls:
            start, end = end, end + len(items)
            if not future.done():
                future.set_result(results[start:end])
