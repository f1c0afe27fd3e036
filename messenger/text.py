"""Putting other people's text into a log or a terminal."""

import re
import traceback

_TRACEBACK_BYTES = 6000
_FRAMES = 40
_URL_PASSWORD = re.compile(r"(://[^:/\s]*:)\S*@")


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters, keeping both ends: a traceback says most at its last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} … {text[-(limit // 2) :]}"


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters, other than those in `keep`, written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def hide_passwords(text: str) -> str:
    """For text that quotes what a user typed, which may be a DSN in the wrong place."""
    return _URL_PASSWORD.sub(r"\1***@", text)


def error_text(error: BaseException, limit: int = 500) -> str:
    try:
        return clip(str(error), limit)
    except Exception:
        return "(its text could not be read)"


def describe(error: BaseException) -> str:
    """One safe line."""
    text = printable(error_text(error))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def format_traceback(error: BaseException) -> str:
    """From the first frame that is not Messenger's own.

    Without one, its own are shown, unless it only raised the error on a handler's behalf.
    """
    start, on_behalf = error.__traceback__, False
    while start and start.tb_frame.f_globals.get("__name__", "").startswith("messenger."):
        on_behalf = start.tb_next is None and "__tracebackhide__" in start.tb_frame.f_locals
        start = start.tb_next
    shown = start if start or on_behalf else error.__traceback__
    lines = traceback.format_exception(type(error), error, shown, limit=-_FRAMES)
    text = printable(clip("".join(clip(line, 1500) for line in lines), _TRACEBACK_BYTES), keep="\n")
    return text.encode()[-_TRACEBACK_BYTES - 10 :].decode(errors="ignore")
