"""Explicit acknowledgement, for handlers that prefer calls to exceptions."""

from .durations import Duration
from .errors import MessengerError, RetryLater, Unrecoverable


class Acknowledger:
    """Records what should become of the message. Nothing happens until the handler returns.

    `retry`, `fail` and returning without any call act as exceptions, so transactions roll back.
    """

    __slots__ = ("_decided", "_error")

    def __init__(self) -> None:
        self._decided = False
        self._error: Exception | None = None

    def ack(self) -> None:
        self._decide(None)

    def retry(self, delay: Duration = 1) -> None:
        """Run again after `delay`, without spending an attempt."""
        self._decide(RetryLater(delay))

    def fail(self, error: BaseException | str = "the handler called ack.fail()") -> None:
        """Park the message, without retries."""
        if isinstance(error, BaseException):
            failure = Unrecoverable(f"{type(error).__name__}: {error}")
            failure.__cause__ = error
            self._decide(failure)
        else:
            self._decide(Unrecoverable(error))

    def _decide(self, error: Exception | None) -> None:
        if self._decided:
            raise MessengerError("call only one of ack(), retry() and fail(), once")
        self._decided, self._error = True, error

    def raise_unless_acked(self) -> None:
        __tracebackhide__ = True
        if not self._decided:
            raise MessengerError("the handler took an Acknowledger but called none of ack(), retry(), fail()")
        if self._error:
            raise self._error
