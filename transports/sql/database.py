"""Running statements before a deadline, on any SQL database. Nothing here knows of queues."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, ClassVar, TypeAlias

from msgspec import json

Rows: TypeAlias = Sequence[tuple[Any, ...]]


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(self._end - time.monotonic(), 0)


class Session(ABC):
    """One thread's use of a connection. Statements name their parameters `:like_this`."""

    @abstractmethod
    def run(self, statement: str, **parameters: object) -> Rows:
        """Outside a transaction, the statement commits by itself."""

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[None]:
        """A transaction that overlaps no other exclusive one, in any process."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...


Prepare: TypeAlias = Callable[[Session], None]
"""Called on each new connection before its first use."""


class Database(ABC):
    """Connections that open on first use, and again after an error. Safe to share between threads."""

    now: ClassVar[str]
    """SQL for the database's own time in seconds since 1970. It stands still during a statement."""

    @abstractmethod
    def session(self, timeout: float) -> AbstractContextManager[Session]:
        """Everything, from waiting for a connection to the last statement, ends within `timeout` seconds.

        A failure is Refused if the statement certainly had no effect, and otherwise a TransportError.
        """

    @abstractmethod
    def close(self) -> None:
        """Drop the connections. A later session opens a new one."""


def to_json(value: object) -> str:
    """A whole batch as one parameter, which is far quicker than binding each value."""
    return json.encode(value).decode()


def join_blobs(blobs: Iterable[bytes]) -> tuple[bytes, list[tuple[int, int]]]:
    """All as one value, and each one's (start, size) for SQL's `substr` to cut it out.

    There is always a first byte, as SQLite's `substr` gives NULL for an empty blob.
    """
    parts = list(blobs)
    sizes = list(map(len, parts))
    return b"".join([b"\0", *parts]), list(zip(accumulate(sizes, initial=2), sizes, strict=False))
