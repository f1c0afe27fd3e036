"""Gathering messages for batch handlers, across all of a worker's threads.

The first message of a batch leads it: its task makes the one pass, on one slot, under one timeout.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from types import TracebackType
from typing import cast

from msgspec import Struct, json

from ..dispatching import run_pass
from ..envelope import Envelope, assemble
from ..errors import BatchFailed
from ..handlers import Handler
from ..passes import Pass
from ..policies import Batch
from ..scope import Scope
from ..stamps import HandledStamp
from ..wire.document import write_stamps
from ..worker.run import Run
from .lobby import Lobby
from .signal import Signal

_LOOK_FOR_THE_END = 0.1


class _Member(Struct):
    run: Run
    envelope: Envelope
    woken: Signal
    """For the leader: stop gathering. For the others: the batch has ended."""
    error: BaseException | None = None
    traceback: TracebackType | None = None


class Batches:
    def __init__(self, lobby: Lobby, no_more_coming: Callable[[], bool] | None) -> None:
        self._lobby = lobby
        self._no_more_coming = no_more_coming
        self._lock = threading.Lock()
        self._open: dict[object, list[_Member]] = {}
        self._draining = False

    def drain(self) -> None:
        """Handle what has been gathered now, and wait for no more."""
        with self._lock:
            self._draining = True
            for members in self._open.values():
                members[0].woken.set()

    async def join(self, run: Run, scope: Scope, handler: Handler, envelope: Envelope) -> None:
        """Returns, or raises this message's error, once its batch has been handled."""
        policy, me = cast(Batch, handler.mark.batch), _Member(run, envelope, Signal())
        # Propagating stamps, such as a tenant's, set the context that middleware gives the whole batch.
        context = json.encode(write_stamps([stamp for stamp in envelope.stamps if stamp.propagates]))
        # A last attempt runs alone, so that one bad message does not get its neighbours parked.
        alone = 1 < run.history.attempt >= run.retry.max_attempts
        key = (handler, run.bus, run.channel, run.timeout, context, run if alone else None)
        run.deadline = inf  # gathering is not the handler's time
        with self._lock:
            members = self._open.setdefault(key, [])
            members.append(me)
            if len(members) >= policy.size or alone or self._draining:
                del self._open[key]
                members[0].woken.set()
        self._lobby.enter(run)
        if members[0] is me:
            await self._lead(key, members, handler, scope)
        else:
            run.leader = members[0].run
            while not me.woken.is_set:
                with suppress(asyncio.CancelledError):  # it shares the leader's fate, whatever that is
                    await me.woken.wait()
            run.leader = None
            if len(run.matches) > 1 and not run.stopping:
                await self._lobby.leave(run)
        if me.error:
            __tracebackhide__ = True
            raise me.error.with_traceback(me.traceback)  # or it would grow with each member

    async def _lead(self, key: object, members: list[_Member], handler: Handler, scope: Scope) -> None:
        leader = members[0]
        try:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(cast(float, cast(Batch, handler.mark.batch).wait)):
                        await self._gather(members)
                await self._lobby.leave(leader.run)
            finally:
                with self._lock:
                    if self._open.get(key) is members:
                        del self._open[key]
            leader.run.begin(handler)
            errors = await _handle(members, handler, scope)
        except BaseException as error:
            errors = dict.fromkeys(range(len(members)), error)
        for index, member in enumerate(members):
            if failure := errors.get(index):
                member.error, member.traceback = failure, failure.__traceback__
            member.run.timed_out = leader.run.timed_out
            member.run.stopping |= leader.run.stopping
        for member in members:
            member.woken.set()

    async def _gather(self, members: list[_Member]) -> None:
        full = members[0].woken
        while self._no_more_coming and not full.is_set:
            before = len(members)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_FOR_THE_END):
                    await full.wait()
            if len(members) == before and self._no_more_coming():
                return
        await full.wait()


async def _handle(members: list[_Member], handler: Handler, scope: Scope) -> Mapping[int, BaseException]:
    """The envelope of the pass holds the list, with the first message's id and the stamps that all share."""
    first = members[0].envelope
    shared = tuple(
        stamp for stamp in first.stamps if all(stamp in member.envelope.stamps for member in members)
    )
    messages = [member.envelope.message for member in members]
    this = Pass(scope, members[0].run.bus, assemble(messages, first.message_id, shared))
    this.handlers, this.is_batch = (handler,), True
    handled = (await run_pass(this, "consume")).last(HandledStamp)
    return handled.result.errors if handled and isinstance(handled.result, BatchFailed) else {}
