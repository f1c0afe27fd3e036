"""The tests that every transport passes, built-in or not."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import ClassVar, TypeAlias

import pytest

from ..dsn import Dsn
from ..errors import LeaseLost
from ..plugins import find_transport
from ..transport import (
    Action,
    Browsable,
    Countable,
    Delivery,
    Outgoing,
    Settlement,
    Transport,
    TransportSettings,
)

Open: TypeAlias = Callable[..., Transport]
PATIENCE = 20


def numbered(count: int, start: int = 0) -> list[bytes]:
    return [b'{"body":%d}' % number for number in range(start, start + count)]


def send(transport: Transport, payloads: Sequence[bytes], delay: float = 0) -> None:
    results = transport.send([Outgoing(payload, delay) for payload in payloads], PATIENCE)
    assert list(results) == [None] * len(payloads)


def take(transport: Transport, count: int, wait: float = 0.2) -> list[Delivery]:
    taken: list[Delivery] = []
    deadline = time.monotonic() + PATIENCE
    while len(taken) < count:
        assert time.monotonic() < deadline, f"only {len(taken)} of {count} messages arrived"
        taken += transport.receive(count - len(taken), wait)
    assert len(taken) == count, "receive returned more than its limit"
    return taken


def settle(transport: Transport, *settlements: Settlement) -> None:
    assert list(transport.settle(settlements)) == [None] * len(settlements)


def assert_quiet(transport: Transport, seconds: float, meanwhile: Callable[[], object] = tuple) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert not transport.receive(1, 0.1)
        meanwhile()


def browsed(transport: Browsable) -> list[Outgoing]:
    with closing(transport.browse()) as pages:
        return [stored.message for page in pages for stored in page]


class TransportConformance:
    """Subclass it as `TestSomething`, and define a fixture `dsn` that returns the URL of a running broker."""

    transport_class: ClassVar[type[Transport] | None] = None
    """Needed only if no entry point is registered for the DSN's scheme."""
    lease: ClassVar[float] = 1
    """The shortest lease that the broker honours."""
    keeps_order: ClassVar[bool] = True
    lists_delayed: ClassVar[bool] = True

    @pytest.fixture
    def open_queue(self, dsn: str) -> Iterator[Open]:
        """Opens one more worker's connection to a queue that is this test's alone."""
        address, queue = Dsn(dsn), f"test-{uuid.uuid4().hex[:12]}"
        transport_class = self.transport_class or find_transport(address.scheme)
        opened = [transport_class(TransportSettings(address, queue, lease=self.lease))]

        def open_queue(suffix: str = "") -> Transport:
            opened.append(opened[0].for_queue(queue + suffix))
            opened[-1].connect()
            opened[-1].prepare_worker(slots=100, longest_run=60)
            return opened[-1]

        yield open_queue
        for transport in opened:
            transport.close()

    def test_payloads_arrive_intact(self, open_queue: Open) -> None:
        payloads = ['{"body":"é☃𝄞 \\" \\\\"}'.encode(), b"not json\n", b'"' + b"x" * 200_000 + b'"']
        transport = open_queue()
        send(transport, payloads)
        deliveries = take(transport, 3)
        assert sorted(delivery.payload for delivery in deliveries) == sorted(payloads)
        assert [delivery.crashes for delivery in deliveries] == [0, 0, 0]

    def test_oldest_comes_first(self, open_queue: Open) -> None:
        if not self.keeps_order:
            pytest.skip("this broker promises no order")
        transport = open_queue()
        send(transport, numbered(30))
        assert [d.payload for size in (1, 9, 20) for d in take(transport, size)] == numbered(30)

    def test_equal_payloads_are_separate_messages(self, open_queue: Open) -> None:
        transport = open_queue()
        send(transport, [b"{}", b"{}"])
        send(transport, [b"{}", b"{}"], delay=0.2)
        for _ in range(4):
            settle(transport, Settlement(take(transport, 1)[0]))
        assert_quiet(transport, 0.1)

    def test_queues_are_separate(self, open_queue: Open) -> None:
        send(open_queue(), numbered(1))
        assert_quiet(open_queue("-other"), 0.2)

    def test_a_waiting_receive_sees_a_new_message(self, open_queue: Open) -> None:
        receiver = open_queue()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(take, receiver, 1, wait=2 * PATIENCE)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
            send(receiver, numbered(1))
            assert waiting.result(PATIENCE)[0].payload == numbered(1)[0]

    def test_an_acked_message_never_returns(self, open_queue: Open) -> None:
        first = open_queue()
        send(first, numbered(15))
        settle(first, *map(Settlement, reversed(take(first, 15))))
        first.close()
        assert_quiet(open_queue(), self.lease * 1.5)

    def test_a_delayed_message_is_never_early_nor_stuck_behind_a_longer_one(self, open_queue: Open) -> None:
        sender, receiver = open_queue(), open_queue()
        send(sender, [b'"long"'], delay=3600)
        started = time.monotonic()
        send(sender, [b'"short"'], delay=1.2)
        sender.close()
        assert take(receiver, 1)[0].payload == b'"short"'
        assert time.monotonic() - started >= 1.2

    def test_a_retry_replaces_the_message(self, open_queue: Open) -> None:
        transport = open_queue()
        send(transport, [b'"first"'])
        (delivery,) = take(transport, 1)
        started = time.monotonic()
        settle(transport, Settlement(delivery, Action.RETRY, Outgoing(b'"second"', 0.5)))
        (again,) = take(transport, 1)
        assert time.monotonic() - started >= 0.5
        assert (again.payload, again.crashes) == (b'"second"', 0)

    def test_one_batch_acks_retries_parks_and_releases(self, open_queue: Open) -> None:
        transport = open_queue()
        send(transport, numbered(4))
        acked, retried, parked, released = take(transport, 4)
        settle(
            transport,
            Settlement(acked),
            Settlement(retried, Action.RETRY, Outgoing(b'"retried"')),
            Settlement(parked, Action.PARK, Outgoing(b'"parked"')),
            Settlement(released, Action.RELEASE),
        )
        again = take(transport, 2)
        assert {(d.payload, d.crashes) for d in again} == {(b'"retried"', 0), (released.payload, 0)}
        settle(transport, *map(Settlement, again))
        assert take(open_queue("-failed"), 1)[0].payload == b'"parked"'
        assert_quiet(transport, 0.2)

    def test_a_dead_workers_messages_come_back_counted(self, open_queue: Open) -> None:
        send(open_queue(), numbered(3))
        for crashes in range(3):
            worker = open_queue()
            assert {(d.payload, d.crashes) for d in take(worker, 3)} == {(p, crashes) for p in numbered(3)}
            worker.close()

    def test_a_renewed_message_stays_with_its_worker(self, open_queue: Open) -> None:
        owner = open_queue()
        send(owner, numbered(1))
        held = take(owner, 1)

        def renew() -> None:
            assert list(owner.renew(held)) == [None]

        assert_quiet(open_queue(), self.lease * 2, meanwhile=renew)
        settle(owner, Settlement(held[0]))

    def test_a_worker_that_lost_its_lease_cannot_touch_the_message(self, open_queue: Open) -> None:
        stale, owner = open_queue(), open_queue()
        if not stale.fences:
            pytest.skip("this broker cannot fence")
        send(stale, numbered(1))
        (lost,) = take(stale, 1)
        (held,) = take(owner, 1)
        results = list(stale.renew([lost]))
        for action in Action:
            copy = Outgoing(b'"stale"') if action in (Action.RETRY, Action.PARK) else None
            results += stale.settle([Settlement(lost, action, copy)])
        assert [type(result) for result in results] == [LeaseLost] * 5
        settle(owner, Settlement(held))
        assert_quiet(owner, 0.1)
        assert_quiet(open_queue("-failed"), 0.1)

    def test_a_lapsed_delivery_is_fenced_from_its_own_workers_next_one(self, open_queue: Open) -> None:
        worker = open_queue()
        if not worker.fences:
            pytest.skip("this broker cannot fence")
        send(worker, numbered(1))
        lost, held = take(worker, 2)
        assert isinstance(worker.settle([Settlement(lost, Action.RETRY, Outgoing(b"{}"))])[0], LeaseLost)
        settle(worker, Settlement(held))

    def test_concurrent_senders_and_workers_share_the_messages_exactly(self, open_queue: Open) -> None:
        sender, seen = open_queue(), list[bytes]()
        deadline = time.monotonic() + PATIENCE

        def work(transport: Transport) -> None:
            while len(seen) < 120 and time.monotonic() < deadline:
                if deliveries := transport.receive(7, 0.1):
                    settle(transport, *map(Settlement, deliveries))
                    seen.extend(delivery.payload for delivery in deliveries)

        with ThreadPoolExecutor(7) as pool:
            jobs = [pool.submit(work, open_queue()) for _ in range(3)]
            jobs += [pool.submit(send, sender, numbered(10, start)) for start in range(0, 120, 10)]
            for job in jobs:
                job.result()
        assert sorted(seen) == sorted(numbered(120))

    def test_setup_and_close_can_be_repeated(self, open_queue: Open) -> None:
        transport = open_queue()
        send(transport, numbered(1))
        for repeatable in (transport.setup, transport.setup, transport.close, transport.close):
            repeatable()
        assert take(open_queue(), 1)[0].payload == numbered(1)[0]

    def test_counts(self, open_queue: Open) -> None:
        transport = open_queue()
        if not isinstance(transport, Countable):
            pytest.skip("this transport does not count")
        send(transport, numbered(2))
        take(transport, 2)
        send(transport, numbered(1), delay=600)
        counts = transport.count()
        assert counts.running in (2, None)
        assert counts.delayed in (1, None)
        unread = open_queue("-unread")
        send(unread, numbered(3))
        assert isinstance(unread, Countable)
        assert unread.count().ready in (3, None)

    def test_browsing_lists_and_removes_and_leaves_the_rest(self, open_queue: Open) -> None:
        transport = open_queue()
        if not isinstance(transport, Browsable):
            pytest.skip("this transport cannot be browsed")
        send(transport, numbered(25))
        assert sorted(message.payload for message in browsed(transport)) == sorted(numbered(25))
        with closing(transport.browse()) as pages:
            for page in pages:
                transport.remove([stored for stored in page if stored.message.payload in numbered(20)])
        assert sorted(delivery.payload for delivery in take(transport, 5)) == numbered(5, start=20)
        assert browsed(transport) == []

    def test_removing_spares_a_message_that_a_worker_has_taken_since(self, open_queue: Open) -> None:
        operator, worker = open_queue(), open_queue()
        if not (isinstance(operator, Browsable) and operator.fences) or operator.scans:
            pytest.skip("this transport cannot tell who holds a listed message")
        send(operator, numbered(1))
        with closing(operator.browse()) as pages:
            page, taken = next(pages), take(worker, 1)
            operator.remove(page)
        assert list(worker.settle([Settlement(taken[0], Action.RELEASE)])) == [None]
        assert [delivery.payload for delivery in take(worker, 1)] == numbered(1)

    def test_browsing_ends_while_messages_keep_arriving(self, open_queue: Open) -> None:
        transport = open_queue()
        if not isinstance(transport, Browsable):
            pytest.skip("this transport cannot be browsed")
        send(transport, numbered(5))
        with closing(transport.browse()) as pages:
            for number, page in enumerate(pages):
                assert number < 20
                send(transport, [stored.message.payload for stored in page])
                transport.remove(page)
        assert len(browsed(transport)) == 5

    def test_browsing_shows_what_remains_of_a_delay(self, open_queue: Open) -> None:
        transport = open_queue()
        if not isinstance(transport, Browsable) or not self.lists_delayed:
            pytest.skip("this broker cannot list delayed messages")
        send(transport, numbered(1), delay=600)
        with closing(transport.browse()) as pages:
            page = next(pages, ())
            assert [570 < stored.message.delay <= 601 for stored in page] == [True]
            transport.remove(page)
        assert browsed(transport) == []
