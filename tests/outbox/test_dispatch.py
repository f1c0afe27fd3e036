"""The outbox as an application uses it."""

import json
import random
import signal
import sys
import time
from contextlib import closing

import pytest

from messenger import Messenger, RoutingError, Unique, handler
from tests.core.support import Ping, drain, waiting
from tests.servers.process import eventually

from .support import connect


@pytest.fixture
def shop(database, project):
    seen = []

    @handler
    def work(ping: Ping) -> int:
        seen.append(ping.n)
        return ping.n

    queue = {"dsn": "memory://", "queue": project.queue, "outbox": database}
    config = {"imports": [work], "transports": {"q": queue}, "routing": {"*": "q"}, "store": "memory://"}
    with Messenger(config) as bus, closing(connect(database)) as connection:
        yield bus, connection, seen


def test_a_worker_relays_and_tracks_what_was_committed(shop):
    bus, connection, seen = shop
    bus.dispatch_many_sync([Ping(1), Ping(2)], outbox=connection)
    tracked = bus.dispatch_sync(Ping(3), outbox=connection, track=60).message_id
    connection.commit()
    bus.dispatch_sync(Ping(4), outbox=connection)
    connection.rollback()
    assert (waiting(bus), bus.status_sync(tracked).state) == ([], "waiting")
    drain(bus, concurrency=1)
    assert (seen, bus.result_sync(tracked)) == ([1, 2, 3], 3)


def test_a_tracked_message_that_was_rolled_back_waits_until_it_is_cancelled(shop):
    bus, connection, _ = shop
    tracked = bus.dispatch_sync(Ping(), outbox=connection, track=60).message_id
    connection.rollback()
    assert bus.status_sync(tracked).state == "waiting"
    assert (bus.cancel_sync(tracked), bus.status_sync(tracked).state) == (True, "cancelled")


def test_what_cannot_follow_a_transaction_is_refused(shop):
    bus, connection, _ = shop
    with pytest.raises(RoutingError, match="unique=None"):
        bus.dispatch_sync(Ping(), outbox=connection, unique=Unique())
    with pytest.raises(TypeError, match="not both"):
        bus.dispatch_sync(Ping(), outbox=connection, after_current=True)
    connection.close()
    with pytest.raises(Exception, match="closed"):
        bus.dispatch_sync(Ping(), outbox=connection, track=60, message_id="unsent")
    assert bus.status_sync("unsent").state == "unknown"


PRODUCER = """
import random, sqlite3, time, uuid
from messenger import Messenger
bus, connection = Messenger.from_yaml(), sqlite3.connect("shop.db", timeout=30)
while True:
    name = uuid.uuid4().hex
    connection.execute("INSERT INTO orders VALUES (?)", [name])
    bus.dispatch_sync({"name": name}, route_key="order", transport="q", outbox=connection)
    time.sleep(0.002)
    random.choice([connection.commit, connection.rollback])()
    print("ended", flush=True)
    time.sleep(0.005)
"""


def test_the_producer_and_messenger_relay_killed_at_random(project, redis_server):
    queue = {"dsn": redis_server.dsn, "queue": project.queue, "outbox": "sqlite:///shop.db", "lease": 1}
    bus = Messenger.from_yaml(project.write("messenger.yaml", json.dumps({"transports": {"q": queue}})))
    chance = random.Random(5)
    with bus, closing(connect(f"sqlite:///{project.folder}/shop.db")) as connection:
        connection.execute("CREATE TABLE orders (name)")
        for _ in range(2):
            before = len(waiting(bus))
            victims = [project.spawn(sys.executable, "-c", PRODUCER), project.start("relay")]
            victims[0].expect("ended", 10)
            eventually(lambda: len(waiting(bus)) > before)  # noqa: B023
            for victim in chance.sample(victims, 2):
                time.sleep(chance.uniform(0, 0.1))
                victim.kill()
        project.run("relay", "q", "--until-empty")
        orders = {name for (name,) in connection.execute("SELECT name FROM orders")}
        assert {json.loads(message.payload)["body"]["name"] for message in waiting(bus)} == orders


def test_relay_stops_on_a_signal_and_needs_an_outbox(project):
    transports = {"q": {"dsn": "sqlite:///q.db", "outbox": "sqlite:///shop.db"}, "plain": "sqlite:///q.db"}
    project.write("messenger.yaml", json.dumps({"transports": transports}))
    relay = project.start("relay")
    assert "`outbox`" in project.run("relay", "plain", status=2).stderr
    relay.expect("Relaying q").signal(signal.SIGTERM)
    assert relay.wait() == 0


def test_relay_leaves_alone_an_outbox_whose_queue_is_in_another_process(project):
    transports = {"q": {"dsn": "memory://", "outbox": "sqlite:///shop.db"}}
    project.write("messenger.yaml", json.dumps({"transports": transports}))
    assert "`outbox`" in project.run("relay", "--until-empty", status=2).stderr
