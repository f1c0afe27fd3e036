"""Held connections to one Redis server. Nothing here retries, so a command runs at most once."""

import os
import select
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import redis

from messenger.errors import Refused, TransportError

from .address import Endpoint, Login

_CHECK_AFTER = 0.001  # looking gives up the GIL, which a busy thread then waits to get back
_DISCARD_AFTER = 60  # a firewall may have forgotten it by then, without telling either end
_SCHEME_FOR_MODE = {"standalone": "redis://", "cluster": "redis+cluster://", "sentinel": "redis+sentinel://"}


class Unreachable(Refused):
    """No connection could be made, so the command was not sent."""


class ErrorReply(Refused):
    """The server answered with an error, whose first word is `code`."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


def pack(words: Sequence[bytes]) -> bytes:
    return b"".join([b"*%d\r\n" % len(words), *[b"$%d\r\n%b\r\n" % (len(word), word) for word in words]])


def _seconds_until(deadline: float) -> float:
    return min(max(deadline - monotonic(), 0.001), 86400)


class Connection:
    def __init__(self, endpoint: Endpoint, login: Login, deadline: float) -> None:
        host, port = endpoint
        self._timeout = _seconds_until(deadline)
        options: dict[str, Any] = {
            "protocol": 2,
            "driver_info": None,
            "socket_timeout": self._timeout,
            "socket_connect_timeout": self._timeout,
            "socket_read_size": 1 << 16,
        }
        options |= {"host": host, "port": port, **(login.tls or {})} if port else {"path": host}
        tcp = redis.SSLConnection if login.tls else redis.Connection
        kind: Any = tcp if port else redis.UnixDomainSocketConnection
        self._redis = kind(**options)
        self._is_tls = bool(login.tls)
        self.id: int | None = None
        self.last_used = monotonic()
        try:
            self._redis.connect()
            self._socket = self._redis._get_socket()
            self.socket: int = self._socket.fileno()
            self._log_in(login, deadline)
        except ErrorReply as error:
            self.close()
            if error.code in ("WRONGPASS", "NOAUTH"):
                option = " (sentinel_password)" * (login.mode == "sentinel")
                raise Refused(f"the username or password{option} is wrong or missing") from None
            raise
        except Refused:
            self.close()
            raise
        except (redis.RedisError, TransportError) as error:
            self.close()
            files = [(login.tls or {}).get(name) for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")]
            if missing := [file for file in files if file and not os.path.isfile(file)]:
                raise Refused(f"there is no file {missing[0]}") from None
            raise Unreachable(f"cannot connect: {error}") from None
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def _log_in(self, login: Login, deadline: float) -> None:
        if login.username or login.password:
            words = ["AUTH", *filter(None, [login.username]), login.password or ""]
            self.call(pack([word.encode() for word in words]), deadline)
        try:
            hello = self.call(pack([b"HELLO", b"2"]), deadline)
        except ErrorReply as error:
            if "unknown command" not in str(error):  # some proxies lack HELLO
                raise
        else:
            facts = dict(zip(hello[::2], hello[1::2], strict=True))
            self.id = facts.get(b"id")
            _check_server(facts, login)
        if login.db:
            self.call(pack([b"SELECT", b"%d" % login.db]), deadline)

    def call(self, request: bytes, deadline: float) -> Any:
        """Raises Refused if the command did not run, and closes the connection if that is unknown."""
        if deadline <= monotonic():
            raise Unreachable("timed out")
        return self.finish(deadline, self.start(request))

    def start(self, request: bytes) -> bytes:
        """Write as much as needs no waiting, and return the rest.

        `sendall` polls first, and there loses the GIL to a batch of handlers.
        """
        if self._is_tls:
            return request
        try:
            return request[os.write(self.socket, request) :]
        except OSError:  # unless the buffer was only full, `finish` meets it again
            return request
        except BaseException:
            self.close()
            raise

    def finish(self, deadline: float | None, unsent: bytes = b"") -> Any:
        """With no deadline it never waits. It raises BlockingIOError instead, and can be called again."""
        try:
            if unsent:
                self._limit_wait(deadline)
                self._socket.sendall(unsent)
            self._limit_wait(deadline)
            reply = self._redis.read_response(disconnect_on_error=False)
        except (redis.RedisError, OSError) as error:
            if deadline is None and isinstance(error.__context__, BlockingIOError):
                raise BlockingIOError from None
            code = getattr(error, "status_code", None) or ""
            if code or isinstance(error, redis.ResponseError):
                text = str(error).removeprefix(code).partition(", with args")[0]  # they may be a payload
                raise ErrorReply(f"{code} {text.strip()}".strip()) from None
            self.close()
            raise TransportError(f"no answer: {error}") from None
        except BaseException:
            self.close()
            raise
        self.last_used = monotonic()
        return reply

    def _limit_wait(self, deadline: float | None) -> None:
        # Setting a timeout is a system call, so one that is a little short is kept.
        left = 0 if deadline is None else _seconds_until(deadline)
        if not 0.9 * left <= self._timeout <= left:
            self._timeout = 0.95 * left
            self._socket.settimeout(self._timeout)

    def is_stale(self) -> bool:
        """An idle connection with something to read has been closed by the server."""
        idle = monotonic() - self.last_used
        return idle > _CHECK_AFTER and (idle > _DISCARD_AFTER or bool(self._poll.poll(0)))

    @property
    def is_open(self) -> bool:
        return bool(self._redis.is_connected)

    def close(self) -> None:
        self._redis.disconnect()


def _check_server(facts: dict[bytes, Any], login: Login) -> None:
    mode, version = facts.get(b"mode", b"standalone").decode(), facts.get(b"version", b"").decode()
    if mode != login.mode and mode in _SCHEME_FOR_MODE:
        scheme = _SCHEME_FOR_MODE[mode].replace("redis", "rediss" if login.tls else "redis")
        raise Refused(f"the server runs in {mode} mode, so the DSN must start with {scheme}")
    if version.startswith("6.0."):  # older ones lack HELLO
        raise Refused(f"the server is Redis {version}, and Messenger needs 6.2 or later")


class Pool:
    """As many connections to one server as there have been calls at once."""

    def __init__(self, endpoint: Endpoint, login: Login) -> None:
        self._endpoint, self._login = endpoint, login
        self._idle: deque[Connection] = deque()
        self._closed = False

    def take(self, deadline: float) -> Connection:
        return self.take_idle() or Connection(self._endpoint, self._login, deadline)

    def take_idle(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if not connection.is_stale():
                return connection
            connection.close()

    def give_back(self, connection: Connection) -> None:
        if connection.is_open:
            self._idle.append(connection)
        if self._closed:
            self.close()

    def call(self, words: Sequence[bytes], deadline: float) -> Any:
        connection = self.take(deadline)
        try:
            return connection.call(pack(words), deadline)
        finally:
            self.give_back(connection)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
