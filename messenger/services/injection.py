"""Calling a handler or listener with its parameters filled."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from ..acknowledger import Acknowledger
from ..bus import Bus
from ..envelope import Envelope
from ..errors import ConfigError
from .parameters import EMPTY, Parameter

if TYPE_CHECKING:
    from .container import Container, Service


class Injection:
    """Where each of a set of parameters gets its value, worked out once."""

    def __init__(self, owner: str, parameters: Iterable[Parameter], container: "Container | None") -> None:
        self._container = container
        self._built_in: dict[str, type] = {}
        self._services: dict[str, Service] = {}
        for parameter in parameters:
            try:
                self._plan(parameter)
            except ConfigError as error:
                raise ConfigError(f"{owner}: cannot fill parameter {parameter.name!r}: {error}") from None
        self.wants_ack = Acknowledger in self._built_in.values()
        self.enters_contexts = any(service.per_call for service in self._services.values())
        self.is_per_call = self.enters_contexts or any(kind is not Bus for kind in self._built_in.values())

    def _plan(self, parameter: Parameter) -> None:
        for kind in (Envelope, Acknowledger, Bus):
            if any(isinstance(option, type) and issubclass(option, kind) for option in parameter.types):
                self._built_in[parameter.name] = kind
                return
        if self._container and (service := self._container.find(parameter)):
            self._services[parameter.name] = service
        elif parameter.default is EMPTY or type(parameter.default).__module__.endswith(".wiring"):
            if parameter.annotation is EMPTY:
                raise ConfigError("it has no annotation")
            wanted = getattr(parameter.types[0], "__name__", parameter.annotation)
            reason = self._container.advice(parameter) if self._container else "no `container` is configured."
            raise ConfigError(f"it needs a {wanted}, and {reason}")

    async def open(self) -> None:
        """At a worker's start-up, on each of its loops."""
        for service in self._services.values():
            assert self._container
            await self._container.open(service.shared)

    async def values(self, built_in: dict[type, Any], exits: AsyncExitStack | None = None) -> dict[str, Any]:
        """`exits` is needed if it `enters_contexts`."""
        values = {name: built_in[kind] for name, kind in self._built_in.items()}
        if self._container and self._services:
            values |= await self._container.provide(self._services, exits)
        return values
