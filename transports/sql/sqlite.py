"""`sqlite:///file.db`: a queue in a file, with no server.

The sqlite3 module gives up the GIL for every row, and beside a busy event loop it can take milliseconds to
get it back. So a batch goes in as one parameter and comes out as one row, and the usual writes are single
statements, which never hold the write lock while they wait for the GIL.
"""

import time
from collections.abc import Collection, Sequence

from msgspec import json

from messenger.transport import Action, Delivery, Outgoing, Settlement, TransportSettings

from .database import Prepare, to_json
from .schema import Schema
from .sqlite_database import SqliteDatabase, SqliteSession, database_path
from .table import SqlTransport, pack, within_batch_size

_POLL_SECONDS = 0.02
_QUIET_POLL_SECONDS = 0.1
_QUIET_AFTER = 0.5
_NOW = SqliteDatabase.now

# The payload comes last, so that reading the other columns never walks through a large one.
_VERSION_1 = (
    """CREATE TABLE messenger_queue (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        queue TEXT NOT NULL,
        due_at REAL NOT NULL DEFAULT ((julianday('now') - 2440587.5) * 86400)
            CONSTRAINT due_at_is_seconds_since_1970 CHECK (typeof(due_at) IN ('real', 'integer')),
        leased_until REAL NOT NULL DEFAULT 0,
        token INTEGER,
        crashes INTEGER NOT NULL DEFAULT 0,
        payload BLOB NOT NULL
    )""",
    "CREATE INDEX messenger_queue_due ON messenger_queue (queue, due_at)",
)

# SQLite's clock counts whole milliseconds, so a delay gets a little extra in order never to be early.
INSERT = f"""
    INSERT INTO messenger_queue (queue, payload, due_at)
    SELECT :queue, substr(:payloads, json_extract(value, '$[0]'), json_extract(value, '$[1]')),
           {_NOW} + coalesce(nullif(json_extract(value, '$[2]'), 0) + 0.002, 0)
    FROM json_each(:spans)
"""
_READY = f"""
    FROM messenger_queue WHERE queue = :queue AND due_at <= {_NOW} AND leased_until <= {_NOW}
"""
_ANY_READY = f"SELECT 1 {_READY} LIMIT 1"
_CLAIM = f"""
    WITH next AS (SELECT id, length(payload) AS size {_READY} ORDER BY due_at, id LIMIT :limit)
    UPDATE messenger_queue
    SET crashes = crashes + (token IS NOT NULL), token = :token, leased_until = {_NOW} + :lease
    WHERE id IN ({within_batch_size("next")})
"""
# Large payloads are left out and read singly, where the copying would cost more than the GIL.
_CLAIMED = """
    SELECT json_group_array(json_array(id, crashes, CASE WHEN length(payload) < 8192 THEN hex(payload) END))
    FROM (
        SELECT id, crashes, payload FROM messenger_queue WHERE queue = :queue AND token = :token
        ORDER BY due_at, id LIMIT :limit
    )
"""
_PAYLOADS = """
    SELECT id, CAST(payload AS BLOB) FROM messenger_queue WHERE id IN (SELECT value FROM json_each(:ids))
"""
_HELD = """
    json_each(:receipts) AS receipt CROSS JOIN messenger_queue AS held
    ON held.id = json_extract(receipt.value, '$[0]') AND held.token = json_extract(receipt.value, '$[1]')
"""
_HELD_POSITIONS = f"SELECT json_group_array(receipt.key) FROM {_HELD}"
_ACK_ALL_OR_NONE = f"""
    WITH acked AS (SELECT held.id FROM {_HELD})
    DELETE FROM messenger_queue WHERE id IN acked AND (SELECT count(*) FROM acked) = :count
"""
_RENEW = f"""
    UPDATE messenger_queue SET leased_until = {_NOW} + :lease WHERE id IN (SELECT held.id FROM {_HELD})
"""
_RELEASE = """
    UPDATE messenger_queue SET leased_until = 0, token = NULL WHERE id IN (SELECT value FROM json_each(:ids))
"""
_DELETE = "DELETE FROM messenger_queue WHERE id IN (SELECT value FROM json_each(:ids))"


class SqliteTransport(SqlTransport):
    schema = Schema("messenger_queue", [_VERSION_1])
    _payload = "CAST(payload AS BLOB)"
    _size = "length(payload)"

    def __init__(self, settings: TransportSettings) -> None:
        self._path = database_path(settings.dsn, settings.folder)
        super().__init__(settings)
        # A claim or a settlement that a power cut undoes only repeats a message, so neither needs an fsync.
        self._leases = SqliteDatabase(self._path, self._check_schema, durable=False)
        self._backlog = False
        self._found_at = 0.0

    def _open(self, prepare: Prepare) -> SqliteDatabase:
        return SqliteDatabase(self._path, prepare)

    def _insert(self, messages: Sequence[Outgoing], timeout: float) -> None:
        payloads, spans = pack(messages)
        with self._database.session(timeout) as session:
            session.run(INSERT, queue=self.settings.queue, payloads=payloads, spans=to_json(spans))

    def _claim(self, limit: int, token: int) -> Sequence[Delivery]:
        queue, timeout = self.settings.queue, self.settings.io_timeout
        if not self._backlog:
            with self._leases.session(timeout, read_only=True) as session:
                if not session.run(_ANY_READY, queue=queue):
                    return ()
        with self._leases.session(timeout) as session:
            count = session.change(_CLAIM, queue=queue, limit=limit, token=token, lease=self.settings.lease)
            self._backlog, self._found_at = count == limit, time.monotonic()
            rows = json.decode(session.run(_CLAIMED, queue=queue, token=token, limit=count)[0][0])
            large_ids = [row_id for row_id, _, payload in rows if payload is None]
            large: dict[int, bytes] = (
                dict(session.run(_PAYLOADS, ids=to_json(large_ids))) if large_ids else {}
            )
        return [
            Delivery(large[row_id] if payload is None else bytes.fromhex(payload), (row_id, token), crashes)
            for row_id, crashes, payload in rows
            if payload is not None or row_id in large
        ]

    def _pause(self, longest: float) -> None:
        quiet = time.monotonic() - self._found_at > _QUIET_AFTER
        self._interrupted.wait(min(longest, _QUIET_POLL_SECONDS if quiet else _POLL_SECONDS))

    def _settle(self, settlements: Sequence[Settlement]) -> Collection[int]:
        receipts, count = to_json([s.delivery.receipt for s in settlements]), len(settlements)
        only_acks = [s.action for s in settlements].count(Action.ACK) == count
        with self._leases.session(self.settings.io_timeout) as session:
            if only_acks and session.change(_ACK_ALL_OR_NONE, receipts=receipts, count=count):
                return range(count)
            with session.exclusive():
                held = _held(session, receipts)
                self._apply(session, [settlements[position] for position in held])
        return held

    def _apply(self, session: SqliteSession, settlements: Sequence[Settlement]) -> None:
        released = [s.delivery.receipt[0] for s in settlements if s.action is Action.RELEASE]
        removed = [s.delivery.receipt[0] for s in settlements if s.action is not Action.RELEASE]
        for statement, ids in ((_RELEASE, released), (_DELETE, removed)):
            if ids:
                session.run(statement, ids=to_json(ids))
        for action, queue in (Action.RETRY, self.settings.queue), (Action.PARK, self.settings.failure_queue):
            payloads, spans = pack(s.replacement for s in settlements if s.action is action)
            if spans:
                session.run(INSERT, queue=queue, payloads=payloads, spans=to_json(spans))

    def _renew(self, deliveries: Sequence[Delivery]) -> Collection[int]:
        receipts = to_json([delivery.receipt for delivery in deliveries])
        with self._leases.session(self.settings.io_timeout) as session:
            session.run(_RENEW, receipts=receipts, lease=self.settings.lease)
            return _held(session, receipts)

    def close(self) -> None:
        super().close()
        self._leases.close()


def _held(session: SqliteSession, receipts: str) -> list[int]:
    return json.decode(session.run(_HELD_POSITIONS, receipts=receipts)[0][0], type=list[int])
