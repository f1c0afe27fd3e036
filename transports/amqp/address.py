"""What a DSN says about a RabbitMQ server, and how to reach it."""

import socket
import ssl
from urllib.parse import unquote, urlsplit

from messenger.errors import ConfigError
from messenger.transport import TransportSettings

_TLS_FILES = ("cacertfile", "certfile", "keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "server_name_indication", "verify")


class Address:
    def __init__(self, settings: TransportSettings) -> None:
        self.dsn = dsn = settings.dsn
        dsn.check_options((*_TLS_OPTIONS, "consumer_timeout", "max_size"))
        if dsn.scheme not in ("amqp", "amqps") or "," in (dsn.host or ""):
            raise ConfigError(f"{dsn} must start with amqp:// or amqps:// and name one host")
        self.tls = dsn.scheme == "amqps"
        self.host = dsn.host or "localhost"
        self.port = dsn.port or (5671 if self.tls else 5672)
        self.username = dsn.username or "guest"
        self.password = dsn.password or ("" if dsn.username else "guest")

        path = urlsplit(dsn.url).path[1:]
        if "/" in path[1:]:
            raise ConfigError(f"the path of {dsn} is the vhost alone: write a / in its name as %2F")
        self.vhost = unquote(path) or "/"

        if not self.tls and (stray := [name for name in _TLS_OPTIONS if name in dsn.options]):
            raise ConfigError(f"{stray[0]} in {dsn} needs amqps://")
        if dsn.options.get("verify", "verify_peer") not in ("verify_peer", "verify_none"):
            raise ConfigError(f"verify in {dsn} must be verify_peer or verify_none")
        self._files = {
            name: settings.folder / dsn.options[name] for name in _TLS_FILES if name in dsn.options
        }
        for name, file in self._files.items():
            if not file.is_file():
                raise ConfigError(f"{name} in {dsn} is not a file: {file}")

        # AMQP has no way to ask for these two, so they default to what the server defaults to.
        self.consumer_timeout = dsn.seconds("consumer_timeout", "30m")
        if not self.consumer_timeout:
            raise ConfigError(f"consumer_timeout in {dsn} must be more than zero")
        max_size = dsn.options.get("max_size", str(16 << 20))
        if not max_size.isdecimal() or not int(max_size):
            raise ConfigError(f"max_size in {dsn} must be a number of bytes")
        self.max_size = int(max_size)

    def dial(self, timeout: float) -> socket.socket:
        context = self._tls_context() if self.tls else None
        # The TLS handshake gets the same time again.
        sock = socket.create_connection((self.host, self.port), timeout / 2 if context else timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context is None:
            return sock
        name = self.dsn.options.get("server_name_indication") or self.host
        return context.wrap_socket(sock, server_hostname=name)

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self._files.get("cacertfile"))
        if self.dsn.options.get("verify") == "verify_none":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if certfile := self._files.get("certfile"):
            # The empty password keeps OpenSSL from prompting for an encrypted key.
            context.load_cert_chain(certfile, self._files.get("keyfile"), password="")
        return context
