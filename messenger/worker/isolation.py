"""Running a message alone in a child process: because it asks to be, or may be crashing workers."""

import logging
import sys
import time
from collections.abc import Awaitable
from math import inf

from ..bridge import in_thread
from ..errors import ConfigError, HandlerCrashed, RetryLater
from ..facade import Messenger
from ..origin import Origin
from ..sizes import usable_cores
from ..threads import ThreadPool
from .child import Briefing, Finished, Progress, Request
from .children import Child, Children, GaveUp, StartFailed
from .decision import Cause
from .reporting import logger
from .run import Run
from .verdict import Verdict

SUSPECT_AFTER = 2
"""Crashes after which a message runs alone."""
GIVE_UP_AFTER = 10
"""Crashes after which it is parked unrun: it may be taking the whole machine down with its child."""
GIVE_UP_UNFENCED_AFTER = 100
"""The same where a broker only counts deliveries. SQS FIFO counts those that waited behind another."""
_PAUSE_WITHOUT_CHILD = 5


class Isolation:
    def __init__(self, messenger: Messenger, origin: Origin | None, everything: bool) -> None:
        app = messenger.load()
        self._everything = everything
        self._handlers = {handler for handler in app.catalog.handlers if handler.mark.isolate}
        self.size = app.settings.isolate_children or usable_cores()
        self._threads = ThreadPool(self.size, "messenger-isolate")
        """One for each child, which is what caps their number."""
        self._children: Children | None = None
        try:
            level = logging.getLogger("messenger").getEffectiveLevel()
            briefing = Briefing(origin or Origin.of(messenger), [str(entry) for entry in sys.path], level)
            self._children = Children(briefing, app.settings.isolate_limit)
        except ConfigError as error:
            if everything or self._handlers:
                raise ConfigError(f"`isolate` cannot work: {error}") from None

    def wanted(self, run: Run) -> bool:
        crashes = run.delivery.crashes
        if not (crashes or self._everything or self._handlers) or not run.matches:
            return False
        if crashes >= (GIVE_UP_AFTER if run.channel.transport.fences else GIVE_UP_UNFENCED_AFTER):
            run.matches = ()
            run.fail(Cause.FINAL, HandlerCrashed(f"{crashes} workers died while they held it"))
            return False
        return self._children is not None and (self._asks(run) or crashes >= SUSPECT_AFTER)

    def _asks(self, run: Run) -> bool:
        return self._everything or any(handler in self._handlers for handler, _ in run.matches)

    def perform(self, run: Run) -> Awaitable[None]:
        """Without a verdict from the child, the run is left with its failure."""
        return in_thread(self._perform, run, pool=self._threads)

    def _perform(self, run: Run) -> None:
        assert self._children
        try:
            with self._children.borrow(lambda: run.stopping) as child:
                run.verdict = self._follow(child, run)
        except (GaveUp, StartFailed) as error:
            if run.stopping:
                run.fail(Cause.SHUTDOWN, error, run.handler)
            elif isinstance(error, GaveUp):
                # A suspect's retry would start with a clean record, and take two more workers down.
                run.fail(Cause.ERROR if self._asks(run) else Cause.FINAL, run.timeout_error(), run.handler)
            else:
                logger.error("%s", error)
                run.fail(Cause.LATER, RetryLater(_PAUSE_WITHOUT_CHILD))
        except HandlerCrashed as error:
            suspect = run.delivery.crashes >= SUSPECT_AFTER
            run.fail(Cause.FINAL if suspect else Cause.ERROR, error.with_traceback(None), run.handler)

    def _follow(self, child: Child, run: Run) -> Verdict:
        child.send(Request(run.channel.name, run.message_id, run.payload))
        run.handler = run.matches[0][0]
        while True:
            deadline = time.monotonic() + (run.timeout or inf)
            reply = child.receive(lambda: run.stopping or time.monotonic() >= deadline)  # noqa: B023
            if isinstance(reply, Finished):
                run.result = reply.result
                return reply.verdict
            if not isinstance(reply, Progress):
                raise HandlerCrashed(reply.error)
            run.handled = reply.handled
            run.handler = next((handler for handler, _ in run.matches if handler.name == reply.handler), None)

    def close(self) -> None:
        self._threads.close()
        if self._children:
            self._children.close()
