"""The queues of a configuration: one for each transport, and those that hold the failures."""

from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Self

from ..channel import Channel
from ..errors import ConfigError, MessengerError, suggest
from ..flow.shared import SharedState
from ..transport import Browsable, Countable, Counts, Stored, Transport

_LOOPBACK = {"127.0.0.1": "localhost", "::1": "localhost"}
_USUAL_PORTS = {
    "amqp": 5672,
    "amqps": 5671,
    "postgres": 5432,
    "postgresql": 5432,
    "redis": 6379,
    "rediss": 6379,
}


@dataclass(eq=False)
class Queue:
    """Its errors name the transport and hold no secret."""

    channel: Channel
    """The transport whose broker it is on."""
    transport: Transport

    @property
    def place(self) -> Hashable:
        """Equal for two spellings of one queue, as far as their DSNs show it."""
        settings = self.transport.settings
        dsn = settings.dsn
        if self.transport.in_process:
            return self.channel.name, settings.queue
        path: object = dsn.path.strip("/")
        if not dsn.host:
            path = (settings.folder / dsn.path[1:]).resolve()
        elif path == "0":  # Redis's default database
            path = ""
        server = _LOOPBACK.get(dsn.host or "", dsn.host), dsn.port or _USUAL_PORTS.get(dsn.scheme)
        if "," in (address := dsn.url.partition("://")[2].partition("/")[0].rpartition("@")[2]):
            server = address, None
        return type(self.transport), server, path, frozenset(dsn.options.items()), settings.queue

    def count(self) -> Counts:
        with self.channel.explained():
            return self.transport.count() if isinstance(self.transport, Countable) else Counts()

    def waiting(self) -> int | None:
        counts = self.count()
        return None if counts.ready is None else counts.ready + (counts.delayed or 0)

    def pages(self) -> Generator[Sequence[Stored], None, None]:
        with self.channel.explained(), closing(self._browsable().browse()) as pages:
            yield from pages

    def remove(self, messages: Sequence[Stored]) -> None:
        if messages:
            with self.channel.explained():
                self._browsable().remove(messages)

    def _browsable(self) -> Browsable:
        if not isinstance(self.transport, Browsable):
            raise MessengerError(f"transport {self.channel.name!r} cannot list its messages")
        return self.transport


@dataclass(eq=False)
class FailureQueue(Queue):
    sources: list[str] = field(default_factory=list)
    """The transports whose failures it holds."""
    shared: bool = False
    """Whether it is a `failure_transport`, where only a message's ErrorStamp says where it came from."""

    @property
    def has_one_source(self) -> bool:
        return not self.shared and len(self.sources) == 1

    def source_of(self, stamped: str | None) -> str | None:
        """A queue of the transport's own outranks the stamp, so that renaming a transport strands nothing."""
        return stamped if self.shared or stamped in self.sources else self.sources[0]


class Queues:
    """It has connections of its own, opened on first use, and serves one operation at a time."""

    def __init__(
        self, channels: Mapping[str, Channel], store: SharedState | None = None, embedded: bool = False
    ) -> None:
        """`embedded` says that this is the application's own process, where `memory://` is within reach."""
        self.channels = channels
        self.store = store
        self._embedded = embedded
        self._queues = {
            name: Queue(channel, channel.transport.for_queue(channel.settings.queue))
            for name, channel in channels.items()
        }
        self._failures: dict[str, FailureQueue] = {}
        by_place: dict[Hashable, FailureQueue] = {}
        for name, channel in channels.items():
            opened = FailureQueue(channel.failure_channel or channel, channel.open_failures())
            queue = self._failures[name] = by_place.setdefault(opened.place, opened)
            queue.sources.append(name)
            queue.shared |= channel.failure_channel is not None
            if queue is not opened:
                opened.transport.close()

        # What a relay could park nowhere else stays in the outbox's database.
        self._outbox_failures = {
            name: FailureQueue(channel, channel.outbox.open_failures(), [name])
            for name, channel in channels.items()
            if channel.outbox and channel.outbox.needs_relay
        }

    def check_name(self, name: str) -> None:
        if name not in self.channels:
            raise ConfigError(f"unknown transport {name!r}.{suggest(name, self.channels)}")

    def within_reach(self, channel: Channel) -> bool:
        transport = channel.transport
        return not transport.in_process or (self._embedded and not transport.immediate)

    def named(self, name: str) -> Queue:
        self.check_name(name)
        if not self.within_reach(self.channels[name]):
            raise ConfigError(f"transport {name!r} lives in the memory of the process that uses it")
        return self._queues[name]

    def failures_of(self, name: str) -> FailureQueue:
        self.check_name(name)
        return self._failures[name]

    def failure_queues(self, names: Iterable[str] = ()) -> list[FailureQueue]:
        """Each once: those that may hold failures of the named transports, or else of any."""
        names = list(names or self.channels)
        found = dict.fromkeys(
            [*map(self.failures_of, names), *filter(None, map(self._outbox_failures.get, names))]
        )
        return [queue for queue in found if self.within_reach(queue.channel)]

    def setup(self, name: str) -> list[str]:
        """Create a transport's queue and its failure queue, and return their names."""
        created = [self.named(name), self.failures_of(name)]
        for queue in created:
            with queue.channel.explained():
                queue.transport.setup()
        names = [queue.transport.settings.queue for queue in created]
        if (outbox := self.channels[name].outbox) and outbox.needs_relay:
            outbox.setup()
            names.append(outbox.settings.queue)
        return names

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for queue in {*self._queues.values(), *self._failures.values(), *self._outbox_failures.values()}:
            queue.transport.close()
