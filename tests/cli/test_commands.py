"""`init`, `debug`, and how every command meets a fault."""

import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.cli.conftest import parked
from tests.servers.redis import RedisServer

COMMANDS = [
    ["dispatch", "SendEmail", '{"to": "ada"}'],
    ["stats"],
    ["setup"],
    ["debug", "--connect"],
    ["purge", "emails", "--yes"],
    ["move", "emails", "other"],
    ["failed", "list", "--json"],
    ["failed", "retry", "--all", "--yes"],
    ["failed", "export"],
]


@pytest.fixture
def started(cli):
    os.remove("messenger.yaml")
    return cli("init")


def test_a_global_option_after_the_command_is_told_its_place(cli):
    assert "messenger --config ... stats" in cli("stats", "--config", "other.yaml", status=2).stderr


def test_the_commands_that_init_prints_work(cli, started):
    send, consume = started.stdout.splitlines()[-2:]
    done = cli.project.execute("bash", "-c", f"{send} && {consume} --until-empty")
    assert "Sending 'Hello' to ada@example.com" in done.stdout


def test_init_never_overwrites(cli):
    before = (cli.project.folder / "messenger.yaml").read_text()
    assert "nothing was written" in cli("init", status=1).stderr
    assert (cli.project.folder / "messenger.yaml").read_text() == before and not os.path.exists("app.py")


def test_help_imports_nothing_heavy(project):
    log = project.execute(sys.executable, "-X", "importtime", "-m", "messenger", "--help").stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in loaded and loaded.isdisjoint({"pydantic", "rich", "redis", "kombu", "messenger.admin"})


def test_debug_shows_what_is_in_effect_and_no_secret(cli):
    app = """
        from dataclasses import dataclass
        from messenger import Retry, events, handler, listener, message

        @message(transport="emails", retry=Retry(max_attempts=2, backoff=5))
        @dataclass
        class Email: ...

        @handler(priority=3)
        def send(email: Email): ...

        @listener(events.MessageFailed)
        def alert(event): ...

        async def sign(envelope, call_next, key): ...
    """
    cli.project.write("app.py", app)
    config = {
        "imports": ["app"],
        "transports": {"emails": "memory://", "far": {"dsn": "redis://:hunter2@db.invalid", "timeout": "1m"}},
        "routing": {"app.Email": "far"},
        "middleware": [{"use": "app:sign", "with": {"key": "hunter2"}}],
    }
    cli.configure(**config, workers={"main": {"transports": ["far:3"]}})
    found = cli.json("debug")
    (email,) = found["messages"]
    assert (email["transport"], email["timeout"], email["retry"]) == ("far", "1m", "2 attempts, waits 5s")
    assert found["handlers"][0]["options"] == "priority=3"
    assert found["listeners"] == [{"event": "MessageFailed", "listener": "app.alert"}]
    shown = cli("debug").stdout
    assert "app.sign" in shown and "hunter2" not in shown + str(found)
    cli.configure(**config, workers={"main": {"transports": ["farr:3"]}})
    assert "Did you mean 'far'?" in cli("debug", "handlers", status=2).stderr


def expect_one_error(cli, status, said):
    for words in COMMANDS:
        (line,) = cli(*words, status=status).stderr.splitlines()
        assert line.startswith("Error: ") and said in line and "hunter2" not in line, words


def use(cli, dsn, send_timeout=10):
    emails = {"dsn": dsn, "send_timeout": send_timeout}
    cli.configure(imports=["app"], transports={"emails": emails, "other": "sqlite:///q.db"})


def test_a_broken_configuration(cli):
    cli.configure(transprots={})
    expect_one_error(cli, 2, "Did you mean 'transports'?")


@pytest.mark.parametrize("command", ["pause", "resume", "workers", "stop-workers", "status 1", "cancel 1"])
def test_a_store_that_no_worker_shares_is_refused(cli, command):
    cli.configure(transports={"emails": "sqlite:///q.db"}, store="memory://")
    assert "other processes can reach" in cli(*command.split(), status=2).stderr


def test_an_unreachable_broker(cli, started):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use(cli, f"redis://127.0.0.1:{deaf.getsockname()[1]}", send_timeout=0.2)
        expect_one_error(cli, 1, "transport 'emails'")


def test_a_wrong_password(cli, started, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), password="right") as server:
        use(cli, f"redis://:hunter2@127.0.0.1:{server.port}")
        expect_one_error(cli, 1, "password")


def test_a_closed_pipe(cli):
    cli.park("emails", *[parked(str(number)) for number in range(2000)])
    done = cli.project.execute("bash", "-c", "messenger failed export | head -1")
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "")


def test_ctrl_c_ends_watching(cli):
    watching = cli.project.start("stats", "--watch", "--json", "--interval", "50ms").expect('"emails"', 2)
    watching.signal(signal.SIGINT)
    assert watching.wait() == 0 and "Traceback" not in watching.output


def test_a_terminal_gets_a_progress_bar(cli):
    cli.park("emails", parked("a"), parked("b"))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "messenger", "failed", "retry", "--all", "--yes"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert b"2/2" in shown and b"Retried 2 messages." in shown
