"""A worker's child process. It handles one message at a time: bytes in, verdict out."""

import asyncio
import gc
import os
import signal
import sys
from multiprocessing.connection import Connection

import msgspec
import uvloop
from msgspec import Struct

from ..application import Application
from ..control.bookkeeping import result_of, track_of
from ..flow.tracking import Record
from ..handlers import Handler
from ..lifeline import die_with_parent
from ..logs import set_up_worker_logging
from ..origin import Origin
from ..text import describe
from .job import Job
from .verdict import Verdict, conclude, event_of


class Briefing(Struct):
    origin: Origin
    path: list[str]
    log_level: int


class Request(Struct):
    transport: str
    message_id: str
    payload: bytes


class Started(Struct, tag=True):
    error: str = ""


class Progress(Struct, tag=True):
    """A pass is beginning. If the child dies, the parent still knows what it got through."""

    handler: str | None
    handled: tuple[str, ...]


class Finished(Struct, tag=True):
    verdict: Verdict
    result: Record | None = None


class _ReportingJob(Job, kw_only=True):
    parent: Connection

    def begin(self, handler: Handler | None) -> None:
        if handler and handler is self.matches[0][0]:
            return  # the parent takes the first as begun
        progress = Progress(handler.name if handler else None, self.handled)
        self.parent.send_bytes(msgspec.msgpack.encode(progress))


async def _serve(app: Application, parent: Connection) -> None:
    scope, loop, readable = app.scope(), asyncio.get_running_loop(), asyncio.Event()
    await scope.open()
    parent.send_bytes(msgspec.msgpack.encode(Started()))
    gc.freeze()
    while True:
        loop.add_reader(parent.fileno(), readable.set)  # the loop keeps running, for services that need it
        await readable.wait()
        loop.remove_reader(parent.fileno())
        readable.clear()
        os.set_blocking(parent.fileno(), True)
        try:
            request = msgspec.msgpack.decode(parent.recv_bytes(), type=Request)
        except EOFError:
            return await scope.close()
        finished = await asyncio.create_task(_handle(app, request, parent))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        parent.send_bytes(msgspec.msgpack.encode(finished))


async def _handle(app: Application, request: Request, parent: Connection) -> Finished:
    job = _ReportingJob(app.channels[request.transport], request.payload, parent=parent)
    job.open(app)
    job.message_id = request.message_id
    await job.perform(app.scope())
    verdict, error = conclude(job)
    if event := event_of(job, verdict, error, app.listeners):
        job.begin(None)
        await app.scope().emit(event)
    track = track_of(job)
    return Finished(verdict, result_of(job, track) if track and not job.failures else None)


def main() -> None:
    connection, lifeline = map(int, sys.argv[1:])
    die_with_parent(lifeline)
    os.set_inheritable(connection, False)
    for number in (signal.SIGINT, signal.SIGTERM):  # the worker decides when its children stop
        signal.signal(number, lambda *_: None)
    parent = Connection(connection)
    briefing = msgspec.msgpack.decode(parent.recv_bytes(), type=Briefing)
    sys.path[:] = briefing.path
    try:
        app = briefing.origin.open().load()
        app.isolated = True
        set_up_worker_logging(briefing.log_level)
        uvloop.run(_serve(app, parent))
    except Exception as error:
        parent.send_bytes(msgspec.msgpack.encode(Started(describe(error))))
