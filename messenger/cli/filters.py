"""The options that pick failed messages."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

import click

from ..durations import to_seconds
from .common import Parsed, open_queues
from .terminal import note


def _moment(text: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    with suppress(ValueError):
        if text.strip()[-1:].isalpha():  # a bare 2027 is more likely a year than a number of seconds
            return datetime.now(UTC) - timedelta(seconds=to_seconds(text))
    raise ValueError(f"expected how long ago, such as 2h, or a time such as 2027-01-31T09:30; got {text!r}")


_MOMENT = Parsed("when", _moment)
_OPTIONS = (
    click.argument("ids", metavar="[ID]...", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="Every failed message."),
    click.option(
        "--transport", "transports", metavar="NAME", multiple=True, help="Failed on this transport."
    ),
    click.option("--type", "types", metavar="TYPE", multiple=True, help="Of this type or route key."),
    click.option("--error", metavar="TEXT", help="With this text in the exception's class or message."),
    click.option("--since", type=_MOMENT, help="Failed since then: 2h (ago), or 2027-01-31T09:30 (local)."),
    click.option("--until", type=_MOMENT, help="Failed no later than then."),
)


def selects_failures(required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the filters to a command, which gets the queues and a Selection in their place."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def select(ids: tuple[str, ...], everything: bool, **options: Any) -> None:
            filters = {name: options.pop(name) for name in ("transports", "types", "error", "since", "until")}
            if ids and everything:
                raise click.UsageError("Give ids or --all, but not both.")
            if filters["error"] == "":  # an unset shell variable must not widen the selection
                raise click.UsageError("--error needs some text.")
            if required and not (ids or everything or any(filters.values())):
                raise click.UsageError("Say which messages: ids, a filter such as --type, or --all.")
            from ..admin import Selection

            queues = open_queues(carrying=bool(options.get("to")))
            selection = Selection(frozenset(ids), **filters)
            scanned = [
                q.channel.name for q in queues.failure_queues(selection.transports) if q.transport.scans
            ]
            if scanned:
                note(
                    f"This is a scan of {', '.join(scanned)}: the broker has no look-up, so each failed "
                    "message is fetched and put back. It takes time, and may change their order."
                )
            command(queues, selection, **options)

        for option in reversed(_OPTIONS):
            option(select)
        return select

    return decorate
