"""The contract for shared state. Locks, limits, schedules and status are all built on its one operation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from .transport import InFlight, TransportSettings


class Change(Struct, gc=False):
    key: str
    value: bytes | None = None
    """None deletes the key."""
    ttl: float = 0
    """Seconds until the value expires. Every value does."""
    expect: tuple[bytes | None, ...] | None = None
    """Applied only if the key holds one of these, where None is an absent key. Without it, always."""

    @classmethod
    def read(cls, key: str) -> "Change":
        return cls(key, expect=())

    def applies_to(self, found: bytes | None) -> bool:
        return self.expect is None or found in self.expect


class Applied(Struct):
    found: Sequence[bytes | None]
    """What each change's key held just before it."""
    now: float
    """The store's own clock, in seconds since 1970, so that workers need not agree on the time."""


class Store(ABC):
    """Keys that expire, with compare-and-set. Blocking, and safe for any number of threads.

    The constructor checks the DSN, raising ConfigError, and does no I/O. An instance never crosses a fork.
    """

    in_process: ClassVar[bool] = False

    def __init__(self, settings: TransportSettings) -> None:
        """Of `settings`, the queue and the lease mean nothing here."""
        self.settings = settings

    @abstractmethod
    def apply(self, changes: Sequence[Change], timeout: float) -> Applied:
        """Apply the changes in order, as one atomic step. A later one sees what an earlier one did.

        It raises Refused if none was applied, and another TransportError if all may have been.
        """

    def start_apply(self, changes: Sequence[Change]) -> InFlight[Applied] | None:
        """Begin an `apply` from an event loop, as `Transport.start_send` begins a send."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Drop the connections. A later call opens new ones. Never raises."""

    def setup(self) -> None:
        """Create whatever the store needs, whatever `auto_setup` says. Safe to repeat."""
        self.apply([Change.read("setup")], self.settings.io_timeout)
