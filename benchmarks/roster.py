"""Who races: what to install, where each keeps its backlog, and how its worker is started."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .job import QUEUE, Job


@dataclass(frozen=True, eq=False)
class Entrant:
    title: str
    requirements: str
    """The first is the entrant itself."""
    backlog: Mapping[str, str]
    """For each broker that it runs on: the Redis keys, queue or table where a message stays until acked."""
    command: str
    """Its worker. `{app}` is its module in `entrants`."""
    setups: Callable[[Job], list[str]]
    """Arguments that suit a job; only the first races by default. NAME=VALUE sets a variable."""
    sends: str
    """The actions of `inside.produce` that it has a call for."""
    pace: int
    """Roughly its best rate, to size the first backlog. One that runs out is filled again, larger."""
    caveats: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.title.split()[0].lower()


def _messenger(job: Job) -> list[str]:
    names = "--all" if job.variant == "wide" else QUEUE
    return [f"{names} {f'--concurrency {job.slots}' if job.slots else ''} {job.flags}"]


def _repid(job: Job) -> list[str]:
    return ["25", "100", "500"] if job.slots and job.broker == "redis" else ["10"]


def _taskiq(job: Job) -> list[str]:
    if not job.slots:
        return [""]
    slots = f"--max-async-tasks {job.slots}"
    return [slots, f"{slots} --max-prefetch {job.slots}"]


def _faststream(job: Job) -> list[str]:
    if not job.slots:
        return [""]
    if job.broker == "rabbitmq":
        return [f"{job.slots}", f"{2 * job.slots}"]
    return [f"{job.slots}"] if job.work == "sleep" else ["1", "10", f"{job.slots}"]


def _dramatiq(job: Job) -> list[str]:
    if not job.slots:
        return [""]
    if job.work == "sleep":
        return [f"GEVENT=1 -t {job.slots}", f"-t {job.slots}", "-t 300"]
    if job.broker == "rabbitmq":
        return [f"dramatiq_queue_prefetch=400 {pool}" for pool in ("-t 1", "-t 8", "GEVENT=1 -t 100")]
    return [f"dramatiq_queue_prefetch=1000 {pool}" for pool in ("GEVENT=1 -t 100", "-t 1", "-t 8")]


def _celery(job: Job) -> list[str]:
    if job.flags or not job.slots:
        return [job.flags or "--concurrency 1"]
    if job.work == "sleep":
        return [f"--pool {pool} --concurrency {job.slots}" for pool in ("threads", "gevent")]
    pools = {"solo -c 1": 256, "prefork -c 1": 256, "threads -c 4": 64, "gevent -c 100": 3}
    return [f"--pool {pool} --prefetch-multiplier {each}" for pool, each in pools.items()]


def _huey(job: Job) -> list[str]:
    if not job.slots:
        return [""]
    if job.work == "sleep":
        return [f"GEVENT=1 -k greenlet -w {job.slots}", f"-w {job.slots}", "-w 300"]
    if job.broker == "redis":
        return ["GEVENT=1 -k greenlet -w 20", "-w 4", "-w 1"]
    return ["-w 1", "-w 4"]


def _pgqueuer(job: Job) -> list[str]:
    """Held to 100 slots, it refuses a batch above 50. So it gets batches of 100 and no cap."""
    return ["100 0", "50 100"]


_ASYNC, _SYNC = "awaited concurrent", "sync bulk"
_AT_MOST_ONCE = "no at-least-once mode: it deletes a message before handling it"

MESSENGER = Entrant(
    "Messenger",
    "messenger-py aiohttp",
    {
        "redis": f"messenger:{{{QUEUE}}}",
        "rabbitmq": QUEUE,
        "postgres": "messenger_queue",
        "sqlite": "messenger_queue",
        "sqs": QUEUE,
    },
    "messenger --app {app}:bus consume",
    _messenger,
    f"{_SYNC} {_ASYNC}",
    50_000,
)
PEERS = [
    Entrant(
        "Repid",
        "repid[redis,amqp,pydantic] hiredis",
        {"redis": f"repid:{QUEUE}", "rabbitmq": QUEUE},
        "python -m {app}",
        _repid,
        _ASYNC,
        8000,
    ),
    Entrant(
        "taskiq",
        "taskiq[orjson] taskiq-redis taskiq-aio-pika hiredis",
        {"redis": QUEUE, "rabbitmq": QUEUE},
        "taskiq worker {app}:broker --workers 1 --log-level WARNING --ack-type when_executed",
        _taskiq,
        _ASYNC,
        5000,
    ),
    Entrant(
        "Dramatiq",
        "dramatiq[redis,rabbitmq,gevent] hiredis",
        {"redis": f"dramatiq:{QUEUE}.msgs", "rabbitmq": QUEUE},
        "dramatiq {app} --processes 1 --skip-logging",
        _dramatiq,
        _SYNC,
        5000,
    ),
    Entrant(
        "Celery",
        "celery[redis,gevent] hiredis",
        {"redis": f"{QUEUE} unacked", "rabbitmq": QUEUE},
        "celery -q -A {app} worker -l WARNING --without-gossip --without-mingle --without-heartbeat",
        _celery,
        _SYNC,
        2500,
    ),
    Entrant(
        "FastStream",
        "faststream[redis,rabbit] hiredis",
        {"redis": QUEUE, "rabbitmq": QUEUE},
        "python -m {app}",
        _faststream,
        f"{_ASYNC} bulk",
        5000,
    ),
    Entrant(
        "huey",
        "huey redis hiredis gevent psycopg[binary]",
        {"redis": f"huey.redis.{QUEUE} huey.lease_items.{QUEUE}", "postgres": "huey_task", "sqlite": "task"},
        "huey_consumer {app}.huey --quiet --no-periodic",
        _huey,
        _SYNC,
        4000,
        {"postgres": _AT_MOST_ONCE, "sqlite": _AT_MOST_ONCE},
    ),
    Entrant(
        "PgQueuer", "pgqueuer[asyncpg]", {"postgres": "pgqueuer"}, "python -m {app}", _pgqueuer, "", 12_000
    ),
]
BARE = Entrant(
    "Bare client",
    "redis hiredis kombu psycopg[binary]",
    dict.fromkeys(["redis", "rabbitmq", "postgres", "sqlite"], QUEUE),
    "python -m {app}",
    lambda job: [""],
    "sync awaited bulk",
    80_000,
)
EVERYONE = {entrant.name: entrant for entrant in (MESSENGER, *PEERS, BARE)}
