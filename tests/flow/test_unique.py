import asyncio
import json
import sys
import threading
from dataclasses import dataclass, field
from unittest.mock import Mock

import pytest

from messenger import Bus, Retry, RoutingError, TransportError, Unique, Unrecoverable, handler, message
from messenger.errors import Refused
from tests.core.support import Ping, drain, parked, transport, waiting
from tests.servers.process import eventually, free_port

from .support import Task, accepted, advance, noted

BY_N = Unique("{n}", ttl=60)


def send(bus, n=1, unique=BY_N, **options):
    return accepted(bus.dispatch_sync(Task(n), unique=unique, **options))


@pytest.mark.parametrize(
    ("broker", "store"),
    [("memory", "sqlite"), ("redis", "redis"), ("rabbitmq", "postgres")],
)
def test_a_key_is_held_until_its_message_is_handled(make_bus, dsn_of, broker, store, project):
    seen = []

    @message(name=project.queue, unique=Unique("{n}"))
    @dataclass
    class Rebuild:
        n: int
        reason: str = ""

    @handler
    def rebuild(message: Rebuild):
        seen.append(message)

    bus = make_bus(Rebuild, rebuild, broker=broker, store=dsn_of(store))
    sent = [bus.dispatch_sync(each) for each in (Rebuild(1), Rebuild(1, "again"), Rebuild(2))]
    assert list(map(accepted, sent)) == [True, False, True]
    assert accepted(bus.dispatch_sync(Rebuild(2, "forced"), unique=None))
    drain(bus, concurrency=1)
    assert seen == [Rebuild(1), Rebuild(2), Rebuild(2, "forced")]
    assert accepted(bus.dispatch_sync(Rebuild(1)))


def test_keys_tell_types_and_values_apart(make_bus):
    @dataclass
    class Card:
        number: str = field(repr=False)

    @dataclass
    class Charge:
        card: Card
        extras: dict[str, int]

    def fresh(message, key):
        return accepted(bus.dispatch_sync(message, unique=Unique(key)))

    bus = make_bus()
    assert fresh(Task(1), "{n}") and fresh(Ping(1), "{n}")
    assert fresh(Task(1, "23"), "{n}{customer}") and fresh(Task(12, "3"), "{n}{customer}")
    assert [fresh(Task(n), None) for n in (1, 2, 1)] == [True, True, False]
    for key in ("{card}", "{card.number}"):
        assert [fresh(Charge(Card(number), {}), key) for number in "aba"] == [True, True, False]
    assert fresh(Charge(Card(""), {"a": 1, "b": 2}), "{extras}")
    assert not fresh(Charge(Card(""), {"b": 2, "a": 1}), "{extras}")


async def test_duplicates_within_one_call_and_among_tasks(make_bus):
    bus = make_bus()
    sent = await bus.dispatch_many([Task(n % 1200) for n in range(2500)], unique=BY_N)
    assert list(map(accepted, sent)) == [True] * 1200 + [False] * 1300
    raced = await asyncio.gather(*(bus.dispatch(Task(-1), unique=BY_N) for _ in range(50)))
    assert (sum(map(accepted, raced)), len(waiting(bus))) == (1, 1201)


RACER = """
import os, time
from messenger import DuplicateStamp, Messenger, Unique
bus = Messenger.from_yaml()
bus.check_sync()
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.001)
options = {"route_key": os.environ["QUEUE"], "unique": Unique("{n}")}
sent = [bus.dispatch_sync({"n": n % 100}, **options) for n in range(2500)]
print(sum(not envelope.last(DuplicateStamp) for envelope in sent))
"""


def test_four_racing_processes_queue_each_key_once(deploy, project):
    bus = deploy("redis")
    racers = [project.spawn(sys.executable, "-c", RACER) for _ in range(4)]
    for racer in racers:
        racer.expect("ready")
    project.write("go", "")
    assert [racer.wait(90) for racer in racers] == [0] * 4, racers[0].output
    assert sum(int(racer.output.split()[-1]) for racer in racers) == len(waiting(bus)) == 100


def test_a_failed_send_frees_the_key_at_once(make_bus, monkeypatch):
    bus = make_bus()
    with monkeypatch.context() as patch:
        patch.setattr(transport(bus), "send", lambda messages, timeout: [Refused("full")] * len(messages))
        with pytest.raises(TransportError):
            send(bus, track=60, message_id="lost")
    assert (send(bus), bus.status_sync("lost").state) == (True, "unknown")


def test_without_its_store_nothing_is_sent(make_bus):
    bus = make_bus(store=f"redis://:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(TransportError, match=r"the store.*Nothing was sent") as raised:
        send(bus)
    assert "hunter2" not in str(raised.value)
    bus.dispatch_sync(Task())
    assert len(waiting(bus)) == 1


def test_purge_frees_the_key_at_once(deploy, project):
    bus = deploy()
    assert send(bus, 1, track=60, message_id="purged") and send(bus, 2, delay=60)
    project.run("purge", "q", "--yes")
    assert (send(bus, 1), send(bus, 2), bus.status_sync("purged").state) == (True, True, "cancelled")


def test_a_killed_workers_key_is_free_when_the_redelivery_ends(deploy, project):
    def send_nap():
        return accepted(bus.dispatch_sync({"n": 1, "seconds": 60}, route_key="nap", unique=BY_N))

    bus = deploy(queue={"lease": 1})
    assert send_nap()
    worker = project.start("consume", "q")
    project.wait_for_records(1)
    worker.kill()
    assert not send_nap()
    project.write("hurry", "")
    project.run("consume", "q", "--limit", "1")
    assert (len(noted(project, "end")), send_nap()) == (1, True)


def test_the_lock_covers_the_delay_and_then_expires(make_bus):
    bus = make_bus()
    assert send(bus, delay=1000)
    advance(bus, 1050)
    assert not send(bus)
    advance(bus, 1070)
    assert send(bus)


def test_the_lock_covers_the_backoff_and_ends_with_the_final_failure(make_bus):
    @handler
    def fail(task: Task):
        raise ValueError

    bus = make_bus(fail)
    send(bus, 1, retry=Retry(backoff=1000, jitter=0))
    send(bus, 2)
    drain(bus)
    assert (len(parked(bus)), send(bus, 2)) == (1, True)
    advance(bus, 1050)
    assert not send(bus, 1)


def test_the_first_owner_cannot_free_a_key_that_another_took(make_bus):
    @handler
    def work(task: Task): ...

    bus = make_bus(work)
    send(bus)
    advance(bus, 70)
    assert send(bus, delay=1000)
    drain(bus)
    assert (len(waiting(bus)), send(bus)) == (1, False)


@pytest.mark.parametrize(("until", "free"), [("handled", False), ("started", True)])
def test_a_running_message_holds_its_key_unless_told_otherwise(make_bus, until, free):
    started, finish = threading.Event(), threading.Event()

    @handler
    def work(task: Task):
        started.set()
        finish.wait(30)

    bus = make_bus(work)
    send(bus, unique=Unique("{n}", ttl=60, until=until), timeout=1000)
    with bus.worker("q"):
        assert started.wait(30)
        advance(bus, 900)
        assert send(bus, delay=60) is free
        finish.set()


def test_after_current_gives_its_key_back_if_the_handler_fails(make_bus):
    answers = []

    @handler
    async def work(ping: Ping, bus: Bus):
        for _ in range(2):
            answers.append(
                accepted(await bus.dispatch(Task(ping.n), unique=BY_N, after_current=True, delay=60))
            )
        if ping.n:
            raise Unrecoverable

    bus = make_bus(work)
    bus.dispatch_many_sync([Ping(0), Ping(1)])
    drain(bus, concurrency=1)
    assert (answers, len(waiting(bus))) == ([True, False] * 2, 1)
    assert (send(bus, 0), send(bus, 1)) == (False, True)


def test_an_expired_message_frees_its_key(make_bus):
    @handler
    def work(task: Task): ...

    bus = make_bus(work)
    send(bus, expires=0)
    with bus.worker("q"):
        eventually(lambda: parked(bus))
    assert send(bus)


def test_one_key_cannot_follow_two_copies(make_bus):
    bus = make_bus(transports={"q": "memory://", "other": "memory://"})
    with pytest.raises(RoutingError, match="several transports"):
        send(bus, transport=["q", "other"])


async def test_a_cancelled_dispatch_does_not_block_its_retry(make_bus):
    bus = make_bus()
    for steps in range(40):
        attempt = asyncio.create_task(bus.dispatch(Task(steps), unique=BY_N))
        for _ in range(steps):
            await asyncio.sleep(0)
        attempt.cancel()
        await asyncio.wait([attempt])
        await bus.dispatch(Task(steps), unique=BY_N)
    assert {json.loads(entry.payload)["body"]["n"] for entry in waiting(bus)} == set(range(40))


@pytest.mark.parametrize("failing", ["store", "broker"])
def test_a_retry_takes_over_a_key_that_an_outage_left_held(make_bus, monkeypatch, failing):
    def apply_once_then_fail(changes, timeout):
        patch.setattr(store, "apply", Mock(side_effect=TransportError("down")))
        applied = apply(changes, timeout)
        if failing == "store":
            raise TransportError("no answer")
        return applied

    bus = make_bus()
    store = bus.load().flow.store.store
    apply = store.apply
    with monkeypatch.context() as patch, pytest.raises(TransportError):
        patch.setattr(store, "apply", apply_once_then_fail)
        patch.setattr(bus.load().channels["q"].transport, "send", Mock(side_effect=TransportError("down")))
        send(bus)
    retries = bus.dispatch_many_sync([Task(1), Task(1)], unique=BY_N)
    assert [*map(accepted, retries), send(bus)] == [True, False, False]
    assert len(waiting(bus)) == 1


def test_a_worker_process_refuses_a_store_that_its_senders_cannot_share(project):
    project.write("messenger.yaml", "{imports: app, store: 'memory://', transports: {q: 'sqlite:///q.db'}}")
    project.write(
        "app.py",
        """
        from pydantic import BaseModel
        from messenger import Unique, message

        @message(transport="q", unique=Unique())
        class Rebuild(BaseModel): ...
        """,
    )
    assert "store: Rebuild is unique" in project.run("consume", "q", "--until-empty", status=2).stderr
