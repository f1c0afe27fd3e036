"""Calls to one SQS queue: each has a deadline, none is retried, and errors are Messenger's own."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectTimeoutError, EndpointConnectionError

from messenger.batching import in_batches
from messenger.errors import LeaseLost, Refused, TransportError
from messenger.transport import TransportSettings

from ..background import in_background
from .address import LONGEST_POLL, Address

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

BATCH = 10
MAX_BYTES = 1 << 20
PARALLEL_CALLS = 16
RETENTION = 14 * 86400


class Description(NamedTuple):
    url: str
    max_bytes: int
    retention: int


class NoSuchQueue(Refused):
    pass


def entry_size(entry: Json) -> int:
    """What SQS counts against its limits: the body, and each attribute's name, type and value."""
    parts = [entry.get("MessageBody", "")]
    for name, attribute in entry.get("MessageAttributes", {}).items():
        parts += [name, *attribute.values()]
    return sum(len(part.encode() if isinstance(part, str) else part) for part in parts)


@cache
def _session(pid: int) -> tuple[Any, threading.Lock]:
    """One a process: a session is slow to make, and not thread-safe."""
    return boto3.Session(), threading.Lock()


class Client:
    def __init__(self, settings: TransportSettings, address: Address) -> None:
        self._settings = settings
        self._address = address
        self._boto: Any = None
        self.description: Description | None = None

    def describe(self, timeout: float, create: bool = False) -> Description:
        """Find the queue, once. It raises Refused, since no message has left yet."""
        if (known := self.description) and not create:
            return known
        try:
            self.description = known = self._within(timeout, lambda: self._find(create))
        except TransportError as error:
            raise Refused(str(error)) from None
        return known

    def call(self, operation: str, timeout: float, **arguments: Any) -> Json:
        url = self.describe(self._settings.io_timeout).url
        return self._within(timeout, lambda: self._call(operation, QueueUrl=url, **arguments))

    def call_in_batches(
        self, operation: str, entries: Sequence[Json], timeout: float
    ) -> list[TransportError | None]:
        """A result for each entry. Sends to a FIFO queue go one batch at a time, and stop at a failure."""
        if not entries:
            return []
        deadline = time.monotonic() + timeout
        try:
            url = self.describe(timeout).url
        except Refused as error:
            return [error] * len(entries)
        sending = operation == "send_message_batch"
        ordered = sending and self._address.fifo
        unsent = Refused(f"not sent to SQS queue {self._address.name}: an earlier batch failed or was slow")
        results: list[TransportError | None] = [unsent] * len(entries)
        waiting, lock = deque(in_batches(map(entry_size, entries), BATCH, MAX_BYTES)), threading.Lock()

        def work() -> None:
            while True:
                with lock:
                    if not waiting or time.monotonic() >= deadline:
                        return
                    batch = waiting.popleft()
                    results[batch] = [self._silent(timeout)] * len(entries[batch])
                outcome = self._call_batch(operation, url, entries[batch], sending)
                with lock:
                    results[batch] = outcome
                    if ordered and any(outcome):
                        return

        for worker in [
            in_background(work) for _ in range(1 if ordered else min(len(waiting), PARALLEL_CALLS))
        ]:
            with suppress(TimeoutError):
                worker.result(max(0, deadline - time.monotonic()))
        with lock:
            waiting.clear()
            return results.copy()

    def close(self) -> None:
        if self._boto:
            self._boto.close()

    def _call_batch(
        self, operation: str, url: str, entries: Sequence[Json], sending: bool
    ) -> list[TransportError | None]:
        numbered = [{"Id": str(number), **entry} for number, entry in enumerate(entries)]
        try:
            reply = self._call(operation, QueueUrl=url, Entries=numbered)
        except TransportError as error:
            return [error] * len(entries)
        results: dict[str, TransportError | None] = {done["Id"]: None for done in reply.get("Successful", ())}
        for failed in reply.get("Failed", ()):
            kind = (Refused if sending else LeaseLost) if failed["SenderFault"] else TransportError
            results[failed["Id"]] = kind(self._about(f"{failed['Code']}: {failed.get('Message', '')}"))
        unanswered = TransportError(self._about("the reply left out this message"))
        return [results.get(entry["Id"], unanswered) for entry in numbered]

    def _find(self, create: bool) -> Description:
        name = self._address.name
        try:
            url = self._call("get_queue_url", QueueName=name)["QueueUrl"]
        except NoSuchQueue:
            if not (create or self._settings.auto_setup):
                raise
            wanted = {"MessageRetentionPeriod": str(RETENTION)}
            if self._address.fifo:
                wanted["FifoQueue"] = "true"
            url = self._call("create_queue", QueueName=name, Attributes=wanted)["QueueUrl"]
        names = ["MaximumMessageSize", "MessageRetentionPeriod"]
        found = self._call("get_queue_attributes", QueueUrl=url, AttributeNames=names)["Attributes"]
        return Description(url, *(int(found[name]) for name in names))

    def _call(self, operation: str, **arguments: Any) -> Json:
        try:
            reply: Json = getattr(self._boto or self._open(), operation)(**arguments)
        except TransportError:
            raise
        except ClientError as error:
            if isinstance(error, self._boto.exceptions.QueueDoesNotExist):
                self.description = None
                raise NoSuchQueue(self._about("it does not exist. Run `messenger setup`")) from None
            rejected = 400 <= error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) < 500
            raise (Refused if rejected else TransportError)(self._about(error)) from None
        except (EndpointConnectionError, ConnectTimeoutError) as error:
            raise Refused(self._about(error)) from None
        except Exception as error:  # Credential providers and reply parsers raise errors of every kind.
            raise TransportError(self._about(error)) from None
        return reply

    def _open(self) -> Any:
        config = Config(
            connect_timeout=self._settings.io_timeout,
            read_timeout=LONGEST_POLL + self._settings.io_timeout,
            retries={"total_max_attempts": 1},  # boto3 would repeat a send that may have landed.
            max_pool_connections=4 * PARALLEL_CALLS,
            tcp_keepalive=True,
        )
        session, lock = _session(os.getpid())
        with lock:
            if session.get_credentials() is None:
                raise Refused(self._about("no AWS credentials in the environment, a profile or a role"))
            self._boto = self._boto or session.client(
                "sqs", region_name=self._address.region, endpoint_url=self._address.endpoint, config=config
            )
        return self._boto

    def _within(self, timeout: float, work: Callable[[], T]) -> T:
        """boto3 has no deadline for a call, only for each step of one."""
        try:
            return in_background(work).result(timeout)
        except TimeoutError:
            raise self._silent(timeout) from None

    def _silent(self, timeout: float) -> TransportError:
        return TransportError(self._about(f"no answer within {timeout:.3g}s"))

    def _about(self, problem: object) -> str:
        return f"SQS queue {self._address.name}: {self._settings.dsn.redact(str(problem))}"
