"""What a Redis DSN says: where the servers are, and how to log in to them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

from messenger.dsn import Dsn
from messenger.errors import ConfigError, suggest

Endpoint: TypeAlias = tuple[str, int]
"""A host and a port, or the path of a Unix socket and 0."""

_SCHEMES = (
    "redis",
    "rediss",
    "redis+unix",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+cluster",
    "rediss+cluster",
)
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")


@dataclass(frozen=True)
class Login:
    mode: str
    """What the server should turn out to be: standalone, sentinel or cluster."""
    username: str | None
    password: str | None = field(repr=False)
    db: int
    tls: dict[str, Any] | None = field(repr=False)


class Address:
    def __init__(self, dsn: Dsn, folder: Path) -> None:
        if dsn.scheme not in _SCHEMES:
            raise ConfigError(f"no transport handles {dsn.scheme}://.{suggest(dsn.scheme, _SCHEMES)}")
        self.dsn = dsn
        protocol, _, self.kind = dsn.scheme.partition("+")
        # `list` means nothing to a store, but one DSN may serve both a transport and the store.
        dsn.check_options(
            ("db", "replicas", *_TLS_OPTIONS, "list", *_SENTINEL_OPTIONS * (self.kind == "sentinel"))
        )
        hosts, db = urlsplit(dsn.url).netloc.rpartition("@")[2], dsn.path.strip("/")
        self.service = ""
        if self.kind == "unix":
            if not hosts + db:
                raise ConfigError(f"{dsn} names no socket. Write redis+unix:///path/to/redis.sock")
            self.endpoints, db = [(str(folder / (unquote(hosts) + dsn.path)), 0)], ""
        else:
            self.endpoints = [self._endpoint(host) for host in hosts.split(",")]
        if len(self.endpoints) > 1 and not self.kind:
            raise ConfigError(
                f"{dsn} names several hosts, which needs {protocol}+sentinel:// or {protocol}+cluster://"
            )
        if self.kind == "sentinel":
            self.service, _, db = db.partition("/")
            if not self.service:
                raise ConfigError(f"{dsn} names no primary. Write {dsn.scheme}://HOST:26379/NAME")

        options, tls = dsn.options, self._tls(protocol, folder)
        mode = "cluster" if self.kind == "cluster" else "standalone"
        self.login = Login(
            mode, dsn.username, dsn.password, self._number("db", options.get("db", db or "0")), tls
        )
        if self.kind == "cluster" and self.login.db:
            raise ConfigError(f"{dsn} names a database, but a Redis Cluster has only database 0")
        self.sentinel_login = Login(
            "sentinel", options.get("sentinel_username"), options.get("sentinel_password"), 0, tls
        )
        self.replicas = self._number("replicas", options["replicas"]) if "replicas" in options else None

    def _endpoint(self, text: str) -> Endpoint:
        try:
            parts = urlsplit(f"//{text.strip()}")
            host = parts.hostname or ("" if self.kind else "localhost")
            if host.encode("idna"):
                return host, parts.port or (26379 if self.kind == "sentinel" else 6379)
        except ValueError:
            pass
        raise ConfigError(f"each host in {self.dsn} must be HOST or HOST:PORT")

    def _number(self, name: str, text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise ConfigError(f"{name} in {self.dsn} must be a whole number, not {text!r}")
        return int(text)

    def _choice(self, name: str, default: str, other: str) -> str:
        value = self.dsn.options.get(name, default).lower()
        if value not in (default, other):
            raise ConfigError(f"{name} in {self.dsn} must be {default} or {other}, not {value!r}")
        return value

    def _tls(self, protocol: str, folder: Path) -> dict[str, Any] | None:
        options = self.dsn.options
        if protocol == "redis":
            if given := [name for name in _TLS_OPTIONS if name in options]:
                raise ConfigError(f"{given[0]} in {self.dsn} needs TLS: start the DSN with rediss")
            return None
        if "ssl_keyfile" in options and "ssl_certfile" not in options:
            raise ConfigError(f"ssl_keyfile in {self.dsn} needs ssl_certfile too")
        return {
            **{name: str(folder / options[name]) for name in _TLS_FILES if name in options},
            "ssl_password": options.get("ssl_password", ""),  # None would make OpenSSL prompt for one
            "ssl_cert_reqs": self._choice("ssl_cert_reqs", "required", "none"),
            "ssl_check_hostname": self._choice("ssl_check_hostname", "true", "false") == "true",
        }
