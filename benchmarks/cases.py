"""The profile: Messenger alone, each case beside the plain path or beside a tenth of its size.

A new case is a line here and, if it needs another application, a function in `inside/variants.py`.
"""

from dataclasses import replace
from typing import Any

from .job import QUEUE, Job
from .measures import (
    Measure,
    api_calls,
    first_ack,
    from_file,
    help_text,
    idle,
    on_the_socket,
    sending,
    steady,
    to_the_end,
)
from .roster import MESSENGER
from .rows import Row
from .stage import Lane

_BROKERS = {"redis": "Redis", "sqlite": "SQLite", "postgres": "PostgreSQL", "rabbitmq": "RabbitMQ"}
_STREAM = MESSENGER.backlog["redis"]
_WITH_DELAYED = f"{_STREAM} {_STREAM}:delayed"
_WIDE = " ".join(f"messenger:{{{QUEUE}{number}}}" for number in range(50))


def run(label: str, count: int | None = None, pace: int | None = None, place: str = "", **job: Any) -> Lane:
    return Lane(label, MESSENGER, Job(**job), count=count, pace=pace, place=place)


def case(
    name: str, title: str, measure: Measure, *lanes: Lane, base: Lane | None = None, **goals: Any
) -> Row:
    """Each lane is compared with `base`."""
    return Row(name, title, measure, [*lanes, *([replace(base, role="rival")] if base else [])], **goals)


PLAIN = run("plain path")
BODIES = [
    run("10 kB", pace=15_000, body="10 kB"),
    # Acks of a hundred such bodies at a time would be too few to count.
    run("100 kB, 10 slots", pace=2000, body="100 kB", slots=10),
    run("1 MB, 10 slots", pace=200, body="1 MB", slots=10),
]
NESTED = [run(f"{depth} levels", pace=100_000 // depth, variant="nested", size=depth) for depth in (5, 50)]
MIDDLEWARE = run("5 middleware", variant="middleware", size=5)
FAR = run("2 ms away", pace=15_000, round_trip=0.002)
COMPUTE = {"work": "compute", "slots": 10, "pace": 1000}

PROFILE = [
    case("http", "HTTP calls to a loopback server", steady, run("aiohttp", pace=10_000, work="http")),
    case("bodies", "Handling large and nested bodies", steady, *BODIES, *NESTED, base=run("100 B")),
    case("bodies-send", "Sending them in bulk", sending("bulk"), *BODIES, *NESTED, base=run("100 B")),
    case(
        "features",
        "Handling with one feature on",
        steady,
        MIDDLEWARE,
        run("2 injected services", variant="services"),
        run("isolate", pace=5000, flags="--isolate"),
        FAR,
        base=PLAIN,
    ),
    case(
        "metrics",
        "Handling with metrics on",
        steady,
        run("--http", flags="--http 127.0.0.1:0"),
        base=PLAIN,
        targets={"rate": 0.9},
    ),
    case(
        "socket",
        "The RPC socket",
        on_the_socket,
        *(
            run(label, count, place=action, variant="on_a_socket")
            for label, count, action in (
                ("job frames into a memory queue, handled", 100_000, "jobs"),
                ("round trips, one at a time", 5000, "calls"),
                ("round trips, pipelined", 30_000, "pipelined_calls"),
                ("events to a socket", 100_000, "events_to_a_socket"),
                ("events to a `@subscriber`", 30_000, "events_to_a_subscriber"),
            )
        ),
    ),
    case(
        "features-send", "`dispatch_sync` with one feature on", sending("sync"), MIDDLEWARE, FAR, base=PLAIN
    ),
    case(
        "wide",
        "Many types and transports",
        steady,
        run("500 types, 50 transports", pace=20_000, place=_WIDE, variant="wide", size=50),
        base=run("50 types, 5 transports", place=_WIDE, variant="wide", size=5),
    ),
    case(
        "retries",
        "Every message failing once",
        to_the_end,
        run("20,000", 20_000, place=_WITH_DELAYED, variant="failing_once"),
        base=run("2,000", 2000, place=_WITH_DELAYED, variant="failing_once"),
    ),
    case(
        "delayed",
        "Handling beside delayed messages",
        steady,
        run("1,000,000 delayed", variant="behind_delayed", size=1_000_000),
        base=run("100,000 delayed", variant="behind_delayed", size=100_000),
    ),
    case(
        "due",
        "Messages falling due together",
        to_the_end,
        run("100,000", 100_000, place=_WITH_DELAYED, variant="delayed"),
        base=run("10,000", 10_000, place=_WITH_DELAYED, variant="delayed"),
    ),
    case("inline-await", "Inline `await dispatch`", sending("awaited"), run("async def", variant="inline")),
    case("inline-sync", "Inline `dispatch_sync`", sending("sync"), run("def", variant="inline", plain=True)),
    case("from-file", "`dispatch --from`", from_file, run("100,000", 100_000), base=run("10,000", 10_000)),
    case("start-help", "`messenger --help`", help_text, run("--help"), ceilings={"seconds": 0.3}),
    case("start-worker", "A worker, from its command to its first ack", first_ack, run("Redis")),
    case(
        "memory-million",
        "Memory over a million messages, of which a tenth fail",
        to_the_end,
        run("a million", 1_000_000, place=_WITH_DELAYED, variant="failing_one_in", size=10),
        targets={"growth": None, "pss": None, "rate": None},
    ),
    case(
        "memory-backlog",
        "Memory by backlog",
        steady,
        run("1,000,000", 1_000_000, work="sleep", slots=20),
        base=run("1,000", 1000, work="sleep", slots=20),
        targets={"pss": None},
    ),
    case(
        "cpu-processes",
        "CPU-bound handlers in processes",
        steady,
        run("--processes 2", flags="--processes 2", **COMPUTE),
        base=run("1 process", **COMPUTE),
        targets={"rate": 1.8},
    ),
    case(
        "cpu-threads",
        "CPU-bound handlers in threads on 3.14t",
        steady,
        run("--threads 2", flags="--threads 2", free_threaded=True, **COMPUTE),
        base=run("1 thread", free_threaded=True, **COMPUTE),
        targets={"rate": 1.8},
    ),
    *(
        case(
            f"idle-{name}",
            f"An idle worker on {title}",
            idle,
            run(title, broker=name),
            targets={"requests": None},
            ceilings={"idle": 1},
        )
        for name, title in _BROKERS.items()
    ),
    case(
        "quorum",
        "RabbitMQ by kind of queue",
        steady,
        run("quorum, the default", pace=12_000, broker="rabbitmq", quorum=True),
        base=run("classic", pace=20_000, broker="rabbitmq"),
    ),
    case(
        "sqs", "SQS, sending included", api_calls, run("1,000", 1000, broker="sqs"), ceilings={"calls": 0.35}
    ),
]
