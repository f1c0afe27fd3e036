"""`postgresql://` as a store. Each batch is one statement and one round trip."""

from collections.abc import Sequence

from messenger.store import Applied, Change

from .database import Prepare, to_json
from .postgres_database import USE_INDEXES, PostgresDatabase
from .schema import Schema
from .store import SqlStore, lifetime

_NOW = PostgresDatabase.now
_LOCK_CLASS = int.from_bytes(b"Msgr")

# A change is the JSON array [key, value, seconds to live, expected values], with bytes in base64.
#
# An absent key has no row to lock, so a batch takes advisory locks on its keys' hashes. They end with the
# transaction, which suits a pooler, and there are only 256, which spares the server's lock table. Nothing
# can deadlock: every batch takes them in one order, and the sweep comes last and waits for no row.
_APPLY_FUNCTION = rf"""
    CREATE OR REPLACE FUNCTION messenger_store_apply(
        changes jsonb, sweep integer, OUT moment double precision, OUT held bytea[]
    ) LANGUAGE plpgsql AS $$
    DECLARE
        change jsonb;
        wanted bytea;
        before bytea;
    BEGIN
        PERFORM pg_advisory_xact_lock({_LOCK_CLASS}, bucket) FROM unnest(ARRAY(
            SELECT DISTINCT hashtext(item->>0) & 255 FROM jsonb_array_elements(changes) AS item ORDER BY 1
        )) AS bucket;
        moment := date_part('epoch', clock_timestamp());
        FOR change IN SELECT jsonb_array_elements(changes) LOOP
            wanted := decode(change->>0, 'base64');
            SELECT value INTO before FROM messenger_store WHERE key = wanted AND expires_at + 0 > moment;
            held := array_append(held, before);
            CONTINUE WHEN change->3 <> 'null'
                AND NOT change->3 @> jsonb_build_array(replace(encode(before, 'base64'), E'\n', ''));
            IF (change->2)::float8 > 0 THEN
                INSERT INTO messenger_store (key, value, expires_at)
                VALUES (wanted, decode(change->>1, 'base64'), moment + (change->2)::float8)
                ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at;
            ELSIF before IS NOT NULL THEN
                DELETE FROM messenger_store WHERE key = wanted;
            END IF;
        END LOOP;
        IF sweep > 0 THEN
            DELETE FROM messenger_store WHERE key = ANY(ARRAY(
                SELECT key FROM messenger_store WHERE expires_at <= moment
                ORDER BY expires_at LIMIT sweep FOR UPDATE SKIP LOCKED
            ));
        END IF;
    END $$
"""
_VERSION_1 = (
    """CREATE TABLE messenger_store (
        key bytea PRIMARY KEY,
        expires_at double precision NOT NULL,
        value bytea NOT NULL
    ) WITH (
        vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000
    )""",
    "CREATE INDEX messenger_store_expiry ON messenger_store (expires_at)",
    _APPLY_FUNCTION,
)

_APPLY = "SELECT held, moment FROM messenger_store_apply(:changes::jsonb, :sweep::integer)"
# Here and above, `+ 0` keeps the planner from looking a key up by its expiry.
_READ = f"""
    SELECT ARRAY(
        SELECT (
            SELECT value FROM messenger_store WHERE key = decode(wanted, 'base64') AND expires_at + 0 > {_NOW}
        )
        FROM jsonb_array_elements_text(:keys::jsonb) WITH ORDINALITY AS keys (wanted, number) ORDER BY number
    ), {_NOW}
"""


class PostgresStore(SqlStore):
    schema = Schema("messenger_store", [_VERSION_1])

    def _open(self, prepare: Prepare) -> PostgresDatabase:
        return PostgresDatabase(self.settings.dsn, prepare, size=2, settings=USE_INDEXES)

    def _read(self, keys: Sequence[bytes], timeout: float) -> Applied:
        with self._readers.session(timeout) as session:
            return Applied(*session.run(_READ, keys=to_json(keys))[0])

    def _write(self, keys: Sequence[bytes], changes: Sequence[Change], sweep: int, timeout: float) -> Applied:
        rows = [(key, c.value, lifetime(c), c.expect) for key, c in zip(keys, changes, strict=True)]
        with self._writers.session(timeout) as session:
            return Applied(*session.run(_APPLY, changes=to_json(rows), sweep=sweep)[0])
