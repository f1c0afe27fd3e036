"""A small pool of connections to a PostgreSQL server."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict

from messenger.dsn import Dsn
from messenger.errors import ConfigError, Refused, TransportError

from .database import Database, Deadline, Prepare
from .postgres_session import PostgresSession, Rejected

TRUSTED_IDLE_SECONDS = 5.0
"""A connection that has been quiet for longer is tested before use: a firewall may have forgotten it."""

USE_INDEXES = {"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off"}
"""These tables' statistics are always out of date, and a plan that suits an empty one reads every row."""

_DEFAULTS = {"fallback_application_name": "messenger", "connect_timeout": 5, "keepalives_idle": 60}


def connection_options(dsn: Dsn) -> dict[str, Any]:
    address = dsn.url.partition("://")[2]
    # libpq would end a password at its first "@", and show the rest in errors as the host.
    if extra := urlsplit(dsn.url).netloc.rpartition("@")[0].count("@"):
        address = address.replace("@", "%40", extra)
    try:
        given = conninfo_to_dict(f"postgresql://{address}")
    except (psycopg.Error, UnicodeError) as error:
        # libpq quotes the part that it cannot parse, which may be a piece of the password.
        reason = str(error).strip()
        if not reason.startswith("invalid URI query parameter"):
            reason = dsn.redact(reason.partition(":")[0])
        raise ConfigError(f"{dsn} is not a valid PostgreSQL URL: {reason}") from None
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"}


class PostgresDatabase(Database):
    """`settings` are server settings, applied to each statement."""

    now = "date_part('epoch', statement_timestamp())"

    def __init__(self, dsn: Dsn, prepare: Prepare, *, size: int, settings: Mapping[str, str]) -> None:
        self._dsn = dsn
        self._options = connection_options(dsn)
        self._prepare = prepare
        self._settings = settings
        self._vacancies = threading.Semaphore(size)
        self._lock = threading.Lock()
        self._idle: list[PostgresSession] = []
        self._closings = 0

    @contextmanager
    def session(self, timeout: float) -> Iterator[PostgresSession]:
        deadline = Deadline(min(timeout, threading.TIMEOUT_MAX))
        if not self._vacancies.acquire(timeout=deadline.seconds):
            raise Refused(self._explain(TimeoutError(), deadline))
        session, closings = None, self._closings
        try:
            session = self._reuse(deadline) or self._connect(deadline)
            yield session
            with self._lock:
                if closings == self._closings:
                    self._idle.append(session)
                    session = None
        except (psycopg.Error, OSError, UnicodeError) as error:
            kind = Refused if session is None or isinstance(error, Rejected) else TransportError
            raise kind(self._explain(error, deadline)) from None
        finally:
            if session:
                session.close()
            self._vacancies.release()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
            self._closings += 1
        for session in idle:
            session.close()

    def _reuse(self, deadline: Deadline) -> PostgresSession | None:
        with self._lock:
            if not self._idle:
                return None
            session = self._idle.pop()
        try:
            # An idle connection has nothing to read, unless the server has said goodbye.
            if session.wait(0) or time.monotonic() - session.last_heard > TRUSTED_IDLE_SECONDS:
                session.deadline = Deadline(min(deadline.remaining / 3, 2))
                session.run("SELECT")
        except (psycopg.Error, OSError):
            session.close()
            return None
        session.deadline = deadline
        return session

    def _connect(self, deadline: Deadline) -> PostgresSession:
        session = PostgresSession.open(self._options, self._settings, deadline)
        session.deadline = deadline
        try:
            self._prepare(session)
        except BaseException:
            session.close()
            raise
        return session

    def _explain(self, error: Exception, deadline: Deadline) -> str:
        if isinstance(error, TimeoutError):
            return f"{self._dsn} did not answer within {deadline.seconds:.3g}s"
        return f"{self._dsn}: {self._dsn.redact(' '.join(str(error).split()))}"
