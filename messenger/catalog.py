"""Everything that an application declares: its messages, handlers, listeners and stamps."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from . import stamps as built_in_stamps
from .declarations import (
    HandlerMark,
    JobMark,
    ListenerMark,
    MessageMark,
    MethodMark,
    SubscriberMark,
    inherited_mark,
    marks,
)
from .discovery import members
from .errors import ConfigError, InvalidMessage, UnknownMessage, suggest
from .events import Event
from .handlers import Handler, NamedHandler
from .message_types import MessageType, is_message_class
from .references import is_importable, name_of
from .services.parameters import EMPTY
from .stamps import Stamp, UnknownStamp

_CATCH_ALL = (object, Any, BaseModel)


class Catalog:
    def __init__(self, found: Iterable[Any], bound: Iterable[Handler], routed: Iterable[type]) -> None:
        """`found` comes from `imports`, `bound` from `handlers` and `routed` from `routing`."""
        found = list({id(target): target for target in (*members(built_in_stamps), *found)}.values())
        classes = [target for target in found if isinstance(target, type)]
        _refuse_methods(classes, found)
        self.types: dict[str, MessageType] = {}
        self._by_class: dict[type, MessageType] = {}
        self.stamps = _stamps_by_name(classes)
        self.listeners = [
            (mark.event, Handler(target, HandlerMark()))
            for target in found
            for mark in marks(target, ListenerMark)
        ]
        self.methods = _methods_by_name(found)
        self.subscribers = [
            ([mark.pattern for mark in wanted], NamedHandler(target))
            for target in found
            if (wanted := marks(target, SubscriberMark))
        ]
        _make_names_unique([handler for _, handler in self.subscribers])
        declared = [Handler(target, mark) for target in found for mark in marks(target, HandlerMark)]
        known = {(handler.target, handler.mark.route_key) for handler in declared}
        self.handlers = declared + [h for h in bound if (h.target, h.mark.route_key) not in known]
        self._register_messages(classes, routed)
        self.handlers.sort(key=lambda handler: -handler.mark.priority)
        _make_names_unique(self.handlers)
        self.by_type = [handler for handler in self.handlers if not handler.mark.route_key]
        self.route_keys: dict[str, list[tuple[Handler, MessageType]]] = {}
        for handler in self.handlers:
            if key := handler.mark.route_key:
                self.route_keys.setdefault(key, []).append((handler, MessageType(handler.body_type)))
        self._matches: dict[tuple[object, ...], list[tuple[Handler, MessageType]]] = {}

    def _register_messages(self, classes: list[type], routed: Iterable[type]) -> None:
        handled = [kind for handler in self.handlers for kind in _handled_classes(handler)]
        declared = [cls for cls in classes if marks(cls, MessageMark)]
        for cls in declared:
            if not is_message_class(cls):
                raise ConfigError(f"{name_of(cls)} must be a pydantic model or a dataclass")
        bases = [cls for cls in (*declared, *handled, *routed) if cls not in _CATCH_ALL]
        catch_all = any(kind in _CATCH_ALL for kind in handled)
        wanted = [cls for cls in classes if catch_all or not set(bases).isdisjoint(cls.__mro__)]
        for cls in dict.fromkeys([*bases, *wanted, *_subclasses(bases)]):
            if is_message_class(cls):
                self._register(cls)

    def _register(self, cls: type) -> None:
        message_type = self._by_class[cls] = MessageType(cls)
        assert message_type.name
        for name in (message_type.name, *message_type.aliases):
            if self.types.setdefault(name, message_type) is not message_type:
                raise ConfigError(_clash(name, self.types[name].annotation, cls, "@message(name=...)"))
        if job := inherited_mark(cls, JobMark):
            if job.handler.route_key and not marks(cls, JobMark):
                raise ConfigError(f"{name_of(cls)} inherits a route key; give it a @job of its own")
            self.handlers.append(Handler(cls, job.handler, is_job=True))

    def type_of(self, message: object) -> MessageType:
        cls = type(message)
        if known := self._by_class.get(cls):
            return known
        if isinstance(message, type):
            raise InvalidMessage(f"dispatch an instance of {message.__name__}, not the class itself")
        message_type = MessageType(cls if is_message_class(cls) else Any)
        if namesake := self.types.get(message_type.name or ""):
            raise ConfigError(_clash(namesake.name, namesake.annotation, cls, "@message(name=...)"))
        return self._by_class.setdefault(cls, message_type)

    def match(
        self, kind: str | type | None, route_key: str | None, bus: str, transport: str | None
    ) -> list[tuple[Handler, MessageType]]:
        """The handlers of a message, in order, each with the type that it reads the body as.

        `kind` is the message's class, or its name on the wire. Misses are not cached, as they have no end.
        """
        key = (route_key or kind, bool(route_key), bus, transport)
        if (matches := self._matches.get(key)) is None:
            matches = [
                match for match in self._candidates(kind, route_key) if match[0].serves(bus, transport)
            ]
            matches = list({handler.target: (handler, read_as) for handler, read_as in matches}.values())
            if not matches:
                name = route_key or (kind.__name__ if isinstance(kind, type) else kind)
                where = f" from the transport {transport!r}" if transport else ""
                raise UnknownMessage(f"no handler takes {name!r}{where}. Is its module in `imports`?")
            self._matches[key] = matches
        return matches

    def _candidates(
        self, kind: str | type | None, route_key: str | None
    ) -> list[tuple[Handler, MessageType]]:
        if route_key:
            if route_key not in self.route_keys:
                raise UnknownMessage(f"unknown route key {route_key!r}.{suggest(route_key, self.route_keys)}")
            return self.route_keys[route_key]
        read_as = self._by_class[kind] if isinstance(kind, type) else self.named(kind or "")
        cls = kind if isinstance(kind, type) else read_as.annotation
        return [(h, read_as) for h in self.by_type if h.accepts(cls)]

    def known_as(self, name: str | None) -> MessageType | None:
        """Unlike `named`, it also finds a class that was only ever dispatched."""
        if name in self.types:
            return self.types[name]
        return next((kind for kind in self._by_class.copy().values() if kind.name == name), None)

    def named(self, name: str) -> MessageType:
        if name not in self.types:
            raise UnknownMessage(f"unknown message type {name!r}.{suggest(name, self.types)}")
        return self.types[name]

    @cached_property
    def handler_counts(self) -> list[tuple[MessageType, int]]:
        """Of each type and each route key. It goes by inheritance, as `issubclass` for every pair is slow."""
        by_base = Counter(kind for handler in self.by_type for kind in handler.message.types)
        counts = [
            (t, sum(by_base[base] for base in (*t.annotation.__mro__, Any))) for t in self.types.values()
        ]
        return counts + [(matches[0][1], len(matches)) for matches in self.route_keys.values()]

    def schema_of(self, name: str) -> dict[str, Any] | None:
        return self.types[name].schema if name in self.types else None

    def listeners_of(self, event: type[Event]) -> list[Handler]:
        return [listener for observed, listener in self.listeners if issubclass(event, observed)]


def _refuse_methods(classes: list[type], found: list[Any]) -> None:
    """Nothing would ever call a marked method, unless `imports` holds it bound to an instance."""
    reached = {id(getattr(target, "__func__", target)) for target in found}
    for cls in classes:
        for member in vars(cls).values():
            function = member.__func__ if type(member) in (staticmethod, classmethod) else member
            if type(function) is FunctionType and marks(function, object) and id(function) not in reached:
                raise ConfigError(
                    f"{name_of(function)} is a method. Decorate a function, or a class with __call__"
                )


def _handled_classes(handler: Handler) -> tuple[type, ...]:
    if handler.mark.route_key:
        return tuple(filter(is_message_class, handler.message.types))
    for kind in handler.message.types:
        if kind is EMPTY or not isinstance(kind, type) or kind in (dict, list, str, bytes):
            raise ConfigError(
                f"{handler.name}: annotate {handler.message.name!r} with the message class that it handles, "
                "or give the handler a route_key"
            )
    return handler.message.types


def _subclasses(bases: Iterable[type]) -> Iterator[type]:
    for base in bases:
        children: list[type] = type.__subclasses__(base)
        yield from filter(is_importable, children)
        yield from _subclasses(children)


def _stamps_by_name(classes: list[type]) -> dict[str, type[Stamp]]:
    stamps: dict[str, type[Stamp]] = {}
    for cls in classes:
        if not issubclass(cls, Stamp) or cls in (Stamp, UnknownStamp):
            continue
        if stamps.setdefault(cls.wire_name, cls) is not cls:
            raise ConfigError(_clash(cls.wire_name, stamps[cls.wire_name], cls, "the class keyword name="))
    return stamps


def _methods_by_name(found: list[Any]) -> dict[str, NamedHandler]:
    methods: dict[str, NamedHandler] = {}
    for target in found:
        for mark in marks(target, MethodMark):
            if (first := methods.setdefault(mark.name, NamedHandler(target)).target) is not target:
                raise ConfigError(_clash(mark.name, first, target, "@rpc(...)"))
    return methods


def _make_names_unique(handlers: list[Handler]) -> None:
    """A retry skips handlers by name, so two closures of one factory must not share theirs."""
    seen: Counter[str] = Counter()
    names: dict[Any, str] = {}
    for handler in handlers:
        if handler.target not in names:
            seen[handler.name] += 1
            names[handler.target] = handler.name + (
                f"#{seen[handler.name]}" if seen[handler.name] > 1 else ""
            )
        handler.name = names[handler.target]


def _clash(name: str | None, first: type, second: type, remedy: str) -> str:
    return f"{name_of(first)} and {name_of(second)} are both named {name!r}. Rename one with {remedy}"
