"""The thread that writes for event loops: whatever queues up during one write goes out as the next."""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeAlias

from .batching import BATCH_BYTES, BATCH_MESSAGES
from .bursts import Burst
from .errors import Refused

_Queue: TypeAlias = SimpleQueue[Burst | None]


class SenderThread:
    """It holds only items whose callers are waiting, and writes none after its deadline."""

    def __init__(self, write: Callable[[Sequence[Any], float], Sequence[Any]], name: str) -> None:
        self._write = write
        self._name = f"messenger-send-{name}"
        self._lock = threading.Lock()
        self._running: tuple[threading.Thread, _Queue] | None = None

    def put(self, burst: Burst) -> None:
        with self._lock:
            if self._running is None:
                queue: _Queue = SimpleQueue()
                thread = threading.Thread(None, self._run, self._name, [queue], daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    burst.report(burst, [Refused(str(error))] * burst.count)
                    return
                self._running = thread, queue
            self._running[1].put(burst)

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
        batch: list[Burst] = []
        count = size = 0
        while burst := queue.get():
            if burst.flight:
                self._write_batch(batch)  # first, as their deadlines are earlier
                batch = []
            if burst.flight and (results := burst.finish_flight(_seconds_until(burst.deadline))):
                burst.report(burst, results)
            else:
                batch.append(burst)
                count, size = count + burst.count, size + burst.size
            if queue.empty() or count >= BATCH_MESSAGES or size >= BATCH_BYTES:
                break
        self._write_batch(batch)
        return burst is not None

    def _write_batch(self, batch: list[Burst]) -> None:
        starts: dict[Burst, int] = {}
        items: list[Any] = []
        now = time.monotonic()
        for burst in batch:
            if burst.deadline <= now:
                burst.report(burst, [Refused("its turn did not come in time")] * burst.count)
            else:
                starts[burst] = len(items)
                items += burst.wanted_items()
        results = self._write(items, _seconds_until(min([b.deadline for b in starts]))) if items else ()
        for burst, start in starts.items():
            burst.report(burst, results[start:] if start else results)


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)
