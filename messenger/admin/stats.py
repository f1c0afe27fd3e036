"""How many messages each transport has."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from ..errors import MessengerError
from .failures import Selection, matching_pages
from .queues import FailureQueue, Queues

T = TypeVar("T")


@dataclass
class Stats:
    """None where the broker cannot tell."""

    ready: int | None = None
    delayed: int | None = None
    running: int | None = None
    failed: int | None = None
    oldest_ready_seconds: float | None = None
    error: str | None = None
    """Why a broker did not answer."""


def stats(queues: Queues, names: Iterable[str] = ()) -> dict[str, Stats]:
    """Every broker is asked at once, and one that is down does not hide the others."""
    found = {name: Stats() for name in names or queues.channels}
    failure_queues = queues.failure_queues(found)
    pool = ThreadPoolExecutor(16)
    try:
        failures = {queue: pool.submit(_count_failures, queue) for queue in failure_queues}
        counts = {
            name: pool.submit(queues.named(name).count)
            for name in found
            if queues.within_reach(queues.channels[name])
        }
        for name, row in found.items():
            if own := _answer(counts.get(name), row):
                row.ready, row.delayed, row.running = own.ready, own.delayed, own.running
                row.oldest_ready_seconds = own.oldest_ready_seconds and round(own.oldest_ready_seconds, 3)
            failed = [_answer(failures[queue], row) for queue in queues.failure_queues([name])]
            row.failed = sum_if_known([count(name) if count else None for count in failed])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return found


def sum_if_known(counts: Sequence[int | None]) -> int | None:
    return None if not counts or None in counts else sum(filter(None, counts))


def _answer(future: Future[T] | None, row: Stats) -> T | None:
    try:
        return future.result() if future else None
    except MessengerError as error:
        row.error = row.error or str(error)
        return None


def _count_failures(queue: FailureQueue) -> Callable[[str], int | None]:
    if queue.has_one_source:
        total = queue.waiting()
        return lambda name: total
    if queue.transport.scans:  # only a scan could tell whose they are, and looking must not disturb the queue
        return lambda name: None
    with closing(matching_pages(queue, Selection())) as pages:
        return Counter(failed.transport for page in pages for failed in page).__getitem__
