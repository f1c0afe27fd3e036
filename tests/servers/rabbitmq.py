import base64
import hashlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from .process import Server, free_port, missing, require, self_signed

PASSWORD = "s3cret-carrot"
# The programs on Debian's PATH are wrappers that switch to the system's account and folders.
SEARCH_PATH = os.pathsep.join(["/usr/lib/rabbitmq/bin", os.environ["PATH"]])


class Epmd(Server):
    """Erlang's name server, which a node would otherwise leave behind as a daemon."""

    def __init__(self, folder, path):
        super().__init__(folder)
        self.program = require("epmd", path)

    def command(self):
        return [self.program, "-port", self.port, "-address", "127.0.0.1"]


class RabbitServer(Server):
    """The system's RabbitMQ, or the one in a conda `prefix`.

    Its users are `admin` and `limited`, who may not configure, and its vhosts are `/` and `tenant`.
    `tls_port` serves `certificate`, which is self-signed and valid for 127.0.0.1.
    """

    def __init__(self, folder, prefix=None):
        super().__init__(folder)
        self.path = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}" if prefix else SEARCH_PATH
        self.program = require("rabbitmq-server", f"{prefix}/bin" if prefix else SEARCH_PATH)
        self.epmd = Epmd(folder, self.path)
        self.tls_port, self.dist_port = free_port(), free_port()
        self.certificate, self.key = self_signed(folder)
        self.dsn = f"amqp://admin:{PASSWORD}@127.0.0.1:{self.port}"
        self._write_accounts()
        self._write_configuration()

    def command(self):
        return [self.program]

    def popen_options(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RABBITMQ_")}
        own = {
            "PATH": self.path,
            "HOME": self.folder,
            "ERL_EPMD_PORT": self.epmd.port,
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": self.dist_port,
            "RABBITMQ_CONF_ENV_FILE": self.folder / "rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.folder / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder,
            "RABBITMQ_LOGS": "-",
            # A starting node can hold up a delayed message, and by default tries again after three minutes.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none"
            " -rabbit dead_letter_worker_publisher_confirm_timeout 2000",
        }
        return {"env": inherited | {name: str(value) for name, value in own.items()}}

    def is_ready(self):
        """The port can be bound before the node answers on it."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as probe:
                probe.sendall(b"AMQP\0\0\x09\x01")
                return bool(probe.recv(1))
        except OSError:
            return False

    def start(self):
        self.epmd.start()
        return super().start()

    def kill(self):
        super().kill()
        self.epmd.kill()

    def control(self, *words):
        """Runs rabbitmqctl against this node."""
        command = [require("rabbitmqctl", self.path), "--quiet", *words]
        return subprocess.check_output(command, text=True, timeout=60, **self.popen_options())

    def _write_accounts(self):
        salt = os.urandom(4)
        digest = base64.b64encode(salt + hashlib.sha256(salt + PASSWORD.encode()).digest()).decode()
        password = {"password_hash": digest, "hashing_algorithm": "rabbit_password_hashing_sha256"}
        may_configure, vhosts = {"admin": ".*", "limited": "^$"}, ["/", "tenant"]
        definitions = {
            "vhosts": [{"name": vhost} for vhost in vhosts],
            "users": [{"name": user, "tags": "", **password} for user in may_configure],
            "permissions": [
                {"user": user, "vhost": vhost, "configure": pattern, "write": ".*", "read": ".*"}
                for user, pattern in may_configure.items()
                for vhost in vhosts
            ],
        }
        (self.folder / "definitions.json").write_text(json.dumps(definitions))

    def _write_configuration(self):
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self.certificate,
            "ssl_options.keyfile": self.key,
            "ssl_options.verify": "verify_none",
            "load_definitions": self.folder / "definitions.json",
        }
        (self.folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        # Consumer timeouts are checked on this tick, which is a minute by default.
        (self.folder / "advanced.config").write_text("[{rabbit, [{channel_tick_interval, 250}]}].\n")
        (self.folder / "enabled_plugins").write_text("[].\n")
        (self.folder / "rabbitmq-env.conf").touch()


@pytest.fixture(scope="session")
def rabbitmq_server(tmp_path_factory):
    with RabbitServer(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq4_server(tmp_path_factory):
    prefix = os.environ.get("RABBITMQ4_PREFIX") or missing("RabbitMQ 4 (set RABBITMQ4_PREFIX)")
    with RabbitServer(tmp_path_factory.mktemp("rabbitmq4"), Path(prefix).resolve()) as server:
        yield server
