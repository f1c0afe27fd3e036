"""What happened to the messages of one test."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from ..application import Application
from ..channel import Channel
from ..envelope import Envelope, assemble
from ..errors import InvalidMessage, RetryLater
from ..stamps import BaseStamp, DelayStamp, RouteKeyStamp, SentStamp
from ..transport import Outgoing
from ..wire import document
from ..wire.codec import codec_for
from ..worker.decision import Outcome
from ..worker.reporting import label
from .rounds import RehearsedRun

Kind: TypeAlias = type | str
"""A message class, or a route key."""


@dataclass
class Mishap:
    envelope: Envelope
    error: BaseException
    label: str
    overlooked: bool = True


class Journal:
    def __init__(self) -> None:
        self.sent: list[Envelope] = []
        self.handled: list[Envelope] = []
        self.parked: list[Envelope] = []
        self.mishaps: list[Mishap] = []

    def record(self, app: Application, run: RehearsedRun) -> None:
        assert run.verdict
        if run.verdict.outcome is Outcome.DROPPED:
            return
        envelope = read_back(app, run.channel, Outgoing(run.payload))
        if run.verdict.outcome is Outcome.HANDLED:
            self.handled.append(envelope)
            self.acknowledge(envelope)
        elif run.verdict.outcome is Outcome.PARKED:
            self.parked.append(envelope)
        self.mishaps += [
            Mishap(envelope, failure.error, f"{label(run)}, attempt {run.history.attempt}")
            for failure in run.failures
            if not isinstance(failure.error, RetryLater)
        ]

    def acknowledge(self, envelope: Envelope) -> None:
        for mishap in self.mishaps:
            if _identity(mishap.envelope) == _identity(envelope):
                mishap.overlooked = False


def _identity(envelope: Envelope) -> object:
    return envelope.message_id, envelope.last(SentStamp)


def is_of(envelope: Envelope, kind: Kind) -> bool:
    if isinstance(kind, str):
        return envelope.last(RouteKeyStamp) == RouteKeyStamp(kind)
    return isinstance(envelope.message, kind)


def read_back(app: Application, channel: Channel, message: Outgoing) -> Envelope:
    """From the bytes, as a worker would see it, even if this application has no handler for it."""
    received = document.read(message.payload)
    headers = received.headers
    stamps: list[BaseStamp] = [*document.read_stamps(headers, app.catalog.stamps), SentStamp(channel.name)]
    if headers.route_key:
        stamps.append(RouteKeyStamp(headers.route_key))
    if message.delay:
        stamps.append(DelayStamp(message.delay))
    read_as = app.catalog.known_as(headers.type)
    try:
        body = (read_as.codec if read_as else codec_for(Any)).decode(bytes(received.body))
    except InvalidMessage:
        body = None
    return assemble(body, str(headers.message_id), tuple(stamps))
