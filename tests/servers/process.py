import itertools
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

# Each process walks its own stretch of ports, so that parallel test runs do not race for one.
_PORTS = (12000 + (os.getpid() * 397 + step) % 20000 for step in itertools.count())


def free_port():
    """Below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def missing(what):
    """A missing server is a visible skip on a laptop, and a failure in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def require(program, path=None):
    return shutil.which(program, path=path) or missing(program)


def eventually(probe, timeout=30, what=None):
    """The first true value of `probe`, for state in another process that sends no signal."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or probe}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([require("openssl"), *request.split(), *names], check=True, capture_output=True)
    return certificate, key


class Server:
    """A server in its own process group, with its data in `folder`. It keeps its port across restarts."""

    start_timeout = 90

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.log = folder / "server.log"
        self.process = None

    def command(self):
        raise NotImplementedError

    def popen_options(self):
        return {}

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in self.command()],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.popen_options(),
            )
        try:
            eventually(lambda: self.process.poll() is not None or self.is_ready(), self.start_timeout)
            assert self.process.poll() is None, self.log.read_text(errors="replace")[-3000:]
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """As a crash would: nothing is flushed."""
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
