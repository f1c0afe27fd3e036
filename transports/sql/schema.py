"""Versioned tables, which any number of processes may create or upgrade at once."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from messenger.errors import Refused

from .database import Database, Prepare, Session

VERSIONS = "CREATE TABLE IF NOT EXISTS messenger_schema (name text PRIMARY KEY, version integer NOT NULL)"
RECORD = """
    INSERT INTO messenger_schema (name, version) VALUES (:name, :version)
    ON CONFLICT (name) DO UPDATE SET version = excluded.version
"""


@dataclass(frozen=True)
class Schema:
    table: str
    migrations: Sequence[Sequence[str]]
    """The statements that lead to version 1, 2 and so on. Append to it; never edit a released entry."""

    def ensure(self, session: Session, *, create: bool) -> None:
        if self._version(session) == len(self.migrations):
            return
        if not create:
            raise Refused(
                f"the table {self.table} is missing or out of date, and auto_setup is off."
                " Run: messenger setup"
            )
        with session.exclusive():
            session.run(VERSIONS)
            # Another process may have done the work while this one waited.
            for migration in self.migrations[self._version(session) :]:
                for statement in migration:
                    session.run(statement)
            session.run(RECORD, name=self.table, version=len(self.migrations))

    def set_up(self, connect: Callable[[Prepare], Database], timeout: float) -> None:
        """On a connection of its own, as the usual ones may refuse to open without the table."""
        with closing(connect(lambda session: None)) as database, database.session(timeout) as session:
            self.ensure(session, create=True)

    def _version(self, session: Session) -> int:
        if not (session.has_table("messenger_schema") and session.has_table(self.table)):
            return 0
        rows = session.run("SELECT version FROM messenger_schema WHERE name = :name", name=self.table)
        version: int = rows[0][0] if rows else 0
        if version > len(self.migrations):
            raise Refused(
                f"the table {self.table} is at version {version}, and this Messenger knows only up to"
                f" version {len(self.migrations)}. Upgrade Messenger"
            )
        return version
