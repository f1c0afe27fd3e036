"""`emit` and `subscribe`: events on the socket."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from ..origin import Origin
from ..remote.names import check_event, check_pattern
from .common import Parsed
from .terminal import json_line, note

if TYPE_CHECKING:
    from ..remote.frames import Event


def _json(text: str) -> bytes:
    from pydantic_core import from_json

    try:
        from_json(written := text.encode(), allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"not JSON: {error}") from None
    return written


@click.command()
@click.argument("event", type=Parsed("name", check_event))
@click.argument("data", metavar="[JSON]", type=Parsed("json", _json), default="null")
@click.pass_obj
def emit(origin: Origin, event: str, data: bytes) -> None:
    """Send an event to whoever subscribes to it now.

    \b
    Example:
      messenger emit order.completed '{"order_id": 7}'
    """
    from ..bridge import drive
    from ..remote.client import Client
    from ..remote.endpoint import Endpoint

    client = Client(Endpoint.of(origin.open().config))
    try:
        drive(client.emit(event, data))
    finally:
        drive(client.close())


@click.command()
@click.argument("patterns", metavar="[PATTERN]...", nargs=-1, type=Parsed("pattern", check_pattern))
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Stop after N events.")
@click.pass_obj
def subscribe(origin: Origin, patterns: tuple[str, ...], limit: int | None) -> None:
    """Print events as they come, each as a line of JSON.

    A PATTERN is an event's name, a prefix such as 'payment.*', or '*', which is the default.
    """
    import asyncio

    from ..remote.endpoint import Endpoint
    from ..remote.subscription import follow

    endpoint, patterns = Endpoint.of(origin.open().config), patterns or ("*",)
    with suppress(KeyboardInterrupt):
        asyncio.run(
            follow(endpoint, patterns, lambda: note(f"Subscribed to {', '.join(patterns)}"), _print, limit)
        )


def _print(event: "Event") -> None:
    from msgspec.json import encode, format

    click.echo(json_line(format(encode(event), indent=0).decode()))
