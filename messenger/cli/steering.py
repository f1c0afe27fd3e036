"""`pause`, `resume`, `stop-workers` and `workers`. They reach the workers through the `store`."""

import time
from typing import TYPE_CHECKING

import click
import msgspec

from ..errors import ConfigError, suggest
from ..origin import Origin
from ..sizes import format_size
from ..text import printable
from .common import json_option, open_store
from .terminal import age, table

if TYPE_CHECKING:
    from ..monitoring.fleet import Fleet

_names = click.argument("names", metavar="[NAME]...", nargs=-1)


def _open(origin: Origin, names: tuple[str, ...] = ()) -> tuple["Fleet", list[str]]:
    from ..monitoring.fleet import Fleet

    config = origin.open().config
    known = config.settings.transports
    for name in names:
        if name not in known:
            raise ConfigError(f"unknown transport {name!r}.{suggest(name, known)}")
    return Fleet(open_store(config, "reaching the workers")), list(names or known)


@click.command()
@_names
@click.pass_obj
def pause(origin: Origin, /, names: tuple[str, ...]) -> None:
    """Make workers stop fetching from transports, until `resume`.

    Running messages finish, and dispatches still queue. It holds across restarts. With no NAME, all.
    """
    fleet, chosen = _open(origin, names)
    fleet.pause(chosen)
    click.echo(printable(f"Paused {', '.join(chosen)}. Workers notice within two seconds."))


@click.command()
@_names
@click.pass_obj
def resume(origin: Origin, /, names: tuple[str, ...]) -> None:
    """Undo `pause`. With no NAME, for all transports."""
    fleet, chosen = _open(origin, names)
    fleet.resume(chosen)
    click.echo(printable(f"Resumed {', '.join(chosen)}."))


@click.command("stop-workers")
@click.pass_obj
def stop_workers(origin: Origin, /) -> None:
    """End every running `consume` and `run`, as SIGTERM would.

    Use it after a deploy, so that your process manager restarts them on the new code. Workers that start
    later, and those embedded in an application, are not affected.
    """
    fleet, _ = _open(origin)
    count = len(fleet.workers())
    fleet.stop_workers()
    click.echo(f"Told the workers to stop; {count} {'is' if count == 1 else 'are'} running.")


@click.command()
@json_option
@click.pass_obj
def workers(origin: Origin, /, as_json: bool) -> None:
    """List the live workers."""
    states = _open(origin)[0].workers()
    rows = [
        {
            "host": state.host,
            "pid": str(state.pid),  # a number would get a thousands separator
            "transports": ", ".join(f"{t} (paused)" if t in state.paused else t for t in state.transports),
            "slots": f"{state.slots_in_use}/{state.slots}",
            "handled": state.handled,
            "failed": state.failed,
            "memory": format_size(state.memory),
            "up": age(max(time.time() - state.started_at, 0)),
            "state": state.summary,
        }
        for state in states
    ]
    click.echo(msgspec.json.encode(states) if as_json else table(rows) or "No worker is running.")
