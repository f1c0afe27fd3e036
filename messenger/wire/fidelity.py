"""Comparing what was dispatched with what a worker would get. Nothing here shows a value."""

import dataclasses
import marshal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel

Path: TypeAlias = tuple[object, ...]

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_CONTAINERS = frozenset({list, tuple, dict})
_SEQUENCES = (list, tuple, deque)
_EXTRA = "__pydantic_extra__"
_OTHER_KEYS = "would arrive with other keys, as JSON's are text"


def find_change(sent: Any, arrived: Any, try_whole: bool = True) -> tuple[Path, str] | None:
    """Where the two first differ, and how.

    Only a body and a record's fields are first compared whole. At every level, that would cost depth x size.
    """
    kind = type(arrived)
    if try_whole and kind in _CONTAINERS and _alike(sent, arrived):
        return None
    if type(sent) is not kind and not _may_become(sent, arrived):
        return (), f"was sent as {type(sent).__name__} and would arrive as {kind.__name__}"
    if record := _record_of(kind):  # type: ignore[arg-type]
        names, values = record
        try:
            sent, arrived = values(sent), values(arrived)
        except AttributeError:
            sent, arrived = _present(sent, names), _present(arrived, names)
        return _first_change(names, sent, arrived, try_whole=True)
    if isinstance(arrived, _SEQUENCES) and len(sent) == len(arrived):
        return _first_change(range(len(sent)), sent, arrived)
    if isinstance(arrived, (dict, Mapping)):  # dict first, as it is quicker to test
        plain_keys = kind is not dict or _ATOMS.issuperset(map(type, sent))
        if sent.keys() != arrived.keys() or (not plain_keys and find_change(set(sent), set(arrived))):
            return (), _OTHER_KEYS
        return _first_change(list(arrived), [sent[key] for key in arrived], list(arrived.values()))
    return None if _equal(sent, arrived) else ((), "would arrive with another value")


def _first_change(
    keys: Sequence[Any], sent: Iterable[Any], arrived: Iterable[Any], try_whole: bool = False
) -> tuple[Path, str] | None:
    index = -1
    for before, after in zip(sent, arrived):  # noqa: B905 (the keyword costs as much as two fields)
        index += 1
        if before is after:
            continue
        kind = type(after)
        same_kind = type(before) is kind or (kind is float and type(before) is int)
        if same_kind and kind in _ATOMS and before == after:
            continue
        if change := find_change(before, after, try_whole):
            return (change[0] if keys[index] == _EXTRA else (keys[index], *change[0])), change[1]
    return None


def _alike(sent: Any, arrived: Any) -> bool:
    """marshal takes only exact built-in types, so equal bytes settle it, at the speed of C."""
    try:
        return marshal.dumps(sent, 2) == marshal.dumps(arrived, 2)
    except ValueError:
        return False


def parts(value: Any) -> Iterator[tuple[object, Any]]:
    if (fields := _fields(value)) is not None:
        yield from fields.items()
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, (*_SEQUENCES, set, frozenset)):
        yield from enumerate(value)


def _may_become(sent: Any, arrived: Any) -> bool:
    """An int may fill a float field, and a subclass of a built-in may arrive as the built-in."""
    if type(sent) is int:
        return type(arrived) is float
    if isinstance(sent, Enum | bool) or hasattr(sent, "_fields"):
        return False
    if isinstance(sent, BaseModel):  # a generic model, with its parameters filled in
        return bool(getattr(arrived, "__pydantic_generic_metadata__", {}).get("origin") is type(sent))
    if isinstance(sent, datetime):
        return isinstance(arrived, datetime)
    return isinstance(sent, type(arrived)) and not dataclasses.is_dataclass(sent)


def _equal(sent: Any, arrived: Any) -> bool:
    if isinstance(sent, datetime) and sent.tzinfo and arrived.tzinfo:
        return not sent - arrived  # `==` is false for an hour that a clock change repeats
    if isinstance(sent, set | frozenset) and sent == arrived:
        twins = {item: item for item in arrived}
        return not any(find_change(item, twins[item]) for item in sent)
    return bool(sent == arrived or (sent != sent and arrived != arrived))


def _fields(value: Any) -> dict[str, Any] | None:
    names = _field_names(type(value))  # type: ignore[arg-type]
    if names is None:
        return None
    fields = {name: getattr(value, name, dataclasses.MISSING) for name in names}
    extra = getattr(value, _EXTRA, None)
    return fields | extra if extra else fields


class _Record(NamedTuple):
    names: tuple[str, ...]
    values: Callable[[Any], tuple[Any, ...]]


@cache
def _record_of(cls: type) -> _Record | None:
    if (names := _field_names(cls)) is None:
        return None
    names += (_EXTRA,) if issubclass(cls, BaseModel) else ()
    # Of a single name, attrgetter gives no tuple.
    return _Record(names, attrgetter(*names) if len(names) > 1 else lambda value: _present(value, names))


def _present(value: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple([getattr(value, name, dataclasses.MISSING) for name in names])


@cache
def _field_names(cls: type) -> tuple[str, ...] | None:
    if issubclass(cls, BaseModel):
        return tuple(cls.model_fields)
    return tuple(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else None
