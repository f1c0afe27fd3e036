# mypy: disable-error-code="import-untyped, import-not-found"
"""Runs Django's tasks in a worker. Name this module under `imports`."""

import os
import socket
from inspect import iscoroutinefunction
from typing import Any

from django.tasks import TaskContext, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import autodiscover_modules

from ..bridge import in_thread
from ..bus import Bus
from ..declarations import handler, listener
from ..envelope import Envelope
from ..errors import RetryLater
from ..events import MessageFailed, MessageHandled
from ..flow.tracking import UNFINISHED_TTL
from ..references import name_of
from ..stamps import HandledStamp, TrackStamp
from ..text import format_traceback
from .results import History, TaskCall

_MOST_ERRORS = 20

autodiscover_modules("tasks")


class _Running:
    """A task's history, which the store has only if the message is tracked."""

    def __init__(self, envelope: Envelope, bus: Bus) -> None:
        self._envelope, stamp = envelope, envelope.last(TrackStamp)
        self._store = bus.load().flow.store if stamp else None
        self._track = stamp.seconds if stamp else 0

    async def read(self) -> History:
        history = await History.read(self._store, self._envelope.message_id) or History(
            self._envelope.message
        )
        history.call = self._envelope.message
        return history

    async def write(self, history: History) -> None:
        ttl = self._track + (0 if history.finished_at else UNFINISHED_TTL)
        await history.write(self._store, self._envelope.message_id, ttl)


def _count_attempt(history: History, attempt: int) -> None:
    """Django counts attempts by the workers' ids. Without a store, the earlier ones are not known."""
    earlier = [*history.worker_ids, *["unknown"] * min(attempt, 10_000)][: attempt - 1]
    history.worker_ids = [*earlier, f"{socket.gethostname()}:{os.getpid()}"]


def _send(signal: Any, result: Any) -> None:
    """Django logs a receiver's error, which must not run the task again."""
    signal.send_robust(type(result.task.get_backend()), task_result=result)


@handler
async def run_task(call: TaskCall, envelope: Envelope, bus: Bus) -> Any:
    running = _Running(envelope, bus)
    history = await running.read()
    history.last_attempted_at, history.finished_at = timezone.now(), None
    history.started_at = history.started_at or history.last_attempted_at
    _count_attempt(history, envelope.attempt)
    result = history.as_result(envelope.message_id, TaskResultStatus.RUNNING)
    await running.write(history)
    await in_thread(_send, task_started, result)
    function = result.task.func
    args = [TaskContext(task_result=result), *call.args] if call.takes_context else call.args
    if iscoroutinefunction(function):
        return normalize_json(await function(*args, **call.kwargs))
    return await in_thread(lambda: normalize_json(function(*args, **call.kwargs)))


@listener(MessageHandled)
@listener(MessageFailed)
async def record_ending(event: MessageHandled | MessageFailed, bus: Bus) -> None:
    """Only the worker knows whether a run was the last, and whether its transaction committed."""
    envelope, failed = event.envelope, event if isinstance(event, MessageFailed) else None
    if not isinstance(envelope.message, TaskCall):
        return
    if failed and failed.will_retry and isinstance(failed.error, RetryLater):
        return
    running = _Running(envelope, bus)
    history = await running.read()
    _count_attempt(history, envelope.attempt)
    if failed:
        error = name_of(type(failed.error)), format_traceback(failed.error)
        history.errors = [*history.errors, error][-_MOST_ERRORS:]
    history.finished_at = None if failed and failed.will_retry else timezone.now()
    await running.write(history)
    if history.finished_at:
        handled = envelope.all(HandledStamp)
        status = TaskResultStatus.FAILED if failed else TaskResultStatus.SUCCESSFUL
        result = history.as_result(envelope.message_id, status, handled[-1].result if handled else None)
        await in_thread(_send, task_finished, result)
