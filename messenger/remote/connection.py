"""One end of a connection, on an event loop."""

import asyncio
import socket
from contextlib import suppress
from math import inf

from .frames import Splitter

MAX_UNSENT = 16 << 20
"""Bytes that may wait for the other end to read them."""
_READ_SIZE = 1 << 16


class Connection:
    """Unlike an asyncio stream, it reads on after a write fails: a producer may send its jobs and leave."""

    def __init__(self, connected: socket.socket, limit: float = inf) -> None:
        self.frames = Splitter(limit)
        self.unsent = bytearray()
        self._socket = connected
        self._loop = asyncio.get_running_loop()
        self._writable = True
        self._blocked = False
        self._sent = asyncio.Event()
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            with suppress(OSError):
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)

    async def read(self) -> bytes:
        """Empty at the end."""
        try:
            return await self._loop.sock_recv(self._socket, _READ_SIZE)
        except OSError:
            return b""

    def send(self, data: bytes) -> None:
        """What is sent during one turn of the loop goes out as one write."""
        if self._writable:
            if not self.unsent:
                self._loop.call_soon(self._flush)
            self.unsent += data

    async def drain(self, down_to: int = 0) -> None:
        while len(self.unsent) > down_to:
            self._sent.clear()
            await self._sent.wait()

    def _flush(self) -> None:
        try:
            if self.unsent:
                del self.unsent[: self._socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._writable = False
            self.unsent.clear()
        if self._blocked != bool(self.unsent):
            self._blocked = not self._blocked
            if self._blocked:
                self._loop.add_writer(self._socket, self._flush)
            else:
                self._loop.remove_writer(self._socket)
        self._sent.set()

    def stop_sending(self) -> None:
        """Whatever the socket does not take now is dropped, and the peer reads the end."""
        self._flush()
        self._writable = False
        self.unsent.clear()
        self._flush()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Not while a `read` is waiting."""
        self.stop_sending()
        self._loop.remove_reader(self._socket)
        self._socket.close()
