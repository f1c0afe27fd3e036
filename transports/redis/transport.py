"""The transport contract, on Redis Streams."""

import logging
import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from time import monotonic

from messenger.errors import TransportError
from messenger.transport import (
    Action,
    Counts,
    Delivery,
    InFlight,
    Outgoing,
    Results,
    Settlement,
    Stored,
    Transport,
    TransportSettings,
)

from . import browsing, sending
from .consumer import Consumer
from .queue import Queue

logger = logging.getLogger("messenger")

# The failure queue may be on another cluster node, so parking starts by making sure of the lease.
_FIRST_STEP = {Action.ACK: b"ack", Action.RETRY: b"retry", Action.RELEASE: b"release", Action.PARK: b"renew"}
_warned_of_eviction: dict[str, object] = {}


class RedisTransport(Transport):
    fences = True
    max_size = 511 << 20

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        self._queue, self._failure_queue = self.open_queues()
        self._consumer = Consumer(self._queue)

    def open_queues(self) -> tuple[Queue, Queue]:
        """The queue itself, and its failure queue."""
        return Queue(self.settings), Queue.of_failures(self.settings)

    def connect(self) -> None:
        self._queue.run("setup", [self._queue.may_create])

    def setup(self) -> None:
        self._queue.run("setup", [b"1"])
        if not self.settings.queue.endswith("-failed"):
            self._failure_queue.run("setup", [b"1"])

    def prepare_worker(self, slots: int, longest_run: float) -> None:
        with suppress(TransportError):  # only advice, and an account may be denied INFO
            if policy := re.search(rb"maxmemory_policy:(allkeys-\w+)", self._queue.call(b"INFO", b"memory")):
                server, mine = str(self.settings.dsn), object()
                if _warned_of_eviction.setdefault(server, mine) is mine:
                    logger.warning(
                        "%s has maxmemory-policy %s, so it may delete whole queues when its memory is full. "
                        "Set it to noeviction.",
                        server,
                        policy[1].decode(),
                    )

    def send(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        return sending.send(self._queue, messages, monotonic() + timeout)

    def start_send(self, messages: Sequence[Outgoing]) -> InFlight[Results] | None:
        # A subclass that changes `send` must see every message.
        if not self._queue.client.can_start or type(self).send is not RedisTransport.send:
            return None
        return sending.start(self._queue, messages)

    def receive(self, limit: int, wait: float) -> Sequence[Delivery]:
        return self._consumer.receive(limit, wait) if limit > 0 else []

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        ack = Action.ACK
        acked = [settlement.delivery for settlement in settlements if settlement.action is ack]
        if acked and len(acked) == len(settlements):
            return self._consumer.ack(acked)
        steps = [
            (_FIRST_STEP[s.action], s.delivery, s.replacement if s.action is Action.RETRY else None)
            for s in settlements
        ]
        results = list(self._consumer.if_held(steps))
        done = [index for index, result in enumerate(results) if result is None]
        if returning := [
            settlements[i] for i in done if settlements[i].action in (Action.RETRY, Action.RELEASE)
        ]:
            self._consumer.expect(min(settlement.replacement.delay for settlement in returning))
        if parking := [index for index in done if settlements[index].action is Action.PARK]:
            for index, result in zip(parking, self._park([settlements[i] for i in parking]), strict=True):
                results[index] = result
        return results

    def _park(self, settlements: Sequence[Settlement]) -> Results:
        copies = [settlement.replacement for settlement in settlements]
        results = list(sending.send(self._failure_queue, copies, self._queue.deadline(), even_if_full=True))
        copied = [index for index, result in enumerate(results) if result is None]
        for index in copied:
            # If the ack fails and this settlement comes again, it must not park a second copy.
            settlements[index].action = Action.ACK
        acks = self._consumer.if_held([(b"ack", settlements[index].delivery, None) for index in copied])
        for index, result in zip(copied, acks, strict=True):
            results[index] = result
        return results

    def renew(self, deliveries: Sequence[Delivery]) -> Results:
        return self._consumer.if_held([(b"renew", delivery, None) for delivery in deliveries])

    def interrupt(self) -> None:
        self._consumer.interrupt()

    def close(self) -> None:
        self._consumer.leave()
        self._queue.client.close()
        self._failure_queue.client.close()

    def count(self) -> Counts:
        ready, delayed, running, waited = self._queue.run("count")
        return Counts(ready, delayed, running, waited / 1e6)

    def browse(self) -> Generator[Sequence[Stored], None, None]:
        return browsing.browse(self._queue)

    def remove(self, messages: Sequence[Stored]) -> None:
        browsing.remove(self._queue, messages)
