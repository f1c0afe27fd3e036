"""Crossing between plain and async code, so that no logic needs a sync and an async twin.

Messenger's own logic is written as coroutines that run in two ways. On an event loop they are awaited. On a
plain thread they are *driven*: stepped once, with no loop, which works because they only ever wait through
`in_thread` and `on_loop`, and those then block instead of suspending.
"""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from .errors import MessengerError
from .threads import BackgroundLoop, Jobs, ThreadPool, mailbox_of

T = TypeVar("T")

WORKER_INTERRUPT = "interrupted by the worker"
"""A task cancelled with this message keeps the outcome of a plain function that finishes regardless."""

running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop
background_loop = BackgroundLoop()


class _ThreadState(threading.local):
    driven_under: object = False  # while driving: the loop that was running when it began, usually None
    call: "_PlainCall | None" = None
    pool = ThreadPool(40, "messenger-plain")


_thread = _ThreadState()
_waiter: ContextVar["_Waiter | None"] = ContextVar("messenger.waiter", default=None)


def use_pool(pool: ThreadPool) -> ThreadPool:
    """Give this thread's loop a pool of its own for plain functions. Returns the one that it had."""
    before, _thread.pool = _thread.pool, pool
    return before


def adopt_loop() -> None:
    """The running loop is a worker's, so the threads that Django's async ORM uses from it are too."""
    if "django.db" in sys.modules:
        from .django.async_orm import serve_loop

        serve_loop(asyncio.get_running_loop())


def waiting_thread(loop: asyncio.AbstractEventLoop) -> Jobs | None:
    """The jobs of the plain thread that is blocked on the running coroutine, if one is."""
    waiter = _waiter.get()
    return waiter.jobs if waiter and waiter.loop is loop else None


def is_driven() -> bool:
    under = _thread.driven_under
    return under is not False and under is running_loop()  # asking for the loop costs a system call


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    outer, _thread.driven_under = _thread.driven_under, running_loop()
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _thread.driven_under = outer
    coroutine.close()
    raise RuntimeError("a driven coroutine tried to suspend")


async def in_thread(function: Callable[..., T], *args: Any, pool: ThreadPool | None = None) -> T:
    """Call a plain function where no loop runs. Once it has begun, cancelling waits for it to end."""
    if is_driven():
        return function(*args)
    loop = asyncio.get_running_loop()
    call = _PlainCall(loop, function, args)
    if jobs := waiting_thread(loop):
        jobs.put(call.run)
    else:
        (pool or _thread.pool).submit(call.run)
    cancelled = None
    while not call.done:
        call.future = loop.create_future()
        try:
            await call.future
        except asyncio.CancelledError as cancellation:
            call.cancel(cancellation)
            if cancellation.args != (WORKER_INTERRUPT,):
                cancelled = cancellation
    if cancelled:
        raise cancelled
    result: T = call.outcome.unwrap()
    return result


def unless_cancelled(function: Callable[[T], T], argument: T) -> T:
    """Raises, once, a cancellation that came while this thread was in plain code and could not take it."""
    if (call := _thread.call) and (missed := call.missed):
        call.missed = None
        raise asyncio.CancelledError(*missed.args)
    return function(argument)


async def on_loop(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Await an async function on a real event loop."""
    return wait_on_loop(function, *args) if is_driven() else await function(*args)


def wait_on_loop(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Block this thread on an async function, and meanwhile run the plain functions that it calls."""
    call = None if running_loop() else _thread.call
    loop = call.mailbox.loop if call else background_loop.get()
    if loop is running_loop():
        raise MessengerError("a _sync call inside async code would block its own loop; await the async one")
    waiter, outcome, context = _Waiter(loop), _Outcome(), copy_context()
    next_job = _thread.pool.waiting_for(loop, waiter.jobs)
    context.run(_waiter.set, waiter)
    if "django.db" in sys.modules:
        from .django.async_orm import serve_context

        context.run(serve_context)

    async def run() -> None:
        try:
            outcome.value, outcome.error = await function(*args), None
        except BaseException as error:
            outcome.error = error

    def start() -> None:
        task = loop.create_task(run(), context=context)
        task.add_done_callback(waiter.dismiss)
        if call:
            call.follow(task)

    loop.call_soon_threadsafe(start)
    while job := next_job():
        job()
    result: T = outcome.unwrap()
    return result


class _Outcome:
    """Until it is set, it reads as cancelled before starting."""

    value: Any = None
    error: BaseException | type[BaseException] | None = asyncio.CancelledError

    def unwrap(self) -> Any:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None  # the traceback points back here


class _Waiter:
    """A thread blocked in `wait_on_loop`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop: asyncio.AbstractEventLoop | None = loop
        self.jobs: Jobs = SimpleQueue()

    def dismiss(self, _task: object) -> None:
        self.loop = None
        self.jobs.put(None)


class _PlainCall:
    """A plain function running on a thread for a task. All but `run` happens on that task's loop."""

    future: asyncio.Future[None]
    done = False
    missed: asyncio.CancelledError | None = None
    _inner: asyncio.Task[None] | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop, function: Callable[..., Any], args: tuple[Any, ...]):
        self.mailbox = mailbox_of(loop)
        self.outcome = _Outcome()
        self._function, self._args, self._context = function, args, copy_context()
        self._claim = threading.Lock()
        """Taken by whichever comes first: the thread, or a cancellation."""

    def run(self) -> None:
        if not self._claim.acquire(False):
            return
        outer, _thread.call = _thread.call, self
        try:
            self.outcome.value, self.outcome.error = self._context.run(self._function, *self._args), None
        except BaseException as error:
            self.outcome.error = error
        _thread.call = outer
        self.mailbox.post(self._finish)

    def _finish(self) -> None:
        self.done = True
        if not self.future.done():
            self.future.set_result(None)

    def follow(self, task: asyncio.Task[None]) -> None:
        self._inner = task

    def cancel(self, cancellation: asyncio.CancelledError) -> None:
        """Pass it on to the coroutine that the function is waiting for, if there is one."""
        if self._claim.acquire(False):
            self.done = True
        elif not (self._inner and self._inner.cancel(*cancellation.args[:1])):
            self.missed = cancellation
