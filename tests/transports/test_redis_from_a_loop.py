"""`await dispatch` writes small batches to Redis from the caller's loop, and leaves the rest to a thread."""

import asyncio
import json
import random
import time
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
import uvloop
from messenger.transports.redis import RedisTransport
from messenger.transports.redis.store import RedisStore

from messenger import DuplicateStamp, TransportError, Unique
from messenger.store import Change
from tests.servers.process import eventually
from tests.servers.proxy import Proxy
from tests.servers.redis import RedisServer


@dataclass
class Note:
    number: int
    text: str = ""


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def connect(new_bus):
    def connect(dsn, send_timeout=10, **config):
        transport = {"dsn": dsn, "send_timeout": send_timeout}
        bus = new_bus({"imports": [Note], "transports": {"q": transport}, "routing": {"*": "q"}, **config})
        bus.dispatch_many_sync([Note(-2), Note(-1)])  # leaves an idle connection, and the script loaded
        return bus

    return connect


def stored(server):
    with server.client() as client:
        entries = client.xrange("messenger:{q}")[2:]
    return [json.loads(fields[b"message"])["body"]["number"] for _, fields in entries]


async def start(bus, number, **options):
    """A dispatch that has been written, if it can be."""
    task = asyncio.create_task(bus.dispatch(Note(number), **options))
    for _ in range(3):
        await asyncio.sleep(0)
    return task


def test_small_batches_need_no_thread(run, server, connect, monkeypatch):
    bus = connect(server.dsn, store=server.dsn)
    bus.status_sync("none")
    monkeypatch.setattr(RedisTransport, "send", None)
    monkeypatch.setattr(RedisStore, "apply", None)

    async def main():
        await bus.dispatch(Note(0))
        await asyncio.gather(*(bus.dispatch(Note(number)) for number in range(1, 100)))
        return [await bus.dispatch(Note(100), unique=Unique("{number}")) for _ in range(2)]

    assert [bool(envelope.last(DuplicateStamp)) for envelope in run(main())] == [False, True]
    assert stored(server) == list(range(101))


def test_the_order_holds_whichever_way_each_batch_goes(run, server, connect):
    bus, dice = connect(server.dsn), random.Random(7)

    async def main():
        tasks = []
        for number in range(3000):
            note = Note(number, "x" * 60_000 if dice.random() < 0.01 else "")
            tasks.append(asyncio.create_task(bus.dispatch(note)))
            if (luck := dice.random()) < 0.2:
                await asyncio.sleep(0)
            elif luck < 0.23:
                await tasks[-1]
            elif luck < 0.24:
                server.call("SCRIPT", "FLUSH")
        await asyncio.gather(*tasks)

    run(main())
    assert stored(server) == list(range(3000))


def test_a_silent_broker_fails_every_caller_in_time_and_blocks_no_loop(run, server, proxy, connect):
    bus = connect(proxy.route(server.dsn), send_timeout=1)

    async def main():
        proxy.stall()
        began = time.monotonic()
        tasks = [await start(bus, number) for number in range(3)]
        assert not any(task.done() for task in tasks)
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert time.monotonic() - began < 5
        proxy.cut()
        proxy.resume()
        await bus.dispatch(Note(3))
        return errors

    errors = run(main())
    assert all(isinstance(error, TransportError) for error in errors)
    assert [(len(error.unknown), len(error.refused)) for error in errors] == [(1, 0), (0, 1), (0, 1)]
    assert stored(server) in ([3], [0, 3], [3, 0])


def test_a_message_whose_answer_is_lost_is_not_sent_again(run, server, proxy, connect):
    bus = connect(proxy.route(server.dsn))

    async def main():
        proxy.stall()
        first, second = await start(bus, 0), await start(bus, 1)
        proxy.cut()
        proxy.resume()
        with pytest.raises(TransportError, match="may have been stored"):
            await first
        await second

    run(main())
    assert stored(server) == [1]


def test_a_refusal_keeps_its_cause(run, server, connect):
    bus = connect(server.dsn)
    server.call("CONFIG", "SET", "maxmemory", "1")
    with pytest.raises(TransportError, match=r"OOM.*was not stored"):
        run(bus.dispatch(Note(0)))
    assert stored(server) == []


def test_an_answer_that_came_while_the_loop_was_blocked_still_counts(run, server, connect):
    bus = connect(server.dsn, send_timeout=0.3)

    async def main():
        task = asyncio.create_task(bus.dispatch(Note(0)))
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(time.sleep, 0.4)
        await task

    run(main())
    assert stored(server) == [0]


def test_an_answer_that_outlives_its_loop_reaches_no_other_caller(run, server, proxy, connect):
    bus = connect(proxy.route(server.dsn))
    proxy.stall()
    run(start(bus, 0))
    proxy.resume()
    server.call("CONFIG", "SET", "maxmemory", "1")
    for _ in range(2):
        with pytest.raises(TransportError, match="OOM"):
            run(bus.dispatch(Note(1)))


def test_a_caller_cancelled_before_its_turn_sends_nothing(run, server, proxy, connect):
    bus = connect(proxy.route(server.dsn))

    async def main():
        proxy.stall()
        tasks = [await start(bus, number) for number in range(3)]
        tasks[1].cancel()
        proxy.resume()
        await asyncio.wait(tasks)

    run(main())
    assert stored(server) == [0, 2]


@pytest.mark.parametrize("closes", [False, True])
def test_a_dispatch_that_ends_with_its_loop_frees_its_key(run, server, proxy, connect, closes):
    bus, unique = connect(server.dsn, store=proxy.route(server.dsn)), Unique("{number}")
    bus.status_sync("none")
    proxy.stall()
    run(start(bus, 0, unique=unique))
    proxy.resume()
    eventually(lambda: b"cmdstat_set" in server.call("INFO", "commandstats"))
    if closes:
        bus.close_sync()
    assert not run(bus.dispatch(Note(0), unique=unique)).last(DuplicateStamp)
    assert stored(server) == [0]


def test_a_long_answer_may_come_slowly(run, server, proxy, connect):
    store, value = connect(server.dsn, store=proxy.route(server.dsn)).load().flow.store, b"x" * 200_000

    async def main():
        await store.apply([Change("long", value, 60)])
        proxy.latency = 0.08
        return await store.apply([Change.read("long")])

    assert run(main()) == [value]


def test_an_answer_that_comes_in_pieces_is_shared_out_rightly(run, server, connect):
    store, value = connect(server.dsn, store=server.dsn).load().flow.store, b"x" * 20_000_000

    async def main():
        await store.apply([Change("long", value, 60)])
        return await asyncio.gather(*(store.apply([Change.read(key)]) for key in ("long", "none")))

    assert run(main()) == [[value], [None]]


def test_a_transport_that_breaks_while_starting_leaves_nobody_waiting(run, server, connect, monkeypatch):
    bus = connect(server.dsn)
    monkeypatch.setattr(RedisTransport, "start_send", lambda *_: 1 / 0)
    with pytest.raises(TransportError, match="ZeroDivisionError"):
        run(asyncio.wait_for(bus.dispatch(Note(0)), 5))


def test_a_thread_that_cannot_start_fails_only_that_dispatch(run, server, connect, monkeypatch):
    bus, large = connect(server.dsn), Note(0, "x" * 60_000)

    async def main():
        with monkeypatch.context() as patch, pytest.raises(TransportError, match="can't start"):
            patch.setattr("threading.Thread.start", Mock(side_effect=RuntimeError("can't start new thread")))
            await bus.dispatch(large)
        await bus.dispatch(large)

    run(asyncio.wait_for(main(), 5))
    assert stored(server) == [0]


def test_a_subclass_that_changes_send_sees_every_message(run, server, connect, monkeypatch):
    seen = []

    class Watched(RedisTransport):
        def send(self, messages, timeout):
            seen.extend(messages)
            return super().send(messages, timeout)

    monkeypatch.setattr("messenger.channel.find_transport", lambda *_: Watched)
    run(connect(server.dsn).dispatch(Note(0)))
    assert len(seen) == 3
