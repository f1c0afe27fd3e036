"""Sharing a worker's slots among its transports. A slot is taken from fetch until settlement.

A transport whose last fetch brought anything is *busy*, and is granted free slots by weight. An idle one
waits on its broker for one message without reserving a slot, so that it keeps none from the busy ones.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from math import inf

from .run import Run

_STALLED = 1.0
"""Seconds after which a fetch that should have been instant gives up its slots."""
_MOMENT = 0.02
"""What the worker finishes in this many seconds is its *pace*. With slow handlers it is zero."""
_PATIENCE = 2.0
"""Seconds that a fetched message waits for a slot before other workers get their chance."""


class Share:
    """One transport's standing."""

    def __init__(self, weight: int, lock: threading.Lock) -> None:
        self.weight = weight
        self.changed = threading.Condition(lock)
        self.busy = True
        self.dry = False  # its last fetch brought nothing
        self.served = 0.0  # slots granted, divided by the weight
        self.granted = 0
        self.fetching = 0
        self.fetching_since = inf
        self.looked_at = -1  # `Slots.ended` when it last looked while idle


class Slots:
    """Every method that returns runs has just given them a slot, and the caller starts them."""

    def __init__(self, total: int, weights: Sequence[int], strict: bool, limit: int | None) -> None:
        self._lock = threading.Lock()
        self.shares = [Share(weight, self._lock) for weight in weights]
        self._sole = len(weights) == 1
        self._strict = strict
        self._free = total
        self._budget = limit or inf  # messages that may still be let in
        self._queued: deque[tuple[float, Run]] = deque()
        self._returning: deque[tuple[Run, Callable[[], None]]] = deque()
        self._uncounted: set[Run] = set()
        self._total = total
        self._turn, self._turn_left, self._pace = self.shares[0], 0, 0
        self._swept_at, self._ended_by_then = time.monotonic(), 0
        self._closed = False
        self.ended = 0
        """How many of the runs that were let in have been settled, apart from discounted ones."""
        with self._lock:
            self._distribute()

    @property
    def spent(self) -> bool:
        """Whether `limit` lets no more messages in."""
        with self._lock:
            return not (self._budget or any(share.granted or share.fetching for share in self.shares))

    @property
    def dry(self) -> bool:
        return all(share.dry for share in self.shares)

    def next_fetch(self, share: Share) -> tuple[int, bool] | None:
        """Blocks until `share` may fetch: how many, and whether to wait for them. None once closed."""
        with self._lock:
            while not self._closed:
                if (ahead := self._ahead()) or share.granted:
                    share.fetching, share.granted = share.granted, 0
                    share.fetching_since = inf if self._sole else time.monotonic()
                    return share.fetching + ahead, self._sole
                if not share.busy and self._budget and (self._free or share.looked_at != self.ended):
                    share.looked_at = self.ended
                    return 1, True
                share.changed.wait()
            return None

    def admit(self, share: Share, runs: list[Run]) -> list[Run]:
        """Take in what a fetch brought."""
        with self._lock:
            reserved = 0 if self._closed else share.fetching
            self._unreserve(share.fetching - min(len(runs), reserved))
            share.fetching, share.fetching_since, share.dry = 0, inf, not runs
            if len(runs) > reserved:
                now = time.monotonic()
                self._queued += [(now, run) for run in runs[reserved:]]
            if self._sole:  # slots freed during a fetch ahead go to what it brought
                self._unreserve(share.granted)
                share.granted = 0
            else:
                self._set_busy(share, bool(runs))  # a broker may answer with fewer than it has
            return runs[:reserved] + self._distribute()

    def free(self, settled: Sequence[Run]) -> list[Run]:
        with self._lock:
            ended = len(settled)
            self._free += sum([run.has_slot for run in settled])
            if self._uncounted and (uncounted := self._uncounted.intersection(settled)):
                self._uncounted -= uncounted
                ended -= len(uncounted)
                self._budget += len(uncounted)
            self.ended += ended
            return self._distribute()

    def discount(self, run: Run) -> None:
        """It goes back to the broker without having run, so `limit` must not count it."""
        with self._lock:
            self._uncounted.add(run)

    def vacate(self, run: Run) -> list[Run]:
        """Let another message have the slot of a run that only waits."""
        with self._lock:
            if run.has_slot and run.settlement is None:
                run.has_slot, self._free = False, self._free + 1
            return self._distribute()

    def reclaim(self, run: Run, seated: Callable[[], None]) -> list[Run]:
        """`seated` is called once the run has a slot again. It may take one that a fetch had reserved."""
        with self._lock:
            self._returning.append((run, seated))
            for share in self.shares:
                if not self._free and (share.granted or share.fetching):
                    share.granted, share.fetching = (
                        (share.granted - 1, share.fetching) if share.granted else (0, share.fetching - 1)
                    )
                    self._unreserve(1)
            return self._distribute()

    def sweep(self, now: float) -> tuple[list[Run], list[Run]]:
        """Runs that can start now that stalled fetches have lost their slots, and runs to give back."""
        with self._lock:
            if (elapsed := now - self._swept_at) > _MOMENT:
                self._pace = min(int((self.ended - self._ended_by_then) / elapsed * _MOMENT), self._total)
                self._swept_at, self._ended_by_then = now, self.ended
            for share in self.shares:
                if now - share.fetching_since > _STALLED:
                    self._unreserve(share.fetching)
                    share.fetching, share.fetching_since = 0, inf
                    self._set_busy(share, False)
            unwanted = []
            while self._queued and (self._closed or now - self._queued[0][0] > _PATIENCE):
                unwanted.append(self._queued.popleft()[1])
            return self._distribute(), unwanted

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for share in self.shares:
                self._set_busy(share, False)
                share.changed.notify()

    def _ahead(self) -> int:
        """How many to fetch beyond the free slots, so that the broker works while the handlers do.

        They still start only in a free slot, so a crash repeats no more runs than there are slots.
        """
        wanted = self._pace - len(self._queued) if self._sole and self._budget == inf else 0
        # Not in a trickle, but before several threads have each taken their part of it.
        return wanted if 4 * wanted > self._pace else 0

    def _unreserve(self, count: int) -> None:
        self._free += count
        self._budget += count

    def _set_busy(self, share: Share, busy: bool) -> None:
        if busy and not share.busy:  # time spent idle earns no credit
            share.served = min((other.served for other in self.shares if other.busy), default=0)
        if not busy:
            self._unreserve(share.granted)
            share.granted = 0
        share.busy = busy

    def _distribute(self) -> list[Run]:
        while self._free and self._returning:
            run, seated = self._returning.popleft()
            if run.settlement is None:
                run.has_slot, self._free = True, self._free - 1
                seated()
        if self._closed or not (available := int(min(self._free, self._budget))):
            return []
        starting = [self._queued.popleft()[1] for _ in range(min(available, len(self._queued)))]
        busy = [share for share in self.shares if share.busy]
        grants = available - len(starting) if busy else 0
        self._unreserve(-grants - len(starting))
        if len(busy) == 1 or (busy and self._strict):
            busy[0].granted += grants
        elif grants:
            self._share_out(grants, busy)
        for share in self.shares:
            if share.granted or starting or not share.busy:
                share.changed.notify()
        return starting

    def _share_out(self, grants: int, busy: list[Share]) -> None:
        """A turn lasts for the worker's pace, so that quick messages come in large fetches."""
        length = max(self._pace, 1)
        while grants:
            if not (self._turn_left and self._turn.busy):
                self._turn = min(busy, key=lambda share: share.served + length / 2 / share.weight)
                self._turn_left = length
            count = min(grants, self._turn_left)
            self._turn.served += count / self._turn.weight
            self._turn.granted += count
            self._turn_left, grants = self._turn_left - count, grants - count
