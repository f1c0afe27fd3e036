"""What the commands share."""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ..durations import to_seconds
from ..errors import ConfigError
from ..origin import Origin
from ..sizes import to_bytes

if TYPE_CHECKING:
    from ..admin import Queues
    from ..config.source import Config
    from ..flow.shared import SharedState


class Failure(click.ClickException):
    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_status  # type: ignore[misc]


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """An option's type, from a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[Any], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("duration", to_seconds)
SIZE = Parsed("size", to_bytes)

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def open_queues(carrying: bool = False) -> "Queues":
    """Open until the command ends. With a configuration file, none of the application's code is imported,
    unless the command is `carrying` messages between transports and one needs their classes to translate.
    """
    from ..admin import Queues
    from ..application import build_channels
    from ..flow.features import build_store

    context = click.get_current_context()
    origin: Origin = context.obj
    messenger = origin.open()
    config = messenger.config
    translates = carrying and any(section.format for section in config.settings.transports.values())
    channels = messenger.load().channels if translates else build_channels(config)
    gc.freeze()  # or reading a long queue has the collector walk the imported modules again and again
    return context.with_resource(Queues(channels, build_store(config)))


def open_store(config: "Config", feature: str) -> "SharedState":
    """The store that the command shares with the workers."""
    from ..flow.features import build_store, require

    store = require(build_store(config), feature)
    if store.in_process:
        raise ConfigError(
            f"{feature} needs a `store` that other processes can reach, and this one is in the memory of "
            "each. Use SQLite, Redis or PostgreSQL"
        )
    return store
