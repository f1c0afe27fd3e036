"""The thread that keeps one transport's leases alive, and settles finished runs in batches."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any

from ..channel import Channel
from ..errors import LeaseLost, TransportError
from ..threads import Inbox
from ..transport import Action, Results, Settlement, all_failed
from .outage import Outage
from .reporting import label
from .run import Run

logger = logging.getLogger("messenger.worker")

RENEWALS_PER_LEASE = 4


class Settler:
    def __init__(self, channel: Channel, settled: Callable[[list[Run]], None]) -> None:
        self.channel = channel
        self.transport = channel.transport.for_queue(channel.settings.queue)
        self.held: set[Run] = set()
        self.outage = Outage(channel, "settle messages")
        self._renewal_outage = Outage(channel, "renew leases")
        self._parking_outage = Outage(channel.failure_channel or channel, "park a message")
        self.round_trip = 0.0
        """Seconds that the broker last took to answer."""
        self._settled = settled
        self._finished: Inbox[list[Run] | None] = Inbox()
        self._lock = threading.Lock()
        self._talking = threading.Lock()

    @property
    def outages(self) -> list[Outage]:
        return [self.outage, self._renewal_outage, self._parking_outage]

    def hold(self, runs: list[Run]) -> None:
        with self._lock:
            self.held.update(runs)

    def finish(self, runs: Iterable[Run]) -> None:
        """Settle runs by their verdicts. A run that someone has already finished stays as it is."""
        with self._lock:
            fresh = [run for run in runs if run.settlement is None]
            for run in fresh:
                assert run.verdict
                run.settlement = Settlement(run.delivery, run.verdict.action, run.verdict.copy)
        self._finished.put(fresh)

    def stop(self) -> None:
        self._finished.put(None)

    def work(self) -> None:
        interval = self.channel.section.lease / RENEWALS_PER_LEASE
        renew_at, retry_at = time.monotonic() + interval, inf
        stuck: list[Run] = []
        while (batch := self._collect(min(renew_at, retry_at))) is not None:
            now = time.monotonic()
            if now >= renew_at:
                renew_at = now + min(self._renew(), interval)
            if now >= retry_at:
                batch, stuck, retry_at = stuck + batch, [], inf
            if batch and (failed := self._settle(batch)):
                stuck += [run for run, _ in failed]
                retry_at = min(retry_at, time.monotonic() + self.outage.failed(failed[0][1]))
            elif batch and not stuck:
                self.outage.over()
            del batch

    def _collect(self, until: float) -> list[Run] | None:
        batches = self._finished.take(until)
        return None if None in batches else [run for batch in batches for run in batch or ()]

    def _settle(self, runs: list[Run]) -> list[tuple[Run, TransportError]]:
        """Returns those to try again. They keep their slots, so an outage holds back fetching too."""
        results = self._call(self.transport.settle, [run.settlement for run in runs])
        failed: list[tuple[Run, TransportError]] = []
        if any(results):
            outcomes = list(zip(runs, results, strict=True))
            self._lost([run for run, error in outcomes if isinstance(error, LeaseLost)])
            failed = [(run, error) for run, error in outcomes if error and not isinstance(error, LeaseLost)]
            runs = [run for run, error in outcomes if error is None or isinstance(error, LeaseLost)]
        self._settled(runs)
        with self._lock:
            self.held.difference_update(runs)
        return failed

    def _renew(self) -> float:
        """Returns how soon to try again, if it failed."""
        with self._lock:
            runs = [run for run in self.held if not run.lease_lost]
        results = self._call(self.transport.renew, [run.delivery for run in runs]) if runs else []
        self._lost([run for run, error in zip(runs, results, strict=True) if isinstance(error, LeaseLost)])
        if errors := [error for error in results if error and not isinstance(error, LeaseLost)]:
            return self._renewal_outage.failed(errors[0])
        self._renewal_outage.over()
        return inf

    def forward_failure(self, run: Run) -> float:
        """Park a run on `failure_transport`, from the caller's thread, so that renewals go on meanwhile.

        Returns how long to wait before trying again, or zero once it is done.
        """
        target, verdict = self.channel.failure_channel, run.verdict
        assert target and verdict and verdict.copy
        (error,) = self._call(self.transport.renew, [run.delivery])
        if isinstance(error, LeaseLost):  # an ack could remove it from under its new owner, with no copy kept
            verdict.action, verdict.copy = Action.RELEASE, None
            return 0
        if error:
            return self._renewal_outage.failed(error)
        if error := target.write([verdict.copy], target.section.send_timeout)[0]:
            return self._parking_outage.failed(error)
        self._parking_outage.over()
        verdict.action, verdict.copy = Action.ACK, None
        return 0

    def _call(self, method: Callable[[Any], Results], items: Sequence[object]) -> Results:
        try:
            with self._talking:
                began = time.monotonic()
                results = method(items)
                self.round_trip = time.monotonic() - began
                return results
        except Exception as error:
            return all_failed(error, len(items))

    def _lost(self, runs: list[Run]) -> None:
        if runs := [run for run in runs if not run.lease_lost]:
            others = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
            logger.warning("Lost the lease on %s%s, so it may run twice", label(runs[0]), others)
        for run in runs:
            run.lease_lost = True
