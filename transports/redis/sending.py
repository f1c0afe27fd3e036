"""Storing messages, in as few calls as keeps each call short."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import msgpack

from messenger.errors import Refused, TransportError
from messenger.transport import InFlight, Outgoing, Results

from .layout import BATCH, FIELD, LARGE, microseconds
from .queue import Queue


def send(
    queue: Queue, messages: Sequence[Outgoing], deadline: float, *, even_if_full: bool = False
) -> Results:
    results: list[TransportError | None] = []
    for batch in (messages,) if len(messages) == 1 else _batches(messages):
        words = _command(queue, batch, even_if_full)
        try:
            reply = queue.client.call(
                queue.keys.stream, words, deadline, replicated=True, script=queue.script("send")
            )
            results += _results(queue, len(batch), reply)
        except TransportError as error:
            results += [error] * len(batch)
        if results[-1] is not None:
            return results + [Refused(str(results[-1]))] * (len(messages) - len(results))
    return results


def start(queue: Queue, messages: Sequence[Outgoing]) -> InFlight[Results] | None:
    flight = queue.client.start(_command(queue, messages))
    return flight and flight.then(partial(_results, queue, len(messages)))


def _batches(messages: Sequence[Outgoing]) -> Iterator[Sequence[Outgoing]]:
    """Runs of small messages, and each large one alone."""
    for start in range(0, len(messages), BATCH):
        batch, done = messages[start : start + BATCH], 0
        for index in [index for index, message in enumerate(batch) if len(message.payload) > LARGE]:
            yield from filter(None, (batch[done:index], [batch[index]]))
            done = index + 1
        if done < len(batch):
            yield batch[done:]


def _command(queue: Queue, batch: Sequence[Outgoing], even_if_full: bool = False) -> Sequence[bytes]:
    if len(batch) == 1 and batch[0].delay <= 0 and queue.settings.auto_setup and not even_if_full:
        return b"XADD", queue.keys.stream, b"*", FIELD, batch[0].payload
    delays = b""
    if any(message.delay for message in batch):
        delays = msgpack.encode([microseconds(message.delay).decode() for message in batch])
    args = [queue.may_create, b"%d" % even_if_full, delays, *[message.payload for message in batch]]
    return queue.script("send").command(queue.keys, args)


def _results(queue: Queue, count: int, reply: Any) -> Results:
    if not isinstance(reply, list):
        return [None] * count
    stored, reason = reply
    refusal = Refused(f"{queue.settings.dsn}: {reason.decode(errors='replace')}")
    return [None if index < stored else refusal for index in range(count)]
