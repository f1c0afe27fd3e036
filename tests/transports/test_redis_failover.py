"""Sentinel and Cluster, on real nodes."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from redis.crc import key_slot

from messenger.errors import Refused, TransportError
from messenger.testing.conformance import TransportConformance, numbered, send, settle, take
from messenger.transport import Action, Counts, Outgoing, Settlement
from tests.servers.process import eventually
from tests.servers.redis import OnCluster, OnSentinel, cluster, sentinel_group

from .outages import open_transport, send_one


def queue_on_first_node(prefix):
    return next(name for n in itertools.count() if key_slot((name := f"{prefix}{n}").encode()) < 5462)


class TestSentinel(OnSentinel, TransportConformance):
    lease = 0.5

    def test_a_send_is_not_confirmed_until_a_replica_has_it(self, group):
        with open_transport(group.dsn) as careful, open_transport(f"{group.dsn}&replicas=0") as hasty:
            careful.connect()
            os.kill(group.replica.process.pid, signal.SIGSTOP)
            try:
                error = send_one(careful, timeout=0.5)
                assert (type(error), "0 of 1 replicas" in str(error)) == (TransportError, True)
                assert send_one(hasty, timeout=10) is None
            finally:
                os.kill(group.replica.process.pid, signal.SIGCONT)
            assert careful.count().ready == 1

    def test_mistakes_are_named(self, group):
        for dsn, advice in [
            (group.dsn.replace("/main/", "/mian/"), "no primary named 'mian'"),
            (group.dsn.partition("?")[0], "sentinel_password"),
            (f"redis://:{group.sentinel.password}@127.0.0.1:{group.sentinel.port}", "redis+sentinel://"),
            (group.replica.dsn, "READONLY"),
        ]:
            with open_transport(dsn) as queue:
                error = send_one(queue, timeout=10)
                assert (type(error), advice in str(error)) == (Refused, True), error


class TestCluster(OnCluster, TransportConformance):
    lease = 0.5

    def test_a_plain_dsn_is_told_what_to_write(self, group):
        with open_transport(group.nodes[0].dsn) as queue:
            assert "must start with redis+cluster://" in str(send_one(queue, timeout=10))

    def test_a_queue_follows_its_slot_to_another_node(self, group):
        name, (source, target, _) = queue_on_first_node("moving"), group.nodes
        slot = key_slot(name.encode())
        with open_transport(group.dsn, name) as queue:
            send(queue, numbered(2))
            held = take(queue, 1)
            target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
            source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
            keys = source.call("CLUSTER", "GETKEYSINSLOT", slot, 10)
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            send(queue, numbered(1, start=2))
            for node in (target, source):
                node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            settle(queue, Settlement(*held, Action.RETRY, Outgoing(b"again")))
            assert [delivery.payload for delivery in take(queue, 3)] == [*numbered(2, start=1), b"again"]


def assert_survives(dsn, name, failure):
    """Every confirmed message is handled, no refused one is, and the queue ends up empty."""
    confirmed, refused, handled = set(), set(), set()
    stop_sending, stop_working = threading.Event(), threading.Event()

    def produce():
        for start in itertools.count(step=10):
            batch = [Outgoing(payload, delay=0.01 * (start % 30 == 0)) for payload in numbered(10, start)]
            for message, result in zip(batch, queue.send(batch, 1), strict=True):
                if result is None or isinstance(result, Refused):
                    (refused if result else confirmed).add(message.payload)
            if stop_sending.is_set():
                return

    def work():
        while not stop_working.wait(0.002):
            with suppress(TransportError):
                deliveries = queue.receive(100, 0.1)
                handled.update(delivery.payload for delivery in deliveries)
                queue.settle([Settlement(delivery) for delivery in deliveries])

    with open_transport(dsn, name, lease=1, io_timeout=2) as queue, ThreadPoolExecutor() as pool:
        producer, worker = pool.submit(produce), pool.submit(work)
        try:
            eventually(lambda: len(handled) > 1000)
            failure()
            before = len(confirmed)
            eventually(lambda: len(confirmed) > before + 1000)
            stop_sending.set()
            producer.result()
            eventually(lambda: queue.count() == Counts(0, 0, 0, 0))
        finally:
            stop_sending.set()
            stop_working.set()
        worker.result()
    assert confirmed <= handled
    assert not refused & handled


def test_sentinel_fails_over_under_load(tmp_path):
    with sentinel_group(tmp_path, down_after=1) as group:
        assert_survives(group.dsn, "q", group.primary.kill)
        assert group.replica.call("ROLE")[0] == b"master"


def test_a_cluster_fails_over_under_load(tmp_path):
    with cluster(tmp_path, node_timeout=1, replica=True) as group:
        assert_survives(group.dsn, queue_on_first_node("q"), group.nodes[0].kill)
        assert group.nodes[3].call("ROLE")[0] == b"master"
