import json
import uuid
from pathlib import Path

import pytest

from .support import Queue


@pytest.fixture(params=["sqlite", "redis"])
def dsn(request, dsn_of):
    return dsn_of(request.param)


@pytest.fixture
def make_bus(new_bus):
    """A bus in this process. Each transport gets a queue of its own, and `options`."""

    def make_bus(*imports, dsn="memory://", names=("jobs",), config=None, **options):
        dsns = names if isinstance(names, dict) else dict.fromkeys(names, dsn)
        transports = {name: {"dsn": dsn, "queue": uuid.uuid4().hex, **options} for name, dsn in dsns.items()}
        return new_bus({"imports": list(imports), "transports": transports, **(config or {})})

    return make_bus


@pytest.fixture
def deploy(project, new_bus, dsn_of):
    """Puts `sample_app.py` in the project, and returns its queue, `jobs`."""

    def deploy(dsn=None, *, config=None, worker_dsn=None, **options):
        jobs = {"dsn": dsn or dsn_of("sqlite"), "queue": project.queue, **options}
        transports = {"jobs": jobs | {"dsn": worker_dsn or jobs["dsn"]}}
        project.write("app.py", Path(__file__).with_name("sample_app.py").read_text())
        project.write(
            "messenger.yaml", json.dumps({"imports": ["app"], "transports": transports, **(config or {})})
        )
        return Queue(new_bus({"transports": {"jobs": jobs}}))

    return deploy
