"""The thread by which a worker reports to the store, and hears `pause`, `resume` and `stop-workers`."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import TransportError
from ..flow.shared import SharedState
from ..worker.outage import Outage
from ..worker.reporting import logger
from .fleet import LISTED_FOR, Fleet, Orders
from .meter import Meter
from .records import Tally

if TYPE_CHECKING:
    from ..worker.worker import Worker

_INTERVAL = 1
_HISTORY_INTERVAL = 5


class Presence:
    def __init__(self, worker: "Worker", meter: Meter, store: SharedState) -> None:
        self.outage = Outage(store, "report to the store")
        self._worker = worker
        self._meter = meter
        self._fleet = Fleet(store)
        self._stopped = threading.Event()
        self._stop_order: bytes | None = None
        self._recorded: dict[str, Tally] = {}
        self._enlist_at = self._record_at = 0.0

    def arrive(self) -> None:
        """Before the first fetch, so that a paused transport stays paused across a restart."""
        orders = self._fleet.orders(self._worker.names)
        self._stop_order = orders.stop
        self._obey(orders)

    def stop(self) -> None:
        self._stopped.set()

    def work(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                self._report()
                self.outage.over()
                pause = _INTERVAL
            except TransportError as error:
                pause = max(self.outage.failed(error), _INTERVAL)
        with suppress(TransportError):
            self._record()
            self._fleet.leave(self._meter.state().id)

    def _report(self) -> None:
        state, now = self._meter.state(), time.monotonic()
        orders = self._fleet.orders(self._worker.names, reporting=state)
        self._obey(orders)
        if now >= self._enlist_at or not orders.is_listed:
            self._fleet.enlist(state.id)
            self._enlist_at = now + LISTED_FOR / 2
        if now >= self._record_at:
            self._record_at = now + _HISTORY_INTERVAL
            self._record()

    def _obey(self, orders: Orders) -> None:
        worker = self._worker
        for name, intake, settler in zip(worker.names, worker.intakes, worker.settlers, strict=True):
            if intake.paused != (name in orders.paused):
                intake.paused = not intake.paused
                logger.info("%s is %s", name, "paused" if intake.paused else "resumed")
            if intake.paused:
                settler.transport.stop_prefetching()  # each time, as a last fetch may have begun since
        if orders.stop not in (None, self._stop_order):  # None: the store has lost its data
            self._stop_order = orders.stop
            worker.on_stop_order()

    def _record(self) -> None:
        tallies, before = self._meter.tallies(), self._recorded
        news = {
            name: Tally(now.handled - old.handled, now.failed - old.failed, now.seconds - old.seconds)
            for name, now in tallies.items()
            if now != (old := before.get(name, Tally()))
        }
        if news:
            self._fleet.add_to_history(news)
            self._recorded = tallies
