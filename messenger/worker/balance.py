"""Sharing new messages among a worker's threads."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


def level_up(loads: Mapping[T, int], added: int) -> Iterator[tuple[T, int]]:
    """How many of `added`, which is at least one, each should take. The least loaded are filled first."""
    levels = sorted(loads.values())
    while (added + sum(levels)) / len(levels) <= levels[-1]:
        levels.pop()  # that one is above the level which the others will reach
    level, spare = divmod(added + sum(levels), len(levels))
    for rank, taker in enumerate(sorted(loads, key=loads.__getitem__)[: len(levels)]):
        if (count := level + (rank < spare) - loads[taker]) > 0:
            yield taker, count
