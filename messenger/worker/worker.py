"""A worker's parts, wired together: starting them, and the loop that watches over them."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from ..config.settings import WorkerSection
from ..durations import format_duration
from ..errors import ConfigError
from ..events import WorkerStarted
from ..facade import Messenger
from ..origin import Origin
from ..sizes import how_many
from ..stopping import Stop
from .balance import level_up
from .companion import Companion
from .decision import Outcome
from .intake import Intake
from .isolation import Isolation
from .plan import longest_run, weighted_channels
from .reporting import label, logger, memory_in_use
from .run import Run
from .runner import Runner
from .settler import Settler
from .slots import Slots
from .verdict import HANDLED, RELEASED
from .watchdog import Watchdog

if TYPE_CHECKING:
    from ..control.control import Control
    from ..monitoring.meter import Meter

_TICK = 0.1


class Worker:
    """`start`, then `tick` until `reason` is set, then the steps of `Shutdown`; all on one thread."""

    def __init__(self, messenger: Messenger, options: WorkerSection, origin: Origin | None = None) -> None:
        self.app = app = messenger.load()
        app.check()
        self.options = options
        weights = weighted_channels(app, options.transports)
        self.names = tuple(channel.name for channel in weights)
        self.threads = how_many(options.threads)
        self.capacity = self.threads * options.concurrency
        self.isolation = Isolation(messenger, origin, options.isolate)
        self.slots = Slots(self.capacity, list(weights.values()), options.strict, options.limit)
        self.settlers = [Settler(channel, self._settled) for channel in weights]
        self.intakes = [
            Intake(settler, self.slots, share, self.assign, options.until_empty)
            for settler, share in zip(self.settlers, self.slots.shares, strict=True)
        ]
        self.runners: list[Runner] = []
        self.watchdogs: list[Watchdog] = []
        self.producers: list[Companion] = []
        """Stopped as soon as the worker stops fetching."""
        self.companions: list[Companion] = []
        """Stopped once its runs have ended."""
        self.control = self._build_control()
        if any(channel.outbox for channel in weights):
            from ..outbox import relays_of

            self.producers += relays_of(weights)
        self.outcomes: Counter[Outcome] = Counter()
        self.finished = 0
        """Runs that count towards `limit`: all but those given back."""
        self.reason: Stop | None = None
        self.grace_ends = inf
        self.on_tick: Callable[[], object] = tuple
        self.on_settled: Callable[[], object] = tuple
        self.on_overrun: Callable[[], object] = tuple
        self.on_stop_order: Callable[[], object] = tuple
        self.meter: Meter | None = None
        self._lock = threading.RLock()
        self._asleep = threading.Lock()  # not an Event, which can deadlock in a signal handler
        self._started_at = self._ticked_at = time.monotonic()

    def _build_control(self) -> "Control | None":
        if self.app.flow.store or any(handler.mark.batch for handler in self.app.catalog.handlers):
            from ..control.control import Control

            return Control(self)
        return None

    def measure(self) -> "Meter":
        """Start counting and timing runs, which costs nothing until someone asks."""
        from ..monitoring.meter import Meter

        self.meter = self.meter or Meter(self)
        return self.meter

    def start(self) -> None:
        try:
            if store := self.app.flow.store:
                from ..monitoring.presence import Presence

                self.companions.append(presence := Presence(self, self.measure(), store))
                presence.arrive()
            for settler in self.settlers:
                self._connect(settler)
            for number in range(1, self.threads + 1):
                runner = Runner(
                    f"messenger-{number}", self.app, self.options.concurrency, self.isolation, self.control
                )
                self.runners.append(runner)
                self.watchdogs.append(Watchdog(runner))
                self._spawn(runner.name, runner.work)
                runner.opened.result()
        except BaseException:
            for runner in self.runners:
                runner.stop()
                runner.closed.wait(self.options.grace)
            for settler in self.settlers:
                settler.transport.close()
            raise
        wait([self.runners[0].submit(self.runners[0].scope.emit(WorkerStarted(self.names)))])

    def begin_fetching(self) -> None:
        self._started_at = self._ticked_at = time.monotonic()
        for name, settler, intake in zip(self.names, self.settlers, self.intakes, strict=True):
            self._spawn(f"messenger-settle-{name}", settler.work)
            self._spawn(f"messenger-fetch-{name}", intake.work)
        self.companion_threads = [
            self._spawn(f"messenger-{type(companion).__name__.lower()}", companion.work)
            for companion in (*self.producers, *self.companions)
        ]

    def _connect(self, settler: Settler) -> None:
        channel, transport = settler.channel, settler.transport
        longest = longest_run(self.app, channel)
        began = time.monotonic()
        with channel.explained():
            transport.connect()
            transport.prepare_worker(
                self.capacity + (self.control.extra_deliveries if self.control else 0), longest
            )
        if channel.outbox:
            channel.outbox.connect()
        settler.round_trip = time.monotonic() - began
        if longest > transport.max_hold:
            asked = "no timeout" if longest == inf else f"a timeout of {format_duration(longest)}"
            raise ConfigError(
                f"a message on {channel.name!r} has {asked}, but its broker takes a message back "
                f"after {format_duration(transport.max_hold)}. Set a shorter `timeout`"
            )

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException:
                logger.exception("The thread %s failed", name)
                self.stop(Stop.FAULT, self.options.grace)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread

    def stop(self, reason: Stop, grace: float = inf) -> None:
        """Safe on any thread and in a signal handler. Without `grace`, running messages finish in full."""
        if self.reason is None or reason in (Stop.REQUESTED, Stop.ORDERED):
            self.reason = reason
        self.grace_ends = min(self.grace_ends, time.monotonic() + grace)
        with suppress(RuntimeError):
            self._asleep.release()

    def assign(self, runs: list[Run]) -> None:
        if runs and len(self.runners) == 1:
            self.runners[0].start(runs)
        elif runs:
            with self._lock:
                for runner, count in level_up({r: len(r.runs) for r in self.runners}, len(runs)):
                    runner.start(runs[:count])
                    runs = runs[count:]

    def _settled(self, runs: list[Run]) -> None:
        others = [run for run in runs if run.verdict is not HANDLED]
        with self._lock:
            self.outcomes[Outcome.HANDLED] += len(runs) - len(others)
            self.outcomes.update(run.verdict.outcome for run in others if run.verdict)
            self.finished = self.outcomes.total() - self.outcomes[Outcome.RELEASED]
            self.on_settled()
        if self.options.failure_limit and self.failures >= self.options.failure_limit:
            self.slots.close()
            self.stop(Stop.FAILURE_LIMIT)
        self.assign(self.slots.free([run for run in runs if run.started] if others else runs))
        if self.meter:  # only now, as the next messages are waiting for these slots
            self.meter.observe(runs)
        if self.options.limit and self.slots.ended >= self.options.limit:
            self.stop(Stop.LIMIT)

    @property
    def failures(self) -> int:
        return self.outcomes[Outcome.RETRIED] + self.outcomes[Outcome.PARKED]

    @property
    def holds_nothing(self) -> bool:
        return not any(settler.held for settler in self.settlers)

    @property
    def healthy(self) -> bool:
        """False while a broker is out of reach, or a handler that overran still runs."""
        return self.reason is None and not self.unreachable and not self.stuck

    @property
    def stuck(self) -> list[str]:
        overrun = [run for runner in self.runners for run in runner.runs.copy() if run.overran]
        return sorted({run.handler.name if run.handler else "a listener" for run in overrun})

    @property
    def unreachable(self) -> list[str]:
        parts: list[Companion] = [*self.intakes, *self.producers, *self.companions]
        outages = [part.outage for part in parts] + [o for settler in self.settlers for o in settler.outages]
        silent = [intake.outage for intake in self.intakes if intake.is_unanswered]
        return [str(outage) for outage in outages if outage.since or outage in silent]

    def tick(self, pause: float = _TICK) -> None:
        self._asleep.acquire(timeout=pause)
        now = time.monotonic()
        elapsed, self._ticked_at = now - self._ticked_at, now
        for watchdog in self.watchdogs:
            for run in watchdog.sweep(now, elapsed):
                logger.error("%s, and cannot be interrupted (%s)", run.timeout_error(), label(run))
                self.on_overrun()
        starting, unwanted = self.slots.sweep(now)
        self.assign(starting)
        for run in unwanted:
            run.verdict = RELEASED
            run.settler.finish([run])
        if self.reason is None and (reason := self._limit_reached(now)):
            self.stop(reason)
        self.on_tick()

    def _limit_reached(self, now: float) -> Stop | None:
        options = self.options
        if options.time_limit is not None and now - self._started_at >= options.time_limit:
            return Stop.TIME_LIMIT
        # Only after a first message, or a limit below the worker's own size would restart it for ever.
        if options.memory_limit and self.slots.ended and memory_in_use() > options.memory_limit:
            return Stop.MEMORY_LIMIT
        if options.until_empty and self.holds_nothing:
            ended = self.slots.ended
            return Stop.EMPTY if all(intake.empty_at == ended for intake in self.intakes) else None
        return None
