"""The configured store, with calls from many tasks gathered into batches."""

import threading
import time
from collections.abc import Sequence
from math import inf
from pathlib import Path

from ..batching import BATCH_MESSAGES
from ..bridge import is_driven
from ..config.settings import StoreSection
from ..dsn import Dsn, explain
from ..errors import TransportError
from ..forks import reset_after_fork
from ..plugins import find_store
from ..sender import Sender
from ..store import Applied, Change
from ..transport import InFlight, TransportSettings, all_failed
from .locks import Abandoned

Found = bytes | None

_CLOCK_DRIFT = 1e-4


class SharedState:
    name = "store"

    def __init__(self, section: StoreSection, folder: Path) -> None:
        self.timeout = section.timeout
        self.settings = TransportSettings(
            Dsn(section.dsn),
            "store",
            io_timeout=section.timeout,
            auto_setup=section.auto_setup,
            folder=folder,
        )
        self.abandoned = Abandoned()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self.store = find_store(self.settings.dsn.scheme)(self.settings)
        self._sender = Sender(self._write, self._start, self.timeout, "store")
        self._lock = threading.Lock()
        self._offset = time.time() - time.monotonic()
        self._measured_at, self._uncertainty = 0.0, inf

    @property
    def in_process(self) -> bool:
        return self.store.in_process

    def now(self) -> float:
        """The store's clock."""
        return time.monotonic() + self._offset

    def explain(self, error: BaseException) -> str:
        return explain("the store", self.settings.dsn, error)

    async def apply(self, changes: Sequence[Change]) -> Sequence[Found]:
        """What each key held before. Up to a thousand changes are atomic."""
        if len(changes) > BATCH_MESSAGES:
            parts = [
                changes[start : start + BATCH_MESSAGES] for start in range(0, len(changes), BATCH_MESSAGES)
            ]
            return [found for part in parts for found in await self.apply(part)]
        if not changes:
            return ()
        if is_driven():
            results = self._write(changes, self.timeout)
        else:
            results = await self._sender.send(changes, _size(changes))
        if isinstance(results[0], TransportError):
            raise TransportError(self.explain(results[0]))
        return results  # type: ignore[return-value]

    def apply_regardless(self, changes: Sequence[Change]) -> None:
        """For a caller that is being cancelled, and cannot wait for the answer."""
        if changes and is_driven():
            self._write(changes, min(self.timeout, 1))
        elif changes:
            self._sender.send_regardless(changes, _size(changes))

    def _write(self, changes: Sequence[Change], timeout: float) -> Sequence[Found | TransportError]:
        began = time.monotonic()
        try:
            return self._found(self.store.apply(changes, timeout), began)
        except Exception as error:
            return all_failed(error, len(changes))

    def _start(self, changes: Sequence[Change]) -> InFlight[Sequence[Found]] | None:
        began, flight = time.monotonic(), self.store.start_apply(changes)
        return flight.then(lambda applied: self._found(applied, began)) if flight else None

    def _found(self, applied: Applied, began: float) -> Sequence[Found]:
        self._set_clock(applied.now, began, time.monotonic())
        return applied.found

    def _set_clock(self, now: float, began: float, ended: float) -> None:
        """Trust the quickest recent round trip, unless this one shows that the clock has been stepped."""
        offset, uncertainty = now - (began + ended) / 2, (ended - began) / 2
        with self._lock:
            known = self._uncertainty + (ended - self._measured_at) * _CLOCK_DRIFT
            if uncertainty <= known or abs(offset - self._offset) > uncertainty + known + 0.002:
                self._offset, self._uncertainty, self._measured_at = offset, uncertainty, ended

    async def connect(self) -> None:
        await self.apply([Change.read("connect")])

    def setup(self) -> None:
        try:
            self.store.setup()
        except TransportError as error:
            raise TransportError(self.explain(error)) from None

    def close(self) -> None:
        self._sender.close()
        self.store.close()


def _size(changes: Sequence[Change]) -> int:
    size = 0
    for change in changes:
        size += len(change.value or b"")
    return size
