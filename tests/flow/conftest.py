import json
import uuid
from pathlib import Path

import pytest


@pytest.fixture
def make_bus(new_bus, dsn_of):
    """A bus in this process, with a store, and everything routed to the transport `q`."""

    def make_bus(*imports, broker="memory", queue=None, **config):
        dsn = "memory://" if broker == "memory" else dsn_of(broker)
        own = {"dsn": dsn, "queue": uuid.uuid4().hex, "retry": {"max_attempts": 3, "backoff": 0}}
        usual = {"transports": {"q": own | (queue or {})}, "routing": {"*": "q"}, "store": "memory://"}
        return new_bus({"imports": imports} | usual | config)

    return make_bus


@pytest.fixture
def deploy(project, new_bus, dsn_of):
    """Puts `sample_app.py` in the project. Returns a bus that shares its queue `q` and its store."""

    def deploy(broker="sqlite", queue=None, **config):
        own = {"dsn": dsn_of(broker), "queue": project.queue} | (queue or {})
        config = {"transports": {"q": own}, "routing": {"*": "q"}, "store": dsn_of(broker)} | config
        project.write("app.py", Path(__file__).with_name("sample_app.py").read_text())
        project.write("messenger.yaml", json.dumps({"imports": ["app"]} | config))
        return new_bus({key: value for key, value in config.items() if key != "schedules"})

    return deploy
