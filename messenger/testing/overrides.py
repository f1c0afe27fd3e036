"""Fakes in the place of services."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any

from ..services.injection import Injection
from ..services.parameters import Parameter


class InjectionWithFakes(Injection):
    """Fills a parameter that is annotated with a faked type, even where there is no container."""

    def __init__(
        self, fakes: Mapping[Any, Any], owner: str, parameters: Iterable[Parameter], container: Any
    ) -> None:
        parameters = list(parameters)
        self._faked = {p.name: fakes[kind] for p in parameters for kind in p.types if kind in fakes}
        super().__init__(owner, [p for p in parameters if p.name not in self._faked], container)

    async def values(self, built_in: dict[type, Any], exits: AsyncExitStack | None = None) -> dict[str, Any]:
        return await super().values(built_in, exits) | self._faked


def container_with_fakes(make: Callable[[], Any], fakes: Mapping[Any, Any]) -> Callable[[], Any]:
    """So that the services which depend on a faked one get the fake too."""

    @wraps(make, updated=())
    def build() -> Any:
        from dependency_injector import providers, wiring

        from ..services.container import is_a
        from ..services.providers import named_providers, provided_type

        container = make()
        for service, fake in fakes.items():
            if isinstance(service, providers.Provider):
                found = [wiring.ProvidersMap(container).resolve_provider(service)]
            else:
                kinds = [(provided_type(provider), provider) for _, provider in named_providers(container)]
                found = [provider for kind, provider in kinds if kind == service or is_a(kind, service)]
            for provider in filter(None, found):
                provider.override(providers.Object(fake))
        return container

    return build
