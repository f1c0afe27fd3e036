from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import redis

from .process import Server, eventually, free_port, require, self_signed


class RedisServer(Server):
    """`port` is always plain TCP. `tls` adds `tls_port`, and `socket` adds `socket_path`."""

    def __init__(self, folder, *, persistent=False, password=None, tls=False, socket=False, options=()):
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder)
        self.password = password
        self.options = [*options]
        credentials = f":{quote(password, safe='')}@" if password else ""
        self.dsn = f"redis://{credentials}127.0.0.1:{self.port}"
        if persistent:
            self.options += ["--appendonly", "yes", "--appendfsync", "always"]
        if password:
            self.options += ["--requirepass", password, "--masterauth", password]
        if socket:
            self.socket_path = folder / "r.sock"
            self.options += ["--unixsocket", self.socket_path.name]
            self.dsn = f"redis+unix://{credentials}{self.socket_path}"
        if tls:
            self.tls_port = free_port()
            self.certificate, self.key = self_signed(folder)
            self.options += ["--tls-port", self.tls_port, "--tls-auth-clients", "optional"]
            self.options += ["--tls-cert-file", self.certificate, "--tls-key-file", self.key]
            self.options += ["--tls-ca-cert-file", self.certificate]
            self.dsn = f"rediss://{credentials}127.0.0.1:{self.tls_port}?ssl_ca_certs={self.certificate}"

    def command(self):
        return [
            require("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            *self.options,
        ]

    def client(self):
        """A plain client, for looking behind the transport's back."""
        return redis.Redis("127.0.0.1", self.port, password=self.password, protocol=2, retry=None)

    def call(self, *words):
        """The reply to one command, as the server gives it."""
        connection = redis.Connection("127.0.0.1", self.port, password=self.password, protocol=2)
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            connection.disconnect()

    def is_ready(self):
        try:
            return self.call("PING")
        except redis.ConnectionError:
            return False


class SentinelServer(RedisServer):
    def __init__(self, folder, primary, down_after):
        super().__init__(folder)
        self.password = "sentinel-secret"
        (folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {self.password}\n"
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            f"sentinel auth-pass main {primary.password}\n"
            f"sentinel down-after-milliseconds main {down_after * 1000:.0f}\n"
            "sentinel failover-timeout main 2000\n"
        )

    def command(self):
        return [require("redis-server"), self.folder / "sentinel.conf", "--sentinel"]


QUICK_SYNC = ["--repl-diskless-sync-delay", "0"]


def await_replica(primary):
    eventually(lambda: b"state=online" in primary.call("INFO", "replication"))
    with primary.client() as client:
        client.set("b", "a first write, in a low hash slot", px=1)
        eventually(lambda: client.wait(1, 100))


@contextmanager
def sentinel_group(folder, down_after=30):
    """A primary, a replica and a sentinel. The first sentinel in the DSN is down."""
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(folder / "primary", password="secret", options=QUICK_SYNC))
        follow = ["--replicaof", "127.0.0.1", primary.port]
        replica = stack.enter_context(RedisServer(folder / "replica", password="secret", options=follow))
        await_replica(primary)
        sentinel = stack.enter_context(SentinelServer(folder / "sentinel", primary, down_after))
        eventually(lambda: any(b"ok" in fields for fields in sentinel.call("SENTINEL", "REPLICAS", "main")))
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
        dsn = f"redis+sentinel://:secret@{hosts}/main/2?sentinel_password={sentinel.password}"
        yield SimpleNamespace(dsn=dsn, primary=primary, replica=replica, sentinel=sentinel)


@contextmanager
def cluster(folder, node_timeout=30, replica=False):
    """Three primaries with a third of the slots each, and optionally a replica of the first."""
    with ExitStack() as stack:
        nodes = []
        for number in range(3 + replica):
            bus_port = free_port()
            options = ["--cluster-enabled", "yes", "--cluster-port", bus_port, *QUICK_SYNC]
            options += ["--cluster-node-timeout", f"{node_timeout * 1000:.0f}"]
            node = stack.enter_context(RedisServer(folder / f"node{number}", options=options))
            node.id = node.call("CLUSTER", "MYID")
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.call("CLUSTER", "ADDSLOTSRANGE", number * 5462, min(number * 5462 + 5461, 16383))
            for other in nodes:
                other.call("CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)
            nodes.append(node)
        eventually(lambda: all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in nodes))
        if replica:
            nodes[3].call("CLUSTER", "REPLICATE", nodes[0].id)
            await_replica(nodes[0])
            eventually(lambda: all(len(min(node.call("CLUSTER", "SLOTS"))) == 4 for node in nodes))
        yield SimpleNamespace(dsn=f"redis+cluster://127.0.0.1:{nodes[0].port}", nodes=nodes)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


class OnGroup:
    """Gives a class of tests a `group` of servers to itself, and its `dsn`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def group(request, tmp_path_factory):
        with request.cls.start_group(tmp_path_factory.mktemp("redis")) as group:
            yield group

    @pytest.fixture
    def dsn(self, group):
        return group.dsn


class OnSentinel(OnGroup):
    start_group = sentinel_group


class OnCluster(OnGroup):
    start_group = cluster
