"""Passing each event to the connections and the `@subscriber`s that match it."""

import logging
from collections import Counter

from .connection import MAX_UNSENT, Connection
from .frames import EVENT, Event, frame
from .lanes import Lanes, Ticket
from .names import patterns_matching
from .work import Done

logger = logging.getLogger("messenger.rpc")

_MAX_PATTERNS = 1000


class Topics:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._by_pattern: dict[str, set[Connection]] = {}
        self._patterns: dict[Connection, set[str]] = {}
        self._dropped: Counter[str] = Counter()

    def subscribe(self, connection: Connection, pattern: str) -> None:
        patterns = self._patterns.setdefault(connection, set())
        if len(patterns) >= _MAX_PATTERNS and pattern not in patterns:
            raise ValueError(f"a connection has at most {_MAX_PATTERNS} subscriptions")
        patterns.add(pattern)
        self._by_pattern.setdefault(pattern, set()).add(connection)

    def forget(self, connection: Connection) -> None:
        for pattern in self._patterns.pop(connection, ()):
            self._by_pattern[pattern].remove(connection)
            if not self._by_pattern[pattern]:
                del self._by_pattern[pattern]

    def publish(self, event: Event, body: bytes) -> None:
        patterns, whole = patterns_matching(event.event), frame(EVENT, body)
        for connection in {each for pattern in patterns for each in self._by_pattern.get(pattern, ())}:
            if len(connection.unsent) > MAX_UNSENT:
                logger.warning("Disconnecting a subscriber that is %d MiB behind", MAX_UNSENT >> 20)
                self.forget(connection)
                connection.stop_sending()
            else:
                connection.send(whole)
        for lane in {each for pattern in patterns for each in self._lanes.by_pattern.get(pattern, ())}:
            lane.add(Ticket([event.event.encode(), bytes(event.data)], self._count))

    def _count(self, done: Done) -> None:
        if done.error:
            self._dropped[done.error] += 1

    def log_losses(self) -> None:
        for reason, count in self._dropped.items():
            logger.warning("Dropped %d events: %s", count, reason)
        self._dropped.clear()
