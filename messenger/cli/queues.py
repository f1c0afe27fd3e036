"""`stats`, `setup`, `purge` and `move`."""

import json
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

from ..text import printable
from .common import DURATION, Failure, dry_run_option, json_option, open_queues, yes_option
from .terminal import age, carry_out, confirm, messages, note, table

if TYPE_CHECKING:
    from ..admin import Stats
    from ..admin.queues import Queue


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C. With --json, print a line each time.")
@click.option("--interval", type=DURATION, default="2s", show_default=True, help="Time between refreshes.")
def stats(names: tuple[str, ...], as_json: bool, watch: bool, interval: float) -> None:
    """Count the messages of each transport.

    A dash, or null in JSON, stands where the broker cannot tell.
    """
    from .. import admin

    queues = open_queues()
    if not watch:
        found = admin.stats(queues, names)
        click.echo(_render(found, as_json))
        if errors := _errors(found):
            raise Failure(errors)
        return
    with suppress(KeyboardInterrupt):
        while True:
            found = admin.stats(queues, names)
            if sys.stdout.isatty() and not as_json:
                click.clear()
            click.echo(_render(found, as_json))
            if errors := _errors(found):
                click.echo(errors, err=True)
            time.sleep(max(interval, 0.05))


def _render(found: dict[str, "Stats"], as_json: bool) -> str:
    rows = {name: dict(vars(row)) for name, row in found.items()}
    for row in rows.values():
        if not (as_json and row["error"]):
            del row["error"]
        if not as_json:
            oldest = row.pop("oldest_ready_seconds")
            row["oldest_ready"] = age(oldest) if row["ready"] and oldest is not None else None
    if as_json:
        return json.dumps(rows)
    return table([{"transport": name, **row} for name, row in rows.items()]) or "No transport is configured."


def _errors(found: dict[str, "Stats"]) -> str:
    return "\n".join(dict.fromkeys(printable(row.error) for row in found.values() if row.error))


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
def setup(names: tuple[str, ...]) -> None:
    """Create the queues and failure queues ahead of time.

    It is needed only where `auto_setup` is off, and is safe to repeat. With no NAME, all transports.
    """
    queues = open_queues()
    for name in names:
        queues.check_name(name)
    for name in names or queues.channels:
        if queues.within_reach(queues.channels[name]):
            click.echo(printable(f"{name}: {' and '.join(queues.setup(name))} are ready."))
        else:
            click.echo(printable(f"{name}: nothing to set up."))
    if queues.store and not names:
        queues.store.setup()
        click.echo("The store is ready.")


@click.command()
@click.argument("name")
@yes_option
@dry_run_option
def purge(name: str, yes: bool, dry_run: bool) -> None:
    """Delete a transport's ready and delayed messages.

    Running messages stay. So do failed ones: `failed remove` deletes those.
    """
    from .. import admin

    queues = open_queues()
    queue = queues.named(name)
    if dry_run or not yes:
        waiting = queue.waiting()
        what = f"{'every message' if waiting is None else messages(waiting)} from {name!r}"
        if dry_run:
            click.echo(f"Would delete {what}.")
            return
        confirm(f"Delete {what}?")
    carry_out(admin.purge(queues, name), "Deleted", queue.waiting)
    if remaining := _remaining(queue):
        note(f"{remaining}.")


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@click.option("--force", is_flag=True, help="Go ahead although workers hold messages of FROM.")
def move(source: str, target: str, force: bool) -> None:
    """Carry a backlog and its failures to another transport.

    Messages keep their ids, attempts, groups and what remains of their delays. Each is removed from FROM
    only once TO has confirmed it, so the command is safe to interrupt and to run again.

    Stop the workers of FROM first: a message that one takes while it is being copied runs twice. The
    workers of TO may run.
    """
    from .. import admin

    queues = open_queues(carrying=True)
    steps = admin.move(queues, source, target)
    queue, failures = queues.named(source), queues.failures_of(source)
    if not queue.transport.scans and not force and (running := queue.count().running):
        raise Failure(
            f"workers hold {messages(running)} of {source!r}, and one that they take during the move would "
            "run twice. Stop them first, or pass --force"
        )

    def total() -> int | None:
        return None if failures.shared else (queue.waiting() or 0) + (failures.waiting() or 0)

    carry_out(steps, "Moved", total)
    if remaining := _remaining(queue):
        raise Failure(f"{remaining}. Run it again once they are ready.")


def _remaining(queue: "Queue") -> str | None:
    counts, name = queue.count(), queue.channel.name
    if queue.transport.scans and counts.delayed is None:
        note(f"Delayed messages cannot be listed here. Any that {name!r} has will appear in it when due.")
    if queue.transport.scans and counts.ready:  # SQS's counts lag behind a removal
        with closing(queue.pages()) as pages:
            counts.ready = counts.ready if any(pages) else 0
    states = {"ready": counts.ready, "delayed": counts.delayed, "running": counts.running}
    found = [messages(count, state) for state, count in states.items() if count]
    return f"{name!r} still has {', '.join(found)}" if found else None
