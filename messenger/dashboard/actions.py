"""What the page asks of a failure queue. Each request says all that it means, so any process can serve it."""

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from .. import admin
from ..admin import Failed
from ..admin.causes import LONG_AGO
from ..admin.transfer import Steps
from ..transport import Stored
from ..wire import document
from .census import Census
from .groups import GroupSelection, details
from .reading import explain

Moment = Annotated[datetime, Meta(tz=True)]
Text = Annotated[str, Meta(min_length=1)]

_MOST_FOUND = 25
_PAYLOAD_SHOWN = 100_000
_OPERATIONS: dict[str, Callable[[admin.Queues, admin.Selection], Steps]] = {
    "retry": admin.retry,
    "remove": admin.remove,
}


class Target(Struct, forbid_unknown_fields=True):
    queue: Annotated[int, Meta(ge=0)]
    """The failure queue's place in the state's `failure_queues`."""
    scan: bool = False
    """The user has agreed to a scan, if the broker has no look-up."""


class Search(Target, kw_only=True):
    text: Text


class Choice(Target, kw_only=True):
    """One message, or a group."""

    id: Text | None = None
    transport: str | None = None
    group: Text | None = None
    failed_at: Moment | None = None
    """When the message failed, or the group's latest did. What has failed since is left alone."""

    def __post_init__(self) -> None:
        if self.id is None and self.group is None:
            raise ValueError("name a message's `id` or a `group`")

    @property
    def selection(self) -> GroupSelection:
        transports = [self.transport] if self.transport else []
        seen_until = self.failed_at or LONG_AGO
        group = GroupSelection(transports=transports, seen_until=seen_until, group=self.group)
        return replace(group, ids=[self.id], since=self.failed_at) if self.id else group


class _Mentioning(admin.Selection):
    def matches(self, failed: Failed) -> bool:
        return self.error in (failed.parked.id, failed.parked.type) or super().matches(failed)

    def narrow(self, page: Sequence[Stored]) -> Sequence[Stored]:
        return page  # an id may be a digest, which is not in the bytes


def search(census: Census, wanted: Search) -> dict[str, Any]:
    selection = _Mentioning(error=wanted.text)
    with census.opened() as queues, closing(admin.find(queues, selection)) as found:
        entries = [details(failed) for failed in islice(found, _MOST_FOUND + 1)]
    return {"messages": entries[:_MOST_FOUND], "more": len(entries) > _MOST_FOUND}


def payload(census: Census, choice: Choice) -> dict[str, Any] | None:
    with census.opened() as queues, closing(admin.find(queues, choice.selection)) as found:
        if (failed := next(found, None)) is None:
            return None
    whole = failed.parked.payload
    if failed.parked.readable:
        body = whole = bytes(document.read(whole).body)
        if len(body) <= _PAYLOAD_SHOWN:
            whole = msgspec.json.format(body)  # not parsed, so that numbers keep their digits
    return {
        "text": whole[:_PAYLOAD_SHOWN].decode(errors="backslashreplace"),
        "cut": max(len(whole) - _PAYLOAD_SHOWN, 0),
    }


def change(census: Census, verb: str, choice: Choice) -> Generator[dict[str, Any], None, None]:
    """Progress after each page, and then the outcome. Closing it stops the work cleanly."""
    done, left, error = 0, Counter[str](), None
    try:
        with census.opened(changing=True) as queues:
            try:
                with closing(_OPERATIONS[verb](queues, choice.selection)) as steps:
                    for step in steps:
                        done += step.done
                        left += step.left
                        if choice.id and (done or left):
                            break
                        yield {"done": done}
            finally:
                census.took_out(choice.group, choice.id, done)
    except Exception as failure:
        error = explain(failure)
    yield {"done": done, "left": left, "error": error, "ended": True}
