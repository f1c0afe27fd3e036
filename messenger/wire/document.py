"""The one JSON document that every transport carries: a body and its headers."""

import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from ..errors import InvalidMessage
from ..stamps import (
    MAX_ID_LENGTH,
    BaseStamp,
    BusNameStamp,
    ErrorStamp,
    LimitStamp,
    RedeliveryStamp,
    RetryStamp,
    Stamp,
    TimeoutStamp,
    TrackStamp,
    UnknownStamp,
)
from ..text import clip, printable
from .codec import codec_for
from .nesting import MAX_DEPTH, nests_deeper

Name = Annotated[str, Meta(max_length=1024)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Headers(Struct, omit_defaults=True, gc=False):
    type: Name | None = None
    route_key: Name | None = None
    message_id: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | Int64 | None = None
    stamps: dict[str, list[Raw]] | tuple[()] | None = None
    due_ms: int | float | None = None
    """When it became ready to run, in milliseconds since 1970. It only feeds the queue wait metric."""
    problem: Any = None
    """From a transport that translates another format: why it could not."""


class Document(Struct, gc=False):
    body: Raw
    """Kept as bytes, so that a retry forwards exactly what was sent."""
    headers: Headers


class _Loose(Struct):
    body: Raw
    headers: dict[str, Any]


class _Untouched(Struct):
    body: Raw
    headers: dict[str, Raw]


_RECURRING = frozenset({BusNameStamp, LimitStamp, RetryStamp, TimeoutStamp, TrackStamp})
"""Deeply immutable, and the same on message after message."""
_decode = msgspec.json.Decoder(Document).decode
_encode = msgspec.json.Encoder().encode


def read(payload: bytes) -> Document:
    if nests_deeper(payload, MAX_DEPTH + 1):
        raise InvalidMessage(f"the message nests deeper than the limit of {MAX_DEPTH} levels")
    try:
        document = _decode(payload)
    except (ValueError, RecursionError) as error:
        raise InvalidMessage(f"not a Messenger document: {printable(clip(str(error), 200))}") from None
    if not (document.headers.type or document.headers.route_key):
        problem = "not a Messenger document: its headers have neither `type` nor `route_key`"
        raise InvalidMessage(printable(clip(str(document.headers.problem or problem), 500)))
    return document


def write(body: bytes, headers: Headers) -> bytes:
    try:
        payload = _encode(Document(Raw(body), headers))
    except (ValueError, TypeError) as error:
        raise InvalidMessage(f"cannot write the message's headers: {error}") from None
    if headers.stamps or headers.route_key is not None:  # nothing else here can be what a worker refuses
        read(payload)
    return payload


def due_in(delay: float) -> int:
    return int((time.time() + delay) * 1000)


def read_stamps(headers: Headers, known: Mapping[str, type[Stamp]]) -> tuple[BaseStamp, ...]:
    if not headers.stamps:
        return ()
    stamps = []
    for name, raws in headers.stamps.items():
        kind: Any = known.get(name)
        for json in map(bytes, raws):
            if kind in _RECURRING and len(json) < 256:
                stamps.append(_read_recurring(kind, json))
            else:
                stamps.append(codec_for(kind).decode(json) if kind else UnknownStamp(name, json))
    return tuple(stamps)


@lru_cache(maxsize=256)
def _read_recurring(kind: Any, json: bytes) -> Any:
    return codec_for(kind).decode(json)


def write_stamps(stamps: Iterable[BaseStamp]) -> dict[str, list[Raw]]:
    written: dict[str, list[Raw]] = {}
    for stamp in stamps:
        if isinstance(stamp, UnknownStamp):
            written.setdefault(stamp.name, []).append(Raw(stamp.json))
        elif isinstance(stamp, Stamp):
            written.setdefault(stamp.wire_name, []).append(Raw(codec_for(type(stamp)).encode(stamp)))
    return written


def restamp(
    payload: bytes,
    message_id: str,
    *stamps: RedeliveryStamp | ErrorStamp,
    without: Iterable[type[Stamp]] = (),
    delay: float = 0,
) -> bytes:
    """A readable document with `stamps` in place of their namesakes. All else is kept byte for byte."""
    document = _decode(payload)
    headers: dict[str, Any]
    try:
        headers = msgspec.json.decode(payload, type=_Untouched).headers
    except ValueError:  # the name of a header that `read` skipped is not UTF-8
        headers = msgspec.structs.asdict(document.headers)
    kept: dict[str, Any] = dict(document.headers.stamps or {})
    for stamp_type in without:
        kept.pop(stamp_type.wire_name, None)
    for stamp in stamps:
        kept[stamp.wire_name] = [stamp]
    changed = {"message_id": message_id, "stamps": kept, "due_ms": due_in(delay)}
    return _encode(_Loose(document.body, headers | changed))
