"""The shared suites and RabbitMQ's own cases, on versions 3 and 4."""

import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from math import inf

import amqp
import kombu
import pytest
from kombu.utils.text import version_string_as_tuple

from messenger.errors import LeaseLost, Refused, TransportError
from messenger.testing.conformance import TransportConformance, browsed, numbered, send, settle, take
from messenger.transport import Action, Outgoing, Settlement
from tests.servers.process import eventually
from tests.servers.proxy import Proxy
from tests.servers.rabbitmq import PASSWORD
from tests.transports.outages import Outages, open_transport, send_one

YEAR = 365 * 86400


@pytest.fixture(params=["rabbitmq_server", "rabbitmq4_server"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def dsn(server):
    return server.dsn


class TestConformance(TransportConformance):
    lists_delayed = False


class TestOutages(Outages):
    pass


@pytest.fixture
def queue():
    return f"test.{uuid.uuid4().hex[:12]}.#.1"


@pytest.fixture
def connect(server, queue):
    """Opens one more transport on this test's queue."""
    with ExitStack() as stack:
        yield lambda url=server.dsn, queue=queue, **settings: stack.enter_context(
            open_transport(url, queue, **settings)
        )


@pytest.fixture
def raw(server):
    """Somebody else's client."""
    with kombu.Connection(server.dsn, transport_options={"confirm_publish": True}) as connection:
        yield connection.channel()


def seen(deliveries):
    return sorted((delivery.payload, delivery.crashes) for delivery in deliveries)


def hoard(connect, raw, queue):
    """A worker that holds one message and has prefetched three more."""
    worker = connect()
    worker.prepare_worker(slots=4, longest_run=60)
    assert not worker.receive(4, 0)
    send(worker, numbered(4))
    (held,) = take(worker, 1)
    eventually(lambda: raw.queue_declare(queue, passive=True).message_count == 0)
    return worker, held


class TestConnecting:
    def test_a_wrong_password_is_named_and_not_shown(self, server, connect):
        with pytest.raises(TransportError, match="password was refused") as caught:
            connect(server.dsn.replace(PASSWORD, "wrong-turnip")).connect()
        assert "turnip" not in str(caught.value)

    def test_vhosts_are_separate_and_a_missing_one_is_named(self, server, connect):
        send(connect(server.dsn + "/tenant"), numbered(1))
        assert [connect(server.dsn + path).count().ready for path in ("/tenant", "/%2F")] == [1, 0]
        with pytest.raises(TransportError, match="vhost absent not found"):
            connect(server.dsn + "/absent").connect()

    def test_tls_is_verified(self, server, connect):
        url = f"amqps://admin:{PASSWORD}@127.0.0.1:{server.tls_port}"
        trusting = f"{url}?cacertfile={server.certificate}"
        for refused in (url, trusting + "&server_name_indication=other.example"):
            with pytest.raises(TransportError, match="certificate verify failed"):
                connect(refused).connect()
        payloads = [b"x" * 5_000_000, b"", *numbered(50)]
        send(connect(trusting), payloads)
        assert [d.payload for d in take(connect(url + "?verify=verify_none"), 52)] == payloads

    def test_an_account_that_may_not_configure(self, server, connect, queue):
        limited = connect(server.dsn.replace("admin", "limited"), auto_setup=False)
        with pytest.raises(TransportError, match="messenger setup"):
            limited.connect()
        assert isinstance(send_one(limited), Refused)
        for name in (queue, f"{queue}-failed"):
            connect(queue=name).setup()
        send(limited, numbered(1), delay=0.2)
        settle(limited, Settlement(take(limited, 1)[0], Action.PARK, Outgoing(b"{}")))
        assert connect(queue=f"{queue}-failed").count().ready == 1

    def test_workers_that_start_together_all_find_the_new_queue(self, connect):
        transports = [connect() for _ in range(6)]
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(send, transports, [[b"{}"]] * 6))
        assert transports[0].count().ready == 6


class TestSending:
    @pytest.mark.parametrize("delay", [0, 0.1])
    def test_a_deleted_queue_is_redeclared_or_refused(self, connect, raw, queue, delay):
        creating, strict = connect(), connect(auto_setup=False)
        send(creating, numbered(1), delay)
        with closing(connect()) as worker:
            take(worker, 1)
        strict.connect()
        raw.queue_delete(queue)
        results = strict.send([Outgoing(b"{}", delay)] * 3, 5)
        assert [isinstance(result, Refused) for result in results] == [True] * 3
        send(creating, numbered(3), delay)
        assert [d.payload for d in take(connect(), 3)] == numbered(3)

    def test_each_message_of_a_batch_has_its_own_result(self, server, connect, raw, queue):
        raw.queue_declare(queue, durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
        batch = [Outgoing(b"x" * 11), Outgoing(b"{}", 9 * YEAR), Outgoing(b"{}"), Outgoing(b"{}")]
        large, late, stored, full = connect(server.dsn + "?max_size=10").send(batch, 5)
        assert stored is None
        for result, cause in ((large, "11 bytes"), (late, "3,106"), (full, "length limit")):
            assert isinstance(result, Refused)
            assert cause in str(result)

    def test_delays_fall_due_in_order_and_years_are_held(self, connect, raw):
        transport = connect()
        send(transport, [b"years"], delay=8 * YEAR)
        started, delays = time.monotonic(), [1.75, 1, 0.6, 0.01]
        assert transport.send([Outgoing(b"%g" % delay, delay) for delay in delays], 5) == [None] * 4
        for delay in reversed(delays):
            assert float(take(transport, 1)[0].payload) == delay
            assert time.monotonic() - started >= delay
        assert raw.queue_declare("messenger.delay.29", passive=True).message_count == 1

    def test_delays_for_a_deleted_queue_are_kept_and_jam_nothing(self, connect, raw, queue):
        send(connect(), numbered(50), delay=1)
        before = raw.queue_declare("messenger.delay.orphans", passive=True).message_count
        raw.queue_delete(queue)
        other = connect(queue=f"{queue}-other")
        send(other, numbered(1), delay=1)
        take(other, 1)
        eventually(lambda: raw.queue_declare("messenger.delay.orphans", passive=True)[1] >= before + 50)

    def test_an_alarm_fails_sends_but_not_workers(self, server, connect):
        transport = connect()
        send(transport, numbered(1))
        server.control("set_vm_memory_high_watermark", "0.00001")
        try:
            doubt = eventually(lambda: send_one(transport, timeout=0.5))
            refusal = send_one(transport, timeout=0.2)
            assert (type(doubt), type(refusal)) == (TransportError, Refused)
            assert "short of memory" in str(refusal)
            settle(transport, Settlement(take(transport, 1)[0]))
        finally:
            server.control("set_vm_memory_high_watermark", "0.6")
        assert send_one(transport, timeout=20) is None


class TestConsuming:
    def test_acks_out_of_order_spare_what_is_still_held(self, connect):
        worker = connect()
        send(worker, numbered(40))
        deliveries = take(worker, 40)
        random.Random(1).shuffle(rest := deliveries[5:])
        for batch in (deliveries[:5] + rest[:10], rest[10:20], rest[20:30]):
            settle(worker, *map(Settlement, batch))
        worker.close()
        other = connect()
        assert seen(take(other, 5)) == sorted((d.payload, 1) for d in rest[30:])
        assert other.count().ready == 0

    def test_a_tag_from_an_old_connection_is_never_sent(self, server, connect):
        with Proxy(server.port) as proxy:
            worker = connect(proxy.route(server.dsn))
            send(worker, numbered(1))
            (stale,) = take(worker, 1)
            proxy.cut()
            eventually(lambda: worker.renew([stale])[0])
            (fresh,) = take(worker, 1)
            for settlement in (Settlement(stale), Settlement(stale, Action.RETRY, Outgoing(b"{}"))):
                assert isinstance(worker.settle([settlement])[0], LeaseLost)
            assert worker.renew([fresh]) == [None]
            worker.close()
        assert seen(take(connect(), 1)) == [(stale.payload, 2)]

    def test_heartbeats_keep_idle_links_and_end_silent_ones(self, server, connect):
        with Proxy(server.port) as proxy:
            idle, frozen = connect(lease=1), connect(proxy.route(server.dsn), lease=1)
            send(idle, numbered(2))
            (kept,), (lost,) = take(idle, 1), take(frozen, 1)
            publishing = idle._publisher._confirms
            proxy.stall()
            assert seen(take(connect(), 1)) == [(lost.payload, 1)]
            assert isinstance(eventually(lambda: frozen.renew([lost])[0]), LeaseLost)
        settle(idle, Settlement(kept, Action.RETRY, Outgoing(b"{}")))
        assert idle._publisher._confirms is publishing

    def test_a_cancelled_consumer_starts_again(self, connect, raw, queue):
        worker = connect()
        assert not worker.receive(1, 0)
        raw.queue_delete(queue)
        with pytest.raises(TransportError, match="cancelled the consumer"):
            worker.receive(1, 20)
        assert not worker.receive(1, 0)
        send(worker, numbered(1))
        take(worker, 1)

    def test_interrupt_ends_a_wait(self, connect):
        worker = connect()
        assert not worker.receive(1, 0)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(worker.receive, 1, 30)
            assert worker.count().ready == 0
            worker.interrupt()
            assert waiting.result(5) == []

    def test_prefetched_messages_count_as_ready_and_survive_a_close(self, connect, raw, queue):
        worker, held = hoard(connect, raw, queue)
        assert worker.count().ready == 3
        worker.close()
        assert seen(take(connect(), 4)) == [(held.payload, 1)] + [(p, 0) for p in numbered(3, start=1)]

    def test_prefetched_messages_go_to_an_idle_worker(self, connect, raw, queue):
        (busy, held), idle = hoard(connect, raw, queue), connect()
        assert seen(take(idle, 3)) == [(payload, 0) for payload in numbered(3, start=1)]
        settle(busy, Settlement(held, Action.RETRY, Outgoing(b"{}")))
        idle.close()
        assert seen(take(busy, 4)) == sorted([(b"{}", 0)] + [(p, 1) for p in numbered(3, start=1)])

    def test_a_paused_worker_hands_back_what_it_prefetched(self, connect, raw, queue):
        worker, held = hoard(connect, raw, queue)
        worker.stop_prefetching()
        eventually(lambda: raw.queue_declare(queue, passive=True).message_count == 3)
        settle(worker, Settlement(held))
        assert seen(take(worker, 3)) == [(payload, 0) for payload in numbered(3, start=1)]

    def test_count_never_misses_a_message_on_its_way(self, connect):
        worker = connect()
        worker.prepare_worker(slots=1, longest_run=60)
        send(worker, numbered(60))
        for left in reversed(range(60)):
            settle(worker, Settlement(take(worker, 1)[0]))
            assert worker.count().ready in (left, left + 1), "one that is moving may be counted twice"
        assert worker.count().ready == 0

    def test_crashes_outlast_browsing_releases_and_any_delivery_limit(self, connect):
        send(connect(), numbered(1))
        for crashes in range(23):
            worker = connect()
            assert take(worker, 1)[0].crashes == crashes
            worker.close()
        eventually(lambda: browsed(connect()))
        worker = connect()
        settle(worker, Settlement(take(worker, 1)[0], Action.RELEASE))
        assert take(worker, 1)[0].crashes == 23

    def test_a_full_scan_keeps_the_order(self, connect):
        transport = connect()
        send(transport, numbered(120))
        assert [message.payload for message in browsed(transport)] == numbered(120)
        assert [(d.payload, d.crashes) for d in take(transport, 120)] == [(p, 0) for p in numbered(120)]

    def test_somebody_elses_classic_queue(self, connect, raw, queue):
        raw.queue_declare(queue, durable=True, auto_delete=False, arguments={"x-max-priority": 3})
        raw.basic_publish(amqp.Message(b"poison", application_headers={"type": "Theirs"}), "", queue)
        for crashes in range(3):
            worker = connect()
            (delivery,) = take(worker, 1)
            assert delivery.crashes == crashes
            worker.close()
        assert delivery.receipt[1].headers()["type"] == "Theirs"
        worker = connect()
        settle(worker, Settlement(take(worker, 1)[0], Action.RETRY, Outgoing(b"again", 0.2)))
        assert seen(take(worker, 1)) == [(b"again", 0)]

    def test_max_hold_is_what_the_server_allows(self, server, connect, raw, queue):
        ours, theirs, raised = (
            connect(),
            connect(queue=f"{queue}-2"),
            connect(f"{server.dsn}?consumer_timeout=2h"),
        )
        theirs.connect()
        raw.queue_delete(f"{queue}-2")
        raw.queue_declare(f"{queue}-2", durable=True, auto_delete=False)
        for transport in (ours, theirs, raised):
            transport.prepare_worker(slots=1, longest_run=inf)
        lifted = version_string_as_tuple(raw.connection.server_properties["version"]) >= (3, 12)
        assert (ours.max_hold, theirs.max_hold, raised.max_hold) == (inf if lifted else 1740, 1740, 7140)

    def test_the_servers_timeout_spares_our_queues_on_4(self, rabbitmq4_server):
        server, queue = rabbitmq4_server, f"test-{uuid.uuid4().hex[:12]}"
        with kombu.Connection(server.dsn) as raw:
            raw.channel().queue_declare(queue, durable=True, auto_delete=False)
        with open_transport(server.dsn) as ours, open_transport(server.dsn, queue) as theirs:
            server.control("eval", "application:set_env(rabbit, consumer_timeout, 300).")
            try:
                send(ours, numbered(1))
                kept = take(ours, 1)
                send(theirs, numbered(1))
                lost = take(theirs, 1)
            finally:
                server.control("eval", "application:set_env(rabbit, consumer_timeout, 1800000).")
            assert isinstance(eventually(lambda: theirs.renew(lost)[0]), LeaseLost)
            assert ours.renew(kept) == [None]


def test_ready_running_and_delayed_messages_survive_a_crash_of_the_server(server, connect):
    transport = connect()
    transport.setup()
    time.sleep(1.5)  # The server registers a new queue on disk a little later, and sends no signal.
    send(transport, numbered(2))
    held = take(transport, 1)
    send(transport, numbered(1, start=2), delay=0.75)
    server.restart()
    assert isinstance(transport.renew(held)[0], LeaseLost)
    eventually(lambda: send_one(transport, numbered(4)[3], timeout=20) is None)
    assert sorted(delivery.payload for delivery in take(transport, 4)) == numbered(4)
