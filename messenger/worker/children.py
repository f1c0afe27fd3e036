"""Reused child processes, each of which can be killed."""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

import msgspec

from ..errors import HandlerCrashed, MessengerError
from ..lifeline import describe_exit, kill_group
from .child import Briefing, Finished, Progress, Request, Started

_POLL_MS = 50
_START_TIMEOUT = 120
_CLOSE_TIMEOUT = 2
_decode = msgspec.msgpack.Decoder(Started | Progress | Finished).decode


class GaveUp(Exception):
    """The caller stopped waiting."""


class StartFailed(MessengerError):
    pass


class Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._connection = Connection(ours.detach())
        self._readable = select.poll()  # the connection's own `poll` builds a selector for each call
        self._readable.register(self._connection, select.POLLIN)
        self.served = 0
        try:
            shared = (theirs.fileno(), lifeline)
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"from {Started.__module__} import main; main()",
                    *map(str, shared),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=shared,
                start_new_session=True,
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(lifeline)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: Briefing | Request) -> None:
        with suppress(OSError):  # `receive` reports the death
            self._connection.send_bytes(msgspec.msgpack.encode(message))

    def receive(self, give_up: Callable[[], bool]) -> Started | Progress | Finished:
        with suppress(EOFError, OSError):
            while not self._readable.poll(_POLL_MS):
                if give_up():
                    raise GaveUp
                if not self.alive and not self._readable.poll(0):
                    raise EOFError  # a process that it forked keeps the socket open
            reply: Started | Progress | Finished = _decode(self._connection.recv_bytes())
            return reply
        self.end(_CLOSE_TIMEOUT)
        raise HandlerCrashed(f"its process {describe_exit(self._process.returncode)}")

    def end(self, patience: float = 0) -> None:
        """Give it `patience` to close its services, then kill it and all that it started."""
        if self._connection.closed:
            return
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        kill_group(self._process.pid)
        self._process.wait()
        os.close(self._lifeline)


class Children:
    def __init__(self, briefing: Briefing, reuse_limit: int) -> None:
        self._briefing = briefing
        self._reuse_limit = reuse_limit
        self._idle: list[Child] = []

    @contextmanager
    def borrow(self, give_up: Callable[[], bool]) -> Iterator[Child]:
        """A started child, which is killed if the block raises."""
        if give_up():
            raise GaveUp
        child = None
        try:
            child = self._reuse() or self._start(give_up)
            yield child
            child.served += 1
            if child.served < self._reuse_limit:
                self._idle.append(child)
            else:
                child.end(_CLOSE_TIMEOUT)
        except BaseException:
            if child:
                child.end()
            raise

    def _reuse(self) -> Child | None:
        with suppress(IndexError):
            while not (child := self._idle.pop()).alive:
                child.end()
            return child
        return None

    def _start(self, give_up: Callable[[], bool]) -> Child:
        child, deadline = None, time.monotonic() + _START_TIMEOUT
        try:
            child = Child()
            child.send(self._briefing)
            reply = child.receive(lambda: give_up() or time.monotonic() > deadline)
            if isinstance(reply, Started) and reply.error:
                raise HandlerCrashed(reply.error)
        except (OSError, HandlerCrashed, GaveUp) as error:
            if child:
                child.end()
            raise StartFailed(f"cannot start a child process: {str(error) or 'it took too long'}") from None
        return child

    def close(self) -> None:
        while child := self._reuse():
            child.end(_CLOSE_TIMEOUT)
