"""What one failure queue holds, counted in the background and shown while the count goes on."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from math import inf
from typing import Any

from ..admin import Queues, Selection
from ..admin.failures import matching_pages
from ..admin.queues import FailureQueue
from ..errors import MessengerError
from .groups import Groups
from .reading import Reading, explain

_LEAST_REST = 3
_REST_PER_SECOND = 10
"""A count that took a second is not repeated for ten."""
_UNCHANGED_FOR = 120
"""The same size may hide a change, so the queue is read again after this long."""


class Busy(MessengerError):
    pass


class OneFailureQueue(Queues):
    """Keeps an operation away from the other failure queues, whose brokers may be down or have no look-up."""

    def __init__(self, queues: Queues, number: int, embedded: bool) -> None:
        super().__init__(queues.channels, queues.store, embedded)
        self.chosen = super().failure_queues()[number]

    def failure_queues(self, names: Iterable[str] = ()) -> list[FailureQueue]:
        return [self.chosen]


class Census:
    def __init__(self, queue: FailureQueue, connect: Callable[[], OneFailureQueue], interval: float) -> None:
        self.queue = queue
        self.size = Reading(f"transport {queue.channel.name!r}", queue.waiting, interval)
        self._connect = connect
        self._exclusive = threading.Lock()
        self._changed = threading.Condition()
        self._groups: Groups | None = None
        self._under_way: Groups | None = None
        self._began = self._rest_until = self._trusted_until = -inf
        self._counted_at: float | None = None
        self._error: str | None = None

    @contextmanager
    def opened(self, changing: bool = False) -> Iterator[OneFailureQueue]:
        """Two retries at once would send a message twice, and two scans hide messages from each other."""
        exclusive = changing or self.queue.transport.scans
        if exclusive and not self._exclusive.acquire(timeout=1):
            raise Busy(
                "Another retry, removal or scan of this failure queue is under way. Try again after it."
            )
        try:
            with self._connect() as queues:
                yield queues
        finally:
            if exclusive:
                self._exclusive.release()

    def refresh(self) -> None:
        """Count again if that is due, and disturbs nothing."""
        size, error = self.size.latest()
        with self._changed:
            now = time.monotonic()
            known = self._groups and self._groups.count == size and now < self._trusted_until
            resting = now < self._rest_until or self._exclusive.locked()
            if not (self.queue.transport.scans or error or known or resting):
                self.count()

    def count(self) -> None:
        with self._changed:
            if self._under_way is None:
                self._under_way, self._began = Groups(), time.monotonic()
                threading.Thread(
                    target=self._count, args=[self._under_way], name="messenger-dashboard", daemon=True
                ).start()

    def took_out(self, group_id: str | None, message_id: str | None, count: int) -> None:
        self.size.expire()
        with self._changed:
            if self._groups:
                self._groups.subtract(group_id, message_id, count)
            self._under_way = None  # it may have counted what is gone
            self._rest_until = self._trusted_until = -inf

    def failed_on(self, transport: str) -> int | None:
        size, error = self.size.latest()
        if error or not size or self.queue.has_one_source:
            return size
        with self._changed:
            return self._groups.by_transport[transport] if self._groups else None

    def samples(self, group_id: str) -> list[dict[str, Any]]:
        with self._changed:
            return (self._groups or self._under_way or Groups()).samples(group_id)

    def summary(self, wait: float) -> dict[str, Any]:
        size, error = self.size.latest()
        with self._changed:
            self._changed.wait_for(lambda: self._under_way is None, self._began + wait - time.monotonic())
            groups = self._groups or self._under_way or Groups()
            return {
                "name": self.queue.transport.settings.queue,
                "size": size,
                "error": error or self._error,
                "scanned": self.queue.transport.scans,
                "counting": self._under_way and self._under_way.count,
                "counted": groups.count,
                "counted_at": self._counted_at,
                "groups": groups.summaries(),
            }

    def _count(self, groups: Groups) -> None:
        error = None
        try:
            with self.opened() as queues, closing(matching_pages(queues.chosen, Selection())) as pages:
                for page in pages:
                    with self._changed:
                        if self._under_way is not groups:
                            return
                        groups.add(page)
        except Exception as failure:
            error = explain(failure)
        if self.queue.transport.scans:
            self.size.expire()  # the broker did not count the messages that the scan held
        with self._changed:
            if self._under_way is groups:
                now = time.monotonic()
                self._under_way, self._error = None, error
                self._rest_until = now + max(
                    _LEAST_REST, 0 if error else (now - self._began) * _REST_PER_SECOND
                )
                if not error:
                    self._groups, self._counted_at = groups, time.time()
                self._trusted_until = -inf if error else now + _UNCHANGED_FOR
                self._changed.notify_all()
