"""`status` and `cancel`."""

import json
from typing import TYPE_CHECKING

import click

from ..origin import Origin
from ..text import printable
from .common import Failure, json_option, open_store

if TYPE_CHECKING:
    from ..flow.tracking import Tracker


def _tracker(origin: Origin) -> "Tracker":
    from ..flow.tracking import Tracker

    return Tracker(open_store(origin.open().config, "tracking"))


@click.command()
@click.argument("message_id", metavar="ID")
@json_option
@click.pass_obj
def status(origin: Origin, /, message_id: str, as_json: bool) -> None:
    """Show where a tracked message stands.

    Its state is waiting, running, retrying, done, failed, cancelled or unknown.
    """
    from ..bridge import drive

    found = drive(_tracker(origin).status(message_id))
    attempt = f", attempt {found.attempt}" if found.attempt else ""
    line = f"{found.state}{attempt}{f': {found.error}' if found.error else ''}"
    click.echo(json.dumps(vars(found)) if as_json else printable(line))


@click.command()
@click.argument("message_id", metavar="ID")
@click.pass_obj
def cancel(origin: Origin, /, message_id: str) -> None:
    """Cancel a tracked message.

    A waiting one never runs. A running one is interrupted if its handler is async or isolated.
    """
    from ..bridge import drive

    tracker = _tracker(origin)
    accepted, state = drive(tracker.cancel(message_id)), drive(tracker.status(message_id)).state
    if not accepted:
        why = (
            "unknown: it is not tracked, or ended too long ago" if state == "unknown" else f"already {state}"
        )
        raise Failure(f"cannot cancel {message_id!r}, as it is {why}")
    click.echo(
        "Cancelled." if state == "cancelled" else f"It is {state}; its worker has been told to cancel it."
    )
