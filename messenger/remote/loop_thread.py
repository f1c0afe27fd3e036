"""A coroutine with a thread and an event loop to itself."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial

import uvloop

from ..threads import Mailbox

logger = logging.getLogger("messenger.rpc")


class LoopThread:
    """Runs `main` on a loop of its own. The constructor returns once `main` has called its argument."""

    def __init__(self, name: str, main: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
        self._started: Future[None] = Future()
        self._ended: Future[None] = Future()
        threading.Thread(target=self._work, args=[main], name=name, daemon=True).start()
        self._started.result()

    def _work(self, main: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
        async def run() -> None:
            self.mailbox, self._task = Mailbox(asyncio.get_running_loop()), asyncio.current_task()
            await main(partial(self._started.set_result, None))

        try:
            uvloop.run(run())
        except BaseException as error:
            if not self._started.done():
                self._started.set_exception(error)
            elif not isinstance(error, asyncio.CancelledError):
                logger.exception("The thread %s failed", threading.current_thread().name)
        finally:
            self._ended.set_result(None)

    def stop(self) -> Future[None]:
        self.mailbox.post(self._cancel)
        return self._ended

    def _cancel(self) -> None:
        assert self._task
        self._task.cancel()
