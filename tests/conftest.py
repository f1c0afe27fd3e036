from contextlib import ExitStack

import pytest

from messenger import Messenger

pytest_plugins = [
    "tests.project",
    *(f"tests.servers.{broker}" for broker in ("postgres", "rabbitmq", "redis", "sqs")),
]


@pytest.fixture
def new_bus():
    """Builds a Messenger in this process, and closes it when the test ends."""
    with ExitStack() as exits:

        def new_bus(config):
            bus = Messenger(config)
            exits.callback(bus.close_sync)
            return bus

        yield new_bus
