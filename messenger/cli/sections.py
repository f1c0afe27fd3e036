"""The sections of `debug`. To add one, write a function that yields its rows, and mark it `@section`."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from ..application import Application
from ..channel import Channel
from ..config.settings import Section
from ..dsn import Dsn
from ..durations import format_duration
from ..errors import ConfigError
from ..message_types import MessageType
from ..references import name_of
from ..retry import Retry
from ..stamps import TimeoutStamp, TransportStamp

Rows: TypeAlias = Iterator[dict[str, Any]]

SECTIONS: dict[str, Callable[[Application], Rows]] = {}


def section(rows: Callable[[Application], Rows]) -> Callable[[Application], Rows]:
    SECTIONS[rows.__name__] = rows
    return rows


@section
def transports(app: Application) -> Rows:
    for name, channel in app.channels.items():
        own, shared = channel.section, channel.failure_channel
        columns = {
            "dsn": str(channel.settings.dsn),
            "queue": channel.settings.queue,
            "failures": f"transport {shared.name}" if shared else channel.settings.failure_queue,
            "timeout": _duration(own.timeout),
            "lease": _duration(own.lease),
            "send_timeout": _duration(own.send_timeout),
            "retry": _retry(channel.retry),
        }
        yield {"name": name, **columns, "options": _others(own, *columns, "failure_transport")}


@section
def messages(app: Application) -> Rows:
    for message_type in dict.fromkeys(app.catalog.types.values()):
        stamps = [stamp for stamp in message_type.stamps if type(stamp) not in (TransportStamp, TimeoutStamp)]
        options = {key: value for stamp in stamps for key, value in vars(stamp).items()}
        route: list[Channel | None] = [*app.router.default_route(message_type)]
        for channel in route or [None]:
            yield {
                "type": message_type.name,
                "class": name_of(message_type.annotation),
                "transport": channel.name if channel else None,
                "timeout": _timeout(message_type, channel) if channel else None,
                "retry": _retry(message_type.retry or channel.retry) if channel else None,
                "options": _options(options | {"aliases": list(message_type.aliases) or None}),
            }


@section
def handlers(app: Application) -> Rows:
    for handler in app.catalog.handlers:
        options = {key: value or None for key, value in vars(handler.mark).items() if key != "route_key"}
        classes = " | ".join(getattr(kind, "__name__", str(kind)) for kind in handler.message.types)
        yield {
            "handler": handler.name,
            "handles": f"route key {handler.mark.route_key}" if handler.mark.route_key else classes,
            "kind": "async" if handler.is_async else "plain",
            "options": _options(options),
        }


@section
def middleware(app: Application) -> Rows:
    for bus, entries in app.middleware.items():
        for entry in entries:
            # Any argument may be a key or a token, so only the names are shown.
            given = ", ".join(entry.arguments) or None
            yield {"bus": bus, "middleware": entry.name, "phase": entry.phase or "both", "with": given}


@section
def listeners(app: Application) -> Rows:
    for event, listener in app.catalog.listeners:
        yield {"event": event.__name__, "listener": listener.name}


@section
def methods(app: Application) -> Rows:
    for function in app.functions:
        if function.key[0] == "method":
            arguments = ", ".join(function.given) or None
            yield {"method": function.key[1], "function": function.handler.name, "arguments": arguments}


@section
def subscribers(app: Application) -> Rows:
    for patterns, handler in app.catalog.subscribers:
        yield {"events": ", ".join(patterns), "subscriber": handler.name}


@section
def workers(app: Application) -> Rows:
    for name, group in app.settings.workers.items():
        with app.config.at("workers", name, "transports"):
            names = [each if each in app.channels else each.partition(":")[0] for each in group.transports]
            app.router.channels_named([each for each in names if each != "*"], ConfigError)
        columns = {key: getattr(group, key) for key in ("processes", "threads", "concurrency")}
        listed = ", ".join(group.transports)
        yield {
            "group": name,
            "transports": listed,
            **columns,
            "options": _others(group, "transports", *columns),
        }


@section
def limits(app: Application) -> Rows:
    for name, limit in app.flow.limits.items():
        rate = limit.rate and f"{limit.rate[0]:g}/{format_duration(limit.rate[1])}"
        burst = limit.burst if rate else None
        yield {
            "name": name,
            "key": limit.key.text or None,
            "rate": rate,
            "burst": burst,
            "concurrency": limit.concurrency,
        }


@section
def schedules(app: Application) -> Rows:
    for schedule in app.flow.schedules:
        own, zone = schedule.section, ZoneInfo(schedule.section.timezone)
        upcoming = [
            datetime.fromtimestamp(instant, zone) for instant in islice(schedule.after(time.time()), 3)
        ]
        yield {
            "name": schedule.name,
            "when": f"{own.cron} ({own.timezone})" if own.cron else f"every {_duration(own.every)}",
            "message": schedule.route_key or type(schedule.message).__name__,
            "transport": schedule.transport,
            "missed": own.missed,
            "next runs": ", ".join(instant.isoformat(" ", "seconds") for instant in upcoming),
        }


def _duration(seconds: Any) -> str:
    return "none" if seconds is None else format_duration(seconds)


def _timeout(message_type: MessageType, channel: Channel) -> str:
    return _duration(message_type.defaults.get(TimeoutStamp, channel.section).timeout)


def _retry(retry: Retry) -> str:
    if retry.max_attempts == 1:
        return "1 attempt"
    waits = [format_duration(retry.wait_after(attempt)) for attempt in range(1, min(retry.max_attempts, 6))]
    more = ", ..." * (retry.max_attempts > 6) + " (conditional)" * bool(retry.when)
    return f"{retry.max_attempts} attempts, waits {', '.join(waits)}{more}"


def _others(settings: Section, *shown: str) -> str | None:
    """The keys that were set and have no column of their own."""
    return _options({key: value for key, value in settings if key in settings.model_fields_set - {*shown}})


def _options(options: dict[str, Any]) -> str | None:
    masked = {k: Dsn(v) if isinstance(v, str) and "://" in v else v for k, v in options.items()}
    return " ".join(f"{key}={value}" for key, value in masked.items() if value is not None) or None
