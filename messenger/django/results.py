# mypy: disable-error-code="import-untyped, import-not-found"
"""A Django task as a message, and what its TaskResult shows beyond the message's tracked status."""

import sys
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec
from django.tasks import Task, TaskResult
from django.tasks.base import TaskError
from msgspec import Struct

from ..declarations import message
from ..errors import UnknownMessage
from ..flow.shared import SharedState
from ..store import Change


@message(name="django.Task")
@dataclass
class TaskCall:
    path: str
    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue_name: str
    takes_context: bool
    enqueued_at: datetime
    run_after: datetime | None = None

    def declared_task(self) -> Any:
        """Among the modules that are already imported: nothing from the wire is ever imported."""
        module = sys.modules.get(self.path.rpartition(".")[0])
        for value in list(getattr(module, "__dict__", {}).values()):
            # Not `isinstance`, which would wake lazy objects.
            if issubclass(type(value), Task) and value.module_path == self.path:
                return value
        raise UnknownMessage(
            f"no task is declared as {self.path[:200]!r}. Decorate the function with @task, "
            "in an installed app's `tasks` module or in a module under `imports`"
        )


class History(Struct):
    call: TaskCall
    started_at: datetime | None = None
    last_attempted_at: datetime | None = None
    finished_at: datetime | None = None
    worker_ids: list[str] = []
    errors: list[tuple[str, str]] = []
    """The path of each exception's class, and its traceback."""

    @staticmethod
    async def read(store: SharedState | None, result_id: str) -> "History | None":
        (found,) = await store.apply([Change.read(_key(result_id))]) if store else [None]
        return msgspec.json.decode(found, type=History) if found else None

    async def write(self, store: SharedState | None, result_id: str, ttl: float) -> None:
        if store:
            await store.apply([Change(_key(result_id), msgspec.json.encode(self), ttl)])

    def as_result(self, result_id: str, status: Any, value: Any = None) -> Any:
        call = self.call
        task = replace(
            call.declared_task(),
            backend=call.backend,
            queue_name=call.queue_name,
            run_after=call.run_after,
            takes_context=call.takes_context,
        )
        result = TaskResult(
            task=task,
            id=result_id,
            status=status,
            enqueued_at=call.enqueued_at,
            started_at=self.started_at,
            last_attempted_at=self.last_attempted_at,
            finished_at=self.finished_at,
            args=call.args,
            kwargs=call.kwargs,
            backend=call.backend,
            errors=[TaskError(exception_class_path=path, traceback=text) for path, text in self.errors],
            worker_ids=list(self.worker_ids),
        )
        object.__setattr__(result, "_return_value", value)  # as Django's own backends do
        return result


def _key(result_id: str) -> str:
    return f"django-task:1:{result_id}"
