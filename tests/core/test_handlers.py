import asyncio
import functools
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pytest
from pydantic import BaseModel

from messenger import (
    Acknowledger,
    Bus,
    ConfigError,
    Envelope,
    Retry,
    RetryLater,
    Unrecoverable,
    events,
    handler,
    job,
    listener,
    message,
)

from .support import Ping, Pong, app, drain, parked, waiting


def test_every_style(deliver):
    seen = []

    def decorated(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @handler
    def plain(ping: Ping):
        seen.append("plain")

    @handler(priority=1)
    async def urgent(ping: Ping | Pong, envelope: Envelope, bus: Bus, retries: int = 3):
        seen.append("urgent")

    @handler
    class Plain:
        def __init__(self, envelope: Envelope):
            self.attempt = envelope.attempt

        def __call__(self, ping: Ping):
            seen.append(f"class {self.attempt}")

    @handler
    class Async:
        async def __call__(self, ping: Ping, ack: Acknowledger):
            seen.append("async class")
            ack.ack()

    @handler
    @decorated
    async def wrapped(ping: Ping):
        seen.append("wrapped")

    class Service:
        @handler
        def method(self, ping: Ping):
            seen.append("method")

    @job
    class Resize(BaseModel):
        path: str

        def __call__(self, bus: Bus):
            seen.append(self.path)

    @job
    @dataclass
    class Crop:
        async def __call__(self):
            seen.append("crop")

    bus = app(plain, urgent, Plain, Async, wrapped, Service().method, Resize, Crop)
    deliver(bus, Ping(), Pong(), Resize(path="a.png"), Crop())
    assert seen == [
        "urgent",
        "plain",
        "class 1",
        "async class",
        "wrapped",
        "method",
        "urgent",
        "a.png",
        "crop",
    ]


def test_a_route_key_gives_each_handler_its_own_type(deliver):
    seen = []

    @handler(route_key="orders")
    async def as_dict(payload: dict[str, Any]):
        seen.append(payload)

    def as_model(payload: Pong):
        seen.append(payload)

    deliver(app(as_dict, handlers={"orders": as_model}), {"n": 1}, Ping(2), route_key="orders")
    assert seen == [{"n": 1}, Pong(1), {"n": 2}, Pong(2)]


def test_a_base_class_handler_gets_the_subclass(deliver):
    seen = []

    class Event(BaseModel): ...

    class Paid(Event):
        amount: int

    @handler
    def audit(event: Event):
        seen.append(event)

    deliver(app(audit, Paid), Paid(amount=3))
    assert seen == [Paid(amount=3)]


def test_from_transport_narrows():
    seen = []

    @handler(from_transport="q")
    def here(ping: Ping):
        seen.append("q")

    @handler(from_transport="other")
    def there(ping: Ping):
        seen.append("other")

    bus = app(here, there)
    bus.dispatch_sync(Ping(), transport=["q", "other"])
    drain(bus)
    assert (seen, len(waiting(bus, "other"))) == (["q"], 1)


def test_each_handler_has_its_own_pass_and_a_retry_skips_those_that_succeeded():
    seen = []

    async def trace(envelope, call_next):
        seen.append("pass")
        return await call_next(envelope)

    @handler
    def flaky(ping: Ping, envelope: Envelope):
        seen.append("flaky")
        ping.n = 99
        assert envelope.attempt == 2

    @handler
    def steady(ping: Ping):
        seen.append(ping.n)

    bus = app(flaky, steady, middleware=[{"use": trace, "phase": "consume"}])
    bus.dispatch_sync(Ping(1), transport="q")
    drain(bus)
    assert (seen, parked(bus)) == (["pass", "flaky", "pass", 1, "pass", "flaky"], [])


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("act", "attempts", "error"),
    [
        (lambda ack, runs: ack.ack(), [1], None),
        (lambda ack, runs: None, [1, 2, 3], "none of ack()"),
        (lambda ack, runs: ack.fail(KeyError("card")), [1], "card"),
        (lambda ack, runs: ack.retry(0) if runs < 5 else ack.ack(), [1] * 5, None),
        (lambda ack, runs: throw(RetryLater(0)) if runs < 5 else ack.ack(), [1] * 5, None),
        (lambda ack, runs: throw(Unrecoverable("no")), [1], "no"),
        (lambda ack, runs: (ack.ack(), throw(OSError("late"))), [1, 2, 3], "late"),
        (lambda ack, runs: (ack.ack(), ack.fail()), [1, 2, 3], "only one"),
    ],
)
def test_outcomes(act, attempts, error):
    seen = []

    @handler
    def decide(ping: Ping, ack: Acknowledger, envelope: Envelope):
        seen.append(envelope.attempt)
        act(ack, len(seen))

    bus = app(decide)
    bus.dispatch_sync(Ping(), transport="q")
    drain(bus)
    assert seen == attempts
    assert [error in entry.error.message for entry in parked(bus)] == ([True] if error else [])
    assert not any("raise_unless_acked" in entry.error.traceback for entry in parked(bus))


def test_retry_and_timeout_come_from_dispatch_then_the_declaration_then_the_transport():
    @message(retry=Retry(9, backoff=0, when=lambda attempt, error: attempt < 2), timeout=0.01)
    @dataclass
    class Slow: ...

    @handler
    async def failing(sent: Ping | Slow):
        await asyncio.sleep(60 if isinstance(sent, Slow) else 0)
        raise OSError

    bus = app(failing, routing={"*": "q"})
    bus.dispatch_sync(Ping(), message_id="transport")
    bus.dispatch_sync(Slow(), message_id="declared")
    bus.dispatch_sync(Slow(), message_id="given", retry=Retry(1, backoff=[0, timedelta(0)]), timeout=0.02)
    drain(bus)
    assert {e.id: (e.redelivery.attempt, e.error.message[-4:]) for e in parked(bus)} == {
        "transport": (3, ""),
        "declared": (2, "10ms"),
        "given": (1, "20ms"),
    }


def test_waits():
    assert [Retry(max_backoff=5).wait_after(n) for n in (1, 2, 3, 4, 5000)] == [1, 2, 4, 5, 5]
    assert [Retry(backoff=[1, 7]).wait_after(n) for n in (1, 2, 3)] == [1, 7, 7]
    assert Retry(backoff=10).wait_after(1, luck=1) == pytest.approx(11)


def test_listeners_see_the_life_cycle_and_cannot_break_it(caplog):
    seen = []

    @listener(events.Event)
    async def note(event):
        seen.append((type(event).__name__, getattr(event, "will_retry", None)))

    @listener(events.MessageHandled)
    def broken(event):
        raise OSError("listener bug")

    @handler
    def flaky(ping: Ping, envelope: Envelope):
        assert envelope.attempt == 2

    bus = app(note, broken, flaky)
    bus.dispatch_sync(Ping(), transport="q")
    drain(bus)
    names = (
        "MessageSent WorkerStarted MessageReceived MessageFailed MessageReceived MessageHandled WorkerStopped"
    )
    assert seen == [(name, name == "MessageFailed" or None) for name in names.split()]
    assert "listener bug" in caplog.text
    assert not parked(bus)


def bare(ping): ...
def empty(): ...
def needy(ping: Ping, mailer: Pong): ...
def unresolved(ping: "Missing"): ...  # noqa: F821
def generator(ping: Ping):
    yield


class Uncallable: ...


class WithMethod:
    @handler
    def on_ping(self, ping: Ping): ...


@message(name="Ping")
@dataclass
class Impostor: ...


@pytest.mark.parametrize(
    ("imports", "text"),
    [
        ([handler(bare)], "annotate 'ping'"),
        ([handler(empty)], "needs a first parameter"),
        ([handler(needy)], "'mailer'.*no `container`"),
        ([handler(unresolved)], "Missing"),
        ([handler(generator)], "yield"),
        ([handler(Uncallable)], "__call__"),
        ([WithMethod], "on_ping is a method"),
        ([Impostor, needy], "both named 'Ping'"),
        ([message(type("Bare", (), {}))], "pydantic model or a dataclass"),
        ([message(transport="othr")(dataclass(type("Lost", (), {})))], "Did you mean 'other'"),
        ([handler(route_key="k", bus="nope")(lambda body: None)], "unknown bus"),
    ],
)
def test_mistakes_show_at_start_up(imports, text):
    with pytest.raises(ConfigError, match=text):
        app(*imports).check_sync()
