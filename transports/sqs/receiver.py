"""Long polls that outlast a `receive`, and the care of whatever they bring."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from messenger.errors import LeaseLost, TransportError
from messenger.transport import Outgoing, Results

from ..background import in_background
from .acks import LINGER, Acks
from .client import BATCH, PARALLEL_CALLS
from .holding import Holding
from .message import Received
from .queue import Queue

SLOT_LINGER = 0.1
"""Under load, how long a few free slots wait for enough others to fill a call."""
UNCLAIMED = 2
"""How long a message waits for the worker to take it before other workers may."""
CLOSE_TIMEOUT = 3


@dataclass(eq=False)
class Poll:
    count: int
    wait: int


class Receiver:
    def __init__(self, queue: Queue) -> None:
        self.slots = 1
        self._queue = queue
        self._acks = Acks(queue)
        self._changed = threading.Condition()
        self._holding = Holding()
        self._polls: set[Poll] = set()
        self._width = 1
        """How many polls may run at once. Full replies raise it, so above 1 means a backlog."""
        self._short_since: float | None = None
        self._error: TransportError | None = None
        self._interrupted = False
        self._keeper: Future[None] | None = None
        self._closing = threading.Event()
        self._closed = False

    def receive(self, limit: int, wait: float) -> list[Received]:
        deadline = time.monotonic() + wait
        with self._changed:
            self._keeper = self._keeper or in_background(self._keep)
            while not (taken := self._holding.take(limit)):
                if error := self._error:
                    self._error = None
                    raise error
                if self._interrupted or self._closing.is_set():
                    self._interrupted = False
                    break
                self._start_polls(limit)
                now = time.monotonic()
                if not self._polls:
                    deadline = min(deadline, now + 0.005)  # The caller may soon have more slots to offer.
                if now >= deadline:
                    break
                self._changed.wait(min(deadline, self._holding.next_retry) - now)
            return taken

    def interrupt(self) -> None:
        with self._changed:
            self._interrupted = True
            self._changed.notify_all()

    def ack(self, messages: Sequence[Received]) -> Results:
        busy = self._width > 1 and self.slots >= BATCH
        results = self._acks.delete(messages, linger=busy and not self._closing.is_set())
        with self._changed:
            for message, error in zip(messages, results, strict=True):
                if error is None and message.ordered:
                    self._holding.finish(message)
                    self._changed.notify_all()
        self._drop_lost(messages, results)
        return results

    def renew(self, messages: Sequence[Received]) -> Results:
        results = self._queue.hide(messages, self._queue.lease)
        self._drop_lost(messages, results)
        return results

    def repeat(self, message: Received, copy: Outgoing | None) -> LeaseLost | None:
        """Retry or release a message of a FIFO group. The original stays in SQS and holds the group up."""
        with self._changed:
            if not self._holding.repeat(message, copy.delay if copy else 0):
                return LeaseLost("the message's group has passed to another worker")
            if copy:
                message.payload, message.crashes = copy.payload, 0
            self._changed.notify_all()
        return None

    def close(self) -> None:
        self._closing.set()
        self.interrupt()
        if self._keeper:
            with suppress(TimeoutError):
                self._keeper.result(CLOSE_TIMEOUT)

    def _start_polls(self, limit: int) -> None:
        wanted = limit - sum(poll.count for poll in self._polls)
        while wanted > 0 and len(self._polls) < self._width:
            if self._width > 1 and wanted < min(BATCH, self.slots // 2):
                if self._polls:
                    return
                self._short_since = self._short_since or time.monotonic()
                if time.monotonic() - self._short_since < SLOT_LINGER:
                    return
            self._short_since = None
            # A poll cannot be called off, so only an idle worker's single one is long.
            self._start(Poll(min(BATCH, wanted), 1 if self._width > 1 else self._queue.address.poll_seconds))
            wanted -= BATCH

    def _start(self, poll: Poll) -> None:
        self._polls.add(poll)
        in_background(lambda: self._poll(poll))

    def _poll(self, poll: Poll) -> None:
        messages: list[Received] = []
        travelling: list[Received] = []
        failure = None
        try:
            messages = self._queue.poll(poll.count, poll.wait, self._queue.lease)
            travelling = [message for message in messages if self._queue.is_travelling(message)]
        except Exception as error:
            failure = error if isinstance(error, TransportError) else TransportError(f"SQS: {error!r}")
        with self._changed:
            if len(messages) == poll.count:
                self._width = min(self._width + 1, PARALLEL_CALLS)
            else:
                self._width = max(self._width - 1, 1) if messages else 1
            self._error = failure
            if not (late := self._closed):
                for message in messages:
                    if message not in travelling:
                        self._holding.add(message)
                self._changed.notify_all()
        try:
            if late:
                self._queue.give_back(messages)
                self._queue.client.close()
            else:
                self._queue.hop(travelling)
        finally:
            with self._changed:
                self._polls.remove(poll)
                self._changed.notify_all()

    def _keep(self) -> None:
        """Look after what the worker does not know of, until the end."""
        while not self._closing.wait(LINGER / 2 if self._width > 1 else min(0.25, self._queue.lease / 8)):
            self._acks.flush()
            now, lease = time.monotonic(), self._queue.lease
            with self._changed:
                self._holding.drop([m for m in self._holding.waiting() if m.leased_until <= now])
                unclaimed = self._holding.drop([m for m in self._holding.ready if self._is_unclaimed(m)])
                lapsing = [m for m in self._holding.waiting() if m.leased_until - now < lease * 2 / 3]
            self.renew(lapsing)
            self._queue.give_back(unclaimed)
        self._acks.flush(older_than=0)
        with self._changed:
            # Polls that are about to end would otherwise catch what is given back.
            self._changed.wait_for(lambda: all(poll.wait > 1 for poll in self._polls), 1.5)
            self._changed.wait_for(lambda: not self._polls, 0.1)
            self._closed = True
            left = self._holding.drop(self._holding.waiting())
        self._queue.give_back(left)

    def _is_unclaimed(self, message: Received) -> bool:
        # A group's message stays leased instead: without a copy, giving it back would count as a crash.
        patience = min(UNCLAIMED, self._queue.lease / 2)
        return not message.ordered and time.monotonic() - message.ready_at > patience

    def _drop_lost(self, messages: Sequence[Received], results: Results) -> None:
        with self._changed:
            self._holding.drop(m for m, e in zip(messages, results, strict=True) if isinstance(e, LeaseLost))
