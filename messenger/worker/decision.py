"""What becomes of a delivery, given how its handlers ended. Pure: no clock, no dice, no I/O."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from ..errors import RetryLater, Unrecoverable
from ..retry import Retry


class Outcome(StrEnum):
    HANDLED = "handled"
    RETRIED = "retried"
    POSTPONED = "postponed"
    """Comes back later, with no attempt spent."""
    RELEASED = "released"
    """Given back, as it did not get to run or to finish. No attempt is spent."""
    PARKED = "parked"
    DROPPED = "dropped"
    """Cancelled, or a second copy of a schedule's instant."""


class Cause(StrEnum):
    ERROR = "error"
    FINAL = "final"
    """Running it again would not help."""
    LATER = "later"
    UNKNOWN = "unknown"
    """No handler here, though a newer worker may have one."""
    SHUTDOWN = "shutdown"


class Failure(Struct):
    cause: Cause
    error: BaseException
    handler: str | None = None

    @classmethod
    def raised(cls, error: BaseException, handler: str | None) -> "Failure":
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # from a task group
            error = error.exceptions[0]
        if isinstance(error, RetryLater):
            return cls(Cause.LATER, error, handler)
        return cls(Cause.FINAL if isinstance(error, Unrecoverable) else Cause.ERROR, error, handler)


class Decision(Struct):
    outcome: Outcome
    reason: Failure | None = None
    delay: float = 0
    given_up: Sequence[Failure] = ()
    """Failures that are not run again, even though the message is."""


def decide(
    failures: Sequence[Failure],
    attempt: int,
    retry: Retry,
    luck: float = 0,
    unknown_for: float = 0,
    unknown_grace: float = 0,
) -> Decision:
    if not failures:
        return Decision(Outcome.HANDLED)
    by_cause: defaultdict[Cause, list[Failure]] = defaultdict(list)
    for failure in failures:
        exhausted = failure.cause is Cause.ERROR and not _allows(retry, attempt, failure.error)
        out_of_grace = failure.cause is Cause.UNKNOWN and unknown_for >= unknown_grace
        by_cause[Cause.FINAL if exhausted or out_of_grace else failure.cause].append(failure)
    final = by_cause[Cause.FINAL]
    asked = max((f.error.delay for f in failures if isinstance(f.error, RetryLater)), default=0)
    if errors := by_cause[Cause.ERROR]:
        return Decision(Outcome.RETRIED, errors[0], max(retry.wait_after(attempt, luck), asked), final)
    if later := by_cause[Cause.LATER]:
        return Decision(Outcome.POSTPONED, later[0], asked, final)
    if unknown := by_cause[Cause.UNKNOWN]:
        wait = min(max(unknown_for / 2, 1), 60, unknown_grace - unknown_for)
        return Decision(Outcome.POSTPONED, unknown[0], wait, final)
    if cut_short := by_cause[Cause.SHUTDOWN]:
        return Decision(Outcome.RELEASED, cut_short[0], 0, final)
    return Decision(Outcome.PARKED, final[0])


def _allows(retry: Retry, attempt: int, error: BaseException) -> bool:
    try:
        return retry.allows(attempt, error)
    except Exception as broken:
        error.add_note(f"Retry(when=...) raised {type(broken).__name__}, so it was ignored.")
        return True
