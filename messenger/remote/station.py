"""What a worker runs for the socket: its link, and for an embedded worker the hub too."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..bridge import use_pool
from ..threads import ThreadPool
from ..transport import Countable
from .endpoint import Endpoint
from .hub import Hub
from .link import Link, logger
from .loop_thread import LoopThread

if TYPE_CHECKING:
    from ..worker.worker import Worker

_ATTACH_SECONDS = 5
_CLOSE_SECONDS = 2
_UNWIND_SECONDS = 1


class Station:
    """Methods and subscribers get a loop, threads and a container apart from the handlers'.

    It opens before the worker starts and closes after it has drained, so that all of its code can emit.
    """

    _link: Link
    _overran = False

    def __init__(self, worker: "Worker", with_hub: bool = False) -> None:
        self._worker = worker
        self._endpoint = Endpoint.of(worker.app.config)
        self._hub = LoopThread("messenger-hub", self._serve) if with_hub else None
        try:
            self._thread = LoopThread("messenger-rpc", self._attach)
        except BaseException:
            self._stop(self._hub)
            raise

    async def _serve(self, started: Callable[[], None]) -> None:
        hub = Hub(self._endpoint)
        started()
        await hub.serve()

    async def _attach(self, started: Callable[[], None]) -> None:
        app, scope = self._worker.app, self._worker.app.scope()
        use_pool(pool := ThreadPool(self._endpoint.concurrency * len(app.functions) + 1, "messenger-rpc"))
        self._link = Link(app, self._endpoint)
        try:
            if app.functions:
                await scope.open()
            attached = asyncio.create_task(self._link.keep_attached())
            with suppress(TimeoutError):  # the link says why, and the queues need not wait for it
                await asyncio.wait_for(self._link.in_force.wait(), _ATTACH_SECONDS)
            started()
            await attached
        finally:
            for task in self._link.running:
                task.cancel()
            await asyncio.gather(*self._link.running, return_exceptions=True)
            await scope.close()
            pool.close()

    def take_jobs(self, wanted: bool) -> None:
        """For the worker's queues in memory, which are of use only while it fetches from them."""
        self._thread.mailbox.post(lambda: self._link.consume(self._worker.names if wanted else ()))

    def watch(self) -> None:
        """A function that its timeout could not stop has overrun, as a handler would have."""
        if not self._overran and (stuck := self._stuck()):
            self._overran = True
            logger.error("The %s ran past its timeout, and cannot be interrupted", stuck[0])
            self._worker.on_overrun()

    def _stuck(self) -> list[str]:
        long_ago = time.monotonic() - self._endpoint.timeout - _UNWIND_SECONDS
        return [label for began, label in self._link.began.copy().values() if began < long_ago]

    def _only_stuck_left(self) -> bool:
        return 0 < len(self._stuck()) == len(self._link.began)

    def close(self) -> None:
        """Running calls get what is left of the worker's grace period."""
        if not (loop := self._thread.mailbox.loop).is_closed():
            withdrawn = asyncio.run_coroutine_threadsafe(self._link.withdraw(), loop)
            self._wait(
                lambda: (
                    withdrawn.done() or time.monotonic() >= self._worker.grace_ends or self._only_stuck_left()
                ),
                self._endpoint.timeout,
            )
        self._stop(self._thread)
        self._stop(self._hub)
        if not self._hub:  # an embedded worker's process lives on, and its queues with it
            self._report_lost_jobs()

    def _report_lost_jobs(self) -> None:
        for name in self._worker.names:
            transport = self._worker.app.channels[name].transport
            if transport.in_process and isinstance(transport, Countable):
                counts = transport.count()
                if left := (counts.ready or 0) + (counts.delayed or 0):
                    logger.warning("%d messages of %r are in memory, and end with this process", left, name)

    def _stop(self, thread: LoopThread | None) -> None:
        if thread:
            self._wait(thread.stop().done, _CLOSE_SECONDS)

    def _wait(self, condition: Callable[[], bool], patience: float) -> None:
        late = time.monotonic() + patience
        while not condition() and time.monotonic() < late:
            self._worker.tick(0.005)  # which keeps up its heartbeat
