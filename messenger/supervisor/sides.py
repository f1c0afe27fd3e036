"""Processes that serve all the workers, such as the socket's server, and outlast their replacement."""

import logging
import signal
import time
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from pkgutil import resolve_name

from ..lifeline import describe_exit
from ..logs import set_up_worker_logging
from .forked import Forked
from .seat import CRASH_LIMIT, Seat
from .status import Failed, Report, Side

logger = logging.getLogger("messenger.supervisor")

_KILL_AFTER = 3.0


class Sides:
    def __init__(self, log_level: int) -> None:
        self._log_level = log_level
        self._wanted: dict[str, Side] = {}
        self._seats: dict[str, Seat] = {}
        self._kill_at = inf

    @property
    def processes(self) -> list[Forked]:
        return [seat.process for seat in self._seats.values() if seat.process]

    def want(self, side: Side) -> None:
        """Start it, unless it runs with the same options already."""
        seat = self._seats.setdefault(side.name, Seat(side.name, {}))
        changed, self._wanted[side.name] = side != self._wanted.get(side.name), side
        if seat.process is None:
            seat.start_at = 0
        elif changed:
            seat.replace()

    def tend(self, inherited: Callable[[], Iterable[int]]) -> None:
        for name, seat in self._seats.items():
            seat.listen()
            if seat.start_at <= time.monotonic():
                seat.fill(Forked(partial(_serve, self._wanted[name], self._log_level), inherited()))

    def vacate(self, pid: int, exit_status: int) -> Failed | None:
        """If `pid` was a side process, replace it, or say why that is of no use."""
        for name, seat in self._seats.items():
            if seat.vacate(pid):
                if seat.replacing or self._kill_at < inf:
                    seat.refill()
                elif seat.failed:
                    return seat.failed
                elif seat.crashes + 1 >= CRASH_LIMIT:
                    return Failed(f"the {name} process crashed {CRASH_LIMIT} times in a row", 1)
                else:
                    seat.refill(crashed=True)
                    if exit_status:
                        logger.error("The %s process %s; starting another", name, describe_exit(exit_status))
        return None

    def stop(self) -> None:
        """Once the workers have gone, since they need these to the end. Call it until none is left."""
        first, self._kill_at = self._kill_at == inf, min(self._kill_at, time.monotonic() + _KILL_AFTER)
        if first or time.monotonic() >= self._kill_at:
            for process in self.processes:
                process.signal(signal.SIGTERM if first else signal.SIGKILL)


def _serve(side: Side, log_level: int, _report: Callable[[Report], None]) -> None:
    set_up_worker_logging(log_level)
    resolve_name(side.main)(side.options)
