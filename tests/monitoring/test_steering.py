import json

import kombu

from tests.servers.process import eventually


def listed(site):
    return json.loads(site.run("workers", "--json").stdout)


def test_a_pause_holds_one_transport_across_restarts_until_resumed(site):
    site.run("pause", "work")
    site.send("waits")
    site.send("runs", transport="other")
    command = site.start("consume", "work", "other").expect("work is paused")
    assert site.wait_for_records(1) == ["runs"]
    eventually(lambda: [(w["paused"], w["handled"]) for w in listed(site)] == [(["work"], 1)])
    assert site.records() == ["runs"]
    table = site.run("workers").stdout
    assert "work (paused), other" in table and str(listed(site)[0]["pid"]) in table

    site.run("resume")
    assert site.wait_for_records(2) == ["runs", "waits"]
    site.run("pause")
    command.expect("other is paused")


def test_a_paused_worker_leaves_its_messages_on_rabbitmq(site, rabbitmq_server):
    site.variables["DSN"] = rabbitmq_server.dsn
    site.send("before")
    site.start("consume", "work")
    site.wait_for_records(1)
    site.run("pause")
    with kombu.Connection(rabbitmq_server.dsn) as connection:
        channel = connection.channel()
        eventually(lambda: not channel.queue_declare(site.queue, passive=True).consumer_count)
        site.send("after")
        eventually(lambda: channel.queue_declare(site.queue, passive=True).message_count == 1)
    site.run("resume")
    assert site.wait_for_records(2) == ["before", "after"]


def test_stop_workers_lets_running_messages_finish_and_spares_later_workers(site):
    site.send("hold")
    command = site.start("consume", "work", "--processes", "2")
    site.wait_for_records(1)
    eventually(lambda: len(listed(site)) == 2)
    assert "2 are running" in site.run("stop-workers").stdout
    command.expect("1 still running")
    site.write("go", "")
    assert command.wait() == 0
    assert "1 handled" in command.output
    assert listed(site) == []

    site.send("later", delay=1.5)
    site.run("consume", "work", "--limit", "1")
    assert site.records() == ["hold", "later"]


def test_steering_needs_a_store_and_a_known_name(site):
    assert "Did you mean 'work'?" in site.run("pause", "wrok", status=2).stderr
    site.write("messenger.yaml", "transports: {work: 'sqlite:///queue.db'}")
    assert "`store`" in site.run("stop-workers", status=2).stderr
