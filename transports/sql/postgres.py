"""`postgresql://`: a queue in a PostgreSQL table. Each call is one statement and one round trip."""

import socket
import threading
import time
from collections.abc import Collection, Sequence
from math import inf

from messenger.transport import Action, Delivery, Outgoing, Settlement, TransportSettings

from .database import Deadline, Prepare, to_json
from .postgres_database import USE_INDEXES, PostgresDatabase
from .schema import Schema
from .table import SqlTransport, pack, within_batch_size

# NOTIFY serialises commits across the whole server, so a sender uses it at most this often. A worker makes up
# for the ones left out by polling quickly after any activity, then ever more slowly.
_NOTIFY_SECONDS = 0.05
_QUICKEST_POLL_SECONDS = 0.01
_SLOWEST_POLL_SECONDS = 0.25
_CHANNEL = "messenger"

_IN_INDEX_ORDER = USE_INDEXES | {"enable_sort": "off"}
_NOW = PostgresDatabase.now

# Messenger writes `bytes`. Other producers write `payload`, which is text because PostgreSQL would read the
# backslashes in JSON given to a bytea column as escapes. Bytes given to it arrive in hexadecimal.
_PAYLOAD = r"""coalesce(bytes, CASE
    WHEN payload ~ E'^\\\\x[0-9a-f]*$' AND octet_length(payload) % 2 = 0
    THEN decode(substr(payload, 3), 'hex')
    ELSE convert_to(payload, 'UTF8')
END)"""
_SIZE = "coalesce(length(bytes), octet_length(payload))"

# A claim changes no indexed column and finds room on its row's own page, so it adds no index entries.
# Vacuum starts at a fixed number of dead rows, however large the backlog. It does not shrink the file,
# which would lock the table.
_VERSION_1 = (
    """CREATE TABLE messenger_queue (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        due_at double precision NOT NULL DEFAULT date_part('epoch', statement_timestamp()),
        leased_until double precision NOT NULL DEFAULT 0,
        token bigint,
        crashes integer NOT NULL DEFAULT 0,
        queue text NOT NULL,
        payload text,
        bytes bytea,
        CONSTRAINT has_a_payload CHECK (coalesce(bytes, convert_to(payload, 'UTF8')) IS NOT NULL)
    ) WITH (
        fillfactor = 45, vacuum_truncate = off,
        autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000
    )""",
    # The condition is always true, but only a query that names a queue implies it. Without it, after a vacuum
    # of the empty table, the planner looks ids up here, and reads the whole backlog for each.
    "CREATE INDEX messenger_queue_due ON messenger_queue (queue, due_at, id) WHERE queue IS NOT NULL",
)

_COPY = f"substr(:payloads, (span->>0)::int, (span->>1)::int), {_NOW} + (span->>2)::float8"
_INSERT = f"""
    INSERT INTO messenger_queue (queue, bytes, due_at)
    SELECT :queue, {_COPY} FROM jsonb_array_elements(:spans::jsonb) AS span
"""
_INSERT_AND_NOTIFY = f"WITH sent AS ({_INSERT}) SELECT pg_notify('{_CHANNEL}', :queue)"
_CLAIM = f"""
    WITH next AS MATERIALIZED (
        SELECT id, {_SIZE} AS size FROM messenger_queue
        WHERE queue = :queue AND (due_at, id) > (:due_at, :id) AND due_at <= {_NOW} AND leased_until <= {_NOW}
        ORDER BY due_at, id LIMIT :limit FOR UPDATE SKIP LOCKED
    )
    UPDATE messenger_queue
    SET crashes = crashes + (token IS NOT NULL)::int, token = :token, leased_until = {_NOW} + :lease
    WHERE id = ANY(ARRAY({within_batch_size("next")}))
    RETURNING due_at, id, crashes, {_PAYLOAD}
"""
_RECEIPTS = "unnest(:ids::bigint[], :tokens::bigint[]) WITH ORDINALITY AS receipt (id, token, number)"
_HELD = "held.id = ANY(:ids::bigint[]) AND held.id = receipt.id AND held.token = receipt.token"
_POSITION = "receipt.number - 1 AS position"
_ACK = f"DELETE FROM messenger_queue AS held USING {_RECEIPTS} WHERE {_HELD} RETURNING {_POSITION}"
_ACK_ONE_CLAIM = "DELETE FROM messenger_queue WHERE id = ANY(:ids::bigint[]) AND token = :token RETURNING id"
_RENEW = f"""
    UPDATE messenger_queue AS held SET leased_until = {_NOW} + :lease FROM {_RECEIPTS}
    WHERE {_HELD} RETURNING {_POSITION}
"""
_SETTLE = f"""
    WITH released AS (
        UPDATE messenger_queue AS held SET leased_until = 0, token = NULL FROM {_RECEIPTS}
        WHERE {_HELD} AND receipt.number - 1 = ANY(:released::bigint[]) RETURNING {_POSITION}
    ), removed AS (
        DELETE FROM messenger_queue AS held USING {_RECEIPTS}
        WHERE {_HELD} AND receipt.number - 1 <> ALL(:released::bigint[]) RETURNING {_POSITION}
    ), copied AS (
        INSERT INTO messenger_queue (queue, bytes, due_at)
        SELECT span->>3, {_COPY} FROM jsonb_array_elements(:spans::jsonb) AS span
        WHERE (span->>4)::bigint = ANY(ARRAY(SELECT position FROM removed))
    )
    SELECT position FROM released UNION ALL SELECT position FROM removed
"""

_HEAD = (-inf, 0)


class PostgresTransport(SqlTransport):
    schema = Schema("messenger_queue", [_VERSION_1])
    _payload = _PAYLOAD
    _size = _SIZE

    def __init__(self, settings: TransportSettings) -> None:
        super().__init__(settings)
        planner = _IN_INDEX_ORDER | {"enable_nestloop": "off"}
        self._claims = PostgresDatabase(settings.dsn, self._check_schema, size=1, settings=planner)
        self._leases = PostgresDatabase(settings.dsn, self._check_schema, size=1, settings=planner)
        self._notify_at = 0.0
        self._poll_seconds = _QUICKEST_POLL_SECONDS
        self._bookmark: tuple[float, int] = _HEAD
        self._rewind_at = 0.0
        self._alarm: socket.socket | None = None
        self._alarm_lock = threading.Lock()

    def _open(self, prepare: Prepare) -> PostgresDatabase:
        return PostgresDatabase(self.settings.dsn, prepare, size=4, settings=_IN_INDEX_ORDER)

    def _insert(self, messages: Sequence[Outgoing], timeout: float) -> None:
        payloads, spans = pack(messages)
        statement = _INSERT
        if (now := time.monotonic()) >= self._notify_at:
            statement, self._notify_at = _INSERT_AND_NOTIFY, now + _NOTIFY_SECONDS
        with self._database.session(timeout) as session:
            session.run(statement, queue=self.settings.queue, payloads=payloads, spans=to_json(spans))

    def _claim(self, limit: int, token: int) -> Sequence[Delivery]:
        """Until vacuum has run, a search from the head of the queue steps over every message handled so far.

        So while there is a backlog, a claim starts where the last one ended. It returns to the head, for
        released, lapsed and late-committed messages, as often as a twentieth of the time allows.
        """
        started = time.monotonic()
        due_at, row_id = start = _HEAD if started >= self._rewind_at else self._bookmark
        with self._claims.session(self.settings.io_timeout) as session:
            if session.listening is None:
                session.listen(_CHANNEL)
            session.notifications()  # this claim answers them
            queue, lease = self.settings.queue, self.settings.lease
            rows = sorted(
                session.run(
                    _CLAIM, queue=queue, due_at=due_at, id=row_id, limit=limit, token=token, lease=lease
                )
            )
        self._bookmark = rows[-1][:2] if rows and len(rows) == limit else _HEAD
        if start == _HEAD:
            self._rewind_at = started + min(20 * (time.monotonic() - started), 5)
        elif not rows:
            return self._claim(limit, token)
        if rows:
            self._poll_seconds = _QUICKEST_POLL_SECONDS
        return [Delivery(payload, (row_id, token), crashes) for _, row_id, crashes, payload in rows]

    def _pause(self, longest: float) -> None:
        deadline = Deadline(min(longest, self._poll_seconds))
        self._poll_seconds = min(self._poll_seconds * 2, _SLOWEST_POLL_SECONDS)
        alarm, bell = socket.socketpair()
        with self._alarm_lock:
            self._alarm = alarm
        try:
            with self._claims.session(self.settings.io_timeout) as session:
                while deadline.remaining and not self._interrupted.is_set():
                    if self.settings.queue.encode() in session.notifications():
                        self._poll_seconds = _QUICKEST_POLL_SECONDS
                        return
                    session.wait(deadline.remaining, bell)
        finally:
            self._ring()
            bell.close()

    def _ring(self) -> None:
        with self._alarm_lock:
            if self._alarm:
                self._alarm.close()
                self._alarm = None

    def interrupt(self) -> None:
        super().interrupt()
        self._ring()

    def _settle(self, settlements: Sequence[Settlement]) -> Collection[int]:
        deliveries = [settlement.delivery for settlement in settlements]
        others = {position: s for position, s in enumerate(settlements) if s.action is not Action.ACK}
        if not others:
            return self._ack(deliveries)
        released = [position for position, s in others.items() if s.action is Action.RELEASE]
        copied = {position: s for position, s in others.items() if s.action is not Action.RELEASE}
        queues = {Action.RETRY: self.settings.queue, Action.PARK: self.settings.failure_queue}
        payloads, spans = pack(s.replacement for s in copied.values())
        copies = [
            (*span, queues[s.action], position)
            for span, (position, s) in zip(spans, copied.items(), strict=True)
        ]
        held = self._change_held(
            _SETTLE, deliveries, released=_array(released), payloads=payloads, spans=to_json(copies)
        )
        if released:
            self._rewind_at = 0
        return held

    def _ack(self, deliveries: Sequence[Delivery]) -> Collection[int]:
        ids, tokens = zip(*[delivery.receipt for delivery in deliveries], strict=True)
        if len(set(tokens)) > 1:
            return self._change_held(_ACK, deliveries)
        with self._leases.session(self.settings.io_timeout) as session:
            gone = set(session.run(_ACK_ONE_CLAIM, ids=_array(ids), token=tokens[0]))
        return (
            range(len(ids)) if len(gone) == len(ids) else [n for n, id_ in enumerate(ids) if (id_,) in gone]
        )

    def _renew(self, deliveries: Sequence[Delivery]) -> Collection[int]:
        return self._change_held(_RENEW, deliveries, lease=self.settings.lease)

    def _change_held(self, statement: str, deliveries: Sequence[Delivery], **parameters: object) -> list[int]:
        ids, tokens = zip(*[delivery.receipt for delivery in deliveries], strict=True)
        with self._leases.session(self.settings.io_timeout) as session:
            rows = session.run(statement, ids=_array(ids), tokens=_array(tokens), **parameters)
        return [position for (position,) in rows]

    def close(self) -> None:
        super().close()
        self._claims.close()
        self._leases.close()


def _array(numbers: Sequence[int]) -> str:
    """An array literal. psycopg would adapt a list item by item, in Python."""
    return f"{{{to_json(numbers)[1:-1]}}}"
