import json
from contextlib import closing
from math import inf

import pytest
from messenger.transports.sql.sqlite import SqliteTransport

from messenger import GroupStamp, Messenger, RedeliveryStamp
from messenger.application import build_channels
from messenger.transport import Outgoing
from messenger.wire.failure import wrap_unreadable
from tests.cli.conftest import error, parked, payload


def test_stats(cli):
    cli.configure(transports={"emails": "sqlite:///q.db", "ram": "memory://"}, imports=["not_imported"])
    cli.put("emails", b"1", b"2", b"3", Outgoing(b"4", 600))
    cli.park("emails", parked("a"))
    with cli.open("emails") as worker:
        worker.receive(1, 0)
        found = cli.json("stats")
    assert 0 <= found["emails"].pop("oldest_ready_seconds") < 60
    assert found["emails"] == {"ready": 2, "delayed": 1, "running": 1, "failed": 1}
    assert set(found["ram"].values()) == {None}
    assert cli("stats", "emails").stdout.splitlines()[1].split()[:5] == ["emails", "2", "1", "1", "1"]


def test_stats_counts_the_failures_that_an_outbox_keeps(cli):
    cli.configure(transports={"emails": {"dsn": "sqlite:///q.db", "outbox": "sqlite:///app.db"}})
    cli.park("emails", parked("a"))
    outbox = build_channels(Messenger.from_yaml().config)["emails"].outbox
    with closing(outbox.open_failures()) as kept:
        assert not any(kept.send([Outgoing(parked("b"))], 30))
    assert cli.json("stats")["emails"]["failed"] == len(cli.failed_ids()) == 2


def test_a_broker_that_is_down_does_not_hide_the_others(cli):
    cli.configure(transports={"down": "sqlite:///no/such/folder.db", "emails": "sqlite:///q.db"})
    result = cli("stats", "--json", status=1)
    assert json.loads(result.stdout)["emails"]["ready"] == 0 and "transport 'down'" in result.stderr


@pytest.mark.parametrize("broker", ["sqlite", "redis", "rabbitmq"])
def test_setup_creates_the_failure_queue_too(cli, dsn_of, broker):
    cli.configure(
        transports={"emails": {"dsn": dsn_of(broker), "queue": cli.project.queue, "auto_setup": False}}
    )
    cli("setup")
    cli("setup", "emails")
    cli.put("emails", payload("a"))
    cli.park("emails", parked("b"))
    found = cli.json("stats")["emails"]
    assert (found["ready"], found["failed"]) == (1, 1)


def test_purge(cli):
    cli.put("emails", b"1", Outgoing(b"2", 600))
    cli.put("other", b"3")
    cli.park("emails", parked("a"))
    assert "Would delete 2 messages" in cli("purge", "emails", "--dry-run").stdout
    cli("purge", "emails", status=2)
    assert cli("purge", "emails", input="y\n").stdout.endswith("Deleted 2 messages.\n")
    assert (cli.waiting("emails"), len(cli.waiting("other")), cli.failed_ids()) == ([], 1, ["a"])


@pytest.mark.parametrize("shared", [False, True])
def test_move_carries_everything(cli, on_send, shared):
    transports = {"emails": "sqlite:///q.db", "new": "sqlite:///new.db", "dead": "sqlite:///q.db"}
    cli.configure(transports=transports, failure_transport="dead" if shared else None)
    backlog = [payload("a", "Email", RedeliveryStamp(3), GroupStamp("g")), b"garbage", payload("later")]
    cli.put("emails", *backlog[:2], Outgoing(backlog[2], 600))
    cli.park("emails", parked("f"), wrap_unreadable(b"\xff", error()))
    before, sent = cli.json("failed", "list"), []
    on_send(lambda number, batch, send: sent.extend(batch) or send(batch))
    assert cli("move", "emails", "new").stdout == "Moved 5 messages.\n"
    moved = cli.waiting("new")
    assert [message.payload for message in moved] == backlog
    assert sent[0].group == "g" and 500 < moved[2].delay <= 601
    assert cli.json("failed", "list") == [row | {"transport": "new"} for row in before]
    cli("failed", "retry", "--all", "--yes")
    assert (len(cli.waiting("new")), cli.waiting("emails")) == (5, [])


@pytest.mark.parametrize("count", [20, 250])
def test_move_from_redis_to_rabbitmq_and_on_to_postgres(cli, dsn_of, count):
    brokers = ("redis", "rabbitmq", "postgres")
    cli.configure(transports={name: {"dsn": dsn_of(name), "queue": cli.project.queue} for name in brokers})
    ids = [f"m{number}" for number in range(count)]
    cli.put("redis", *map(payload, ids))
    cli.park("redis", parked("f", transport="redis"))
    cli("move", "redis", "rabbitmq")
    assert "Delayed messages cannot be listed" in cli("move", "rabbitmq", "postgres").stderr
    assert cli.ids("postgres") == ids
    assert [(row["id"], row["transport"]) for row in cli.json("failed", "list")] == [("f", "postgres")]


@pytest.mark.parametrize(
    ("target", "said"),
    [("emails", "same queue"), ("twin", "same queue"), ("ram", "memory"), ("dead", "failure queue")],
)
def test_move_refuses(cli, target, said):
    twin = {"dsn": f"sqlite:///{cli.project.folder}/q.db", "queue": "emails"}
    emails = {"dsn": "sqlite:///q.db", "failure_transport": "dead"}
    cli.configure(transports={"emails": emails, "twin": twin, "ram": "memory://", "dead": "sqlite:///q.db"})
    cli.put("emails", payload("a"))
    assert said in cli("move", "emails", target, status=2).stderr
    assert cli.ids("emails") == ["a"]


def test_move_says_what_it_left(cli, monkeypatch):
    cli.put("emails", payload("held"), payload("large", body=b'"%s"' % (b"x" * 500)), payload("small"))
    with cli.open("emails") as worker:
        worker.receive(1, 0)
        assert "Stop them first" in cli("move", "emails", "other", status=1).stderr
        assert cli.ids("other") == []
        monkeypatch.setattr(SqliteTransport, "max_size", 200)
        assert "larger than the 200 bytes" in cli("move", "emails", "other", "--force", status=1).stderr
        assert (cli.ids("emails"), cli.ids("other")) == (["large"], ["small"])
        monkeypatch.setattr(SqliteTransport, "max_size", inf)
        assert "still has 1 running message" in cli("move", "emails", "other", "--force", status=1).stderr
