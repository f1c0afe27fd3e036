"""The transport contract, on top of a publishing and a consuming connection."""

import threading
from collections.abc import Generator, Sequence
from contextlib import closing
from math import inf
from time import monotonic

from messenger.errors import ConfigError, LeaseLost, Refused, TransportError
from messenger.transport import (
    Action,
    CopyingTransport,
    Counts,
    Delivery,
    Outgoing,
    Results,
    Settlement,
    Stored,
    TransportSettings,
)

from .address import Address
from .confirms import ALARM
from .consumer import MOST_PREFETCH, Consumer
from .link import Link, holding
from .publisher import Publisher
from .scan import Scan
from .topology import ensure_queue, is_untimed

_LONGEST_NAME = 255 - len("-failed")
_LOST = "the connection that received this message has ended, so RabbitMQ delivers it again"


class AmqpTransport(CopyingTransport):
    """A delivery's receipt is the consumer that received it, and the message as it came."""

    scans = True

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        queue = settings.queue
        if not 0 < len(queue.removesuffix("-failed").encode()) <= _LONGEST_NAME or queue.startswith("amq."):
            raise ConfigError(
                f"a RabbitMQ queue's name is 1 to {_LONGEST_NAME} bytes and does not start with 'amq.'; "
                f"got {queue!r}"
            )
        self._address = address = Address(settings)
        self._publisher = Publisher(address, settings)
        self._consumer: Consumer | None = None
        self._connecting = threading.Lock()
        self._slots = MOST_PREFETCH
        # The server's clock starts when a message is prefetched, not when the worker takes it.
        self._longest_wait = min(60, address.consumer_timeout / 2)
        self.max_hold = address.consumer_timeout - self._longest_wait
        self.max_size = address.max_size

    def connect(self) -> None:
        self._publisher.connect(self._deadline())

    def setup(self) -> None:
        self._publisher.setup()

    def prepare_worker(self, slots: int, longest_run: float) -> None:
        self._slots = min(slots, MOST_PREFETCH)
        if longest_run > self.max_hold and "consumer_timeout" not in self.settings.dsn.options:
            link = self._open_consumer().link
            with link.request():
                ensure_queue(link, self.settings.queue, self.settings.auto_setup)
                if is_untimed(link, self.settings.queue):
                    self.max_hold = inf

    def send(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        return self._publisher.send(messages, timeout)

    def receive(self, limit: int, wait: float) -> Sequence[Delivery]:
        consumer = self._open_consumer()
        messages = consumer.receive(limit, wait, self._slots)
        return [Delivery(message.body, (consumer, message), message.crashes()) for message in messages]

    def interrupt(self) -> None:
        if consumer := self._consumer:
            consumer.interrupt()

    def stop_prefetching(self) -> None:
        if consumer := self._consumer:
            consumer.paused = True

    def renew(self, deliveries: Sequence[Delivery]) -> Results:
        """Heartbeats do the renewing. This only reports what has been lost."""
        if not (consumer := self._consumer):
            return [LeaseLost(_LOST)] * len(deliveries)
        with consumer.link.lock:
            held = consumer.unacked if consumer.link.is_alive(staleness=0.05) else {}
            return [
                None
                if delivery.receipt[0] is consumer and delivery.receipt[1].tag in held
                else LeaseLost(_LOST)
                for delivery in deliveries
            ]

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        deliveries = [settlement.delivery for settlement in settlements]
        if all(settlement.action is Action.ACK for settlement in settlements):
            return self.ack(deliveries)
        # The server has requeued a lost delivery, so a copy of it would be a duplicate.
        lost = self.renew(deliveries)
        held = [settlement for settlement, error in zip(settlements, lost, strict=True) if not error]
        for settlement in held:
            if settlement.action is Action.RELEASE:
                settlement.copy = settlement.delivery.receipt[1].copy()
        results = iter(super().settle(held))
        return [error or next(results) for error in lost]

    def ack(self, deliveries: Sequence[Delivery]) -> Results:
        results = self.renew(deliveries)
        held = [delivery.receipt for delivery, error in zip(deliveries, results, strict=True) if not error]
        try:
            if held:
                held[0][0].ack({message.tag for _, message in held})
        except TransportError:
            return [LeaseLost(_LOST)] * len(deliveries)
        return results

    def count(self) -> Counts:
        return Counts(ready=self._open_consumer().count_ready())

    def browse(self) -> Generator[Sequence[Stored], None, None]:
        with closing(Link(self._address, self.settings, self._deadline())) as link:
            yield from Scan(link, self.settings, self._republish).pages()

    def remove(self, messages: Sequence[Stored]) -> None:
        if messages:
            messages[0].receipt[0].remove([stored.receipt[1].tag for stored in messages])

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
        self._publisher.close()
        super().close()

    def _republish(self, copies: Sequence[Outgoing]) -> Results:
        if self._publisher.blocked:  # Consuming is what ends an alarm, so it must not wait for one to end.
            return [Refused(ALARM)] * len(copies)
        return self.send(copies, self.settings.io_timeout)

    def _open_consumer(self) -> Consumer:
        if (consumer := self._consumer) and not consumer.link.failure:
            return consumer
        deadline = self._deadline()
        with holding(self._connecting, deadline):
            if self._consumer is None or self._consumer.link.failure:
                link = Link(self._address, self.settings, deadline)
                self._consumer = Consumer(link, self.settings, self._republish, self._longest_wait)
            return self._consumer

    def _deadline(self) -> float:
        return monotonic() + self.settings.io_timeout
