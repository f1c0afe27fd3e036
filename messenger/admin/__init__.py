"""Looking after queues. Every operation blocks, needs none of the user's code, and prints nothing.

An operation that changes a queue is a generator, which yields a `Step` after each page. Between two steps no
message is half moved, so closing the generator there stops it cleanly.
"""

from .backlog import move, purge
from .causes import Causes, causes_of
from .failures import Failed, Selection, find, remove, retry
from .queues import Queues
from .stats import Stats, stats
from .transfer import Step

__all__ = [
    "Causes",
    "Failed",
    "Queues",
    "Selection",
    "Stats",
    "Step",
    "causes_of",
    "find",
    "move",
    "purge",
    "remove",
    "retry",
    "stats",
]
