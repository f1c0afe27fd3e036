"""The hub's side of one connection."""

import asyncio
import hmac
import socket
import time
from contextlib import suppress
from math import inf

import msgspec
from msgspec import Raw

from . import frames
from .connection import MAX_UNSENT, Connection
from .endpoint import Endpoint
from .frames import CorrelationId, Error, Event, Job, Reply, Request, Subscribe, pack, unpack
from .lanes import Attached, Lanes, Ticket
from .names import ATTACH, AUTH, PING, check_event, check_pattern
from .topics import Topics
from .work import VERSION, Done, Offers, unpack_work

_AUTH_SECONDS = 5
_AUTH_BYTES = 4096
_MAX_CALLS = 1000
_TRUE = Raw(b"true")
_NEEDS_AUTH = 'first send an RpcRequest with the method "auth" and the args {"token": "..."}'


class _HangUp(Exception):
    """The connection cannot go on. Its arguments are those of the last Error frame."""


class _Credentials(msgspec.Struct):
    token: str


class Session:
    """Frames take effect in order. It does not read while it waits, and that holds a fast client back."""

    def __init__(self, connected: socket.socket, endpoint: Endpoint, lanes: Lanes, topics: Topics) -> None:
        self._trusted = endpoint.token is None
        self._connection = Connection(connected, endpoint.max_frame if self._trusted else _AUTH_BYTES)
        self._endpoint = endpoint
        self._lanes = lanes
        self._topics = topics
        self._trust_by = time.monotonic() + min(_AUTH_SECONDS, endpoint.timeout)
        self._jobs: dict[str, list[Job]] = {}
        self._unanswered = 0
        self._answered = asyncio.Event()
        self._worker: Attached | None = None

    async def serve(self) -> None:
        connection = self._connection
        try:
            try:
                await self._converse()
            except _HangUp as last_word:
                self._refuse(*last_word.args)
            finally:
                self._topics.forget(connection)
                if self._worker:
                    self._lanes.detach(self._worker)
            await self._settle(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._endpoint.timeout):
                    await connection.drain()
                connection.stop_sending()
                async with asyncio.timeout(1):
                    while await connection.read():  # closing on unread data would discard the last frames
                        pass
        finally:
            connection.close()

    async def _converse(self) -> None:
        while data := await self._read():
            for kind, body in self._connection.frames.feed(data):
                try:
                    if not self._trusted:
                        self._authenticate(kind, body)
                    elif body is None:
                        raise ValueError(f"the frame is over the limit of {self._endpoint.max_frame:,} bytes")
                    elif self._worker:
                        self._hear_worker(self._worker, body)
                    elif kind == frames.JOB:
                        job = unpack(Job, body)
                        self._jobs.setdefault(job.queue, []).append(job)
                    else:
                        await self._take(kind, body)
                except ValueError as error:
                    self._refuse(frames.correlation_of(body or b""), str(error))
            await self._store_jobs()
            if not self._worker:
                await self._connection.drain(MAX_UNSENT)
        if self._connection.frames.mid_frame:
            raise _HangUp(None, "the connection ended in the middle of a frame")

    async def _read(self) -> bytes:
        if not self._trusted:
            patience, problem = self._trust_by - time.monotonic(), _NEEDS_AUTH
        elif self._connection.frames.mid_frame and not self._worker:
            patience, problem = self._endpoint.timeout, "the rest of the frame did not come in time"
        else:
            return await self._connection.read()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                return await self._connection.read()
        raise _HangUp(None, problem)

    def _authenticate(self, kind: int, body: bytes | None) -> None:
        assert self._endpoint.token
        try:
            request = unpack(Request, body or b"")
            token = msgspec.json.decode(request.args, type=_Credentials).token
        except (ValueError, RecursionError):
            raise _HangUp(frames.correlation_of(body or b""), _NEEDS_AUTH) from None
        if kind != frames.REQUEST or request.method != AUTH:
            raise _HangUp(request.correlation_id, _NEEDS_AUTH)
        if not hmac.compare_digest(token.encode(), self._endpoint.token.encode()):
            raise _HangUp(request.correlation_id, "the token is wrong")
        self._trusted, self._connection.frames.limit = True, self._endpoint.max_frame
        self._reply(request.correlation_id, _TRUE)

    async def _take(self, kind: int, body: bytes) -> None:
        if self._jobs:
            await self._store_jobs()
        if kind == frames.EVENT:
            event = unpack(Event, body)
            check_event(event.event)
            await self._lanes.opened.wait()
            self._topics.publish(event, body)
        elif kind == frames.SUBSCRIBE:
            self._topics.subscribe(self._connection, check_pattern(unpack(Subscribe, body).event))
        elif kind == frames.REQUEST:
            await self._call(unpack(Request, body))
        else:
            raise ValueError(f"unknown frame type 0x{kind:02x}: a client sends 0x01 to 0x04")

    async def _call(self, request: Request) -> None:
        def answer(done: Done) -> None:
            self._unanswered -= 1
            self._answered.set()
            if done.error:
                self._refuse(request.correlation_id, done.error)
            else:
                self._reply(request.correlation_id, Raw(done.result))

        if request.method in (AUTH, PING):
            self._reply(request.correlation_id, _TRUE)
        elif request.method == ATTACH:
            if bytes(request.args) != b"%d" % VERSION:
                raise ValueError("the socket is served by another release of Messenger")
            self._worker, self._connection.frames.limit = Attached(self._connection), inf
            self._reply(request.correlation_id, _TRUE)
        else:
            deadline = time.monotonic() + self._endpoint.timeout
            await self._lanes.opened.wait()
            await self._settle(_MAX_CALLS - 1)
            self._unanswered += 1
            self._lanes.add(("method", request.method), Ticket([bytes(request.args)], answer, deadline))

    async def _settle(self, down_to: int) -> None:
        while self._unanswered > down_to:
            self._answered.clear()
            await self._answered.wait()

    async def _store_jobs(self) -> None:
        """One batch for each transport. The next waits for these, so that jobs are stored in order."""
        batches, self._jobs = self._jobs, {}
        for queue, jobs in batches.items():
            await self._lanes.opened.wait()
            outcome: asyncio.Queue[Done] = asyncio.Queue()
            documents = [job.envelope.encode() for job in jobs]
            self._lanes.add(("transport", queue), Ticket(documents, outcome.put_nowait))
            done = await outcome.get()
            refused = dict.fromkeys(range(len(jobs)), done.error) if done.error else done.refused
            for index, error in sorted(refused.items()):
                self._refuse(jobs[index].correlation_id, error)

    def _hear_worker(self, worker: Attached, body: bytes) -> None:
        work = unpack_work(body)
        if isinstance(work, Offers):
            self._lanes.offer(worker, work)
        elif isinstance(work, Done) and work.number in worker.running:
            self._lanes.finish(worker, work)

    def _reply(self, correlation_id: CorrelationId, result: Raw) -> None:
        self._connection.send(pack(Reply(correlation_id, result)))

    def _refuse(self, correlation_id: CorrelationId, message: str) -> None:
        self._connection.send(pack(Error(correlation_id, message)))
