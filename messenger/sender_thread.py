"""The thread that writes for event loops: whatever queues up during one write goes out as the next."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias

from .batching import BATCH_BYTES, BATCH_MESSAGES
from .bursts import Burst
from .errors import Refused

Done: TypeAlias = Callable[[Burst, Sequence[Any]], None]
"""Called on the burst's loop, with results that start at its first item."""
_Queue: TypeAlias = SimpleQueue[tuple[Burst, Done] | None]


class SenderThread:
    """It holds only items whose callers are waiting, and writes none after its deadline."""

    def __init__(self, write: Callable[[Sequence[Any], float], Sequence[Any]], name: str) -> None:
        self._write = write
        self._name = f"messenger-send-{name}"
        self._lock = threading.Lock()
        self._running: tuple[threading.Thread, _Queue] | None = None

    def put(self, burst: Burst, done: Done) -> None:
        with self._lock:
            if self._running is None:
                queue: _Queue = SimpleQueue()
                self._running = threading.Thread(None, self._run, self._name, [queue], daemon=True), queue
                self._running[0].start()
            self._running[1].put((burst, done))

    def close(self) -> None:
        """Finishes what is queued first. The next `put` starts a new thread."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            running[1].put(None)
            running[0].join()

    def _run(self, queue: _Queue) -> None:
        while self._write_next_batch(queue):
            pass

    def _write_next_batch(self, queue: _Queue) -> bool:
        batch: list[tuple[Burst, Done, int]] = []
        items: list[Any] = []
        size = 0
        while queued := queue.get():
            burst, done = queued
            if burst.deadline <= time.monotonic():
                too_late = [Refused("its turn did not come in time")] * burst.count
                burst.mailbox.post(partial(done, burst, too_late))
            else:
                batch.append((burst, done, len(items)))
                items += burst.wanted_items()
                size += burst.size
            if queue.empty() or len(items) >= BATCH_MESSAGES or size >= BATCH_BYTES:
                break
        results = self._write(items, max(batch[0][0].deadline - time.monotonic(), 0.001)) if items else ()
        for burst, done, start in batch:
            burst.mailbox.post(partial(done, burst, results[start:] if start else results))
        return queued is not None
