"""Everything that the page shows, put together from the shared readings."""

import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from ..admin import Queues
from ..admin.stats import sum_if_known
from ..application import build_channels
from ..facade import Messenger
from ..flow.features import build_store
from ..flow.timetable import Schedule
from ..monitoring.fleet import Fleet
from ..monitoring.records import Tally, WorkerState
from ..references import name_of
from ..transport import Counts
from .census import Census, OneFailureQueue
from .reading import Reading

History = dict[float, dict[str, Tally]]

INTERVAL = 1.5
"""Seconds for which an answer is reused."""
MINUTES_PER_BAR = {15: 1, 60: 1, 1440: 30}
"""By the minutes that a chart covers."""
_WAIT = 0.4


class Board:
    def __init__(self, bus: Messenger, embedded: bool) -> None:
        config = bus.config
        self._closing = ExitStack()
        if embedded:
            channels, store = bus.load().channels, bus.load().flow.store
        else:
            channels, store = build_channels(config), build_store(config)
            if store:
                self._closing.callback(store.close)
        self.queues = queues = self._closing.enter_context(Queues(channels, store, embedded))
        self._counts = {
            name: Reading(f"transport {name!r}", queues.named(name).count, INTERVAL)
            for name, channel in channels.items()
            if queues.within_reach(channel)
        }
        self.censuses = [
            Census(queue, partial(OneFailureQueue, queues, number, embedded), INTERVAL)
            for number, queue in enumerate(queues.failure_queues())
        ]
        self._schedules = [Schedule(name, s, None, None, "") for name, s in config.settings.schedules.items()]
        self.fleet = fleet = Fleet(store) if store and (embedded or not store.in_process) else None
        self._presence: Reading[tuple[list[WorkerState], set[str]]] = Reading(
            "the store",
            lambda: (fleet.workers(), fleet.orders(list(channels)).paused) if fleet else ([], set()),
            INTERVAL,
        )
        self._histories: dict[int, Reading[History]] = {
            span: Reading(
                "the store", partial(fleet.history, span) if fleet else dict, max(span / 24, INTERVAL)
            )
            for span in MINUTES_PER_BAR
        }

    def close(self) -> None:
        self._closing.close()

    def changed(self) -> None:
        self._presence.expire()
        for reading in self._counts.values():
            reading.expire()

    def state(self, span: int) -> dict[str, Any]:
        """It answers within about a second, with whatever has come in by then."""
        readings: list[Reading[Any]] = [*self._counts.values(), *(census.size for census in self.censuses)]
        readings += [self._presence, self._histories[15], self._histories[span]]
        for reading in readings:
            reading.refresh()
        for reading in readings:
            reading.latest(_WAIT)
        for census in self.censuses:
            census.refresh()
        failures = [census.summary(_WAIT / 2) for census in self.censuses]
        presence, store_error = self._presence.latest()
        workers, paused = presence if presence and self.fleet else (None, set())
        now = self.queues.store.now() if self.queues.store else time.time()
        recent, history = (self._histories[each].latest()[0] or {} for each in (15, span))
        rows = [self._queue(name, name in paused, workers, recent, now) for name in self.queues.channels]
        return {
            "now": now,
            "store": {"configured": self.fleet is not None, "error": store_error},
            "bars": {"starts": list(history)[:: MINUTES_PER_BAR[span]], "minutes": MINUTES_PER_BAR[span]},
            "queues": [row | _bars(history, row["name"], MINUTES_PER_BAR[span]) for row in rows],
            "failure_queues": failures,
            "workers": workers and [msgspec.structs.asdict(w) | {"problems": w.problems} for w in workers],
            "schedules": [_schedule(schedule, now) for schedule in self._schedules],
        }

    def _queue(
        self, name: str, paused: bool, workers: list[WorkerState] | None, recent: History, now: float
    ) -> dict[str, Any]:
        counts, error = self._counts[name].latest() if name in self._counts else (None, None)
        counts = counts or Counts()
        failures = self.queues.failure_queues([name])
        own = [worker for worker in workers or () if name in worker.transports]
        rate = _rate(recent, name, own, now) if recent else None
        draining = rate if own and not paused else None
        return msgspec.structs.asdict(counts) | {
            "name": name,
            "broker": self.queues.channels[name].settings.dsn.scheme,
            "within_reach": name in self._counts,
            "holds_failures": any(
                c.failure_channel and c.failure_channel.name == name for c in self.queues.channels.values()
            ),
            "error": error,
            "failed": sum_if_known([c.failed_on(name) for c in self.censuses if c.queue in failures]),
            "paused": paused,
            "workers": None if workers is None else len(own),
            "per_minute": rate and rate * 60,
            "wait_seconds": counts.ready and (counts.ready / draining if draining else None),
        }


def _rate(history: History, name: str, workers: list[WorkerState], now: float) -> float:
    """Runs a second, over this minute and the one before, or since the workers started."""
    starts = list(history)[-2:]
    runs = sum(tally.handled + tally.failed for start in starts if (tally := history[start].get(name)))
    since = max(starts[0], min((worker.started_at for worker in workers), default=0))
    if since > starts[0] and runs > sum(worker.handled + worker.failed for worker in workers):
        since = starts[0]  # some are the work of their predecessors
    return runs / max(now - since, 1)


def _bars(history: History, name: str, minutes: int) -> dict[str, list[int]]:
    tallies = [minute.get(name) or Tally() for minute in history.values()]
    spans = [tallies[start : start + minutes] for start in range(0, len(tallies), minutes)]
    return {
        "handled_bars": [sum(tally.handled for tally in span) for span in spans],
        "failed_bars": [sum(tally.failed for tally in span) for span in spans],
    }


def _schedule(schedule: Schedule, now: float) -> dict[str, Any]:
    section = schedule.section
    return {
        "name": schedule.name,
        "message": section.message if isinstance(section.message, str) else name_of(section.message),
        "cron": section.cron,
        "timezone": section.timezone,
        "every": section.every,
        "next": list(islice(schedule.after(now), 3)),
    }
