"""Cutting work into batches that a broker takes in one call."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

BATCH_MESSAGES = 1000
BATCH_BYTES = 4 << 20


def in_batches(sizes: Iterable[int], most_items: int, most_bytes: int) -> Iterator[slice]:
    """Consecutive runs within both limits. An item that is too large by itself goes alone."""
    offsets, start = [0, *accumulate(sizes)], 0
    while start < len(offsets) - 1:
        fits = bisect_right(offsets, offsets[start] + most_bytes) - 1
        end = max(min(fits, start + most_items), start + 1)
        yield slice(start, end)
        start = end
