"""One instance of the user's dependency-injector container. The library's private API is used only here."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet

from dependency_injector import containers, providers, wiring

from ..bridge import on_loop
from ..errors import ConfigError, MessengerError, suggest
from ..references import failed, name_of
from .parameters import EMPTY, Parameter
from .providers import (
    Provider,
    in_dependency_order,
    is_per_call,
    is_shared,
    named_providers,
    needs_loop,
    provided_type,
)

_USE_A_FACTORY = "Use a Factory of a @contextmanager function, which is entered for each handler call"
_MARKER: Any = wiring._Marker
_in_use: WeakSet[containers.Container] = WeakSet()
_entered: ContextVar[dict[Provider, Any]] = ContextVar("messenger.entered")


class _PerCall(providers.Callable[Any]):
    """Stands in for a context manager's Factory, and gives its value for the running handler call."""

    def __init__(self, factory: providers.Factory[Any]) -> None:
        super().__init__(self._value)
        self.factory = providers.Factory(factory.provides, *factory.args, **factory.kwargs)

    @property
    def related(self) -> Any:
        return iter([self.factory])

    def _value(self) -> Any:
        entered = _entered.get({})
        return entered[self] if self in entered else self.factory()


class Service:
    """A provider, with what must be opened before it is called."""

    def __init__(self, provider: Provider) -> None:
        graph = in_dependency_order([provider])
        if any(type(part).__name__ == "ContextLocalResource" for part in graph):
            raise ConfigError(f"nothing would close a ContextLocalResource. {_USE_A_FACTORY}")
        self.shared = [part for part in graph if is_shared(part)]
        self.per_call = [part for part in graph if isinstance(part, _PerCall)]
        self.provider = provider
        self._needs_loop = any(map(needs_loop, graph))

    async def get(self, make: Callable[[], Any]) -> Any:
        """On the calling thread wherever it can be, as some services belong to the thread that made them."""
        return await on_loop(_settled, make) if self._needs_loop else make()


async def _settled(make: Any) -> Any:
    value = make()
    # Not `inspect.iscoroutine`, which misses the library's compiled coroutines.
    return await value if asyncio.isfuture(value) or isinstance(value, Coroutine) else value


class Container:
    def __init__(self, make: Any) -> None:
        self._name = name_of(make)
        try:
            self._container = make()
        except Exception as error:
            raise failed(f"building {self._name}", error) from error
        if not isinstance(self._container, containers.Container):
            raise ConfigError(f"{self._name} is not a dependency-injector container, nor returns one")
        if self._container in _in_use:
            raise ConfigError(f"{self._name} must return a new instance each time: threads cannot share one")
        _in_use.add(self._container)
        self._markers = wiring.ProvidersMap(self._container)
        self._types = {name: (provided_type(p), p) for name, p in named_providers(self._container)}
        self._lock = threading.RLock()
        self._opened: set[Provider] = set()
        everything: list[Provider] = list(self._container.traverse())
        for provider in everything:
            if is_per_call(provider) and not provider.overridden:
                provider.override(_PerCall(provider))
        for provider in everything:
            # Whoever asks for `factory.provider` means to enter the context manager themselves.
            if isinstance(provider, providers.Delegate):
                stand_in = provider.provides.last_overriding  # type: ignore[union-attr]
                if isinstance(stand_in, _PerCall):
                    provider.set_provides(stand_in.factory)
        graph = in_dependency_order(provider for _, provider in self._types.values())
        self.resources: list[Any] = [
            p for p in graph if isinstance(p, providers.Resource) and not p.overridden
        ]

    def find(self, parameter: Parameter) -> Service | None:
        provider = self._by_marker(parameter) or self._by_type(parameter)
        if provider is None:
            return None
        service = Service(provider)
        if any(Service(shared).per_call for shared in service.shared):
            raise ConfigError("a Singleton or Resource cannot depend on a context manager's Factory")
        return service

    def advice(self, parameter: Parameter) -> str:
        known = [kind.__name__ for kind, _ in self._types.values() if isinstance(kind, type)]
        wanted = getattr(parameter.types[0], "__name__", "")
        return f"{self._name} provides none.{suggest(wanted, known)}"

    def _by_marker(self, parameter: Parameter) -> Provider | None:
        for marker in parameter.extras:
            if isinstance(marker, wiring.Closing):  # type: ignore[arg-type]
                raise ConfigError(f"Closing would shut a resource that others are using. {_USE_A_FACTORY}")
            if isinstance(marker, _MARKER):
                provider = self._markers.resolve_provider(marker.provider, marker.modifier)
                if provider is None:
                    raise ConfigError(f"its marker names nothing in {self._name}")
                wants_provider = isinstance(marker, wiring.Provider)  # type: ignore[arg-type]
                return providers.Object(provider) if wants_provider else provider
        return None

    def _by_type(self, parameter: Parameter) -> Provider | None:
        if parameter.annotation in (EMPTY, Any) or len(parameter.types) != 1:
            return None
        (wanted,) = parameter.types
        if getattr(wanted, "__module__", "") == "builtins" and parameter.default is not EMPTY:
            return None  # `retries: int = 3` is not asking for whichever int the container has
        found = [name for name, (kind, _) in self._types.items() if kind == wanted] or [
            name for name, (kind, _) in self._types.items() if is_a(kind, wanted)
        ]
        if len(found) > 1:
            raise ConfigError(
                f"{' and '.join(found)} both fit. Choose with Annotated[..., Provide[Container.{found[0]}]]"
            )
        return self._types[found[0]][1] if found else None

    async def open(self, shared: list[Provider] | None = None) -> None:
        """Build shared services (by default, every Resource) once, so that threads never race to."""
        for provider in self.resources if shared is None else shared:
            if provider not in self._opened:
                await Service(provider).get(partial(self._locked, provider))
                self._opened.add(provider)

    def _locked(self, provider: Provider) -> Any:
        with self._lock:
            value = provider()
        # Others may be waiting for the same future, so this caller's cancellation must not reach it.
        return asyncio.shield(value) if asyncio.isfuture(value) else value

    async def provide(self, services: dict[str, Service], exits: AsyncExitStack | None) -> dict[str, Any]:
        """Values for one handler call. A context manager that several services need is entered once."""
        entered: dict[Provider, Any] = {}
        token = _entered.set(entered)
        try:
            values = {}
            for name, service in services.items():
                if not self._opened.issuperset(service.shared):
                    await self.open(service.shared)
                for stand_in in service.per_call:
                    if stand_in not in entered:
                        assert exits
                        entered[stand_in] = await _enter(await service.get(stand_in.factory), exits)
                values[name] = await service.get(service.provider)
            return values
        finally:
            _entered.reset(token)

    async def close(self) -> None:
        """In reverse order of dependency, which the library's own shutdown does not always keep."""
        async with AsyncExitStack() as exits:
            for resource in self.resources:
                if resource.initialized:
                    exits.push_async_callback(Service(resource).get, resource.shutdown)


async def _enter(manager: Any, exits: AsyncExitStack) -> Any:
    """The manager sees the handler's exception but cannot swallow it, as that would ack a failure."""
    if hasattr(manager, "__aenter__"):
        value, leave = await on_loop(manager.__aenter__), partial(on_loop, manager.__aexit__)
    elif hasattr(manager, "__enter__"):
        value, leave = manager.__enter__(), partial(_call, manager.__exit__)
    else:
        raise MessengerError(f"{name_of(manager)} is not a context manager")

    async def exit_(*exc_info: Any) -> None:
        await leave(*exc_info)

    exits.push_async_exit(exit_)
    return value


async def _call(function: Any, *args: Any) -> Any:
    return function(*args)


def is_a(kind: Any, wanted: Any) -> bool:
    if not isinstance(kind, type) or wanted is object:
        return False
    try:
        return wanted in kind.__mro__ or issubclass(kind, wanted)
    except TypeError:
        return False
