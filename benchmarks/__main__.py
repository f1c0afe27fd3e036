"""The command line."""

import json
import re
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from . import report
from .cases import PROFILE
from .environments import ROOT
from .roster import EVERYONE
from .rows import RACE, Row
from .running import Result, run_row, set_up
from .stage import Venue

PARTS = {"race": RACE, "profile": PROFILE}
AGAINST = {"race": "Best rival", "profile": "Beside"}
_EXISTING, _FILE = click.Path(exists=True, path_type=Path), click.Path(dir_okay=False, path_type=Path)


def _select(part: str, only: str) -> list[Row]:
    try:
        pattern = re.compile(only, re.IGNORECASE)
    except re.error as error:
        raise click.UsageError(f"--only takes a regular expression: {error}") from None
    if rows := [row for row in PARTS[part] if pattern.search(row.name)]:
        return rows
    raise click.UsageError(
        f"No row matches {only!r}. There are: {', '.join(row.name for row in PARTS[part])}"
    )


def _names(entrants: str) -> set[str]:
    names = set(entrants.lower().replace(",", " ").split())
    if unknown := names - EVERYONE.keys():
        raise click.UsageError(f"No entrant is called {min(unknown)}. There are: {', '.join(EVERYONE)}")
    return names


@click.command(context_settings={"max_content_width": 110})
@click.argument("part", type=click.Choice([*PARTS, "report"]), default="race")
@click.option(
    "--only", metavar="PATTERN", default="", help="Rows whose name matches this regular expression."
)
@click.option("--entrants", metavar="A,B", default="", help=f"Some of: {', '.join(EVERYONE)}.")
@click.option("--repeat", type=click.IntRange(1), default=3, show_default=True, help="Runs of each.")
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies times and counts."
)
@click.option("--all-setups", is_flag=True, help="Race each peer's other pools and batch sizes too.")
@click.option("--free-threaded", type=_EXISTING, help="A free-threaded Python, for the 3.14t rows.")
@click.option("--rabbitmq", type=_EXISTING, envvar="RABBITMQ4_PREFIX", help="A conda prefix with RabbitMQ 4.")
@click.option("--here", is_flag=True, help="Run Messenger in this environment. Its PSS will read low.")
@click.option("--write", is_flag=True, help="Write every kept row to the page and its chart.")
@click.option(
    "--results", type=_FILE, default=ROOT / "benchmarks" / "results.json", help="Where rows are kept."
)
@click.option("--page", type=_FILE, default=ROOT / "docs" / "benchmarks.md", help="The page for --write.")
def main(
    part: str,
    only: str,
    entrants: str,
    repeat: int,
    all_setups: bool,
    write: bool,
    results: Path,
    page: Path,
    **where: Any,
) -> None:
    """Race Messenger against other queues, profile it alone, or report the rows kept so far.

    A row replaces the kept one if it ran with every entrant at full scale, or with --write.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    kept: dict[str, Result] = json.loads(results.read_text()) if results.exists() else {}
    fresh: dict[str, Result] = {}
    if part != "report":
        rows, names = _select(part, only), _names(entrants)
        keep = write or (where["scale"] >= 1 and not names)
        with ExitStack() as stack:
            venue, broker = Venue(stack, **where), None
            for row in rows:
                if not (lanes := set_up(row, names, all_setups)):
                    continue
                if broker != (broker := lanes[0].job.broker):
                    venue.stop_servers()
                started = time.monotonic()
                fresh[row.name] = run_row(venue, row, lanes, repeat)
                click.echo(f"{row.name}: {row.title} (took {time.monotonic() - started:.0f} s)")
                click.echo(report.details(fresh[row.name]) + "\n")
                if keep:
                    kept[row.name] = fresh[row.name]
                    results.write_text(json.dumps(kept, indent=1))
        click.echo(report.summary(fresh, AGAINST[part]))

    ordered = {name: {row.name: kept[row.name] for row in PARTS[name] if row.name in kept} for name in PARTS}
    if part == "report":
        click.echo("\n\n".join(report.summary(ordered[name], AGAINST[name]) for name in PARTS))
    if write:
        try:
            report.write_page(ordered["race"], ordered["profile"], page)
        except ValueError as error:
            raise click.ClickException(str(error)) from None
    sys.exit(any(lane.get("failed") for row in fresh.values() for lane in row["lanes"]))


main()
