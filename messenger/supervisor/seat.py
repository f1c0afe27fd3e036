"""A place for one worker process, and the history of those that have filled it."""

import signal
import time
from collections.abc import Mapping
from math import inf
from typing import Any

from .forked import Forked
from .status import Failed, Side, Status

CRASH_LIMIT = 20
"""Crashes in a row, each soon after start and with no message finished, before the supervisor gives up."""
_STEADY_AFTER = 30
_LONGEST_BACKOFF = 5


class Seat:
    def __init__(self, group: str, options: Mapping[str, Any]) -> None:
        self.group = group
        self.options = dict(options)
        self.process: Forked | None = None
        self.start_at = 0.0
        """When to fill it; infinite once it stays empty."""
        self.has_worked = False
        self.crashes = 0
        self.status: Status | None = None
        self.failed: Failed | None = None
        self.needs: list[Side] = []
        self.silence = 0.0
        self.replacing = False
        self._started_at = 0.0
        self._pause = 0.0

    def fill(self, process: Forked) -> None:
        self.process, self.start_at, self._started_at = process, inf, time.monotonic()
        self.status, self.failed, self.silence, self.replacing = None, None, 0, False

    def listen(self) -> None:
        for report in self.process.read() if self.process else ():
            self.silence = 0
            if isinstance(report, Status):
                self.status, self.has_worked = report, True
            elif isinstance(report, Failed):
                self.failed = report
            elif isinstance(report, Side):
                self.needs.append(report)

    def vacate(self, pid: int) -> bool:
        """If `pid` was its process, which has exited, hear its last reports and clean up after it."""
        if not (self.process and self.process.pid == pid):
            return False
        self.listen()
        self.process.clean_up()
        self.process = None
        return True

    def replace(self) -> None:
        """Ask its process to end, in order to start another."""
        assert self.process
        self.replacing = True
        self.process.signal(signal.SIGTERM)

    def refill(self, crashed: bool = False, back_off: bool = False) -> float:
        """Schedule the next worker, and return how long until it starts."""
        lived = time.monotonic() - self._started_at
        if lived >= _STEADY_AFTER or (self.status and self.status.finished):
            self.crashes, self._pause = 0, 0
        self.crashes += crashed
        self._pause = min(max(self._pause * 2, 0.1), _LONGEST_BACKOFF) if crashed or back_off else 0
        self.start_at = time.monotonic() + self._pause
        return self._pause

    def carry_limits_over(self) -> bool:
        """Leave the next worker only what remains of the limits. False if one is used up."""
        if not self.status:
            return True
        lived = time.monotonic() - self._started_at
        used = {"limit": self.status.finished, "failure_limit": self.status.failures, "time_limit": lived}
        limits = [name for name in used if self.options.get(name) is not None]
        for name in limits:
            self.options[name] -= used[name]
        return all(self.options[name] > 0 for name in limits)
