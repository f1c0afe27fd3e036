"""Groups of failures, and their messages, as the page shows them.

A group's id is a digest of its cause, so any process can tell which messages belong to it.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..admin import Failed, Selection
from ..admin.causes import Cause, Causes, cause_of
from ..text import clip, hide_passwords

MOST_GROUPS = 200


@lru_cache(1024)
def id_of(cause: Cause) -> str:
    return hashlib.sha256(repr(cause).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class GroupSelection(Selection):
    group: str | None = None

    def matches(self, failed: Failed) -> bool:
        if not super().matches(failed):
            return False
        if self.group is None:
            return True
        kind, text = cause_of(failed)
        return self.group in (id_of((kind, text)), id_of((kind, None)))


def _heading(failed: Failed) -> dict[str, Any]:
    stamp = failed.parked.error
    return failed.summary() | {
        "error": stamp and clip(stamp.error, 200),
        "message": stamp and clip(hide_passwords(stamp.message), 1000),
    }


def details(failed: Failed) -> dict[str, Any]:
    return _heading(failed) | {"traceback": clip(failed.traceback, 10_000)}


class Groups(Causes):
    def __init__(self) -> None:
        super().__init__(MOST_GROUPS)

    def summaries(self) -> list[dict[str, Any]]:
        return [
            _heading(group.samples[-1])
            | {"id": id_of(cause), "any_text": cause[1] is None}
            | {"count": group.count, "first": group.first, "last": group.last}
            for cause, group in self.groups.items()
        ]

    def samples(self, group_id: str) -> list[dict[str, Any]]:
        for cause, group in self.groups.items():
            if id_of(cause) == group_id:
                return [details(failed) for failed in reversed(group.samples)]
        return []

    def subtract(self, group_id: str | None, message_id: str | None, count: int) -> None:
        """Allow for a retry or a removal until the next count."""
        for cause, group in self.groups.items():
            gone = next((failed for failed in group.samples if failed.parked.id == message_id), None)
            if gone or id_of(cause) == group_id:
                count = min(count, group.count)
                group.count -= count
                self.by_transport[group.samples[-1].transport] -= count
                if not group.count:
                    del self.groups[cause]
                elif gone and count and len(group.samples) > 1:  # the last one still names the group
                    group.samples.remove(gone)
                return
