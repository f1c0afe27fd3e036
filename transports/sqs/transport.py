"""The SQS transport."""

import time
from collections.abc import Generator, Sequence

from messenger.errors import ConfigError, TransportError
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

from .client import MAX_BYTES
from .message import NOTE_BYTES, Draft
from .queue import MAX_HOLD, Queue
from .receiver import Receiver
from .scan import scan


class SqsTransport(CopyingTransport):
    scans = True
    max_hold = MAX_HOLD

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        if settings.lease > MAX_HOLD:
            raise ConfigError(f"a lease on SQS is at most 12h, not {settings.lease:g}s")
        self._queue = Queue(settings)
        self._receiver = Receiver(self._queue)

    @property
    def max_size(self) -> float:  # type: ignore[override]
        """The queue's own limit once it has been reached, and SQS's until then."""
        description = self._queue.client.description
        return (description.max_bytes if description else MAX_BYTES) - NOTE_BYTES

    def connect(self) -> None:
        self._queue.client.describe(self.settings.io_timeout)

    def setup(self) -> None:
        self._queue.client.describe(self.settings.io_timeout, create=True)
        if not self._queue.address.holds_failures:
            self._failure_queue.setup()

    def prepare_worker(self, slots: int, longest_run: float) -> None:
        self._receiver.slots = slots

    def send(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        now = time.time()
        drafts = [Draft(m.payload, now + m.delay if m.delay > 0 else None, m.group) for m in messages]
        return self._queue.send(drafts, timeout)

    def receive(self, limit: int, wait: float) -> Sequence[Delivery]:
        return [Delivery(m.payload, m, m.crashes) for m in self._receiver.receive(limit, wait)]

    def interrupt(self) -> None:
        self._receiver.interrupt()

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        results: dict[int, TransportError | None] = {}
        released: dict[int, Draft] = {}
        for index, settlement in enumerate(settlements):
            message, action, copy = settlement.delivery.receipt, settlement.action, settlement.copy
            if message.ordered and action in (Action.RETRY, Action.RELEASE):
                results[index] = self._receiver.repeat(message, copy)
            elif action is Action.RELEASE:
                released[index] = message  # Unlike a plain copy, this keeps its crashes.
            elif copy and copy.group is None:
                settlement.copy = Outgoing(copy.payload, copy.delay, message.group)
        copied = self._queue.send(list(released.values()), self.settings.io_timeout)
        for index, error in zip(released, copied, strict=True):
            if error:
                results[index] = error
            else:
                settlements[index].action = Action.ACK
        rest = [index for index in range(len(settlements)) if index not in results]
        results.update(zip(rest, super().settle([settlements[index] for index in rest]), strict=True))
        return [results[index] for index in range(len(settlements))]

    def ack(self, deliveries: Sequence[Delivery]) -> Results:
        return self._receiver.ack([delivery.receipt for delivery in deliveries])

    def renew(self, deliveries: Sequence[Delivery]) -> Results:
        return self._receiver.renew([delivery.receipt for delivery in deliveries])

    def count(self) -> Counts:
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "Delayed", "NotVisible")]
        reply = self._queue.client.call("get_queue_attributes", self._queue.timeout, AttributeNames=names)
        ready, delayed, hidden = (int(reply["Attributes"][name]) for name in names)
        # On a FIFO queue the delayed messages are hidden too, and cannot be told from the running ones.
        return Counts(ready) if self._queue.address.fifo else Counts(ready, delayed, hidden)

    def browse(self) -> Generator[Sequence[Stored], None, None]:
        return scan(self._queue)

    def remove(self, messages: Sequence[Stored]) -> None:
        results = self._queue.delete([stored.receipt for stored in messages])
        for stored, error in zip(messages, results, strict=True):
            stored.receipt.deleted = error is None
        if error := next(filter(None, results), None):
            raise error

    def close(self) -> None:
        self._receiver.close()
        self._queue.client.close()
        super().close()
