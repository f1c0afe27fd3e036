# mypy: disable-error-code="import-untyped, import-not-found"
"""A backend for Django's Tasks API. A queue is a transport, and a task travels as one message."""

import time
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.tasks import TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from ..bridge import drive, is_driven
from ..durations import to_seconds
from ..envelope import new_message_id
from ..errors import ConfigError, HandlerFailed, MessageCancelled, suggest
from ..facade import Messenger
from ..flow.tracking import UNFINISHED_TTL
from ..references import name_of, resolve
from .results import History, TaskCall

_OPTIONS = ("bus", "track")
_RUNNER = "messenger.django.tasks"
_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


class Backend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = True
    supports_async_task = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        place = f'TASKS["{alias}"]["OPTIONS"]'
        for key in self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(f"{place} has an unknown key {key!r}.{suggest(key, _OPTIONS)}")
        if "bus" not in self.options:
            raise ImproperlyConfigured(f'{place} needs "bus", your Messenger, such as "mysite.bus:bus"')
        self.track = to_seconds(self.options.get("track", "1d"), f'{place}["track"]')

    @property
    def bus(self) -> Messenger:
        """Looked up late: Django builds a backend while it imports the first task."""
        bus = resolve(self.options["bus"])
        if not isinstance(bus, Messenger):
            raise ImproperlyConfigured(f"{self.options['bus']} is a {type(bus).__name__}, not a Messenger")
        return bus

    @property
    def supports_get_result(self) -> bool:
        return bool(self.track and self.bus.config.settings.store)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        return drive(self.aenqueue(task, args, kwargs))

    def get_result(self, result_id: str) -> Any:
        return drive(self.aget_result(result_id))

    async def aenqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        bus = self.bus
        app = bus.load()
        if not any(handler.name.startswith(f"{_RUNNER}.") for handler in app.catalog.handlers):
            raise ConfigError(
                f"no worker would run this task: add {_RUNNER} to `imports` in {app.config.name}"
            )
        call = TaskCall(
            task.module_path,
            normalize_json(args),
            normalize_json(kwargs),
            self.alias,
            task.queue_name,
            task.takes_context,
            timezone.now(),
            task.run_after,
        )
        history, result_id = History(call), new_message_id()
        result = history.as_result(result_id, TaskResultStatus.READY)
        delay = max(task.run_after.timestamp() - time.time(), 0) if task.run_after else None
        track = self.track if self.supports_get_result else None
        if track:
            await history.write(app.flow.store, result_id, (delay or 0) + track + UNFINISHED_TTL)
        await bus.dispatch(call, transport=task.queue_name, message_id=result_id, delay=delay, track=track)
        if is_driven():
            task_enqueued.send(type(self), task_result=result)
        else:
            await task_enqueued.asend(type(self), task_result=result)
        return result

    async def aget_result(self, result_id: str) -> Any:
        if not self.supports_get_result:
            raise NotImplementedError(
                "results need a `store` in Messenger's configuration, and `track` above 0"
            )
        bus = self.bus
        status = await bus.status(result_id)  # first, as a worker writes it last
        history = await History.read(bus.load().flow.store, result_id)
        if status.state == "unknown" or history is None:
            raise TaskResultDoesNotExist(result_id)
        if status.state in ("failed", "cancelled") and not history.finished_at:  # it ended without running
            error = HandlerFailed if status.state == "failed" else MessageCancelled
            history.errors.append((name_of(error), status.error or "it was cancelled"))
        value = await bus.result(result_id, timeout=0) if status.state == "done" else None
        return history.as_result(result_id, _STATUSES.get(status.state, TaskResultStatus.READY), value)
