"""Writing for async callers, in order and in batches, without blocking their loop.

A small batch goes straight onto an idle connection, if the broker's client can do that. All else, from
connecting to waiting for a slow answer, is left to a thread.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, Generic, TypeAlias, TypeVar

from .batching import BATCH_BYTES, BATCH_MESSAGES
from .bursts import Burst
from .errors import TransportError
from .sender_thread import SenderThread
from .threads import mailbox_of
from .transport import InFlight, all_failed

Item = TypeVar("Item")
Result = TypeVar("Result")
Start: TypeAlias = Callable[[Sequence[Any]], InFlight[Sequence[Any]] | None]

_SMALL = 48 << 10
"""Bytes that a socket's buffer takes at once."""
_PATIENCE = 0.05
"""Seconds that calls wait behind a flight. The thread takes them as they come, so they must not come late."""
_NEAR = 0.001
"""Seconds. With a broker any further away, an early start would only cost a second round trip."""


class Sender(Generic[Item, Result]):
    """Every caller is answered within `timeout`, with a result or a TransportError for each item."""

    def __init__(
        self,
        write: Callable[[Sequence[Item], float], Sequence[Result | TransportError]],
        start: Start,
        timeout: float,
        name: str,
        head_start: float = inf,
    ) -> None:
        """A nearby broker is given the first `head_start` items while the loop prepares the next ones."""
        self.start = start
        self.timeout = timeout
        self.head_start = head_start
        self.thread = SenderThread(write, name)
        self._local = threading.local()

    def send(self, items: Sequence[Item], size: int) -> asyncio.Future[Sequence[Result | TransportError]]:
        loop = asyncio.get_running_loop()
        lane: _Lane | None = getattr(self._local, "lane", None)
        if lane is None or lane.loop is not loop:
            lane = self._local.lane = _Lane(loop, self)
        return lane.add(items, size)

    def send_regardless(self, items: Sequence[Item], size: int) -> None:
        """Nobody waits for these. They are written even if the loop ends."""
        self.send(items, size)
        self._local.lane.leave_all_to_thread()

    def close(self) -> None:
        self.thread.close()


class _Lane:
    """One loop's calls. To keep their order, it has either one burst in flight, or bursts at the thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, sender: Sender[Any, Any]) -> None:
        self.loop = loop
        self._mailbox = mailbox_of(loop)
        self._sender = sender
        self._gathering: Burst | None = None
        self._waiting: list[Burst] = []
        self._at_thread = 0
        self._in_flight: tuple[Burst, int, asyncio.TimerHandle] | None = None
        """With its socket, and the end of the loop's patience."""
        self._is_near = False
        self._leave_at = inf
        """How many items take off without waiting for the end of the loop's turn."""

    def add(self, items: Sequence[Any], size: int) -> asyncio.Future[Any]:
        burst = self._gathering
        if burst and (burst.count + len(items) > BATCH_MESSAGES or burst.size >= BATCH_BYTES):
            self._seal()
        burst = self._gathering = self._gathering or Burst(self._sender.timeout, self._post)
        future = self.loop.create_future()
        burst.calls.append((items, future))
        burst.count += len(items)
        burst.size += size
        if burst.count >= self._leave_at and not (self._in_flight or self._at_thread):
            self._seal()
        elif len(burst.calls) == 1:
            self.loop.call_soon(self._seal)
        return future

    def leave_all_to_thread(self) -> None:
        bursts = [self._stop_watching()] if self._in_flight else []
        bursts += filter(None, [*self._waiting, self._gathering])
        self._waiting, self._gathering = [], None
        self._hand_to_thread(bursts)

    def _seal(self) -> None:
        if self._gathering:
            self._waiting.append(self._gathering)
            self._gathering = None
        if self._waiting and not self._in_flight:
            bursts, self._waiting = self._waiting, []
            if self._at_thread or not self._take_off(bursts):
                self._hand_to_thread(bursts)

    def _take_off(self, bursts: list[Burst]) -> bool:
        now, size, items = time.monotonic(), 0, []
        for burst in bursts:
            size += burst.size
            if size > _SMALL or burst.deadline <= now:
                return False
            items += burst.wanted_items()
        try:
            flight = self._sender.start(items) if items else None
        except Exception as bug:
            for burst in bursts:
                burst.answer(all_failed(bug, burst.count))
            return True
        if flight is None:
            return False
        joined = bursts[0]
        for burst in bursts[1:]:
            joined.calls += burst.calls
        joined.flight, joined.count, joined.size = flight, len(items), size
        self.loop.add_reader(flight.socket, self._land, now)
        self._in_flight = joined, flight.socket, self.loop.call_later(_PATIENCE, self._land, now)
        return True

    def _stop_watching(self) -> Burst:
        assert self._in_flight
        (burst, socket, timer), self._in_flight = self._in_flight, None
        self.loop.remove_reader(socket)
        timer.cancel()
        return burst

    def _land(self, left_at: float) -> None:
        """The answer has begun to come, or the loop has waited long enough."""
        burst = self._stop_watching()
        if results := burst.finish_flight(0):
            burst.answer(results)
        else:
            self._hand_to_thread([burst])
        # Once is enough, since a busy loop notices an answer late.
        if self._is_near or time.monotonic() - left_at < _NEAR:
            self._is_near = True
            was_alone = len(burst.calls) == 1 and not self._waiting
            self._leave_at = 1 if was_alone else self._sender.head_start
        if self._waiting and sum([each.count for each in self._waiting]) >= self._leave_at:
            self._seal()
        elif self._waiting:  # the callers just answered may have more to join them
            self.loop.call_soon(self._seal)

    def _hand_to_thread(self, bursts: list[Burst]) -> None:
        self._at_thread += len(bursts)
        for burst in bursts:
            self._sender.thread.put(burst)

    def _post(self, burst: Burst, results: Sequence[Any]) -> None:
        self._mailbox.post(partial(self._written, burst, results))

    def _written(self, burst: Burst, results: Sequence[Any]) -> None:
        self._at_thread -= 1
        burst.answer(results)
