"""`failed`: the messages that ran out of attempts."""

import base64
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from ..text import clip, printable
from .common import Failure, dry_run_option, json_option, yes_option
from .filters import selects_failures
from .terminal import carry_out, cell, confirm, json_line, messages, note, progress, table

if TYPE_CHECKING:
    from ..admin import Causes, Failed, Queues, Selection
    from ..admin.transfer import Steps

_NONE = "No failed messages found."
_LIMIT = 50
_TABLE_ROWS = 1000


@click.group()
def failed() -> None:
    """List, inspect, retry, remove and export failed messages.

    Each command takes ids, --all, or filters. A message must pass every filter that is given.

    \b
    Examples:
      messenger failed list --group
      messenger failed retry --type SendEmail --error timeout --since 2h
    """


@failed.command("list")
@selects_failures(required=False)
@click.option("--group", is_flag=True, help="One row for each kind of error, with a count.")
@click.option(
    "--limit", type=click.IntRange(min=0), metavar="N", help="Most rows; 0 is all.  [default: 50; JSON: all]"
)
@json_option
def list_(queues: "Queues", selection: "Selection", group: bool, limit: int | None, as_json: bool) -> None:
    """List failed messages, oldest first."""
    from ..admin import causes_of, find

    if limit is None:
        limit = 0 if as_json else _LIMIT
    with closing(find(queues, selection)) as found:
        entries = _group_rows(causes_of(queues, selection)) if group else (each.summary() for each in found)
        rows = islice(entries, limit or None)
        if as_json:
            _print_array(rows)
        elif not _print_table(rows):
            click.echo(_NONE)
        if next(entries, None) is not None:
            hint = "" if group else ", and --group counts them by error"
            note(f"There are more than these {limit:,}. --limit 0 lists them all{hint}.")


@failed.command()
@selects_failures(required=True)
@click.option("--payload", is_flag=True, help="Show the message itself, which may hold personal data.")
def show(queues: "Queues", selection: "Selection", payload: bool) -> None:
    """Show failed messages in full, with their tracebacks."""
    for number, entry in enumerate(_find_all(queues, selection)):
        parked = entry.parked
        summary = entry.summary()
        fields = _for_people(summary) | {"error": summary["error"]}
        if parked.redelivery.handled:
            fields["handled by"] = ", ".join(parked.redelivery.handled)
        lines = [f"{key.replace('_', ' ') + ':':<12}{cell(value)}" for key, value in fields.items()]
        if traceback := entry.traceback.rstrip():
            lines += ["", printable(traceback, keep="\n")]
        if payload:
            lines += ["", printable(parked.payload.decode(errors="backslashreplace"), keep="\n")]
        click.echo("\n" * bool(number) + "\n".join(lines))


@failed.command()
@selects_failures(required=True)
@click.option("--to", metavar="NAME", help="Send them to this transport instead.")
@yes_option
@dry_run_option
def retry(queues: "Queues", selection: "Selection", to: str | None, yes: bool, dry_run: bool) -> None:
    """Send failed messages back to their transports, with fresh attempts.

    Handlers that already succeeded do not run again. A message is removed from the failure queue only once
    its copy is confirmed, so the command is safe to interrupt. One that fails again waits for the next run.
    """
    from .. import admin

    if to is not None:
        queues.named(to)
    advice = "" if to else " --to NAME sends them to another transport."
    _change(queues, selection, partial(admin.retry, to=to), ("Retry", "Retried"), yes, dry_run, advice)


@failed.command()
@selects_failures(required=True)
@yes_option
@dry_run_option
def remove(queues: "Queues", selection: "Selection", yes: bool, dry_run: bool) -> None:
    """Delete failed messages for good."""
    from .. import admin

    _change(queues, selection, admin.remove, ("Remove", "Removed"), yes, dry_run)


@failed.command()
@selects_failures(required=False)
def export(queues: "Queues", selection: "Selection") -> None:
    """Print failed messages as JSON Lines, payloads included.

    A line has the fields of `list --json`, `traceback`, and the message as `payload`, or as
    `payload_base64` if it is unreadable. The failure queue is left as it is.
    """
    with progress("Exported", partial(_total, queues, selection), shown=not sys.stdout.isatty()) as advance:
        for entry in _find_all(queues, selection):
            sys.stdout.write(_exported(entry))
            advance(1)
    sys.stdout.flush()


def _find_all(queues: "Queues", selection: "Selection") -> Iterator["Failed"]:
    from ..admin import find

    seen: set[str] = set()
    # Tied to the command, so that a scan puts its messages back before the connections close.
    yield from click.get_current_context().with_resource(closing(find(queues, selection, seen)))
    _check_found(selection, seen)


def _check_found(selection: "Selection", seen: set[str]) -> None:
    if missing := sorted(set(selection.ids) - seen):
        raise Failure(printable(f"no failed message matches the id {clip(', '.join(missing), 500)}"))


def _change(
    queues: "Queues",
    selection: "Selection",
    operation: Callable[["Queues", "Selection", set[str]], "Steps"],
    verbs: tuple[str, str],
    yes: bool,
    dry_run: bool,
    advice: str = "",
) -> None:
    from ..admin import causes_of

    total = partial(_total, queues, selection)
    if dry_run or not (yes or selection.ids):
        previewed: set[str] = set()
        causes = causes_of(queues, selection, previewed)
        _check_found(selection, previewed)
        if rows := [_for_people(row) for row in islice(_group_rows(causes), _LIMIT)]:
            click.echo(table(rows), err=not dry_run)
        if dry_run or not causes.count:
            click.echo(f"Would {verbs[0].lower()} {messages(causes.count)}." if dry_run else _NONE)
            return
        confirm(f"{verbs[0]} {messages(causes.count)}?")
        # The answer does not cover what has failed since the question.
        selection, total = replace(selection, seen_until=causes.last), partial(int, causes.count)
    seen: set[str] = set()
    carry_out(operation(queues, selection, seen), verbs[1], total, advice)
    _check_found(selection, seen)


def _total(queues: "Queues", selection: "Selection") -> int | None:
    """How many there are, where counting tells without reading them."""
    if selection.ids or selection.types or selection.error or selection.since or selection.until:
        return len(selection.ids) or None
    return sum(queue.waiting() or 0 for queue in queues.failure_queues(selection.transports)) or None


def _group_rows(causes: "Causes") -> Iterator[dict[str, Any]]:
    """Largest first."""
    if causes.ungrouped.count:
        note(f"The groups leave out {messages(causes.ungrouped.count)}, of too many kinds to group.")
    for ((transport, type_, error), text), group in sorted(
        causes.groups.items(), key=lambda it: -it[1].count
    ):
        example = group.samples[-1].summary()
        yield {
            "count": group.count,
            "transport": transport,
            "type": type_,
            "error": f"{error} (with any text)" if error and text is None else example["error"],
            "first_failed_at": group.first and group.first.isoformat(),
            "last_failed_at": group.last and group.last.isoformat(),
            "example_id": example["id"],
        }


def _for_people(summary: dict[str, Any]) -> dict[str, Any]:
    """Local times, and the error last and short."""
    row = {key: value for key, value in summary.items() if key != "error"}
    for key, value in row.items():
        if key.endswith("failed_at") and value:
            row[key] = f"{datetime.fromisoformat(value).astimezone():%Y-%m-%d %H:%M:%S}"
    return row | {"error": summary["error"] and clip(summary["error"], 120)}


def _print_table(rows: Iterator[dict[str, Any]]) -> int:
    count = 0
    while page := [_for_people(row) for row in islice(rows, _TABLE_ROWS)]:
        click.echo(table(page, header=not count))
        count += len(page)
    return count


def _print_array(rows: Iterator[dict[str, Any]]) -> None:
    first = list(islice(rows, 1))  # a broker that is down leaves no stray bracket
    sys.stdout.writelines(["[", *map(json.dumps, first)])
    sys.stdout.writelines(f",\n{json.dumps(row)}" for row in rows)
    click.echo("]")


def _exported(entry: "Failed") -> str:
    parked = entry.parked
    record = entry.summary() | {"traceback": entry.traceback}
    if parked.readable:
        with suppress(UnicodeDecodeError):
            return f'{json.dumps(record)[:-1]}, "payload": {json_line(parked.payload.decode())}}}\n'
    return json.dumps(record | {"payload_base64": base64.b64encode(parked.payload).decode()}) + "\n"
