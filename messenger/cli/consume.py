"""`consume` and `run`: workers under a supervisor."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from ..logs import FORMAT_VARIABLE, set_up_supervisor_logging
from ..origin import Origin
from .common import DURATION, SIZE, Failure, Parsed


def _count_or_auto(value: object) -> int | str:
    text = str(value).lower()
    if text == "auto":
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise ValueError(f"expected a whole number from 1, or auto; got {value!r}")


_COUNT = click.IntRange(min=1)
_COUNT_OR_AUTO = Parsed("N|auto", _count_or_auto)


def _supervisor_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--verbose", "-v", is_flag=True, help="Log each message, with its time and memory."),
        click.option("--quiet", "-q", is_flag=True, help="Log only warnings and errors."),
        click.option(
            "--log-format",
            type=click.Choice(["text", "json"], case_sensitive=False),
            default="text",
            envvar=FORMAT_VARIABLE,
            help="With json, each line is an object with the message's id, type and attempt.",
        ),
        click.option(
            "--http", metavar="ADDRESS", help="Serve /healthz, /readyz and /metrics, such as on :9100."
        ),
        click.option("--reload", is_flag=True, help="Restart when a Python or YAML file changes."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("names", metavar="NAME[:WEIGHT]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every transport but sync and failure ones.")
@click.option(
    "--threads", type=_COUNT_OR_AUTO, help="Event loops in each process; auto is one a core.  [default: 1]"
)
@click.option(
    "--concurrency", type=_COUNT, metavar="N", help="Messages at once on each thread.  [default: 10]"
)
@click.option("--processes", type=_COUNT_OR_AUTO, help="Worker processes.  [default: 1]")
@click.option("--strict", is_flag=True, help="Empty each transport before taking from the next.")
@click.option("--isolate", is_flag=True, help="Run every handler in a child process, killed at its timeout.")
@click.option("--until-empty", is_flag=True, help="Stop when nothing is ready or running.")
@click.option("--limit", type=_COUNT, metavar="N", help="Stop after N messages in each process.")
@click.option("--failure-limit", type=_COUNT, metavar="N", help="Stop after N failed runs.")
@click.option("--time-limit", type=DURATION, help="Stop after this long, such as 1h.")
@click.option("--memory-limit", type=SIZE, help="Stop once a process uses this much, such as 256MB.")
@click.option("--grace", type=DURATION, help="Time for running messages after a signal.  [default: 25s]")
@_supervisor_options
@click.pass_obj
def consume(
    origin: Origin,
    /,
    names: tuple[str, ...],
    everything: bool,
    reload: bool,
    quiet: bool,
    verbose: bool,
    http: str | None,
    log_format: str,
    **given: Any,
) -> None:
    """Handle the messages of one or more transports.

    A process runs up to THREADS x CONCURRENCY messages at once, shared among the transports by weight.
    Ctrl-C or SIGTERM lets running messages finish; a second one stops at once. Neither loses a message.

    \b
    Examples:
      messenger consume emails --threads 4
      messenger consume urgent:3 emails --concurrency 100
      messenger consume --all --until-empty
    """
    if bool(names) == everything:
        raise click.UsageError("Name the transports to consume, or pass --all, but not both.")
    options = {name: value for name, value in given.items() if value is not None}
    groups = {" ".join(names) or "all": {"transports": list(names) or ["*"], **options}}
    _supervise(origin, groups, False, reload, quiet, verbose, http, log_format)


@click.command()
@click.argument("groups", metavar="[GROUP]...", nargs=-1)
@_supervisor_options
@click.pass_obj
def run(origin: Origin, /, groups: tuple[str, ...], **flags: Any) -> None:
    """Start and supervise the `workers` groups of the configuration.

    With no GROUP, all of them. A worker that crashes or reaches one of its limits is replaced.
    """
    from ..supervisor.groups import read_groups

    _supervise(origin, read_groups(origin, groups), recycle=True, **flags)


def _supervise(
    origin: Origin,
    groups: Mapping[str, Mapping[str, Any]],
    recycle: bool,
    reload: bool,
    quiet: bool,
    verbose: bool,
    http: str | None,
    log_format: str,
) -> None:
    from ..supervisor.endpoint import Endpoint
    from ..supervisor.supervisor import Supervisor

    changes = None
    if reload:
        from ..supervisor.reload import edits_under

        changes = edits_under(Path.cwd() if origin.app else Path(origin.file or ".").absolute().parent)
    level = logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO
    os.environ[FORMAT_VARIABLE] = log_format
    set_up_supervisor_logging(level)
    endpoint = Endpoint(http) if http else None
    if failed := Supervisor(origin, groups, level, recycle=recycle, changes=changes, endpoint=endpoint).run():
        raise Failure(failed.error, failed.exit_status)
