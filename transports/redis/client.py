"""Running a command or a script on the server that holds a key, within a deadline."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from messenger.errors import Refused, TransportError
from messenger.transport import InFlight

from .address import Address
from .connection import Connection, ErrorReply, Pool, Unreachable, pack
from .topology import Primary, topology_of

_PASSING = ("LOADING", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "BUSY")
_DEMOTED = re.compile(r"^MOVED |^UNBLOCKED |(^|-)READONLY ")  # Redis 6 wraps an error from inside a script
_UNBLOCK_TIMEOUT = 0.25


class Script:
    """Lua files of this folder, joined. A script must not fail once it has stored something new."""

    def __init__(self, *parts: str | bytes) -> None:
        """Each part is a file's name, or else source."""
        self.source = b"".join(
            Path(__file__).with_name(f"{part}.lua").read_bytes() if isinstance(part, str) else part
            for part in parts
        )
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def command(self, keys: Sequence[bytes], args: Sequence[bytes]) -> list[bytes]:
        return [b"EVALSHA", self.sha, b"%d" % len(keys), *keys, *args]


class Client:
    """Safe for any number of threads. Deadlines are on the `time.monotonic` clock.

    A command is sent again only if the server certainly did not run it. Refused means that it never ran, and
    any other TransportError that it may have. With `replicated`, a call also waits for the replicas.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._topology = topology_of(address)
        self.can_start = not (self._topology.fails_over or address.replicas or address.login.tls)
        """Whether a command takes just one write and one answer."""
        self._blocked: tuple[Pool, Connection] | None = None

    def call(
        self,
        key: bytes,
        words: Sequence[bytes],
        deadline: float,
        *,
        replicated: bool = False,
        blocking: bool = False,
        script: Script | None = None,
    ) -> Any:
        pause, importer = 0.0, None
        while True:
            try:
                primary = importer or self._topology.locate(key, deadline)
                connection = primary.pool.take(deadline)
                try:
                    if blocking:
                        self._blocked = primary.pool, connection
                    reply = _execute(connection, words, script, deadline, asking=importer is not None)
                    if replicated and (primary.has_replica or self._address.replicas):
                        self._await_replicas(connection, deadline)
                    return reply
                finally:
                    if blocking:
                        self._blocked = None
                    primary.pool.give_back(connection)
            except TransportError as error:
                importer = self._importer(error, key, deadline)
                if not importer:
                    self._topology.doubt()
                if not (importer or self._will_pass(error)) or monotonic() + 2 * pause + 0.05 >= deadline:
                    raise self._named(error) from None
                sleep(pause)
                pause = min(2 * pause + 0.005, 0.2)

    def run(
        self,
        script: Script,
        keys: Sequence[bytes],
        args: Sequence[bytes],
        deadline: float,
        *,
        replicated: bool = False,
    ) -> Any:
        return self.call(keys[0], script.command(keys, args), deadline, replicated=replicated, script=script)

    def start(self, words: Sequence[bytes]) -> InFlight[Any] | None:
        """A `call` that never waits, if there is an idle connection. Only where `can_start`."""
        pool = self._topology.locate(b"", 0).pool
        if not (connection := pool.take_idle()):
            return None
        if connection.start(pack(words)):
            connection.close()  # the server drops a command that is cut off
            return None
        return InFlight(connection.socket, partial(self._finish, pool, connection))

    def _finish(self, pool: Pool, connection: Connection, wait: float) -> Any:
        try:
            reply = connection.finish(monotonic() + wait if wait else None)
        except ErrorReply:
            reply = None
        except TransportError as error:
            raise self._named(error) from None
        pool.give_back(connection)
        return reply

    def unblock(self) -> None:
        """End the `blocking` call as if it had timed out, if the server allows that."""
        if (blocked := self._blocked) and (client_id := blocked[1].id):
            with suppress(TransportError):
                blocked[0].call([b"CLIENT", b"UNBLOCK", b"%d" % client_id], monotonic() + _UNBLOCK_TIMEOUT)

    def close(self) -> None:
        self._topology.close()

    def _await_replicas(self, connection: Connection, deadline: float) -> None:
        wanted = 1 if self._address.replicas is None else self._address.replicas
        if not wanted:
            return
        milliseconds = max(1, min(800 * (deadline - monotonic()), 1e9))
        try:
            copies = connection.call(pack([b"WAIT", b"%d" % wanted, b"%d" % milliseconds]), deadline)
        except Refused as error:  # the write itself has happened
            raise TransportError(f"the primary has it, but no replica confirmed: {error}") from None
        if copies < wanted:
            raise TransportError(f"the primary has it, but only {copies} of {wanted} replicas confirmed")

    def _importer(self, error: TransportError, key: bytes, deadline: float) -> Primary | None:
        """The cluster node that already has the key, while its slot is being moved."""
        if not (isinstance(error, ErrorReply) and error.code == "ASK"):
            return None
        host, _, port = str(error).split()[-1].rpartition(":")
        pool = self._topology.pool((host or self._address.endpoints[0][0], int(port)))
        return self._topology.locate(key, deadline)._replace(pool=pool)

    def _will_pass(self, error: TransportError) -> bool:
        if isinstance(error, ErrorReply):
            return error.code in _PASSING or (self._topology.fails_over and bool(_DEMOTED.search(str(error))))
        return isinstance(error, Unreachable) and self._topology.fails_over

    def _named(self, error: TransportError) -> TransportError:
        if isinstance(error, ErrorReply) and _DEMOTED.search(str(error)):
            self.close()  # the host name may lead to the new primary by now
        dsn = self._address.dsn
        return (Refused if isinstance(error, Refused) else TransportError)(f"{dsn}: {dsn.redact(str(error))}")


def _execute(
    connection: Connection, words: Sequence[bytes], script: Script | None, deadline: float, asking: bool
) -> Any:
    if asking:
        try:
            connection.call(pack([b"ASKING"]), deadline)
        except TransportError as error:
            raise Unreachable(str(error)) from None
    try:
        return connection.call(pack(words), deadline)
    except ErrorReply as error:
        if script is None or error.code != "NOSCRIPT":
            raise
    return _execute(connection, [b"EVAL", script.source, *words[2:]], None, deadline, asking)
