"""One worker thread: an event loop with its own services, and a task for each message."""

import asyncio
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

import uvloop

from ..application import Application
from ..bridge import WORKER_INTERRUPT, in_thread, use_pool
from ..errors import ConfigError
from ..scope import Scope
from ..threads import ThreadPool
from ..transport import Action
from .decision import Cause
from .isolation import Isolation
from .reporting import log_cost, log_failure, logger, memory_in_use
from .run import Run
from .settler import Settler
from .verdict import RELEASED, conclude, event_of

if TYPE_CHECKING:
    from ..control.control import Control


class Runner:
    scope: Scope
    _stop: asyncio.Event

    def __init__(
        self, name: str, app: Application, concurrency: int, isolation: Isolation, control: "Control | None"
    ) -> None:
        self.name = name
        self.loop = uvloop.new_event_loop()
        self.runs: set[Run] = set()
        """Assigned here, and not finished."""
        self.opened: Future[None] = Future()
        self.closed = threading.Event()
        self.draining = False
        self._app = app
        self._pool = ThreadPool(concurrency + 1, name)  # one spare, for the worker's own listeners
        self._isolation = isolation
        self._control = control
        self._finished: deque[Run] = deque()
        self._flush_due = False
        self._verbose = logger.isEnabledFor(logging.DEBUG)

    def work(self) -> None:
        use_pool(self._pool)
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                serving = runner.get_loop().create_task(self._serve())
                while not serving.done():
                    # asyncio lets these out of the loop when a task that a handler started raises them.
                    with suppress(SystemExit, KeyboardInterrupt):
                        self.loop.run_until_complete(serving)
        finally:
            self._pool.close()
            self.closed.set()

    async def _serve(self) -> None:
        self.scope, self._stop = self._app.scope(), asyncio.Event()
        try:
            try:
                await self.scope.open()
            except ConfigError as error:
                self.opened.set_exception(error)
                return
            self.opened.set_result(None)
            await self._stop.wait()
        finally:
            await self.scope.close()

    def soon(self, callback: Callable[..., object], *args: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(callback, *args)

    def submit(self, coroutine: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def stop(self) -> None:
        self.soon(lambda: self._stop.set())

    def start(self, runs: list[Run]) -> None:
        self.runs.update(runs)
        self.soon(self._create_tasks, runs)

    def _create_tasks(self, runs: list[Run]) -> None:
        create_task = self.loop.create_task
        for run in runs:
            run.task = create_task(self._handle(run))

    async def _handle(self, run: Run) -> None:
        app, error = self._app, None
        run.started = time.monotonic()
        memory = memory_in_use() if self._verbose else 0
        control = None
        try:
            run.open(app)
            if self._control and self._control.concerns(run):
                control = self._control
                await control.around(run, self._perform)
            else:
                await self._perform(run)
        except asyncio.CancelledError as cancelled:  # while it waited for a thread
            run.fail(Cause.SHUTDOWN, cancelled)
        except Exception as bug:
            run.fail(Cause.ERROR, bug)
        if run.verdict is None:
            run.verdict, error = conclude(run)
            if event := event_of(run, run.verdict, error, app.listeners):
                run.begin(None)
                with suppress(asyncio.CancelledError, SystemExit, KeyboardInterrupt):
                    await self.scope.emit(event)
        run.deadline, run.ended = inf, time.monotonic()
        if control:
            await control.record(run)
        if run.verdict.is_news:
            log_failure(run, run.verdict, error)
            if run.verdict.action is Action.PARK and run.channel.failure_channel:
                await self._forward_failure(run)
        if self._verbose:
            log_cost(run, run.verdict, run.started, memory)
        # These point back to the run, and would keep it for the collector.
        run.task, run.gather, run.failures = None, None, ()
        self._finished.append(run)
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self.flush)

    def _perform(self, run: Run) -> Awaitable[None]:
        if self._isolation.wanted(run):
            return self._isolation.perform(run)
        if self._control and self._control.gathers:
            run.gather = partial(self._control.batches.join, run, self.scope)
        return run.perform(self.scope)

    async def _forward_failure(self, run: Run) -> None:
        with suppress(asyncio.CancelledError):
            while (pause := await in_thread(run.settler.forward_failure, run)) and not self.draining:
                await asyncio.sleep(pause)
        assert run.verdict
        if run.verdict.action is Action.PARK:
            run.verdict = RELEASED

    def flush(self) -> None:
        """Hand finished runs to their settlers. The watchdog does it for a loop that is blocked."""
        self._flush_due = False
        batches: defaultdict[Settler, list[Run]] = defaultdict(list)
        with suppress(IndexError):
            while run := self._finished.popleft():
                batches[run.settler].append(run)
        for settler, runs in batches.items():
            self.runs.difference_update(runs)
            settler.finish(runs)

    def time_out(self, run: Run) -> None:
        """On the loop. The run may have moved on to its next handler since the watchdog looked."""
        if run.task and not run.timed_out and time.monotonic() >= run.deadline:
            run.timed_out = True
            run.task.cancel(WORKER_INTERRUPT)

    def cut_short(self, run: Run) -> None:
        """On the loop, when the grace period is over."""
        if run.task and run.started:
            run.task.cancel(WORKER_INTERRUPT)
