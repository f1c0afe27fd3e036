"""`dispatch --from`: sending a file's lines in batches, and saying what became of each if that stops."""

import tempfile
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

from ..batching import BATCH_MESSAGES
from ..envelope import Envelope
from ..errors import TransportError
from ..stamps import DuplicateStamp
from .common import Failure
from .drafts import Drafter, blame
from .json_lines import CheckedLines, Line
from .terminal import deferred_interrupt, progress

_DONE, _IN_DOUBT, _NOT_DONE = "{}", "may have been {}", "not {}"
_LONGEST_LINE = 64 << 20

Fate = tuple[int, str]


def send_lines(drafter: Drafter, file: BinaryIO) -> tuple[int, int]:
    """Returns how many were sent, and how many were dropped as duplicates."""
    longest = max([_LONGEST_LINE, *(2 * channel.section.max_size for channel in drafter.route)])
    with tempfile.TemporaryFile() as spool:
        lines = CheckedLines(spool)
        lines.read(file, drafter.check, longest)
        sent: list[Fate] = []  # the first line and the latest
        duplicates = 0
        with progress("Sent", lambda: lines.count) as advance, deferred_interrupt() as interrupted:
            for batch in lines.batches(1 if drafter.runs_here else BATCH_MESSAGES):
                cause, fates = "interrupted", [_NOT_DONE] * len(batch)
                if not interrupted.is_set():
                    cause, fates = _send(drafter, batch)
                if cause:
                    known = [*sent, *zip((number for number, _ in batch), fates, strict=True)]
                    report = _report(known, lines.last_number, "handled" if drafter.runs_here else "stored")
                    raise Failure(f"{cause.rstrip('.')}. {report}")
                sent = [sent[0] if sent else (batch[0][0], _DONE), (batch[-1][0], _DONE)]
                duplicates += fates.count(_NOT_DONE)
                advance(len(batch))
    return lines.count - duplicates, duplicates


def _send(drafter: Drafter, batch: list[Line]) -> tuple[str, list[str]]:
    """The cause, if anything goes wrong, and the fate of each line."""
    ids: list[str] = []
    at = 0

    def envelopes() -> Iterator[Envelope]:
        nonlocal at
        for at, body in batch:  # noqa: B007
            envelope = drafter.draft(body)
            ids.append(envelope.message_id)
            yield envelope
        at = 0

    try:
        sent = drafter.send(envelopes())
    except KeyboardInterrupt:
        return "interrupted", [_IN_DOUBT] * len(batch)
    except Exception as error:
        if at or not isinstance(error, TransportError):  # before the batch left, or in a sync:// handler
            queued = not at and any(not channel.transport.immediate for channel in drafter.route)
            fate = _IN_DOUBT if queued else _NOT_DONE
            return f"line {at or batch[0][0]}: {blame(error)}", [fate] * len(batch)
        # With several transports an id can be in two of these.
        stored, refused, unknown = set(error.stored), set(error.refused), set(error.unknown)
        fates = dict.fromkeys(stored - refused - unknown, _DONE)
        fates |= dict.fromkeys(refused - stored - unknown, _NOT_DONE)
        # Its last sentence counts this batch alone, and the report that follows covers the whole file.
        return blame(error).rsplit(". ", 1)[0], [fates.get(each, _IN_DOUBT) for each in ids]
    return "", [_NOT_DONE if envelope.last(DuplicateStamp) else _DONE for envelope in sent]


def _report(fates: list[Fate], last_number: int, verb: str) -> str:
    """The lines after those in `fates` were not tried."""
    if (untried := fates[-1][0] + 1) <= last_number:
        fates = [*fates, (untried, _NOT_DONE), (last_number, _NOT_DONE)]
    spans: dict[str, list[str]] = {_DONE: [], _IN_DOUBT: [], _NOT_DONE: []}
    for fate, run in groupby(fates, itemgetter(1)):
        numbers = [number for number, _ in run]
        spans[fate].append(str(numbers[0]) if numbers[0] == numbers[-1] else f"{numbers[0]}-{numbers[-1]}")
    listed = {fate.format(verb).capitalize(): ", ".join(found) for fate, found in spans.items() if found}
    return " ".join(f"{fate}: line{'s' * (not text.isdecimal())} {text}." for fate, text in listed.items())
