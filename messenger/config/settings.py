"""Every key of the configuration, with its default."""

import re
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..durations import to_seconds
from ..errors import suggest
from ..retry import Retry
from ..sizes import to_bytes
from ..stamps import to_timeout

T = TypeVar("T")

DEFAULT_BUS = "default"


def _listed(value: object) -> object:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _short_form(key: str, value: object) -> object:
    return value if isinstance(value, dict) else {key: value}


def _route(value: object) -> object:
    if value is None:
        raise ValueError("name a transport, or write [] to handle it in the caller")
    return _listed(value)


def _or_empty(value: object) -> object:
    return {} if value is None else value


def _rate(value: object) -> tuple[float, float]:
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*/\s*([\d.]*)\s*(ms|s|m|h|d)\s*", str(value), re.IGNORECASE)
    if match and float(match[1]) and (period := to_seconds(f"{match[2] or 1}{match[3]}")):
        return float(match[1]), period
    raise ValueError(f"expected a rate such as 50/s, 1000/h or 5/10m; got {value!r}")


def _cron(line: str) -> str:
    from cronsim import CronSim, CronSimError

    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        problem = str(error).lower() or "it never comes"
        raise ValueError(f'{line!r} is not a cron line such as "0 3 * * *": {problem}') from None
    return line


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}.{suggest(name, available_timezones())}") from None
    return name


Seconds = Annotated[float, BeforeValidator(partial(to_seconds, what="this"))]
Size = Annotated[int, BeforeValidator(to_bytes)]
Count = Annotated[int, Field(ge=1)]
OneOrMore = Annotated[list[T], BeforeValidator(_listed)]
Route = Annotated[list[str], BeforeValidator(_route)]
Named = Annotated[dict[str, T], BeforeValidator(_or_empty)]
Reference = Any
"""`module:name` or `module.name`. In a mapping it may be the object itself."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


class RetrySection(Section):
    max_attempts: int = Retry.max_attempts
    backoff: Any = Retry.backoff
    multiplier: float = Retry.multiplier
    max_backoff: Seconds | None = None
    jitter: float = Retry.jitter

    @model_validator(mode="before")
    @classmethod
    def _accept_a_policy(cls, value: object) -> object:
        if isinstance(value, Retry):
            return {name: given for name, given in vars(value).items() if given is not None}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.policy()
        return self

    def policy(self) -> Retry:
        return Retry(**dict(self))


class TransportSection(Section):
    dsn: str = Field(repr=False)
    queue: str | None = Field(default=None, min_length=1)
    retry: RetrySection = Field(default_factory=RetrySection)
    timeout: Annotated[float | None, BeforeValidator(to_timeout)] = 600
    lease: Seconds = Field(default=30, ge=1)
    send_timeout: Seconds = Field(default=10, gt=0)
    unknown_grace: Seconds = 900
    max_size: Size = 15 * 1024 * 1024
    failure_transport: str | None = None
    auto_setup: bool = True
    outbox: str | None = Field(default=None, repr=False)
    format: Literal["symfony"] | None = None
    types: Named[str] = {}


class StoreSection(Section):
    dsn: str = Field(repr=False)
    timeout: Seconds = Field(default=10, gt=0)
    auto_setup: bool = True


class LimitSection(Section):
    key: str = ""
    rate: Annotated[tuple[float, float] | None, BeforeValidator(_rate)] = None
    burst: Count = 1
    concurrency: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.rate or self.concurrency):
            raise ValueError("a limit needs a `rate`, a `concurrency`, or both")
        if "burst" in self.model_fields_set and not self.rate:
            raise ValueError("`burst` needs a `rate`; to cap how many run at once, set `concurrency`")
        return self


class ScheduleSection(Section):
    message: Reference
    body: Annotated[Any, BeforeValidator(_or_empty)] = Field(default={}, repr=False)
    transport: OneOrMore[str] = []
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
    every: Seconds | None = Field(default=None, ge=0.1)
    missed: Literal["latest", "all", "skip"] = "latest"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("a schedule needs either `cron` or `every`")
        if self.every and self.timezone != "UTC":
            raise ValueError("`every` counts seconds and knows no `timezone`; for a local time, use `cron`")
        return self


class MiddlewareEntry(Section):
    use: Reference
    arguments: Named[Any] = Field(default={}, alias="with", repr=False)
    phase: Literal["dispatch", "consume"] | None = None


class BusSection(Section):
    middleware: OneOrMore[Annotated[MiddlewareEntry, BeforeValidator(partial(_short_form, "use"))]] = []
    unrouted: Literal["handle", "error"] = "handle"


class WorkerSection(Section):
    """One group of `messenger run`; the options of `consume` and `bus.worker` too."""

    transports: OneOrMore[str] = Field(min_length=1)
    """Names, each with an optional weight: `emails:3`."""
    threads: Count | Literal["auto"] = 1
    concurrency: Count = 10
    processes: Count | Literal["auto"] = 1
    strict: bool = False
    isolate: bool = False
    grace: Seconds = 25
    until_empty: bool = False
    limit: Count | None = None
    failure_limit: Count | None = None
    time_limit: Seconds | None = None
    memory_limit: Size | None = None


class RpcSection(Section):
    listen: str
    token: str | None = Field(default=None, min_length=1, max_length=512, repr=False)
    timeout: Seconds = Field(default=30, gt=0)
    concurrency: Count = 100
    max_frame: Size = Field(default=16 * 1024 * 1024, ge=4096, le=1 << 30)

    @model_validator(mode="after")
    def _check(self) -> Self:
        from ..remote.address import TcpAddress, parse_address

        if isinstance(parse_address(self.listen, Path()), TcpAddress) and not self.token:
            raise ValueError("anyone may reach a TCP port, so tcp:// needs a `token`")
        return self


class Settings(BusSection):
    imports: OneOrMore[Reference] = []
    bootstrap: OneOrMore[Reference] = []
    container: Reference = None
    transports: Named[Annotated[TransportSection, BeforeValidator(partial(_short_form, "dsn"))]] = {}
    failure_transport: str | None = None
    routing: Annotated[dict[Reference, Route], BeforeValidator(_or_empty)] = {}
    handlers: Named[OneOrMore[Reference]] = {}
    buses: Named[Annotated[BusSection, BeforeValidator(_or_empty)]] = {}
    workers: Named[WorkerSection] = {}
    store: Annotated[StoreSection, BeforeValidator(partial(_short_form, "dsn"))] | None = None
    limits: Named[LimitSection] = {}
    schedules: Named[ScheduleSection] = {}
    rpc: Annotated[RpcSection, BeforeValidator(partial(_short_form, "listen"))] | None = None
    isolate_children: Count | None = None
    isolate_limit: Count = 1000
