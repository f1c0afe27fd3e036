"""A transport under its configured name: its settings, and the way that messages are sent to it."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .batching import BATCH_BYTES, BATCH_MESSAGES, in_batches
from .bridge import is_driven
from .config.settings import TransportSection
from .dsn import Dsn, explain
from .errors import InvalidMessage, Refused, TransportError
from .forks import reset_after_fork
from .plugins import find_transport
from .sender import Sender
from .stamps import BaseStamp, ReceivedStamp, SentStamp
from .transport import InFlight, Outgoing, Results, Transport, TransportSettings, all_failed
from .wire.failure import ROOM

if TYPE_CHECKING:
    from .outbox import Outbox

_ALWAYS_FITS = 512
"""Half of the smallest limit that a broker can have, which is SQS's 1 KiB."""


class Channel:
    failure_channel: "Channel | None" = None
    """Where failures go instead of `<queue>-failed`."""
    outbox: "Outbox | None" = None

    def __init__(self, name: str, section: TransportSection, folder: Path) -> None:
        self.name = name
        self.section = section
        self.sent = SentStamp(name)
        self.received: tuple[BaseStamp, ...] = (ReceivedStamp(name),)
        self.schema_of: Callable[[str], dict[str, Any] | None] = lambda _name: None
        self.retry = section.retry.policy()
        self.settings = TransportSettings(
            Dsn(section.dsn),
            section.queue or name,
            lease=section.lease,
            io_timeout=section.send_timeout,
            auto_setup=section.auto_setup,
            folder=folder,
            format=section.format,
            types=section.types,
            schema_of=lambda name: self.schema_of(name),
        )
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self.transport = find_transport(self.settings.dsn.scheme, self.section.format)(self.settings)
        self._sender: Sender[Outgoing, None] = Sender(
            self.write, self._start_send, self.section.send_timeout, self.name, head_start=32
        )

    def __repr__(self) -> str:
        return f"<Channel {self.name} {self.settings.dsn}>"

    def open_failures(self) -> Transport:
        """A new transport for the queue that holds this channel's failures. The caller closes it."""
        if self.failure_channel:
            return self.failure_channel.transport.for_queue(self.failure_channel.settings.queue)
        return self.transport.for_queue(self.settings.failure_queue)

    def explain(self, error: BaseException) -> str:
        """One line that names this transport and holds no secret."""
        return explain(f"transport {self.name!r}", self.settings.dsn, error)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except TransportError as error:
            raise type(error)(self.explain(error)) from None

    def check_size(self, payload: bytes, what: str) -> None:
        if len(payload) <= _ALWAYS_FITS <= self.section.max_size:
            return
        room = min(self.transport.max_size, (self.failure_channel or self).transport.max_size)
        limit = min(self.section.max_size, max(room - ROOM, room / 2))
        if len(payload) > limit:
            why = (
                "its `max_size`"
                if limit == self.section.max_size
                else "the broker's, less room for a failure"
            )
            raise InvalidMessage(
                f"cannot send {what}: it is {len(payload):,} bytes, and the limit of "
                f"transport {self.name!r} is {int(limit):,} ({why})"
            )

    def send(self, messages: Sequence[Outgoing]) -> Awaitable[Results]:
        """Never raises. After a batch that fails, the rest are not tried."""
        if len(messages) == 1 and not is_driven():
            return self._sender.send(messages, len(messages[0].payload))
        return self._send_in_batches(messages)

    async def _send_in_batches(self, messages: Sequence[Outgoing]) -> Results:
        if len(messages) == 1:  # only when driven
            return self.write(messages, self.section.send_timeout)
        results: list[TransportError | None] = []
        sizes = [len(message.payload) for message in messages]
        for part in in_batches(sizes, BATCH_MESSAGES, BATCH_BYTES):
            if is_driven():
                written = self.write(messages[part], self.section.send_timeout)
            else:
                written = await self._sender.send(messages[part], sum(sizes[part]))
            results += written
            if any(written):
                return results + [Refused("an earlier message failed")] * (len(messages) - len(results))
        return results

    def write(self, messages: Sequence[Outgoing], timeout: float) -> Results:
        try:
            return self.transport.send(messages, timeout)
        except Exception as error:
            return all_failed(error, len(messages))

    def _start_send(self, messages: Sequence[Outgoing]) -> InFlight[Results] | None:
        return self.transport.start_send(messages)

    def close(self) -> None:
        """The next send connects again."""
        self._sender.close()
        if self.outbox:
            self.outbox.close()
        used, self.transport = self.transport, self.transport.for_queue(self.settings.queue)
        used.close()
