"""Handling what is due with the worker's own jobs, batches and verdicts, one message at a time."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, cast

from ..application import Application
from ..control import bookkeeping
from ..control.batches import Batches
from ..retry import Retry
from ..stamps import BaseStamp, DeadlineStamp
from ..transport import Settlement
from ..worker.reporting import log_failure
from ..worker.run import Run
from ..worker.verdict import conclude, event_of


class Clock:
    """Stands still until the test advances it, so that a slow machine changes no outcome."""

    def __init__(self) -> None:
        self.elapsed = 0.0
        self._began = time.time()
        self.sent_at: dict[str, float] = {}
        self.first_seen_at: dict[str, float] = {}

    def monotonic(self) -> float:
        return self.elapsed

    def time(self) -> float:
        return self._began + self.elapsed


class RehearsedRun(Run, kw_only=True):
    clock: Clock
    settler: Any = None
    has_slot: bool = False

    @property
    def retry(self) -> Retry:
        """Without jitter, so that advancing by the backoff is enough."""
        return replace(super().retry, jitter=0)

    def apply_stamps(self, stamps: tuple[BaseStamp, ...], app: Application) -> None:
        """The instants that a message carries are by the real clock, so they are moved back instead."""
        clock = self.clock
        aged = timedelta(seconds=clock.elapsed - clock.sent_at.get(self.message_id, clock.elapsed))
        super().apply_stamps(
            tuple(DeadlineStamp(s.at - aged) if isinstance(s, DeadlineStamp) else s for s in stamps), app
        )

    def open(self, app: Application) -> None:
        super().open(app)
        now = self.clock.elapsed
        known_for = now - self.clock.first_seen_at.setdefault(self.message_id, now)
        if self.history.unknown_since:
            self.history = replace(self.history, unknown_since=time.time() - known_for)


@dataclass
class _OneSlot:
    """The lobby of a worker with a single slot."""

    lock: asyncio.Lock

    def enter(self, run: Run) -> None:
        if run.has_slot:
            run.has_slot = False
            self.lock.release()

    async def leave(self, run: Run) -> None:
        if not run.has_slot:
            await self.lock.acquire()
            run.has_slot = True


async def handle_round(app: Application, runs: Sequence[RehearsedRun]) -> None:
    """Each has a task of its own, as in a worker, so that no context variable leaks to the next."""
    slot = _OneSlot(asyncio.Lock())
    batches = Batches(cast(Any, slot), None)

    async def handle(run: RehearsedRun) -> None:
        await slot.leave(run)
        try:
            run.gather = partial(batches.join, run, app.scope())
            await _handle(app, run)
        finally:
            slot.enter(run)

    async def close_batches() -> None:
        async with slot.lock:  # last in line, so every message has joined its batch
            batches.drain()

    await asyncio.gather(*map(handle, runs), close_batches())


async def _handle(app: Application, run: RehearsedRun) -> None:
    scope, store = app.scope(), app.flow.store
    run.open(app)
    if store and not run.failures:
        await bookkeeping.begin(store, run)
    if not run.failures:
        await run.perform(scope)
    verdict, error = conclude(run)
    run.verdict = verdict
    if event := event_of(run, verdict, error, scope.app.listeners):
        await scope.emit(event)
    if store:
        await store.apply(bookkeeping.ending(run, verdict))
    if verdict.is_news:
        log_failure(run, verdict, error)
    run.channel.transport.settle([Settlement(run.delivery, verdict.action, verdict.copy)])
