"""`dispatch`: one message from the command line, or many from a file."""

from typing import Any, BinaryIO

import click

from ..errors import InvalidMessage, MessengerError, RoutingError, UnknownMessage
from ..origin import Origin
from ..text import printable
from .common import DURATION, Failure
from .terminal import messages, note


@click.command()
@click.argument("name", metavar="TYPE")
@click.argument("body", metavar="[JSON]", required=False)
@click.option(
    "--from", "file", type=click.File("rb"), metavar="FILE", help="JSON Lines, one body a line; - is stdin."
)
@click.option("--transport", metavar="NAME", multiple=True, help="Send it here, whatever its route.")
@click.option("--delay", type=DURATION, help="Wait this long before it runs, such as 30s or 2h.")
@click.option("--id", "message_id", metavar="ID", help="Its id, in place of a generated one.")
@click.option("--group", metavar="NAME", help="On a FIFO queue, the messages of one group run in order.")
@click.option("--bus", metavar="NAME", default="default", help="A bus declared under `buses`.")
@click.pass_obj
def dispatch(
    origin: Origin, /, name: str, body: str | None, file: BinaryIO | None, bus: str, **options: Any
) -> None:
    """Send a message and print its id.

    TYPE is a message's name or a route key, and JSON is its body ({} if left out). A message with no route
    is handled here and now. With --from, every line is checked before the first is sent.

    \b
    Examples:
      messenger dispatch SendEmail '{"to": "ada@example.com"}' --delay 5m
      messenger dispatch SendEmail --from emails.jsonl
    """
    if file and body is not None:
        raise click.UsageError("Give JSON or --from, but not both.")
    if file and options["message_id"] is not None:
        raise click.UsageError("Messages cannot share an id, so --id does not go with --from.")
    from ..stamps import DuplicateStamp
    from .bulk import send_lines
    from .drafts import Drafter, blame

    messenger = origin.open()
    click.get_current_context().call_on_close(messenger.close_sync)
    try:
        drafter = Drafter(messenger.load(), name, bus, options)
        envelope = None if file else drafter.draft(drafter.check("{}" if body is None else body))
    except (InvalidMessage, RoutingError, UnknownMessage, ValueError) as error:
        raise Failure(printable(str(error)), 2) from None
    if file:
        count, duplicates = send_lines(drafter, file)
        dropped = f", and dropped {messages(duplicates, 'duplicate')}" if duplicates else ""
        click.echo(f"{'Sent' if drafter.route else 'Handled'} {messages(count)}{dropped}.")
        return
    try:
        envelope = drafter.bus.dispatch_sync(envelope)
    except MessengerError:
        raise
    except Exception as error:
        raise Failure(blame(error)) from None
    if envelope.last(DuplicateStamp):
        note(f"Dropped as a duplicate: another {name} with its unique key is queued or running.")
        return
    click.echo(printable(envelope.message_id))
    if not drafter.route:
        note(f"{name} has no route, so it was handled here.")
