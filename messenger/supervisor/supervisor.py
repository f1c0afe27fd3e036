"""Keeping worker processes running: starting, replacing and stopping them."""

import logging
import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from ..lifeline import describe_exit
from ..origin import Origin
from ..sizes import how_many
from ..stopping import Stop
from .endpoint import Endpoint
from .forked import STOP_SIGNALS, Forked
from .seat import CRASH_LIMIT, Seat
from .sides import Sides
from .status import Failed, Report

logger = logging.getLogger("messenger.supervisor")

_TICK = 0.25
_KILL_AFTER_SECOND_SIGNAL = 2.0
_ECHO = 0.05
"""Wrappers such as `timeout` deliver one signal twice, within this many seconds."""


class Supervisor:
    def __init__(
        self,
        origin: Origin,
        groups: Mapping[str, Mapping[str, Any]],
        log_level: int,
        *,
        recycle: bool,
        changes: Iterator[object] | None = None,
        endpoint: Endpoint | None = None,
    ) -> None:
        """With `recycle`, a worker that reaches a limit is replaced. `changes` yields true on an edit."""
        self._main = partial(_work, origin, log_level, endpoint.for_workers.fileno() if endpoint else None)
        self._recycle = recycle
        self._changes = changes
        self._seats = [
            Seat(group, options)
            for group, options in groups.items()
            for _ in range(how_many(options.get("processes", 1)))
        ]
        self._sides = Sides(log_level)
        if endpoint:
            self._sides.want(endpoint.side(len(self._seats)))
            logger.info("Serving /healthz, /readyz and /metrics at %s", endpoint.url)
        self._stopping = False
        self._signalled_at = inf
        self._kill_at = inf
        self._failure: Failed | None = None
        self._reported: str | None = None

    def run(self) -> Failed | None:
        """Returns once every worker has ended, with the error that caused that, if one did."""
        self._wake = os.pipe()
        for descriptor in self._wake:
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(self._wake[1], warn_on_full_buffer=False)
        for number in (*STOP_SIGNALS, signal.SIGCHLD):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: None)
        while self._busy or self._waits_for_an_edit or any(seat.start_at < inf for seat in self._seats):
            self._fill_seats()
            self._tend_sides()
            elapsed = self._sleep()
            self._take_signals()
            for seat in self._busy:
                seat.listen()
            self._reap()
            self._kill_the_silent(elapsed)
            if self._changes and not self._stopping and next(self._changes):
                self._reload()
        while self._sides.processes:
            self._sides.stop()
            self._sleep()
            self._take_signals()
            self._reap()
        return self._failure

    @property
    def _busy(self) -> list[Seat]:
        return [seat for seat in self._seats if seat.process]

    @property
    def _processes(self) -> list[Forked]:
        return [seat.process for seat in self._seats if seat.process]

    @property
    def _waits_for_an_edit(self) -> bool:
        return bool(self._changes) and not self._stopping and any(seat.failed for seat in self._seats)

    def _fill_seats(self) -> None:
        for seat in self._seats:
            if seat.start_at <= time.monotonic():
                seat.fill(Forked(partial(self._main, seat.options), self._descriptors()))

    def _tend_sides(self) -> None:
        for seat in self._seats:
            while seat.needs:
                self._sides.want(seat.needs.pop(0))
        self._sides.tend(self._descriptors)

    def _descriptors(self) -> list[int]:
        """Those that a new child must close."""
        processes = (*self._processes, *self._sides.processes)
        return [*self._wake, *(descriptor for process in processes for descriptor in process.descriptors)]

    def _sleep(self) -> float:
        """Returns the time slept. A pause of the whole machine does not count as the workers' silence."""
        began, readable = time.monotonic(), select.poll()
        for pipe in (self._wake[0], *(process.pipe for process in self._processes if not process.at_end)):
            readable.register(pipe, select.POLLIN)
        patience = min((seat.status.patience for seat in self._busy if seat.status), default=inf)
        timeout = min(_TICK, patience / 20, *(seat.start_at - began for seat in self._seats))
        readable.poll(max(timeout, 0) * 1000)
        return min(time.monotonic() - began, 2 * _TICK, patience / 10)

    def _take_signals(self) -> None:
        with suppress(BlockingIOError):
            for number in os.read(self._wake[0], 256):
                if number in STOP_SIGNALS:
                    now = time.monotonic()
                    self._signalled_at = min(self._signalled_at, now)
                    self._stop(at_once=now - self._signalled_at > _ECHO or number == signal.SIGQUIT)

    def _stop(self, failure: Failed | None = None, at_once: bool = False) -> None:
        self._failure = self._failure or failure
        self._stopping = True
        if at_once:
            self._kill_at = min(self._kill_at, time.monotonic() + _KILL_AFTER_SECOND_SIGNAL)
        for seat in self._seats:
            seat.start_at = inf
        for process in self._processes:
            process.signal(signal.SIGQUIT if at_once else signal.SIGTERM)

    def _reap(self) -> None:
        """Any child at all: as PID 1, the supervisor inherits every orphan."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, exit_status = ended[0], os.waitstatus_to_exitcode(ended[1])
                if failed := self._sides.vacate(pid, exit_status):
                    self._stop(failed)
                for seat in self._seats:
                    if seat.vacate(pid):
                        self._vacated(seat, f"Worker {pid}", exit_status)

    def _vacated(self, seat: Seat, name: str, exit_status: int) -> None:
        ended = seat.status.ended if seat.status else None
        if self._stopping:
            return
        if seat.replacing:
            seat.refill()
        elif seat.status is None and (seat.failed or not seat.has_worked):
            seat.failed = seat.failed or Failed(f"the worker {describe_exit(exit_status)} during start-up", 1)
            self._could_not_start(seat, seat.failed)
        elif ended in (None, Stop.FAULT, Stop.OVERRUN):
            if self._recycle or seat.carry_limits_over():
                self._recover(seat, f"{name} {describe_exit(exit_status)}" if ended is None else None)
        elif ended is Stop.ORDERED:
            self._stop()
        elif ended is Stop.REQUESTED or (self._recycle and ended is not Stop.EMPTY):
            if self._recycle or seat.carry_limits_over():
                seat.refill(back_off=not (seat.status and seat.status.finished))
        elif ended in (Stop.FAILURE_LIMIT, Stop.MEMORY_LIMIT):
            self._stop()  # rather than carry on with fewer processes than were asked for

    def _recover(self, seat: Seat, crash: str | None) -> None:
        pause = seat.refill(crashed=seat.status is None or seat.status.ended is not Stop.OVERRUN)
        if seat.crashes >= CRASH_LIMIT:
            self._stop(Failed(f"a worker of {seat.group!r} crashed {seat.crashes} times in a row", 1))
        elif crash:
            logger.error("%s; starting another in %.1fs", crash, pause)

    def _could_not_start(self, seat: Seat, failed: Failed) -> None:
        outage = failed.may_pass and seat.has_worked
        if not outage and not self._changes:
            self._stop(failed)
            return
        if failed.error != self._reported:
            self._reported = failed.error
            logger.error("Cannot start a worker: %s", failed.error)
        if failed.may_pass:
            seat.refill(back_off=True)

    def _kill_the_silent(self, elapsed: float) -> None:
        for seat in self._busy:
            assert seat.process
            seat.silence += elapsed
            if seat.status and seat.silence > seat.status.patience:
                text = "Worker %d has been silent for %.1fs; killing it before its leases lapse"
                logger.error(text, seat.process.pid, seat.silence)
                seat.silence = -inf
                seat.process.signal(signal.SIGKILL)
            elif time.monotonic() >= self._kill_at:
                seat.process.signal(signal.SIGKILL)

    def _reload(self) -> None:
        logger.info("A file changed; restarting the workers")
        self._reported = None
        for seat in self._seats:
            if seat.process:
                seat.replace()
            else:
                seat.refill()


def _work(
    origin: Origin,
    log_level: int,
    readings: int | None,
    options: Mapping[str, Any],
    report: Callable[[Report], None],
) -> None:
    from ..worker.process import run_worker

    run_worker(origin, options, log_level, readings, report)
