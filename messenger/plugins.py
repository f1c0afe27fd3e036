"""Finding a transport by its DSN scheme. Built-in and third-party ones are found the same way."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import cast

from .errors import ConfigError, install_advice, suggest
from .store import Store
from .transport import Transport


def missing_library(error: ModuleNotFoundError, needed_for: str) -> ConfigError:
    if error.name == "messenger.transports":  # in a checkout it lies beside the package, not in it
        return ConfigError(
            f"the source folder {Path(__file__).parent} hides the installed Messenger. "
            "Run Python from another folder, or install with: pip install --editable ."
        )
    advice = install_advice(error)
    return ConfigError(f"{needed_for} needs the module {error.name!r}, which is not installed.{advice}")


def find_transport(scheme: str, wire_format: str | None = None) -> type[Transport]:
    """A scheme such as `redis+cluster` falls to the transport for `redis`."""
    return cast("type[Transport]", _find("transport", scheme, wire_format))


def find_store(scheme: str) -> type[Store]:
    return cast("type[Store]", _find("store", scheme, None))


@cache
def _find(kind: str, scheme: str, wire_format: str | None) -> object:
    found, prefix = entry_points(group=f"messenger.{kind}s"), f"{wire_format}+" if wire_format else ""
    schemes = [name.removeprefix(prefix) for name in found.names if name.startswith(prefix)]
    name = scheme if scheme in schemes else scheme.partition("+")[0]
    if name not in schemes:
        speaking = f" in the {wire_format} format" if wire_format else ""
        advice = suggest(scheme, [known for known in schemes if "+" not in known])
        raise ConfigError(f"no {kind} handles {scheme}://{speaking}.{advice}")
    try:
        return found[prefix + name].load()
    except ModuleNotFoundError as error:
        raise missing_library(error, f"{scheme}://") from None
