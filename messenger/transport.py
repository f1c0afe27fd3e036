"""The contract between Messenger and a broker. A transport carries bytes and knows nothing of messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar, runtime_checkable

from msgspec import Struct

from .dsn import Dsn
from .errors import TransportError
from .text import describe

T = TypeVar("T")
U = TypeVar("U")

Results: TypeAlias = Sequence[TransportError | None]
"""One entry for each item of a batch, in order: None where it succeeded."""


def all_failed(error: Exception, count: int) -> list[TransportError]:
    """The results of a call that raised. A transport's own bug counts too, so that nobody is left waiting."""
    return [error if isinstance(error, TransportError) else TransportError(describe(error))] * count


@dataclass(frozen=True)
class TransportSettings:
    dsn: Dsn
    queue: str
    lease: float = 30
    """Seconds after which a delivery that was neither renewed nor settled goes to another worker."""
    io_timeout: float = 10
    """Seconds to wait for a silent broker, in calls that have no timeout of their own."""
    auto_setup: bool = True
    """Whether a missing queue is created on first use. If not, the error points to `messenger setup`."""
    folder: Path = field(default_factory=Path.cwd)
    """Where relative paths in the DSN start."""
    format: str | None = None
    """Another system's wire format, which the transport translates to and from."""
    types: Mapping[str, str] = field(default_factory=dict)
    """That system's name for each message type, to Messenger's."""
    schema_of: Callable[[str], dict[str, Any] | None] = lambda _name: None
    """A message type's JSON Schema. None if it is unknown, or the application is not loaded."""

    @property
    def failure_queue(self) -> str:
        return f"{self.queue}-failed"


class Outgoing(Struct, gc=False):
    payload: bytes
    delay: float = 0
    """Seconds before it may be delivered. It waits in the broker, and is never early."""
    group: str | None = None
    """Brokers that order by group run the messages of one group one after another."""


class Delivery(Struct, eq=False):
    payload: bytes
    receipt: Any
    """The transport's own handle on this delivery."""
    crashes: int = 0
    """How often it was delivered before and never settled."""


class Action(Enum):
    ACK = "ack"
    """Remove it."""
    RETRY = "retry"
    """Replace it with `copy`, on this queue."""
    PARK = "park"
    """Replace it with `copy`, on `settings.failure_queue`."""
    RELEASE = "release"
    """Make it available at once, unchanged. This does not count as a crash."""


class Settlement(Struct):
    delivery: Delivery
    action: Action = Action.ACK
    copy: Outgoing | None = None

    @property
    def replacement(self) -> Outgoing:
        """What to store in the delivery's place: its copy, or else itself."""
        return self.copy or Outgoing(self.delivery.payload)


class InFlight(Struct, Generic[T]):
    """A request that has been written, and awaits its answer."""

    socket: int
    """The descriptor that becomes readable when the answer comes."""
    finish: Callable[[float], T | None]
    """Takes the seconds that it may wait. The event loop allows none: unless the whole answer is there, it
    raises BlockingIOError, and is called once more, on a thread.

    None means that the request had no effect, and is to be made again in the blocking way.
    """

    def then(self, read: Callable[[T], U]) -> "InFlight[U]":
        """The same request, with `read` applied to its answer."""
        finish = self.finish
        return InFlight(self.socket, lambda wait: None if (answer := finish(wait)) is None else read(answer))


class Transport(ABC):
    """One queue on one broker.

    Every call blocks and works on a batch. `send` may be called from any number of threads. Meanwhile one
    thread may be in `receive`, and another in `settle` or `renew`. An instance never crosses a fork.

    The constructor checks the DSN, raising ConfigError, and does no I/O. Every other failure is a
    TransportError, and a later call reconnects. Raising one gives the same result to the whole batch.
    """

    fences: ClassVar[bool] = False
    """Whether `settle` and `renew` refuse a delivery that has passed to another worker."""
    in_process: ClassVar[bool] = False
    """Whether the queue lives in this process, out of every other's reach."""
    immediate: ClassVar[bool] = False
    """Whether messages routed here are decoded and handled in the caller, instead of being sent."""
    scans: ClassVar[bool] = False
    """Whether the broker has no look-up, so that `browse` takes each message and puts it back."""
    max_size: float = inf
    """The largest payload that the broker takes, in bytes."""
    max_hold: float = inf
    """How long the broker lets a worker hold one delivery, in seconds."""

    def __init__(self, settings: TransportSettings) -> None:
        self.settings = settings

    @abstractmethod
    def send(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        """Store the messages in order, and return within `timeout` seconds.

        None means that the broker confirmed it, Refused that it is certainly not stored, and any other
        TransportError that it may be. A message that may be stored is never sent again.
        """

    @abstractmethod
    def receive(self, limit: int, wait: float) -> Sequence[Delivery]:
        """Lease up to `limit` messages, oldest first, including due ones and those of dead workers.

        Return as soon as there is one. With none, return within about `wait` seconds.
        """

    @abstractmethod
    def settle(self, settlements: Sequence[Settlement]) -> Results:
        """End deliveries. A copy is confirmed before its original is removed.

        LeaseLost is final. After any other error the worker passes the same settlement again.
        """

    @abstractmethod
    def renew(self, deliveries: Sequence[Delivery]) -> Results:
        """Start the leases afresh. LeaseLost marks those that have passed to another worker."""

    @abstractmethod
    def close(self) -> None:
        """Drop connections and threads. Unsettled deliveries come back within a lease. Never raises."""

    def start_send(self, messages: Sequence[Outgoing]) -> InFlight[Results] | None:
        """Begin a `send` from an event loop, which spares its caller the trip to a thread and back.

        It neither waits nor raises. Where it would, it returns None, and `send` is called on a thread.
        """
        return None

    def connect(self) -> None:  # noqa: B027
        """Reach the broker and the queue now, so that a wrong address or password shows at start-up."""

    def setup(self) -> None:
        """Create whatever this queue needs on the broker, whatever `auto_setup` says. Safe to repeat."""
        self.connect()

    def prepare_worker(self, slots: int, longest_run: float) -> None:  # noqa: B027
        """Called once before the first `receive`, with the most deliveries held at once and for how long.

        A broker that can be asked to allow `longest_run` is asked here; `max_hold` is read afterwards.
        """

    def interrupt(self) -> None:  # noqa: B027
        """Make a `receive` that is waiting in another thread return early, if that is cheap."""

    def stop_prefetching(self) -> None:  # noqa: B027
        """Hand back what the broker sent unasked, and take no more until the next `receive`. Never blocks."""

    def for_queue(self, queue: str) -> Self:
        """A new transport for a queue on the same broker. The caller closes it."""
        return type(self)(replace(self.settings, queue=queue))


class CopyingTransport(Transport):
    """A base for brokers that cannot replace a message atomically: it sends the copy, then acks."""

    @abstractmethod
    def ack(self, deliveries: Sequence[Delivery]) -> Results:
        """Remove the deliveries from the broker."""

    @cached_property
    def _failure_queue(self) -> Self:
        return self.for_queue(self.settings.failure_queue)

    def settle(self, settlements: Sequence[Settlement]) -> Results:
        results: list[TransportError | None] = [None] * len(settlements)
        requeued = [i for i, s in enumerate(settlements) if s.action in (Action.RETRY, Action.RELEASE)]
        parked = [i for i, s in enumerate(settlements) if s.action is Action.PARK]
        for indexes in filter(None, (requeued, parked)):
            target = self if indexes is requeued else self._failure_queue
            copies = [settlements[i].replacement for i in indexes]
            try:
                sent = target.send(copies, self.settings.io_timeout)
            except TransportError as error:
                sent = [error] * len(copies)
            for index, result in zip(indexes, sent, strict=True):
                results[index] = result
                if result is None:
                    # If the ack fails and this settlement comes again, it must not send a second copy.
                    settlements[index].action = Action.ACK
        if done := [i for i, result in enumerate(results) if result is None]:
            for index, result in zip(done, self.ack([settlements[i].delivery for i in done]), strict=True):
                results[index] = result
        return results

    def close(self) -> None:
        if failure_queue := vars(self).pop("_failure_queue", None):
            failure_queue.close()


class Counts(Struct):
    """None where the broker cannot tell."""

    ready: int | None = None
    delayed: int | None = None
    running: int | None = None
    oldest_ready_seconds: float | None = None


@runtime_checkable
class Countable(Protocol):
    def count(self) -> Counts:
        """A message that is due counts as ready, and so may one whose lease has lapsed."""


class Stored(Struct, eq=False):
    message: Outgoing
    """Its `delay` is what remains."""
    receipt: Any


@runtime_checkable
class Browsable(Protocol):
    """What `failed`, `move` and `purge` are built on."""

    def browse(self) -> Generator[Sequence[Stored], None, None]:
        """Pages of the messages that no worker holds: the ready ones oldest first, and delayed ones if the
        broker can list them.

        It ends even while messages keep arriving. A broker without look-up may hide the messages until the
        generator is closed; those not removed by then are available again.
        """

    def remove(self, messages: Sequence[Stored]) -> None:
        """Delete messages of the page that `browse` has just yielded, unless a worker now holds them."""
