"""A queue in the table `messenger_queue`: what is the same on every SQL database.

A row waits until `due_at`. A claim gives it a random `token` and a `leased_until`, and leaves it in its place
in the index, so a message that is released or whose worker died is again the first in line. A receipt is the
pair (id, token), and every change to a claimed row matches on both.
"""

import secrets
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from math import inf
from typing import ClassVar, TypeVar

from messenger.batching import in_batches
from messenger.errors import LeaseLost, Refused, TransportError
from messenger.transport import (
    Counts,
    Delivery,
    Outgoing,
    Results,
    Settlement,
    Stored,
    Transport,
    TransportSettings,
)

from .database import Database, Deadline, Session, join_blobs
from .schema import Schema

T = TypeVar("T")

_BATCH_ROWS = 1000
_BATCH_BYTES = 16 << 20


def within_batch_size(rows: str) -> str:
    """SQL for the first ids of `rows`, a relation of id and size, as many as make a batch."""
    return f"""
        SELECT id
        FROM (SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS start FROM {rows}) AS running
        WHERE start < {_BATCH_BYTES}
    """


_COUNT = """
    SELECT count(*) FILTER (WHERE leased_until <= {now} AND due_at <= {now}),
           count(*) FILTER (WHERE leased_until <= {now} AND due_at > {now}),
           count(*) FILTER (WHERE leased_until > {now}),
           {now} - min(due_at) FILTER (WHERE leased_until <= {now} AND due_at <= {now})
    FROM messenger_queue WHERE queue = :queue
"""
_PAGE = f"""
    WITH page AS (
        SELECT id, {{size}} AS size FROM messenger_queue
        WHERE queue = :queue AND (due_at, id) > (:due_at, :id) AND id <= :newest AND leased_until <= {{now}}
        ORDER BY due_at, id LIMIT {_BATCH_ROWS}
    )
    SELECT due_at, id, due_at - {{now}}, {{payload}} FROM messenger_queue
    WHERE id IN ({within_batch_size("page")}) ORDER BY due_at, id
"""
_REMOVE = "DELETE FROM messenger_queue WHERE id IN ({ids}) AND leased_until <= {now}"


class SqlTransport(Transport):
    fences = True
    max_size = 500_000_000  # both databases stop at a gigabyte a statement

    schema: ClassVar[Schema]
    _payload: ClassVar[str]
    """SQL for a row's payload as bytes, whatever its producer wrote."""
    _size: ClassVar[str]
    """SQL for about its length, without reading it."""

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        self._database = self._open(self._check_schema)
        self._interrupted = threading.Event()

    @abstractmethod
    def _open(self, prepare: Callable[[Session], None]) -> Database:
        """The database for sending and browsing, whose commits are durable."""

    @abstractmethod
    def _insert(self, messages: Sequence[Outgoing], timeout: float) -> None:
        """Store all of them or none."""

    @abstractmethod
    def _claim(self, limit: int, token: int) -> Sequence[Delivery]: ...

    @abstractmethod
    def _pause(self, longest: float) -> None:
        """Wait until another claim is worth trying, or until `interrupt`."""

    @abstractmethod
    def _settle(self, settlements: Sequence[Settlement]) -> Collection[int]:
        """The positions of those whose lease was still held."""

    @abstractmethod
    def _renew(self, deliveries: Sequence[Delivery]) -> Collection[int]:
        """The positions of those whose lease was still held."""

    def _check_schema(self, session: Session) -> None:
        self.schema.ensure(session, create=self.settings.auto_setup)

    def connect(self) -> None:
        with self._database.session(self.settings.io_timeout) as session:
            self._check_schema(session)

    def setup(self) -> None:
        self.schema.set_up(self._open, self.settings.io_timeout)

    def send(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        deadline = Deadline(timeout)
        results: list[TransportError | None] = []
        for batch in batches(messages, [len(message.payload) for message in messages]):
            try:
                self._insert(batch, deadline.remaining if results else timeout)
            except TransportError as error:
                results += [error] * len(batch)
                return results + [Refused(str(error))] * (len(messages) - len(results))
            results += [None] * len(batch)
        return results

    def receive(self, limit: int, wait: float) -> Sequence[Delivery]:
        deadline = Deadline(wait)
        while not (deliveries := self._claim(min(limit, _BATCH_ROWS), secrets.randbits(63))):
            if deadline.remaining and not self._interrupted.is_set():
                self._pause(deadline.remaining)
            if self._interrupted.is_set() or not deadline.remaining:
                self._interrupted.clear()
                break
        return deliveries

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        results: list[TransportError | None] = []
        for batch in batches(settlements, [len(s.copy.payload) if s.copy else 0 for s in settlements]):
            try:
                results += _fenced(len(batch), self._settle(batch))
            except TransportError as error:
                return results + [error] * (len(settlements) - len(results))
        return results

    def renew(self, deliveries: Sequence[Delivery]) -> Results:
        return _fenced(len(deliveries), self._renew(deliveries)) if deliveries else []

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        self.interrupt()
        self._database.close()

    def count(self) -> Counts:
        with self._database.session(self.settings.io_timeout) as session:
            ((ready, delayed, running, oldest),) = session.run(
                _COUNT.format(now=self._database.now), queue=self.settings.queue
            )
        return Counts(ready, delayed, running, oldest or 0)

    def browse(self) -> Generator[Sequence[Stored], None, None]:
        with self._database.session(self.settings.io_timeout) as session:
            ((newest,),) = session.run("SELECT coalesce(max(id), 0) FROM messenger_queue")
        page = _PAGE.format(now=self._database.now, payload=self._payload, size=self._size)
        due_at, last_id = -inf, 0
        while True:
            with self._database.session(self.settings.io_timeout) as session:
                rows = session.run(page, queue=self.settings.queue, due_at=due_at, id=last_id, newest=newest)
            if not rows:
                return
            due_at, last_id = rows[-1][:2]
            yield [Stored(Outgoing(payload, max(delay, 0)), row_id) for _, row_id, delay, payload in rows]

    def remove(self, messages: Sequence[Stored]) -> None:
        if ids := ",".join(f"{stored.receipt:d}" for stored in messages):
            with self._database.session(self.settings.io_timeout) as session:
                session.run(_REMOVE.format(ids=ids, now=self._database.now))


def pack(messages: Iterable[Outgoing]) -> tuple[bytes, list[tuple[int, int, float]]]:
    """The payloads joined, and each one's (start, size, delay)."""
    listed = list(messages)
    payloads, spans = join_blobs([message.payload for message in listed])
    return payloads, [(*span, message.delay) for span, message in zip(spans, listed, strict=True)]


def batches(items: Sequence[T], sizes: Sequence[int]) -> Iterator[Sequence[T]]:
    """Runs small enough that no statement keeps other writers waiting for long."""
    return (items[part] for part in in_batches(sizes, _BATCH_ROWS, _BATCH_BYTES))


def _fenced(count: int, held: Collection[int]) -> Results:
    if len(held) == count:
        return [None] * count
    lost, held = LeaseLost("the lease lapsed, and the message has passed on"), set(held)
    return [None if position in held else lost for position in range(count)]
