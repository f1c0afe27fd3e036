"""Finding, retrying and removing failed messages."""

import re
from collections import defaultdict
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..errors import ConfigError
from ..flow import admission
from ..text import hide_passwords
from ..transport import Outgoing, Stored
from ..wire.failure import Parked, group_of
from .queues import FailureQueue, Queues
from .transfer import Step, Steps, transfer


class Failed(Struct, gc=False):
    transport: str | None
    """Where it failed, and so where a retry sends it. None if a shared failure queue has no record of it."""
    parked: Parked
    stored: Stored

    @property
    def error(self) -> str | None:
        if stamp := self.parked.error:
            return f"{stamp.error}: {stamp.message}" if stamp.message else stamp.error
        return None

    @property
    def traceback(self) -> str:
        return hide_passwords(self.parked.error.traceback) if self.parked.error else ""

    @property
    def failed_at(self) -> datetime | None:
        at = self.parked.error.failed_at if self.parked.error else None
        return at if at is None or at.tzinfo else at.replace(tzinfo=UTC)

    def without_payload(self) -> "Failed":
        return Failed(self.transport, replace(self.parked, payload=b""), Stored(Outgoing(b""), None))

    def summary(self) -> dict[str, Any]:
        """Plain data, without the payload."""
        at, error = self.failed_at, self.error
        return {
            "id": self.parked.id,
            "transport": self.transport,
            "type": self.parked.type,
            "error": error and hide_passwords(error),
            "attempts": self.parked.redelivery.attempt,
            "failed_at": at and at.isoformat(),
        }


@dataclass(frozen=True)
class Selection:
    """A message must pass every filter that is given."""

    ids: Collection[str] = ()
    transports: Collection[str] = ()
    types: Collection[str] = ()
    error: str | None = None
    """Text in the exception's class name or message, in any letter case."""
    since: datetime | None = None
    until: datetime | None = None
    seen_until: datetime | None = None
    """Leaves out what failed after a preview. Unlike `until`, it lets an entry with no time pass."""

    def matches(self, failed: Failed) -> bool:
        if (
            (self.ids and failed.parked.id not in self.ids)
            or (self.transports and failed.transport not in self.transports)
            or (self.types and failed.parked.type not in self.types)
            or (self.error and self.error.casefold() not in (failed.error or "").casefold())
        ):
            return False
        if not (self.since or self.until or self.seen_until):
            return True
        if (at := failed.failed_at) is None:
            return not (self.since or self.until)
        return (self.since or at) <= at <= min(self.until or at, self.seen_until or at)

    def narrow(self, page: Sequence[Stored]) -> Sequence[Stored]:
        """Leave out, without parsing them, entries whose bytes lack a word that a match must have."""
        if word := _plain_word((self.error or "").casefold()):
            page = [each for each in page if word in (raw := each.message.payload).lower() or _is_coded(raw)]
        if (words := [_plain_word(name) for name in self.types]) and all(words):
            search = re.compile(b"|".join(words)).search
            page = [each for each in page if search(raw := each.message.payload) or _is_coded(raw)]
        return page


def _plain_word(text: str) -> bytes:
    """Its longest run of characters that have no short escape in JSON."""
    return max(re.findall(rb"\w+", text.encode(errors="replace")), key=len, default=b"")


def _is_coded(payload: bytes) -> bool:
    """Whether it may spell a letter in another way: as an escape, or as one that folds to it."""
    return not payload.isascii() or b"\\u" in payload


def matching_pages(queue: FailureQueue, selection: Selection) -> Generator[list[Failed], None, None]:
    with closing(queue.pages()) as pages:
        for page in pages:
            found = []
            for stored in selection.narrow(page):
                parked = Parked.read(stored.message.payload)
                source = queue.source_of(parked.error.transport if parked.error else None)
                failed = Failed(source, parked, stored)
                if selection.matches(failed):
                    found.append(failed)
            yield found


def selected_pages(
    queues: Queues, selection: Selection, seen: set[str] | None
) -> Generator[tuple[FailureQueue, list[Failed]], None, None]:
    """`seen` collects those of the selection's ids that were found."""
    for queue in queues.failure_queues(selection.transports):
        with closing(matching_pages(queue, selection)) as pages:
            for page in pages:
                if seen is not None and selection.ids:
                    seen.update(failed.parked.id for failed in page)
                yield queue, page


def find(queues: Queues, selection: Selection, seen: set[str] | None = None) -> Generator[Failed, None, None]:
    """Oldest first within each failure queue. Close it if you stop early."""
    with closing(selected_pages(queues, selection, seen)) as pages:
        for _, page in pages:
            yield from page


def remove(queues: Queues, selection: Selection, seen: set[str] | None = None) -> Steps:
    with closing(selected_pages(queues, selection, seen)) as pages:
        for queue, page in pages:
            queue.remove([failed.stored for failed in page])
            yield Step(len(page))


def retry(queues: Queues, selection: Selection, seen: set[str] | None = None, to: str | None = None) -> Steps:
    """Send each message back where it failed, or `to` another transport, with fresh attempts.

    One that fails again meanwhile is not picked up again from the same queue.
    """
    if to:
        queues.named(to)
    with closing(selected_pages(queues, selection, seen)) as pages:
        for queue, page in pages:
            by_target: defaultdict[str | None, list[tuple[Stored, Outgoing]]] = defaultdict(list)
            for failed in page:
                payload = failed.parked.for_replay()
                copy = Outgoing(payload, group=group_of(payload) or failed.stored.message.group)
                by_target[to or failed.transport].append((failed.stored, copy))
            step = Step()
            for name, copies in by_target.items():
                if problem := _why_not(queues, queue, name):
                    step.left[problem] = len(copies)
                elif name:
                    if queues.store:
                        admission.requeued(queues.store, (copy.payload for _, copy in copies))
                    yield from transfer(queue, queues.named(name), copies)
            yield step


def _why_not(queues: Queues, source: FailureQueue, name: str | None) -> str | None:
    if name is None:
        return "nothing records which transport it came from"
    try:
        target = queues.named(name)
    except ConfigError as error:
        return str(error)
    return f"{name!r} is the failure queue itself" if target.place == source.place else None
