"""A real Symfony Messenger application and Messenger, on the same queues."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field

from messenger import Envelope, Messenger, Stamp, handler
from messenger.cli import main
from messenger.errors import ConfigError, TransportError
from messenger.transport import Action, Settlement
from tests.servers.process import eventually
from tests.test_docs import blocks_of

PHP_APP = Path(__file__).with_name("symfony_app.php")
TYPES = {"App\\Message\\SendEmail": "SendEmail"}
EMAIL = {"userId": 7, "subjectLine": "Grüße/你好", "extraHeaders": {"reply_to": "ada", "inReplyTo": "bob"}}
on_redis = pytest.mark.parametrize("site", ["redis"], indirect=True)


class SendEmail(BaseModel):
    user_id: int
    subject_line: str = EMAIL["subjectLine"]
    extra_headers: dict[str, str] = EMAIL["extraHeaders"]


class Unmapped(BaseModel):
    pass


class TraceStamp(Stamp):
    trace: str


class Site:
    def __init__(self, broker, dsn, project, php, new_bus):
        self.broker, self.dsn, self.project, self.php = broker, dsn, project, php
        self.php_dsn = f"{dsn}/{project.queue}?delete_after_ack=true"
        if broker == "rabbitmq":
            self.php_dsn = f"{dsn}/%2f/{project.queue}?confirm_timeout=10"
        self.seen, self.times, self.failures, self.new_bus = [], [], 0, new_bus

    def bus(self, **keys):
        @handler
        async def send_email(email: SendEmail, envelope: Envelope) -> None:
            self.times.append(time.time())
            self.seen.append(envelope)
            if len(self.seen) <= self.failures:
                raise ValueError("not yet")

        transport = {"dsn": self.dsn, "queue": self.project.queue, "format": "symfony", "types": TYPES}
        config = {"transports": {"php": transport | keys}}
        self.project.write("messenger.yaml", json.dumps(config))
        return self.new_bus(config | {"imports": [send_email, TraceStamp], "routing": {"*": "php"}})

    def php_sends(self, *messages, delay=0, command="send", php_class="SendEmail"):
        items = [{"class": php_class, "fields": fields, "delay": delay} for fields in messages]
        self.project.execute(self.php, PHP_APP, self.php_dsn, command, input=json.dumps(items))

    def php_worker(self, failures=0):
        return self.project.spawn(self.php, PHP_APP, self.php_dsn, "consume", failures).expect("ready")

    def work(self, bus, **limits):
        with bus.worker("php", **limits or {"until_empty": True}) as worker:
            worker.wait_sync()

    def command(self, *words):
        """As from a shell: it reads the file, which names no message class."""
        done = CliRunner().invoke(main, ["--config", str(self.project.folder / "messenger.yaml"), *words])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in words else None


def handled_by(php_worker, count=0):
    lines = php_worker.expect('"at"', count).output.split("\n")[1:-1]
    return [json.loads(line) for line in lines]


@pytest.fixture(params=["redis", "rabbitmq"])
def site(request, php, dsn_of, project, new_bus):
    return Site(request.param, dsn_of(request.param), project, php, new_bus)


def test_php_sends_and_python_handles(site):
    bus = site.bus()
    with bus, bus.worker("php"):  # Python creates the queue, and PHP must accept it
        started = time.time()
        site.php_sends(EMAIL | {"userId": 9}, delay=700)
        site.php_sends(EMAIL, EMAIL | {"userId": 8, "extraHeaders": {}})
        eventually(lambda: len(site.seen) == 3)
    by_id = {each.message.user_id: (each.message, at) for each, at in zip(site.seen, site.times, strict=True)}
    assert by_id[7][0] == SendEmail(user_id=7)
    assert by_id[8][0].extra_headers == {}
    assert by_id[9][1] >= started + 0.7


def test_python_sends_and_php_handles(site):
    php, bus = site.php_worker(), site.bus()
    bus.dispatch_sync(SendEmail(user_id=7), TraceStamp("abc"), timeout=5)
    started = time.time()
    bus.dispatch_sync(SendEmail(user_id=8, extra_headers={}), delay=0.7)
    now, later = handled_by(php, 2)
    assert (now["class"], now["message"], now["retries"]) == ("App\\Message\\SendEmail", EMAIL, 0)
    assert (later["message"]["extraHeaders"], later["delay"]) == ([], 700)
    assert later["at"] >= started + 0.7


def test_two_workers_on_one_queue_handle_each_message_once(site):
    php, bus = site.php_worker(), site.bus()
    site.php_sends(*[EMAIL | {"userId": number} for number in range(100)])
    handled_by(php, 1)
    with bus.worker("php", concurrency=2):
        site.php_sends(*[EMAIL | {"userId": number} for number in range(100, 500)])
        bus.dispatch_many_sync([SendEmail(user_id=number) for number in range(500, 1000)])
        eventually(lambda: len(site.seen) + len(handled_by(php)) >= 1000)
    in_python = [envelope.message.user_id for envelope in site.seen]
    in_php = [line["message"]["userId"] for line in handled_by(php)]
    assert Counter(in_python + in_php) == Counter(range(1000))
    assert in_python and max(in_php) >= 100, "both must have worked at the same time"


def test_python_keeps_its_id_and_stamps(site):
    bus = site.bus()
    bus.dispatch_sync(SendEmail(user_id=7), TraceStamp("abc"), message_id="email-7")
    site.work(bus, limit=1)
    (envelope,) = site.seen
    assert (envelope.message_id, envelope.last(TraceStamp)) == ("email-7", TraceStamp("abc"))


def test_php_counts_the_retries_of_python_and_finds_its_stamps(site):
    site.failures = 1
    site.php_sends(EMAIL)
    site.work(site.bus(retry={"backoff": 0.6, "jitter": 0}), limit=1)
    first, second = handled_by(site.php_worker(failures=1), 2)
    assert (first["retries"], first["delay"], second["retries"]) == (1, 600, 2)
    assert (first["message"], first["tenant"], first["bus"]) == (EMAIL, "acme", "messenger.bus.default")


def test_python_counts_the_retries_of_php(site):
    site.php_sends(EMAIL)
    php = site.project.spawn(site.php, PHP_APP, site.php_dsn, "consume", 1, 1)
    assert php.wait() == 0, php.output
    site.work(site.bus(), limit=1)
    assert [envelope.attempt for envelope in site.seen] == [2]


def test_a_parked_message_is_replayed_as_php_wrote_it(site):
    site.failures = 2
    site.php_sends(EMAIL)
    site.work(site.bus(retry={"max_attempts": 2, "backoff": 0}), limit=2)
    assert len({envelope.message_id for envelope in site.seen}) == 1
    (failed,) = site.command("failed", "list", "--json")
    assert (failed["type"], failed["attempts"]) == ("SendEmail", 2)
    site.command("failed", "retry", "--all", "--yes")
    stats = site.command("stats", "--json")["php"]
    assert (stats["ready"], stats["failed"]) == (1, 0)
    (line,) = handled_by(site.php_worker(), 1)
    assert (line["message"], line["tenant"], line["retries"]) == (EMAIL, "acme", 0)


def test_the_default_serializer_is_parked_naming_the_setting(site):
    site.php_sends(EMAIL, command="serialize")
    site.work(site.bus(), limit=1)
    (failed,) = site.command("failed", "list", "--json")
    assert "serializer: messenger.transport.symfony_serializer" in failed["error"]
    site.command("failed", "retry", "--all", "--yes")
    php = site.project.spawn(site.php, PHP_APP, site.php_dsn, "consume", 0, 1, "serialize")
    assert handled_by(php, 1)[0]["message"] == EMAIL


def test_a_class_that_python_lacks_goes_back_for_php(site):
    site.php_sends({"userId": 3}, php_class="OnlyInPhp")
    site.work(site.bus())
    (line,) = handled_by(site.php_worker(), 1)
    assert (line["message"], line["retries"], line["tenant"]) == ({"userId": 3}, 0, "acme")
    assert line["delay"], "Python must have had it first"


def test_what_php_would_delete_is_refused(site):
    bus = site.bus()
    with pytest.raises(TransportError, match=r"Unmapped has no PHP class.*`types`.*was not stored"):
        bus.dispatch_sync(Unmapped())
    with pytest.raises(TransportError, match="over 64 bits"):
        bus.dispatch_sync(SendEmail(user_id=2**63))
    assert bus.load().channels["php"].transport.count().ready == 0


@on_redis
def test_an_alias_is_sent_as_declared(site, redis_server):
    class Legacy(BaseModel):
        user: int = Field(alias="user_id")

    transport = {
        "dsn": site.dsn,
        "queue": site.project.queue,
        "format": "symfony",
        "types": {"Old": "Legacy"},
    }
    with Messenger({"transports": {"php": transport}, "routing": {Legacy: "php"}}) as bus:
        bus.dispatch_sync(Legacy(user_id=7))
    ((_, (_, entry)),) = redis_server.call("XRANGE", site.project.queue, "-", "+")
    assert json.loads(entry)["body"] == '{"user_id":7}'


@on_redis
def test_an_entry_that_is_no_message_is_parked_and_never_given_to_php(site, redis_server):
    redis_server.call("XADD", site.project.queue, "*", "message", b"\xff not JSON")
    site.work(site.bus(), limit=1)
    with pytest.raises(AssertionError, match="PHP could not read it"):
        site.command("failed", "retry", "--all", "--yes")
    stats = site.command("stats", "--json")["php"]
    assert (stats["ready"], stats["failed"]) == (0, 1)


@pytest.mark.parametrize("site", ["rabbitmq"], indirect=True)
def test_stamps_must_fit_in_an_amqp_frame(site):
    php, bus = site.php_worker(), site.bus()
    with pytest.raises(TransportError, match="AMQP headers hold"):
        bus.dispatch_sync(SendEmail(user_id=1), TraceStamp("x" * 130_000))
    bus.dispatch_sync(SendEmail(user_id=7), TraceStamp("x" * 119_000), delay=0.1)
    assert handled_by(php, 1)[0]["message"] == EMAIL


@on_redis
def test_what_php_holds_is_left_until_its_redeliver_timeout(site, redis_server):
    site.php_sends(EMAIL)
    stream, consumer = site.project.queue, "web:1"
    ((_, ((entry, _),)),) = redis_server.client().xreadgroup("symfony", consumer, {stream: ">"})
    for idle_minutes, expected in (59, 0), (61, 1):
        redis_server.call("XCLAIM", stream, "symfony", consumer, 0, entry, "IDLE", idle_minutes * 60_000)
        redis_server.call("DEL", f"messenger:{{{stream}}}:symfony:swept")
        assert len(site.bus(lease=1).load().channels["php"].transport.receive(10, 0)) == expected


@on_redis
def test_entries_that_php_has_handled_and_kept_are_not_counted_or_listed(site):
    site.php_dsn = f"{site.dsn}/{site.project.queue}/it's ours?delete_after_ack=false"
    site.php_sends(EMAIL, EMAIL)
    assert site.project.spawn(site.php, PHP_APP, site.php_dsn, "consume", 0, 2).wait() == 0
    site.php_sends(EMAIL | {"userId": 8})
    site.php_sends(EMAIL | {"userId": 9}, delay=60_000)
    transport = site.bus(dsn=f"{site.dsn}?group=it's+ours").load().channels["php"].transport
    counts = transport.count()
    assert (counts.ready, counts.delayed, counts.running) == (1, 1, 0)
    assert counts.oldest_ready_seconds < 50
    ready, delayed = [stored.message for page in transport.browse() for stored in page]
    assert [json.loads(each.payload)["body"]["user_id"] for each in (ready, delayed)] == [8, 9]
    assert 10 < delayed.delay <= 60


def test_a_released_message_is_there_for_php_at_once(site):
    site.php_sends(EMAIL)
    transport = site.bus().load().channels["php"].transport
    (delivery,) = eventually(lambda: transport.receive(1, 1))
    assert list(transport.settle([Settlement(delivery, Action.RELEASE)])) == [None]
    transport.close()
    assert handled_by(site.php_worker(), 1)[0]["tenant"] == "acme"


@on_redis
def test_releasing_what_php_cannot_read_does_not_park_it(site, redis_server):
    redis_server.call("XADD", site.project.queue, "*", "message", "not from Symfony")
    transport = site.bus().load().channels["php"].transport
    (delivery,) = transport.receive(1, 0)
    assert list(transport.settle([Settlement(delivery, Action.RELEASE)])) == [None]
    assert [(again.payload, again.crashes) for again in transport.receive(1, 0)] == [(delivery.payload, 0)]


@on_redis
def test_the_documented_configuration_shares_a_queue(site):
    site.project.queue = "emails"
    site.php_dsn = f"{site.dsn}/emails?delete_after_ack=true&dbindex=5"
    site.project.variables["MESSENGER_DSN"] = f"{site.dsn}/5"
    for block in blocks_of("docs/coming-from-symfony.md"):
        if block.title in ("app.py", "messenger.yaml"):
            site.project.write(block.title, block.code)
    site.php_sends(EMAIL)
    assert "to user 7" in site.project.run("consume", "emails", "--until-empty").stdout


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"dsn": "redis://127.0.0.1:1/messages"}, "Name the stream with `queue`"),
        ({"dsn": "redis://127.0.0.1:1?redeliver_timeout=soon"}, "redeliver_timeout"),
        ({"dsn": "redis+cluster://127.0.0.1:1"}, "cluster"),
        ({"dsn": "amqp://127.0.0.1:1", "types": {"App\\\\Ping": "Ping"}}, "not a PHP class name"),
    ],
)
def test_a_wrong_setting_is_named(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        Messenger({"transports": {"php": {"format": "symfony", **keys}}}).load()
