"""Receiving and acking, for the life of one connection."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from time import monotonic

from messenger.errors import TransportError
from messenger.transport import Outgoing, Results, TransportSettings

from .link import Link, holding
from .message import Incoming
from .topology import ensure_queue

MOST_PREFETCH = 0xFFFF
_SHARE_AFTER = 1
"""Seconds that a prefetched message waits for this worker while another has nothing to do."""


class Consumer:
    def __init__(
        self,
        link: Link,
        settings: TransportSettings,
        republish: Callable[[Sequence[Outgoing]], Results],
        longest_wait: float,
    ) -> None:
        """No message waits in the prefetch buffer for much more than `longest_wait` seconds."""
        self.link = link
        self.unacked: dict[int, None] = {}
        """The delivery tags, in rising order."""
        self.paused = False
        """Until the next `receive`, it neither prefetches nor keeps what it has prefetched."""
        self._settings, self._republish, self._longest_wait = settings, republish, longest_wait
        self._buffer: deque[Incoming] = deque()
        self._putting_back = threading.Lock()
        self._subscription: str | None = None
        self._subscribed_after = self._last_tag = self._prefetch = 0
        self._interrupted = False
        link.client.on_delivery = self._on_delivery
        threading.Thread(target=self._watch_buffer, name="messenger-amqp-prefetch", daemon=True).start()

    def receive(self, limit: int, wait: float, slots: int) -> list[Incoming]:
        deadline, link, buffer = monotonic() + wait, self.link, self._buffer
        self.paused = False
        while True:
            if self._prefetch < slots and not buffer:
                self._widen(limit, slots)
            with link.lock:
                link.is_alive(staleness=0.05)
                link.check()
                link.wait(lambda: buffer or self._interrupted, deadline)
                self._interrupted = False
                taken = [buffer.popleft() for _ in range(min(limit, len(buffer)))]
            # To make a crash count on a classic queue, write it into a copy before the handler runs again.
            if uncounted := [m for m in taken if m.redelivered and m.has_uncounted_crash()]:
                with self._putting_back:
                    replaced = set(uncounted).difference(self._put_back(uncounted))
                if not (taken := [message for message in taken if message not in replaced]):
                    continue
            return taken

    def interrupt(self) -> None:
        self._interrupted = True
        self.link.wake()

    def ack(self, tags: Collection[int]) -> None:
        """One ack covers the tags below the oldest that is still held. The others need one each."""
        link, unacked = self.link, self.unacked
        with link.lock:
            link.check()
            for tag in tags:
                del unacked[tag]
            oldest_held = next(iter(unacked), self._last_tag + 1)
            if below := [tag for tag in tags if tag < oldest_held]:
                link.channel.basic_ack(max(below), multiple=True)
            if len(below) < len(tags):
                for tag in sorted(tags)[len(below) :]:
                    link.channel.basic_ack(tag)
            link.flush()
            link.check()

    def count_ready(self) -> int:
        """Those on the server, in the buffer, and between the two."""
        deadline = monotonic() + self._settings.io_timeout
        with holding(self._putting_back, deadline), self.link.request(deadline):
            before = ensure_queue(self.link, self._settings.queue, self._settings.auto_setup)
            if not self._subscription:
                return before + len(self._buffer)
            return max(before, self._catch_up() + len(self._buffer))

    def close(self) -> None:
        with suppress(TransportError):
            self._empty_buffer()
        self.link.close()

    def _on_delivery(self, message: Incoming) -> None:
        self._last_tag = message.tag
        self.unacked[message.tag] = None
        self._buffer.append(message)

    def _widen(self, limit: int, slots: int) -> None:
        """Prefetch grows with what the worker asks for, so one that serves other queues too hoards little."""
        with self.link.lock:
            held = sum(tag > self._subscribed_after for tag in self.unacked) if self._subscription else 0
        if (wanted := min(held + limit, slots)) <= self._prefetch:
            return
        channel, queue = self.link.channel, self._settings.queue
        with self.link.request():
            ensure_queue(self.link, queue, self._settings.auto_setup)
            # A consumer's prefetch is fixed when it starts, so a new consumer takes over.
            channel.basic_qos(0, wanted, False)
            previous, self._subscribed_after = self._subscription, self._last_tag
            self._subscription = channel.basic_consume(queue)
            self._prefetch = wanted
            if previous:
                channel.basic_cancel(previous)

    def _catch_up(self) -> int:
        """Returns the server's count of ready messages, once all that it sent before has arrived."""
        self.link.channel.queue_declare(self._settings.queue, passive=True)
        return int(self.link.channel.queue_declare(self._settings.queue, passive=True).message_count)

    def _watch_buffer(self) -> None:
        while not self.link.ended.wait(_SHARE_AFTER / 2):
            with suppress(TransportError):
                with self.link.lock:
                    self.link.is_alive(staleness=_SHARE_AFTER / 2)
                    waited = monotonic() - self._buffer[0].arrived if self._buffer else 0
                unwanted = self.paused or waited > self._longest_wait
                if unwanted or (waited > _SHARE_AFTER and self._others_are_idle()):
                    self._empty_buffer()

    def _others_are_idle(self) -> bool:
        with self.link.request():
            queue = self.link.side_channel().queue_declare(self._settings.queue, passive=True)
            return not queue.message_count and queue.consumer_count > bool(self._subscription)

    def _empty_buffer(self) -> None:
        with self._putting_back:
            with self.link.request():
                if subscription := self._subscription:
                    self._subscription, self._prefetch = None, 0
                    self.link.channel.basic_cancel(subscription)
                    self._catch_up()
                messages = list(self._buffer)
                self._buffer.clear()
            if messages and (kept := self._put_back(messages)):
                with self.link.lock:
                    self._buffer.extendleft(reversed(kept))
                self.link.wake()

    def _put_back(self, messages: Sequence[Incoming]) -> list[Incoming]:
        """Replace each with a copy at the back of the queue. Returns those for which that failed."""
        results = list(zip(messages, self._republish([m.copy() for m in messages]), strict=True))
        self.ack([message.tag for message, error in results if not error])
        return [message for message, error in results if error]
