"""`sqlite:///file.db` as a store. As in the queue, a batch goes in as one value and comes out as one row."""

from collections.abc import Sequence

from msgspec import json

from messenger.store import Applied, Change

from .database import Prepare, Session, join_blobs, to_json
from .schema import Schema
from .sqlite_database import SqliteDatabase, database_path
from .store import SqlStore, lifetime

_NOW = SqliteDatabase.now

_VERSION_1 = (
    "CREATE TABLE messenger_store (key BLOB NOT NULL UNIQUE, expires_at REAL NOT NULL, value BLOB NOT NULL)",
    "CREATE INDEX messenger_store_expiry ON messenger_store (expires_at)",
)

_KEY = "substr(:keys, json_extract(span.value, '$[0]'), json_extract(span.value, '$[1]'))"
_VALUE = "substr(:values, json_extract(span.value, '$[2]'), json_extract(span.value, '$[3]'))"
_READ = f"""
    SELECT {_NOW}, json_group_array(json_array(span.key, hex(held.value)))
    FROM json_each(:spans) AS span CROSS JOIN messenger_store AS held ON held.key = {_KEY}
    WHERE expires_at > {_NOW}
"""
_PUT = f"""
    INSERT INTO messenger_store (key, value, expires_at)
    SELECT {_KEY}, {_VALUE}, :now + json_extract(span.value, '$[4]') FROM json_each(:spans) AS span WHERE true
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
"""
_DELETE = f"DELETE FROM messenger_store WHERE key IN (SELECT {_KEY} FROM json_each(:spans) AS span)"
_SWEEP = """
    DELETE FROM messenger_store
    WHERE rowid IN (SELECT rowid FROM messenger_store WHERE expires_at <= :now LIMIT :rows)
"""


class SqliteStore(SqlStore):
    schema = Schema("messenger_store", [_VERSION_1])
    _readers: SqliteDatabase

    def _open(self, prepare: Prepare) -> SqliteDatabase:
        return SqliteDatabase(database_path(self.settings.dsn, self.settings.folder), prepare)

    def _read(self, keys: Sequence[bytes], timeout: float) -> Applied:
        with self._readers.session(timeout, read_only=True) as session:
            return _look_up(session, keys)

    def _write(self, keys: Sequence[bytes], changes: Sequence[Change], sweep: int, timeout: float) -> Applied:
        with self._writers.session(timeout) as session, session.exclusive():
            before = _look_up(session, keys)
            held = dict(zip(keys, before.found, strict=True))
            found: list[bytes | None] = []
            last: dict[bytes, Change] = {}
            for key, change in zip(keys, changes, strict=True):
                found.append(held[key])
                if change.applies_to(held[key]):
                    held[key], last[key] = change.value if lifetime(change) else None, change
            if deleted := [key for key in last if held[key] is None]:
                packed, spans = join_blobs(deleted)
                session.run(_DELETE, keys=packed, spans=to_json(spans))
            if kept := {key: change for key, change in last.items() if held[key] is not None}:
                _put(session, kept, before.now)
            if sweep:
                session.run(_SWEEP, now=before.now, rows=sweep)
        return Applied(found, before.now)


def _look_up(session: Session, keys: Sequence[bytes]) -> Applied:
    packed, spans = join_blobs(keys)
    ((now, rows),) = session.run(_READ, keys=packed, spans=to_json(spans))
    found: list[bytes | None] = [None] * len(keys)
    for position, value in json.decode(rows):
        found[position] = bytes.fromhex(value)
    return Applied(found, now)


def _put(session: Session, changes: dict[bytes, Change], now: float) -> None:
    keys, key_spans = join_blobs(changes)
    values, value_spans = join_blobs(change.value or b"" for change in changes.values())
    spans = [
        (*key, *value, lifetime(change))
        for key, value, change in zip(key_spans, value_spans, changes.values(), strict=True)
    ]
    session.run(_PUT, keys=keys, values=values, spans=to_json(spans), now=now)
