"""One PostgreSQL connection, driven through psycopg's libpq layer.

A cursor cannot be given a deadline. Nor can it send a whole transaction in one packet, which is what lets
each statement carry its own settings, and so leave no state behind for a pooler to hand to someone else.
"""

import re
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import lru_cache
from socket import socket
from typing import Any, Self

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from ..background import in_background
from .database import Deadline, Rows, Session

_PARAMETER = re.compile(r"'[^']*'|(?<!:):([a-z_]\w*)")
_EXCLUSIVE_LOCK = int.from_bytes(b"Messengr")
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"


class Rejected(psycopg.Error):
    """The server itself turned a statement down, so it had no effect."""


class PostgresSession(Session):
    def __init__(self, connection: psycopg.Connection[Any], settings: Mapping[str, str]) -> None:
        self.deadline = Deadline(0)
        self.last_heard = time.monotonic()
        self.listening: bool | None = None
        self._connection = connection
        self._libpq = connection.pgconn
        self._configure = "SELECT set_config('statement_timeout', :timeout, true)" + "".join(
            f", set_config('{name}', '{value}', true)" for name, value in settings.items()
        )
        self._adapter = Transformer()
        self._in_transaction = False
        self._libpq.enter_pipeline_mode()

    @classmethod
    def open(cls, options: Mapping[str, Any], settings: Mapping[str, str], deadline: Deadline) -> Self:
        """In a thread, because `connect_timeout` is whole seconds for each host and leaves out DNS."""
        opened = in_background(lambda: cls(psycopg.connect(**options, autocommit=True), settings))

        def discard(late: Future[Self]) -> None:
            if not late.exception():
                late.result().close()

        try:
            return opened.result(deadline.remaining)
        except BaseException:
            opened.add_done_callback(discard)
            raise

    def run(self, statement: str, **parameters: object) -> Rows:
        if self._in_transaction:
            self._queue(statement, parameters)
            return self._rows(self._exchange()[0])
        self._begin()
        self._queue(statement, parameters)
        self._queue("COMMIT", {})
        return self._rows(self._exchange()[-2])

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self._begin()
        self._in_transaction = True
        try:
            # Without the limit, a client that vanished here would keep the lock for hours.
            self.run(
                "SELECT set_config('idle_in_transaction_session_timeout', :timeout, true),"
                " pg_advisory_xact_lock(:key)",
                timeout=self._milliseconds_left(),
                key=_EXCLUSIVE_LOCK,
            )
            yield
            self.run("COMMIT")
        except BaseException:
            self.close()
            raise
        finally:
            self._in_transaction = False

    def has_table(self, name: str) -> bool:
        # Unlike to_regclass, this sees a table that was created after the transaction began.
        query = """
            SELECT 1 FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
            WHERE relname = :name AND nspname = ANY(current_schemas(false))
        """
        return bool(self.run(query, name=name))

    def listen(self, channel: str) -> None:
        """Does nothing behind a pooler, where the subscription would stay with some other client."""
        # A pooler makes up the process id that it announces.
        self.listening = self.run("SELECT pg_backend_pid()")[0][0] == self._libpq.backend_pid
        if self.listening:
            self.run(f"LISTEN {channel}")

    def notifications(self) -> set[bytes]:
        """The payloads that have arrived since the last call."""
        self._libpq.consume_input()
        return {notification.extra for notification in iter(self._libpq.notifies, None)}

    def wait(self, seconds: float, *others: socket, write: bool = False) -> bool:
        """Whether the server, or one of the `others`, became ready in time."""
        with selectors.PollSelector() as selector:
            selector.register(self._libpq.socket, selectors.EVENT_READ | (write and selectors.EVENT_WRITE))
            for other in others:
                selector.register(other, selectors.EVENT_READ)
            return bool(selector.select(min(seconds, 1e6)))

    def close(self) -> None:
        self._connection.close()

    def _milliseconds_left(self) -> str:
        return str(int(min(self.deadline.remaining, 1e6) * 1000) + 1)

    def _begin(self) -> None:
        self._queue(_BEGIN, {})
        self._queue(self._configure, {"timeout": self._milliseconds_left()})

    def _queue(self, statement: str, parameters: Mapping[str, object]) -> None:
        text, names = _numbered(statement)
        adapter = self._adapter
        values = adapter.dump_sequence([parameters[name] for name in names], [PyFormat.AUTO] * len(names))
        self._libpq.send_query_params(text, values, adapter.types, adapter.formats, Format.BINARY)

    def _exchange(self) -> Sequence[PGresult]:
        """Send what was queued, and read one result for each statement."""
        self._libpq.pipeline_sync()
        while self._libpq.flush():
            self._read(write=True)
        results: list[PGresult] = []
        while True:
            while self._libpq.is_busy():
                self._read()
            if (result := self._libpq.get_result()) is None:
                if self._connection.closed:
                    raise psycopg.OperationalError("the connection was closed")
            elif result.status == ExecStatus.FATAL_ERROR:
                raise _failure(result)
            elif result.status == ExecStatus.PIPELINE_SYNC:
                self.last_heard = time.monotonic()
                return results
            else:
                results.append(result)

    def _rows(self, result: PGresult) -> Rows:
        self._adapter.set_pgresult(result)
        rows = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def _read(self, *, write: bool = False) -> None:
        if not self.wait(self.deadline.remaining, write=write):
            raise TimeoutError
        self._libpq.consume_input()


@lru_cache(256)
def _numbered(statement: str) -> tuple[bytes, Sequence[str]]:
    """The statement with `$1` for `:name`, and the names in order."""
    numbers: dict[str, int] = {}
    text = _PARAMETER.sub(
        lambda match: f"${numbers.setdefault(match[1], len(numbers) + 1)}" if match[1] else match[0],
        statement,
    )
    return text.encode(), tuple(numbers)


def _failure(result: PGresult) -> psycopg.Error:
    # The message alone: the details of an error can quote a row, payload and all.
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    # A FATAL error, or one from libpq or a pooler, can also come after the commit.
    rejected = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"ERROR"
    return (Rejected if rejected else psycopg.OperationalError)(message.decode(errors="replace"))
