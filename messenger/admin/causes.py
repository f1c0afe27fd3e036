"""Failures grouped by cause, in bounded memory."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .failures import Failed, Selection, selected_pages
from .queues import Queues

Kind = tuple[str | None, str | None, str | None]
"""The transport, the message's type and the exception's class."""
Cause = tuple[Kind, str | None]
"""With the error's text, less its particulars. None stands for any text."""

LONG_AGO = datetime.fromtimestamp(0, UTC)
_SAMPLES = 10
# A word with a digit or an @ in it names one order or one user, not the cause.
_PARTICULAR = re.compile(r"(?<![\w.@-])[A-Za-z_.-]*+[\d@][\w.@-]*+")


def cause_of(failed: Failed) -> Cause:
    parked = failed.parked
    if (stamp := parked.error) is None:
        return (failed.transport, parked.type, None), ""
    return (failed.transport, parked.type, stamp.error), _PARTICULAR.sub("#", stamp.message[:1000])


@dataclass
class Group:
    count: int = 0
    first: datetime | None = None
    last: datetime | None = None
    samples: deque[Failed] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    """The latest, without their payloads."""

    def add(self, count: int, moments: Iterable[datetime | None], samples: Iterable[Failed]) -> None:
        self.count += count
        if known := [*filter(None, (self.first, self.last, *moments))]:
            self.first, self.last = min(known), max(known)
        self.samples += samples


class Causes:
    """When there are too many groups, those of the kind that has the most become one."""

    def __init__(self, most_groups: int = 1000) -> None:
        self.groups: dict[Cause, Group] = {}
        self.by_transport: Counter[str | None] = Counter()
        self.ungrouped = Group()
        """What is left over when there are more kinds than groups."""
        self._most_groups = most_groups
        self._full = False

    @property
    def count(self) -> int:
        return self.by_transport.total()

    @property
    def last(self) -> datetime:
        return max(group.last or LONG_AGO for group in (*self.groups.values(), self.ungrouped))

    def add(self, page: Iterable[Failed]) -> None:
        by_cause: defaultdict[Cause, list[Failed]] = defaultdict(list)
        for failed in page:
            by_cause[cause_of(failed)].append(failed)
        for cause, alike in by_cause.items():
            self.by_transport[alike[0].transport] += len(alike)
            samples = [failed.without_payload() for failed in alike[-_SAMPLES:]]
            self._group_for(cause).add(len(alike), [failed.failed_at for failed in alike], samples)

    def _group_for(self, cause: Cause) -> Group:
        any_text = cause[0], None
        if group := self.groups.get(cause) or self.groups.get(any_text):
            return group
        if len(self.groups) >= self._most_groups and not self._full:
            kinds = Counter(kind for kind, _ in self.groups)
            ((largest, size),) = kinds.most_common(1)
            self._full = size == 1
            for kind in kinds if self._full else [largest]:
                self._merge(kind)
        if group := self.groups.get(any_text):
            return group
        return self.ungrouped if self._full else self.groups.setdefault(cause, Group())

    def _merge(self, kind: Kind) -> None:
        merged = Group()
        for cause in [cause for cause in self.groups if cause[0] == kind]:
            group = self.groups.pop(cause)
            merged.add(group.count, (group.first, group.last), group.samples)
        self.groups[kind, None] = merged


def causes_of(queues: Queues, selection: Selection, seen: set[str] | None = None) -> Causes:
    causes = Causes()
    with closing(selected_pages(queues, selection, seen)) as pages:
        for _, page in pages:
            causes.add(page)
    return causes
