"""One Messenger across threads, loops and forks, and against brokers that misbehave."""

import asyncio
import json
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pytest

from messenger import Messenger, TransportError, handler
from messenger.bridge import in_thread
from messenger.threads import ThreadPool
from tests.servers.proxy import Proxy
from tests.servers.redis import RedisServer

from .support import Ping, app, waiting


def on(dsn, names=("q",), **section):
    transports = {name: {"dsn": dsn, "queue": uuid4().hex, **section} for name in names}
    return Messenger({"transports": transports, "routing": {"*": names}})


def stored(bus):
    documents = [json.loads(entry.payload) for entry in waiting(bus)]
    return {document["headers"]["message_id"]: document["body"]["n"] for document in documents}


def test_several_loops_and_threads_share_one_instance(redis_server):
    @handler
    async def echo(ping: Ping):
        return ping.n

    bus = app(echo, transports={"q": {"dsn": redis_server.dsn, "queue": uuid4().hex}}, routing={Ping: "q"})

    async def burst(n):
        assert await bus.ask(Ping(n)) == n
        return await asyncio.gather(*(bus.dispatch(Ping(n)) for _ in range(20)))

    def work(n):
        assert bus.ask_sync(Ping(n)) == n
        return [*asyncio.run(burst(n)), bus.dispatch_sync(Ping(n)), *asyncio.run(burst(n))]

    with ThreadPoolExecutor(6) as pool:
        sent = {e.message_id: e.message.n for batch in pool.map(work, range(6)) for e in batch}
    with bus:
        assert (len(sent), stored(bus)) == (6 * 41, sent)


async def test_500_dispatches_through_a_slow_proxy_with_a_tenth_cancelled(redis_server):
    with Proxy(redis_server.port, latency=0.02) as proxy:
        async with on(proxy.route(redis_server.dsn)) as bus:
            proxy.stall()
            tasks = [asyncio.create_task(bus.dispatch(Ping(n))) for n in range(500)]
            await asyncio.sleep(0)  # the loop gets here although every send is waiting
            assert all(task.cancel() for task in tasks[::10])
            proxy.resume()
            results = await asyncio.gather(*tasks, return_exceptions=True)
            found = stored(bus)
    for n, result in enumerate(results):
        assert found[result.message_id] == n if n % 10 else isinstance(result, asyncio.CancelledError)
    assert len(set(found.values())) == len(found)


def failure_of(bus, way, count=1):
    pings = [Ping(n) for n in range(count)]
    started = time.monotonic()
    with pytest.raises(TransportError) as caught:
        asyncio.run(bus.dispatch_many(pings)) if way == "async" else bus.dispatch_many_sync(pings)
    assert time.monotonic() - started < 3
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return caught.value


def fates(error):
    return len(error.stored), len(error.refused), len(error.unknown)


@pytest.mark.parametrize("way", ["async", "sync"])
def test_a_wrong_password_and_a_stopped_broker_refuse(tmp_path, way, monkeypatch):
    # A kill can take less than the millisecond for which a connection goes unchecked.
    monkeypatch.setattr("messenger.transports.redis.connection._CHECK_AFTER", 0)
    with RedisServer(tmp_path, password="right-hunter2") as server:
        wrong = on(server.dsn.replace("right", "wrong"), send_timeout=1)
        error = failure_of(wrong, way)
        assert (fates(error), "password" in str(error)) == ((0, 1, 0), True)
        with pytest.raises(TransportError, match="transport 'q'"):
            wrong.check_sync()
        with on(server.dsn, send_timeout=1) as bus:
            server.kill()
            assert fates(failure_of(bus, way, 3)) == (0, 3, 0)
            server.start()
            assert bus.dispatch_sync(Ping()).message_id in stored(bus)


@pytest.mark.parametrize("way", ["async", "sync"])
def test_a_silent_broker_costs_one_send_timeout_however_many_batches_and_transports(redis_server, way):
    names = ["q", *"abcdefghi"]
    with Proxy(redis_server.port) as proxy, on(proxy.route(redis_server.dsn), names, send_timeout=0.5) as bus:
        proxy.stall()
        assert fates(failure_of(bus, way, 1001)) == (0, 9010, 1000)
        proxy.resume()


def test_a_script_can_be_its_own_module_and_fork(project, redis_server):
    project.write("messenger.yaml", f"imports: [shop]\ntransports:\n  {project.queue}: {redis_server.dsn}")
    project.write("shop/__init__.py", "")
    project.write("shop/tests/__init__.py", "raise SystemExit('tests are not scanned')")
    project.write(
        "shop/handlers.py",
        """
        from app import Ping
        from journal import record
        from messenger import handler

        @handler
        def note(ping: Ping):
            record(ping.n)
        """,
    )
    project.write(
        "app.py",
        """
        import asyncio, os, sys
        from dataclasses import dataclass
        from messenger import Messenger

        @dataclass
        class Ping:
            n: int

        bus, queue = Messenger.from_yaml(), os.environ["QUEUE"]

        def send(n):
            asyncio.run(bus.dispatch(Ping(n), transport=queue))
            bus.dispatch_sync(Ping(n), transport=queue)
            asyncio.run(bus.dispatch(Ping(n)))

        if __name__ == "__main__":
            assert not {"redis", "shop"} & set(sys.modules)
            send(0)
            for n in range(1, 5):
                if not os.fork():
                    send(n)
                    sys.exit()
            send(5)
            assert [os.wait()[1] for _ in range(4)] == [0] * 4
            with bus.worker(queue, until_empty=True) as worker:
                worker.wait_sync()
        """,
    )
    project.execute(sys.executable, "app.py")
    assert sorted(project.records()) == sorted([*range(6)] * 3)


def test_the_types_that_users_see(project):
    root = Path(__file__).parents[2]
    project.folder = root
    project.execute(
        sys.executable, "-m", "mypy", "--follow-imports=silent", "tests/core/typed_usage.py", timeout=110
    )


async def test_a_plain_call_that_waits_for_a_thread_is_cancelled_at_once():
    pool, gate, ran = ThreadPool(1, "test"), threading.Event(), []
    busy = asyncio.create_task(in_thread(gate.wait, pool=pool))
    queued = asyncio.create_task(in_thread(ran.append, "queued", pool=pool))
    await asyncio.sleep(0)
    queued.cancel()
    await asyncio.wait([queued])
    gate.set()
    await busy
    await in_thread(ran.append, "next", pool=pool)
    pool.close()
    assert (queued.cancelled(), ran) == (True, ["next"])
