"""A SQLite file that threads and processes share."""

import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from messenger.dsn import Dsn
from messenger.errors import ConfigError, Refused, TransportError

from .database import Database, Deadline, Prepare, Rows, Session

# Below SQLite's own threshold of 1,000 pages, so that other programs seldom start a checkpoint of their own.
WAL_LIMIT = 3 << 20


def database_path(dsn: Dsn, folder: Path) -> Path:
    if ":memory:" in dsn.url:
        raise ConfigError("other processes cannot see a SQLite database in memory. Use a file, or memory://")
    name = dsn.path.removeprefix("/")
    if not name or "\0" in name or not dsn.url.partition("://")[2].startswith("/"):
        raise ConfigError(f"{dsn} names no file. Write sqlite:///relative.db or sqlite:////absolute.db")
    dsn.check_options(())
    return (folder / os.path.expanduser(name)).absolute()


class SqliteSession(Session):
    def __init__(self, connection: sqlite3.Connection, deadline: Deadline) -> None:
        self._connection = connection
        self._deadline = deadline

    def run(self, statement: str, **parameters: object) -> Rows:
        # SQLite's own busy handler backs off to 100 ms, so whoever has waited longest is the least likely
        # to get the lock. Trying at a steady rate gives every writer an even chance.
        while True:
            try:
                return self._connection.execute(statement, parameters).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or not self._deadline.remaining:
                    raise
            time.sleep(random.uniform(0.0002, 0.002))

    def change(self, statement: str, **parameters: object) -> int:
        """Run the statement, and return how many rows it and its triggers changed."""
        before = self._connection.total_changes
        self.run(statement, **parameters)
        return self._connection.total_changes - before

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._connection:  # rolls back after an exception
            yield
            self.run("COMMIT")

    def has_table(self, name: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = :name", name=name))


class SqliteDatabase(Database):
    """One connection, which threads take in turn.

    Unless `durable`, a commit does not wait for the disk: a power cut may undo it, but only as a whole.
    """

    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, path: Path, prepare: Prepare, *, durable: bool = True) -> None:
        self.path = path
        self._prepare = prepare
        self._durable = durable
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._wal = ""
        with _databases_lock:
            _databases.add(self)

    @contextmanager
    def session(self, timeout: float, *, read_only: bool = False) -> Iterator[SqliteSession]:
        deadline = Deadline(timeout)
        if not self._lock.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
            raise self._locked(deadline)
        ready = False
        try:
            session = SqliteSession(self._connect(deadline), deadline)
            if not read_only and os.stat(self._wal).st_size > WAL_LIMIT:
                self._checkpoint(session)
            ready = True
            yield session
        except (sqlite3.Error, OSError) as error:
            self._disconnect()
            raise self._explain(error, deadline, ready) from None
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connect(self, deadline: Deadline) -> sqlite3.Connection:
        # Writes to a file that was deleted or replaced would succeed, and nobody would ever read them.
        with suppress(FileNotFoundError):
            if self._connection and os.stat(self.path).st_ino == self._inode:
                return self._connection
        self._disconnect()
        self._connection = self._new_connection()
        try:
            self._inode = os.stat(self.path).st_ino
            self._wal = f"{self.path.resolve()}-wal"
            session = SqliteSession(self._connection, deadline)
            if session.run("PRAGMA journal_mode = WAL") != [("wal",)]:
                raise Refused(f"the file system of {self.path} does not support SQLite's write-ahead log")
            if session.run("PRAGMA encoding") != [("UTF-8",)]:
                raise Refused(f"{self.path} is a UTF-16 database, and Messenger needs a UTF-8 one")
            for pragma in (
                f"synchronous = {'FULL' if self._durable else 'NORMAL'}",
                "fullfsync = ON",  # on macOS, a plain fsync stops at the disk's cache
                "wal_autocheckpoint = 0",
                f"journal_size_limit = {WAL_LIMIT}",
                "secure_delete = FAST",  # some builds would write zeros over every large payload
                "temp_store = MEMORY",
                "schema_version",  # a first read, which creates the log
            ):
                session.run(f"PRAGMA {pragma}")
            self._prepare(session)
        except BaseException:
            self._disconnect()
            raise
        return self._connection

    def _new_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(sqlite3.Error):
                connection.close()

    def _checkpoint(self, session: SqliteSession) -> None:
        """Before SQLite 3.51.3, a checkpoint that overlaps another connection's write can corrupt the file.

        So one connection holds the write lock, which keeps out other programs too, while a second one
        checkpoints. With no write in between, the whole log is copied and the next write starts it afresh.
        """
        with session.exclusive(), closing(self._new_connection()) as second:
            second.execute("PRAGMA checkpoint_fullfsync = ON")
            second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _locked(self, deadline: Deadline) -> Refused:
        return Refused(f"another writer kept {self.path} locked for {deadline.seconds:.3g}s")

    def _explain(self, error: Exception, deadline: Deadline, ready: bool) -> TransportError:
        code, folder = _code(error), self.path.parent
        if code == sqlite3.SQLITE_BUSY:
            return self._locked(deadline)
        if code == sqlite3.SQLITE_NOTADB:
            return Refused(f"{self.path} is not a SQLite database")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            if os.path.isdir(self.path):
                return Refused(f"{self.path} is a folder, not a SQLite database")
            if not os.path.isdir(folder):
                return Refused(f"cannot open {self.path}: the folder {folder} does not exist")
            return Refused(f"cannot write to {self.path}: it and its folder must be writable ({error})")
        # A commit whose fsync failed may be in the log all the same.
        kind = TransportError if ready and code == sqlite3.SQLITE_IOERR else Refused
        return kind(f"{self.path}: {error}")


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


# A child inherits SQLite's record of the locks on a file, but not the locks. Even its new connections would
# go unprotected, and the parent's exit would delete the log under them. So none is open during a fork.
_databases = weakref.WeakSet[SqliteDatabase]()
_databases_lock = threading.RLock()  # a forked child opens new databases before it is released
_paused: list[SqliteDatabase] = []


def _before_fork() -> None:
    _databases_lock.acquire()
    for database in list(_databases):
        database._lock.acquire()
        _paused.append(database)
        database._disconnect()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _databases_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
