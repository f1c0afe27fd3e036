"""Tables, questions and progress bars. Results go to standard output, and all else to standard error."""

import json
import re
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from ..errors import ConfigError, MessengerError
from ..text import printable
from .common import Failure

if TYPE_CHECKING:
    from ..admin.transfer import Steps

_REASONS_SHOWN = 5
_NOT_PLAIN = re.compile(r"[^ -~]")


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def messages(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}{' ' * bool(kind)}message{'s' * (count != 1)}"


def cell(value: object) -> str:
    return "-" if value is None else f"{value:,}" if type(value) is int else printable(str(value))


def json_line(text: str) -> str:
    """JSON as one line of printable ASCII. It is not parsed, so that numbers keep their digits."""
    # A raw tab or line break stands only between values, and the others only inside a string.
    return _NOT_PLAIN.sub(lambda found: " " if found[0] in "\t\r\n" else json.dumps(found[0])[1:-1], text)


def table(rows: Sequence[Mapping[str, object]], header: bool = True) -> str:
    """Never cropped to the terminal's width, so that an id can always be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=header)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    for key in columns:
        is_number = any(type(row.get(key)) is int for row in rows)
        grid.add_column(key.replace("_", " ").upper(), justify="right" if is_number else "left")
    for row in rows:
        grid.add_row(*(Text(cell(row.get(key))) for key in columns))
    console = Console(width=100_000, height=25, color_system=None)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise Failure("nobody is there to answer. Pass --yes to go ahead", 2) from None
    if not agreed:
        raise click.Abort


@contextmanager
def progress(
    label: str, total: Callable[[], int | None] = lambda: None, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """A bar, if there is a terminal to show it on. It yields the function that advances it."""
    if not (shown and sys.stderr.isatty()):
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total())
        yield lambda count: bar.advance(task, count)


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM only sets the event, so that the batch in hand is finished. A second one raises."""
    asked = threading.Event()

    def ask(number: int, frame: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def carry_out(steps: "Steps", verb: str, total: Callable[[], int | None], advice: str = "") -> None:
    """Run an operation, and say how far it got however it ends. `verb` is in the past tense."""
    done, left = 0, Counter[str]()
    try:
        with progress(verb, total) as advance, deferred_interrupt() as interrupted, closing(steps):
            for step in steps:
                done += step.done
                left += step.left
                advance(step.done + step.left.total())
                if interrupted.is_set():
                    raise MessengerError("interrupted")
    except ConfigError:
        raise
    except MessengerError as error:
        cause = printable(str(error)).rstrip(".")
        raise Failure(f"{cause}. {verb} {messages(done)}; the rest are where they were.") from None
    click.echo(f"{verb} {messages(done)}.")
    if left:
        reasons = "; ".join(f"{why.rstrip('.')} ({n:,})" for why, n in left.most_common(_REASONS_SHOWN))
        raise Failure(printable(f"left {messages(left.total())} in place: {reasons}.{advice}"))


def age(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds // size:.0f}{unit}"
