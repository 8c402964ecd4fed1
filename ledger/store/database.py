"""Connections and transactions, and the list of all that differs between SQLite and PostgreSQL.

Connections run in autocommit, so that a single statement costs one round trip and one sync.
Anything longer gets an explicit transaction from `write` or `snapshot`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from ledger.backoff import jittered
from ledger.errors import ReadOnly, StoreError
from ledger.store import after_fork

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite
    from tenacity import Retrying

T = TypeVar("T")
Work = Callable[[sa.Connection], T]
Where = str | os.PathLike[str] | sa.URL


class Conflict(Exception):
    """Another process wrote first. The caller reads what is new, and decides again."""


class StoreDatabase(after_fork.Participant, ABC):
    insert: Callable[[sa.Table], "sqlite.Insert | postgresql.Insert"]
    """The dialect's own INSERT, which knows ON CONFLICT."""
    dialect: sa.Dialect
    file: str | None = None
    in_memory = False
    can_fuse = False
    """Whether a WITH can insert, so that one round trip stores rows in several tables."""
    current_schema = "''"
    """The SQL expression for the current schema's name."""
    _begin_write: str
    _begin_snapshot: str
    _list_tables: str

    def __init__(self, engine: sa.Engine, name: str, *, read_only: bool) -> None:
        self.engine, self.name, self.read_only = engine, name, read_only
        self._driver = engine.dialect.loaded_dbapi
        self._pid = os.getpid()
        self.closed = False

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, whose connections are still its parent's."""
        return self._pid != os.getpid()

    def check_not_inherited(self) -> None:
        if self._pid != os.getpid():
            raise StoreError(
                f"This was opened or read from {self.name} before a fork, and stays with the "
                "parent process. Get it from the Ledger again in the child, as with ledger.run()."
            )

    def run(self, work: Work[T]) -> T:
        """Give `work` a connection, and turn the driver's errors into ours."""
        self.check_open()
        self.check_not_inherited()
        try:
            return self._run(work)
        except (DBAPIError, PoolTimeout, self._driver.Error) as error:
            cause = getattr(error, "orig", None) or error
            if isinstance(cause, self._driver.IntegrityError):
                raise Conflict(str(cause)) from cause
            raise self._explain(cause) from cause

    def check_open(self) -> None:
        if self.closed:
            raise StoreError(f"The ledger at {self.name} is closed. Open it again.")

    def write(self, work: Work[T]) -> T:
        self.check_writable()
        return self.run(lambda connection: self._transact(connection, self._begin_write, work))

    def snapshot(self, work: Work[T]) -> T:
        """Run several reads that all see the same moment."""
        return self.run(lambda connection: self._transact(connection, self._begin_snapshot, work))

    def execute(self, statement: sa.Executable, values: Mapping[str, Any] | None = None) -> None:
        self.run(lambda connection: connection.execute(statement, values))

    def execute_often(self, sql: str, values: tuple[Any, ...], connection: sa.Connection) -> None:
        """Run one of the few statements that are on the path of every append."""
        driver_of(connection).execute(sql, values)

    def table_names(self, connection: sa.Connection) -> set[str]:
        """Every opening asks for these, and SQLAlchemy's inspector would make it a fifth slower."""
        return {name for (name,) in driver_of(connection).execute(self._list_tables).fetchall()}

    def check_writable(self) -> None:
        if self.read_only:
            raise ReadOnly(f"{self.name} was opened read-only. Open it without read_only=True.")

    def _transact(self, connection: sa.Connection, begin: str, work: Work[T]) -> T:
        raw = driver_of(connection)
        try:
            raw.execute(begin)
            result = work(connection)
            self.check_not_inherited()  # A callback may have forked. The parent ends this.
            raw.execute("COMMIT")
        except BaseException:
            if not self.is_inherited:
                with suppress(self._driver.Error):  # The failure may have ended it already.
                    raw.execute("ROLLBACK")
            raise
        return result

    def evict_frozen(self) -> int:
        """End the transactions of frozen processes that others wait for, and count them.

        Nobody can take SQLite's lock from a process, so there the others give up after a time.
        """
        return 0

    def now(self) -> float | None:
        """The server's time in seconds, or None if it is this machine's."""
        return None

    def close(self) -> None:
        self.closed = True
        if not self.is_inherited:
            self._close()

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def address(self) -> Where:
        """Where to find this same store again, whatever the current folder is by then."""

    @abstractmethod
    def _run(self, work: Work[T]) -> T: ...

    @abstractmethod
    def _explain(self, error: BaseException) -> StoreError: ...

    @abstractmethod
    def commit_mark(self) -> object:
        """A value that changes with every commit by anyone. It may change without one, too."""

    @abstractmethod
    def make_durable(self) -> None:
        """Settings that change the database, for once it is known to be ours to change."""

    @abstractmethod
    def vacuum(self, tables: Iterable[str]) -> None:
        """Write the tables afresh, so that the files keep nothing of what was deleted."""

    @abstractmethod
    def exclude(self, connection: sa.Connection, *names: str, shared: Iterable[str] = ()) -> None:
        """Make other write transactions that name the same thing wait for this one.

        Those that only have a name as `shared` do not wait for each other.
        """

    @abstractmethod
    def prioritise_thread(self) -> None:
        """Let this thread's work go ahead even when all other threads' work is blocked."""

    @abstractmethod
    def lock_file(self, holder: str) -> Path | None:
        """The file that a holder on this machine keeps locked while it lives."""

    @abstractmethod
    def side_file_path(self, store: str) -> Path | None:
        """Where this machine notes what it last sent from the store with that id and schema."""


def driver_of(connection: sa.Connection) -> Any:
    """The sqlite3 or psycopg connection underneath. Both have `execute`."""
    return connection.connection.dbapi_connection


def retrying(
    transient: Callable[[BaseException], bool], seconds: float, longest_pause: float = 0.25
) -> "Retrying":
    from tenacity import Retrying, retry_if_exception, stop_after_delay

    return Retrying(
        retry=retry_if_exception(transient),
        wait=jittered(0.005, longest_pause),
        stop=stop_after_delay(seconds),
        reraise=True,
    )
