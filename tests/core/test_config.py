import re
import sys
import traceback
from pathlib import Path

import pytest

from messenger import ConfigError, Messenger, RoutingError
from messenger.config import settings
from messenger.dsn import Dsn

from .support import Ping, app

Q = "transports:\n  q:\n    dsn: memory://\n"
URL = "redis://user:hunter2@127.0.0.1:1"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text):
        Path("messenger.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Messenger.from_yaml().load()

    return load


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("\ntransprots: {}", 2, "Did you mean 'transports'"),
        ("transports:\n  q:\n    dns: memory://", 3, "Did you mean 'dsn'"),
        (Q + "    retry:\n      max_atempts: 3", 5, "Did you mean 'max_attempts'"),
        (Q + "    retry: {max_attempts: 0}", 4, "1 or more"),
        (Q + "    lease: soon", 4, "such as 500ms"),
        (Q + "    retry_strategy: {max_retries: 3}", 4, "Write `retry:"),
        (Q + "    retry: {max_retries: 3}", 4, "max_attempts"),
        (Q + "    failure_transport: qq", 4, "Did you mean 'q'"),
        (Q + "  q: memory://", 4, "repeated; it is on line 2"),
        (Q + "routing:\n  *: q", 5, 'in quotes: "*"'),
        (Q + "routing:\n  '*': qq", 5, "Did you mean 'q'"),
        (Q + "routing:\n  '*':", 5, "transport"),
        (Q + "routing:\n  '*': {senders: [q]}", 5, "directly after"),
        (Q + "routing:\n  tests.core.support.Pign: q", 5, "Did you mean 'Ping'"),
        (Q + "routing:\n  App\\Message\\Ping: q", 5, "a Python name"),
        (Q + "workers:\n  w: {transports: q, thread: 2}", 5, "Did you mean 'threads'"),
        (Q + "workers:\n  w: {transports: q, threads: 0}", 5, "workers.w.threads: "),
        ("framework:\n  messenger: {}", 1, "wrapper"),
        ("transports:\n  q: '%env(DSN)%'", 2, "Write ${DSN}"),
        ("transports:\n  q: %env(resolve:DSN)%", 2, "Write ${DSN}"),
        ("transports:\n  q: ${SURELY_UNSET}", 2, "SURELY_UNSET is not set"),
        ("transports:\n  q: {dsn: ${DSN}}", 2, "in quotes"),
        ("transports:\n  q: reddis://127.0.0.1", 2, "Did you mean 'redis'"),
        ("transports:\n\tq: memory://", 2, "tabs"),
        ("imports:\n  - json\n  - no_such_module", 3, "no module 'no_such_module'"),
        ("bootstrap: no_such_framework:setup", 1, "Is it installed"),
        ("imports: [json.py]", 1, "leave .py out"),
        ("transports:\n  q: $DSN", 2, "${DSN}"),
        ("transports:\n  q: '\"memory://\"'", 2, "Remove the quotes"),
        ("schedules:\n  s:\n    cron: */5 * * * *", 3, "cron line in quotes"),
        ("limits:\n  l:\n    key: {customer}", 3, "template in quotes"),
        ("limits:\n  l: {concurrency: 2, burst: 9}", 2, "needs a `rate`"),
        ("schedules:\n  s: {every: 1d, timezone: Europe/Berlin, message: m}", 2, "use `cron`"),
        ("middleware:\n  - {use: 'json:dumps', phase: consumer}", 2, "Did you mean 'consume'"),
        ("buses:\n  query:\n    middlewares: []", 3, "Did you mean 'middleware'"),
        ("```yaml\nimports: []\n```", 1, "Markdown"),
        ("transports:\n  q:\n    dsn:\u00a0memory://\n    lease: 5s", 4, "no-break space"),
        (Q + "    timeout:", 4, "has no value"),
        ("- a list", 1, "expected keys"),
        ("a: !!python/name:os.getcwd", 1, "invalid YAML"),
        ("a: !!bool perhaps", 1, "invalid YAML"),
        ("a: &a [*a]", 1, "aliases expand"),
        ("a: " + "[" * 200, 1, "deeper"),
        pytest.param(BOMB, 1, "aliases expand", id="many-aliases"),
        pytest.param(f"a: &a {'x' * 20_000}\nb: [{'*a,' * 600}]", 1, "aliases expand", id="long-aliases"),
        pytest.param("#" * (2 << 20), None, "limit of 1 MiB", id="huge"),
        (b"a: \xff", None, "UTF-8"),
    ],
)
def test_an_error_has_the_file_the_line_and_advice(load, text, line, advice):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).startswith(f"messenger.yaml:{line}: " if line else "messenger.yaml ")
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        f"transports:\n  q: {URL}?nonsense=1",
        f"transports:\n  q: '{URL}",
        f"transports:\n  q: [{URL}]",
        f"transports:\n  q: {{{URL}}}",
        f"transports:\n  q: !!int {URL}",
        f"transports: {URL}",
        f"transports:\n  q: x{URL}",
        f"transports:\n  q: {{url: '{URL}'}}",
        f"failure_transport: {URL}\n{Q}",
        f"routing:\n  '*': {URL}",
        f"imports: {URL}",
        "transports:\n  q: redis://:hunter2/x@127.0.0.1",
        "transports:\n  q: redis://:hunter2#x@127.0.0.1",
        "transports:\n  q: redis://:12?hunter2@127.0.0.1",
    ],
)
def test_no_error_shows_a_password(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_extra_is_named_with_its_install_command(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    for module in ("messenger.middleware.tracing", "opentelemetry.trace"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(ConfigError, match=r"messenger.yaml:1: .*pip install '\.\[otel\]'"):
        load("middleware: messenger.middleware.tracing:tracing")


def test_a_missing_file_points_to_one_nearby(tmp_path):
    wanted = tmp_path / "shop" / "queues.yaml"
    with pytest.raises(ConfigError, match="messenger init"):
        Messenger.from_yaml(wanted).load()
    (tmp_path / "queues.yml").touch()
    with pytest.raises(ConfigError, match=re.escape(f"Did you mean {tmp_path / 'queues.yml'}?")):
        Messenger.from_yaml(wanted).load()


def test_no_repr_shows_a_password(load):
    loaded = load(f"transports:\n  q: {URL}")
    channel = loaded.channels["q"]
    shown = [loaded.settings, loaded.bus, vars(channel), channel]
    shown += map(
        Dsn, ["a://h?password=hunter2", "a://u:x@hunter2@h", "a://u:hunter2\tx@h", "redis://hunter2@h"]
    )
    with pytest.raises(RoutingError) as caught:
        app().dispatch_sync(Ping(), transport=URL)
    assert "hunter2" not in repr([*shown, caught.value])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_anchors_variables_and_durations(load, monkeypatch, encoding):
    monkeypatch.setenv("QUEUE", "a: #b ${NOT_AGAIN}")
    text = """
    transports:
      a: &base {dsn: "${UNSET_DSN:-memory://}", lease: 2m, timeout: none, retry: {backoff: [500ms, 1h]}}
      b:
        <<: *base
        lease: 7d
        queue: ${QUEUE}
      c: memory://
    """
    a, b, c = load(text.replace("\n", "\r\n").encode(encoding)).channels.values()
    assert (a.section.lease, b.section.lease, b.section.timeout) == (120, 7 * 86400, None)
    assert (b.settings.queue, b.retry.backoff) == ("a: #b ${NOT_AGAIN}", (0.5, 3600))
    assert (c.settings.queue, c.section.timeout, c.section.lease, c.section.send_timeout) == (
        "c",
        600,
        30,
        10,
    )


def test_the_manual_has_every_key():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    sections = [cls for cls in vars(settings).values() if isinstance(cls, type(settings.Section))]
    keys = {
        f.alias or name
        for cls in sections
        if cls.__module__ == settings.__name__
        for name, f in cls.model_fields.items()
    }
    assert keys - set(re.findall(r"`(\w+)`", page)) == set()
