"""A store in the table `messenger_store`: what is the same on every SQL database."""

import hashlib
import threading
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from messenger.store import Applied, Change, Store
from messenger.transport import TransportSettings

from .database import Database, Prepare, Session
from .schema import Schema

_LONGEST_KEY = 1600  # bytes; a PostgreSQL index entry must fit in 2,704
_LONGEST_TTL = 1e11
_SWEEP_ROWS = 200
_SWEEP_SECONDS = 1


class SqlStore(Store):
    schema: ClassVar[Schema]

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        # Reads have connections of their own, so that they never queue behind a write that waits for a lock.
        self._readers = self._open(self._check_schema)
        self._writers = self._open(self._check_schema)
        self._lock = threading.Lock()
        self._unswept = 0
        self._sweep_at = 0.0

    @abstractmethod
    def _open(self, prepare: Prepare) -> Database: ...

    @abstractmethod
    def _read(self, keys: Sequence[bytes], timeout: float) -> Applied:
        """From one snapshot, with no lock."""

    @abstractmethod
    def _write(self, keys: Sequence[bytes], changes: Sequence[Change], sweep: int, timeout: float) -> Applied:
        """Apply the changes, and delete up to `sweep` expired rows."""

    def apply(self, changes: Sequence[Change], timeout: float) -> Applied:
        keys = [_stored_key(change.key) for change in changes]
        if all(change.expect == () for change in changes):
            return self._read(keys, timeout)
        return self._write(keys, changes, self._rows_to_sweep(len(changes)), timeout)

    def setup(self) -> None:
        self.schema.set_up(self._open, self.settings.io_timeout)

    def close(self) -> None:
        self._readers.close()
        self._writers.close()

    def _check_schema(self, session: Session) -> None:
        self.schema.ensure(session, create=self.settings.auto_setup)

    def _rows_to_sweep(self, changes: int) -> int:
        """Writers may remove twice what they add. A first write sweeps too, for short-lived processes."""
        with self._lock:
            self._unswept += changes
            if self._unswept < _SWEEP_ROWS and time.monotonic() < self._sweep_at:
                return 0
            rows, self._unswept = 2 * self._unswept + _SWEEP_ROWS, 0
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            return rows


def lifetime(change: Change) -> float:
    """Seconds that the change's value lives: 0 if it leaves the key absent."""
    return min(change.ttl, _LONGEST_TTL) if change.value is not None and change.ttl > 0 else 0


def _stored_key(key: str) -> bytes:
    encoded = key.encode("utf-8", "surrogatepass")
    # No UTF-8 holds the byte 0xFF, so a hash is never taken for a short key.
    return encoded if len(encoded) <= _LONGEST_KEY else b"\xff" + hashlib.sha256(encoded).digest()
