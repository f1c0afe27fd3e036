"""`Messenger`: the default bus of a configuration, and that configuration's life cycle."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .bridge import drive, in_thread
from .bus import Bus
from .errors import ConfigError
from .forks import reset_after_fork

if TYPE_CHECKING:
    from .application import Application
    from .config.source import Config
    from .worker.embedded import EmbeddedWorker


class Messenger(Bus):
    """Building one reads no file, imports nothing and opens no connection, so it can sit at module level."""

    def __init__(
        self, config: Mapping[str, Any] | None = None, *, folder: str | os.PathLike[str] = "."
    ) -> None:
        """`config` has the keys of the YAML file. Relative paths in it start at `folder`."""
        super().__init__("default", self.load)
        if isinstance(config, str | os.PathLike):
            raise TypeError("Messenger() takes a mapping; for a file, use Messenger.from_yaml(path)")
        self._data = config or {}
        self._folder = Path(folder).absolute()
        self._file: Path | None = None
        self._config: Config | None = None
        self._app: Application | None = None
        self.reset()
        reset_after_fork(self)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str] = "messenger.yaml") -> Self:
        messenger = cls()
        messenger._file = Path(path)
        return messenger

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._loading = False

    @property
    def config(self) -> "Config":
        """The checked configuration. Reading it imports none of the application's code."""
        if self._config is None:
            from .config.source import Config

            self._config = self.read_config(Config)
        return self._config

    def read_config(self, kind: "type[Config]") -> "Config":
        """Read it afresh. Tests pass a `kind` that replaces the brokers."""
        if self._file:
            return kind.from_file(self._folder / self._file, str(self._file))
        return kind(self._data, self._folder)

    def load(self) -> "Application":
        if self._app is None:
            from .application import Application

            with self._lock:
                if self._loading:
                    raise ConfigError("a module in `imports` uses the bus while it is being imported")
                self._loading = True
                try:
                    self._app = self._app or Application(self.config, self)
                finally:
                    self._loading = False
        return self._app

    async def check(self) -> None:
        """Load everything and reach every broker now, instead of at first use."""
        app = self.load()
        app.check()
        for channel in app.channels.values():
            with channel.explained():
                await in_thread(channel.transport.connect)
            if channel.outbox:
                await in_thread(channel.outbox.connect)
        if app.flow.store:
            await app.flow.store.connect()

    async def close(self) -> None:
        """Close the connections and the caller's container. Using the bus again reopens them."""
        if app := self._app:
            try:
                await app.scope().close()
            finally:
                for channel in app.channels.values():
                    await in_thread(channel.close)
                if app.caller:
                    await app.caller.close()
                if app.flow.store:
                    await in_thread(app.flow.store.close)

    def check_sync(self) -> None:
        drive(self.check())

    def close_sync(self) -> None:
        drive(self.close())

    def worker(self, *transports: str, **options: Any) -> "EmbeddedWorker":
        """A worker inside this process, to enter with `async with` or `with`.

        The options are those of a `workers` group, except `processes`.
        """
        from .worker.embedded import EmbeddedWorker

        return EmbeddedWorker(self, {"transports": transports, **options})

    async def __aenter__(self) -> Self:
        try:
            await self.check()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return drive(self.__aenter__())

    def __exit__(self, *exc_info: object) -> None:
        self.close_sync()
