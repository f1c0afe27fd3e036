"""Giving every Messenger in the process a second, in-memory life, and leaving its real one untouched."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import pytest

from ..application import Application
from ..config.source import Config
from ..facade import Messenger
from .stand_ins import MemoryConfig

_bootstrapped: WeakSet[Messenger] = WeakSet()


def swap_messengers(patch: pytest.MonkeyPatch, on_load: Callable[[Application], None]) -> None:
    """Properties on the class hide each instance's own state, so no test has to say where its bus is."""
    configs: dict[Messenger, Config] = {}
    apps: dict[Messenger, Application] = {}

    def get_config(bus: Messenger) -> Config:
        if bus not in configs:
            configs[bus] = _memory_config(bus)
        return configs[bus]

    def set_app(bus: Messenger, app: Any) -> None:
        if app is None:  # it is being built, and may outlive the test
            vars(bus)["_app"] = None
        elif bus not in apps:
            on_load(app)
            apps[bus] = app
            _bootstrapped.add(bus)

    patch.setattr(Messenger, "config", property(get_config))
    patch.setattr(Messenger, "_app", property(lambda bus: apps.get(bus), set_app), raising=False)


def _memory_config(bus: Messenger) -> Config:
    config = bus.read_config(MemoryConfig)
    if bus in _bootstrapped or vars(bus)["_app"]:  # it is written to run once in a process
        config.settings = config.settings.model_copy(update={"bootstrap": []})
    return config
