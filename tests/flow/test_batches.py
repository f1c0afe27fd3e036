import asyncio
import sqlite3
from contextlib import closing

import pytest

from messenger import Batch, BatchFailed, Bus, Envelope, Retry, Stamp, Unique, Unrecoverable, handler
from tests.core.support import Ping, drain, parked, transport, waiting
from tests.servers.process import eventually

from .support import Task, accepted


def recorder(size, wait=600):
    batches = []

    @handler(batch=Batch(size=size, wait=wait))
    def record(tasks: list[Task]):
        batches.append(sorted(task.n for task in tasks))

    return record, batches


@pytest.mark.parametrize("broker", ["memory", "sqlite", "redis", "rabbitmq"])
def test_batches_are_larger_than_the_slots_and_flush_at_shutdown(make_bus, broker):
    record, batches = recorder(100)
    bus = make_bus(record, broker=broker)
    bus.dispatch_many_sync(map(Task, range(330)))
    with bus.worker("q", threads=2, concurrency=2):
        eventually(lambda: len(batches) == 3 and not transport(bus).count().ready)
        assert list(map(len, batches)) == [100] * 3
    left = len(waiting(bus))  # RabbitMQ's count leaves out what is on its way to the worker
    handled = [n for batch in batches for n in batch]
    assert len(handled) == len(set(handled)) == 330 - left > 300


def test_a_batch_flushes_by_time_which_is_not_the_handlers(make_bus):
    record, batches = recorder(100, wait=1)
    bus = make_bus(record, queue={"timeout": 0.5})
    bus.dispatch_many_sync(map(Task, range(3)))
    with bus.worker("q"):
        assert eventually(lambda: batches) == [[0, 1, 2]]
    assert not waiting(bus)


def test_a_worker_that_stops_by_itself_does_not_wait_for_a_batch_to_fill(make_bus):
    record, batches = recorder(10)
    bus = make_bus(record)
    bus.dispatch_many_sync(map(Task, range(27)))
    with bus.worker("q", concurrency=3, limit=14) as worker:
        worker.wait_sync()
    assert (list(map(len, batches)), len(waiting(bus))) == ([10, 4], 13)
    drain(bus, concurrency=3)
    assert list(map(len, batches)) == [10, 4, 10, 3]


def test_items_fail_alone_and_the_rest_commit(make_bus, tmp_path):
    def transaction(envelope, call_next):
        with closing(sqlite3.connect(tmp_path / "app.db")) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS passes (size)")
            connection.execute("INSERT INTO passes VALUES (?)", [len(envelope.message)])
            return call_next(envelope)

    @handler(batch=Batch(size=4, wait=0.1))
    def record(tasks: list[Task], bus: Bus, envelope: Envelope):
        bus.dispatch_sync(Ping(), after_current=True, delay=60)
        errors = {1: Unrecoverable("never"), 2: ValueError("later")} if envelope.attempt == 1 else {}
        raise BatchFailed({index: errors[task.n] for index, task in enumerate(tasks) if task.n in errors})

    bus = make_bus(record, middleware=[{"use": transaction, "phase": "consume"}])
    sent = bus.dispatch_many_sync(map(Task, range(4)), track=60, unique=Unique())
    drain(bus)
    statuses = [bus.status_sync(envelope.message_id) for envelope in sent]
    assert [(s.state, s.attempt) for s in statuses] == [("done", 1), ("failed", 1), ("done", 2), ("done", 1)]
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        assert connection.execute("SELECT size FROM passes").fetchall() == [(4,), (1,)]
    assert len(waiting(bus)) == 2
    assert [entry.error.traceback for entry in parked(bus)] == ["messenger.errors.Unrecoverable: never\n"]
    assert all(map(accepted, bus.dispatch_many_sync(map(Task, range(4)), unique=Unique())))


@pytest.mark.parametrize("error", ["ValueError", "HandlerTimeout", "MessengerError"])
def test_a_message_that_fails_its_whole_batch_is_parked_alone(make_bus, error):
    done = []

    @handler(batch=Batch(size=4, wait=600))
    async def record(tasks: list[Task]):
        if Task(2) in tasks:
            await asyncio.sleep(60 if error == "HandlerTimeout" else 0)
            raise ValueError if error == "ValueError" else BatchFailed({99: ValueError()})
        done.extend(task.n for task in tasks)

    bus = make_bus(record)
    bus.dispatch_many_sync(map(Task, range(4)), timeout=0.3, retry=Retry(max_attempts=2, backoff=0))
    drain(bus)
    assert (sorted(done), [each.error.error for each in parked(bus)]) == ([0, 1, 3], [error])


def test_a_batch_cut_short_spends_no_attempt(make_bus):
    attempts = []

    @handler(batch=Batch(size=5, wait=600))
    async def record(tasks: list[Task], envelope: Envelope):
        attempts.append((len(tasks), envelope.attempt))
        await asyncio.sleep(60 if len(attempts) == 1 else 0)

    bus = make_bus(record)
    bus.dispatch_many_sync(map(Task, range(5)))
    with bus.worker("q", threads=2, grace=0):
        eventually(lambda: attempts)
    drain(bus)
    assert attempts == [(5, 1), (5, 1)]


def test_an_overrun_fails_every_message_of_its_batch(deploy, project):
    bus = deploy(queue={"timeout": 0.2, "retry": {"max_attempts": 1}})
    sent = bus.dispatch_many_sync([{}] * 3, route_key="stuck_batch", track=60)
    sent.append(bus.dispatch_sync({}, route_key="stuck", track=60))
    project.start("consume", "q", "--grace", "0")
    eventually(lambda: len(parked(bus)) == 4)
    statuses = [bus.status_sync(envelope.message_id) for envelope in sent]
    assert {(s.state, s.error.split(":")[0]) for s in statuses} == {("failed", "HandlerTimeout")}


class ShopStamp(Stamp, propagate=True):
    shop: int


def test_propagating_stamps_never_mix_and_other_handlers_still_run(make_bus):
    batches, singles = {}, []

    @handler(batch=Batch(size=3, wait=600), priority=1)
    def record(tasks: list[Task], envelope: Envelope):
        batches[envelope.last(ShopStamp).shop] = sorted(task.n for task in tasks)

    @handler
    def single(task: Task):
        singles.append(task.n)

    bus = make_bus(record, single, ShopStamp)
    bus.dispatch_many_sync(Envelope(Task(n), ShopStamp(n % 2)) for n in range(6))
    drain(bus, concurrency=1)
    assert (batches, sorted(singles)) == ({0: [0, 2, 4], 1: [1, 3, 5]}, list(range(6)))


def test_an_unrouted_message_is_a_batch_of_one(make_bus):
    @handler(batch=Batch())
    def record(tasks: list[Task]):
        raise BatchFailed({0: KeyError(len(tasks))})

    with pytest.raises(KeyError, match="1"):
        make_bus(record, routing={}, store=None).dispatch_sync(Task())
