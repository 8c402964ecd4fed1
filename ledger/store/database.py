"""Connections and transactions: all that differs between SQLite and PostgreSQL.

Connections run in autocommit, so that a single statement costs one round trip and one sync.
Anything longer gets an explicit transaction from `write` or `snapshot`.
"""

import os
import sqlite3
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from ledger.errors import NotALedger, ReadOnly, StoreError, StoreNotFound

T = TypeVar("T")
Work = Callable[[sa.Connection], T]
Where = str | os.PathLike[str] | sa.URL

BUSY_SECONDS = 30
RECONNECT_SECONDS = 3


class Conflict(Exception):
    """Someone else wrote first. Read on, and decide again."""


def connect(where: Where, *, read_only: bool) -> "Database":
    if isinstance(where, os.PathLike) or (isinstance(where, str) and "://" not in where):
        return Sqlite(os.fspath(where), read_only=read_only)
    try:
        url = sa.make_url(where)
    except (ArgumentError, ValueError, TypeError):
        raise StoreError(
            "That is neither a path nor a database URL. Give a SQLite file, or a URL such as "
            "postgresql://user@host/database."
        ) from None
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        if url.query:
            raise StoreError(
                "A ledger sets its own SQLite options. Drop the URL's query, and for mode=ro pass "
                "read_only=True."
            )
        return Sqlite(url.database or ":memory:", read_only=read_only)
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return Postgres(url.set(drivername="postgresql+psycopg"), read_only=read_only)
    raise StoreError(
        f"A ledger cannot use {url.drivername}://. Give a SQLite file, sqlite:// or "
        "postgresql://. Async code uses the same URLs."
    )


class Database(ABC):
    insert: Callable[[sa.Table], sqlite.Insert | postgresql.Insert]
    """The dialect's own INSERT, which knows ON CONFLICT."""
    file: str | None = None
    _begin_write: str
    _begin_snapshot: str

    def __init__(self, engine: sa.Engine, name: str, *, read_only: bool) -> None:
        self.engine, self.name, self.read_only = engine, name, read_only
        self._driver = engine.dialect.loaded_dbapi
        self._pid = os.getpid()
        self.closed = False

    def run(self, work: Work[T]) -> T:
        """Give `work` a connection, and turn the driver's errors into ours."""
        if self.closed:
            raise StoreError(f"The ledger at {self.name} is closed. Open it again.")
        if self._pid != os.getpid():
            raise StoreError("A Ledger cannot cross a fork. Open a new one in the child process.")
        try:
            return self._run(work)
        except (DBAPIError, PoolTimeout, self._driver.Error) as error:
            cause = getattr(error, "orig", None) or error
            if isinstance(cause, self._driver.IntegrityError):
                raise Conflict(str(cause)) from cause
            raise self._explain(cause) from cause

    def write(self, work: Work[T]) -> T:
        self.check_writable()
        return self.run(lambda connection: self._transact(connection, self._begin_write, work))

    def snapshot(self, work: Work[T]) -> T:
        """Run several reads that all see the same moment."""
        return self.run(lambda connection: self._transact(connection, self._begin_snapshot, work))

    def check_writable(self) -> None:
        if self.read_only:
            raise ReadOnly(f"{self.name} was opened read-only. Open it without read_only=True.")

    def _transact(self, connection: sa.Connection, begin: str, work: Work[T]) -> T:
        raw = driver_of(connection)
        try:
            raw.execute(begin)
            result = work(connection)
            raw.execute("COMMIT")
        except BaseException:
            with suppress(self._driver.Error):  # The failure may have ended it already.
                raw.execute("ROLLBACK")
            raise
        return result

    def close(self) -> None:
        self.closed = True
        self.engine.dispose()

    @abstractmethod
    def _run(self, work: Work[T]) -> T: ...

    @abstractmethod
    def _explain(self, error: BaseException) -> StoreError: ...

    @abstractmethod
    def make_durable(self) -> None:
        """Settings that change the database, for once it is known to be ours to change."""

    @abstractmethod
    def vacuum(self, tables: Iterable[str]) -> None:
        """Write the tables afresh, so that the files keep nothing of what was deleted."""

    @abstractmethod
    def exclude(self, connection: sa.Connection, name: str) -> None:
        """Make other write transactions that name the same thing wait for this one."""

    @abstractmethod
    def now(self) -> float | None:
        """The server's time in seconds, or None if it is this machine's."""

    @abstractmethod
    def lock_file(self, holder: str) -> Path | None:
        """The file that a holder on this machine keeps locked while it lives."""


def driver_of(connection: sa.Connection) -> Any:
    """The sqlite3 or psycopg connection underneath. Both have `execute`."""
    return connection.connection.dbapi_connection


class Sqlite(Database):
    """One connection, which threads take in turn. SQLite has one writer at a time anyway,
    and queueing on a lock here is far quicker than its sleep-and-retry."""

    insert = staticmethod(sqlite.insert)
    # A deferred transaction that reads and then writes fails at once if another wrote between.
    _begin_write = "BEGIN IMMEDIATE"
    _begin_snapshot = "BEGIN"

    def __init__(self, where: str, *, read_only: bool) -> None:
        engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.StaticPool)
        super().__init__(engine, where, read_only=read_only)
        self.path: Path | None = None
        if where != ":memory:":
            try:
                self.path = Path(where).expanduser().resolve()
                self.name = self.file = str(self.path)
                self._check_path(self.path)
            except (OSError, ValueError, RuntimeError) as error:  # The last is a loop of links.
                reason = getattr(error, "strerror", error)
                raise StoreError(
                    f"Cannot use {where[:300]!r}: {reason}. Check the path."
                ) from error
        self._lock = threading.RLock()
        self._connection: sa.Connection | None = None

    def _check_path(self, path: Path) -> None:
        if path.is_dir():
            raise NotALedger(f"{path} is a folder. Name a file, such as {path / 'agent.db'}.")
        if path.exists():
            if 0 < path.stat().st_size < 512:  # SQLite would take one byte for an empty database.
                raise self._not_a_database()
        elif self.read_only:
            raise StoreNotFound(f"There is no ledger at {path}. Check the path.")
        elif not path.parent.is_dir():
            raise StoreNotFound(f"There is no folder {path.parent}. Create it, or check the path.")

    def _not_a_database(self) -> NotALedger:
        return NotALedger(
            f"{self.name} is not a ledger: it is not a SQLite database. It was left as it is. "
            "Check the path, or name a new file."
        )

    def _connect(self) -> sqlite3.Connection:
        mode = "ro" if self.read_only else "rwc"
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}" if self.path else ":memory:",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            # FULL syncs every commit, and on macOS only fullfsync reaches the disk.
            for pragma in ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "page_size=8192"):
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _run(self, work: Work[T]) -> T:
        with self._lock:
            if self._connection is None or self._connection.invalidated:
                self._disconnect()
                self._connection = self.engine.connect()
            return work(self._connection)

    def make_durable(self) -> None:
        def enter_wal(connection: sa.Connection) -> None:
            # This pragma does not wait for another process that is making the same switch.
            for attempt in _retrying(_is_busy, BUSY_SECONDS):
                with attempt:
                    driver_of(connection).execute("PRAGMA journal_mode=WAL").fetchall()

        self.run(enter_wal)

    def vacuum(self, tables: Iterable[str]) -> None:
        def rewrite(connection: sa.Connection) -> bool:
            driver_of(connection).execute("VACUUM")
            busy, *_ = driver_of(connection).execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            return not busy

        if not self.run(rewrite):
            raise StoreError(f"Another process keeps a transaction open on {self.name}. End it.")

    def _explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_database()
        advice = {
            sqlite3.SQLITE_FULL: "Free some disk space, then try again.",
            sqlite3.SQLITE_IOERR: "Check that the disk is sound and not full, then try again.",
            sqlite3.SQLITE_BUSY: f"Another process has been writing for {BUSY_SECONDS} s. End it.",
            sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
        }.get(code, "Check the file, and your permissions on it and on its folder.")
        return StoreError(f"Cannot use {self.name}: {error}. {advice}")

    def exclude(self, connection: sa.Connection, name: str) -> None:
        """BEGIN IMMEDIATE has excluded every other writer already."""

    def now(self) -> None:
        return None

    def lock_file(self, holder: str) -> Path | None:
        # Beside the store, where every process that can open it sees the same lock.
        return self.path and self.path.with_name(f"{self.path.name}-{holder}.lock")

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            super().close()


class Postgres(Database):
    """A bounded pool. Nothing outlives a transaction, so PgBouncer may stand in between."""

    insert = staticmethod(postgresql.insert)
    _begin_write = "BEGIN ISOLATION LEVEL READ COMMITTED"
    _begin_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: sa.URL, *, read_only: bool) -> None:
        try:
            engine = sa.create_engine(
                url,
                isolation_level="AUTOCOMMIT",
                paramstyle="format",
                connect_args={"prepare_threshold": None},
                pool_size=8,
                max_overflow=0,
            )
        except ImportError as error:
            raise StoreError(
                "PostgreSQL needs psycopg. Run: pip install 'ghostless-ledger[postgres]'"
            ) from error
        shown = url.set(drivername="postgresql", query={})  # A query can hold a password too.
        super().__init__(engine, shown.render_as_string(hide_password=True), read_only=read_only)

    def _run(self, work: Work[T]) -> T:
        # All work is safe to repeat: an append recognises its own events (see Store.append).
        try:
            return self._run_once(work)
        except _Disconnected:
            retrying = _retrying(self._is_unreachable, RECONNECT_SECONDS)
            result: T = retrying(self._run_once, work, again=True)
            return result

    def _run_once(self, work: Work[T], *, again: bool = False) -> T:
        with self.engine.connect() as connection:
            raw = driver_of(connection)
            try:
                return work(connection)
            except (DBAPIError, self._driver.Error) as error:
                if not raw.closed:
                    raise
                connection.invalidate()
                if again:
                    raise
                raise _Disconnected from error

    def _is_unreachable(self, error: BaseException) -> bool:
        cause = getattr(error, "orig", error)
        if not isinstance(cause, self._driver.OperationalError):
            return False
        return (cause.sqlstate or "08").startswith(("08", "57P"))  # Connection, or shutdown.

    def _explain(self, error: BaseException) -> StoreError:
        advice = "Check the URL, and that the server is running and lets this user write."
        if getattr(error, "sqlstate", None) == "53100":
            advice = "Free some disk space on the server, then try again."
        reason = " ".join(str(error).split()).rstrip(".")
        return StoreError(f"Cannot use {self.name}: {reason}. {advice}")

    def make_durable(self) -> None:
        """PostgreSQL syncs every commit, unless its administrator has said otherwise."""

    def vacuum(self, tables: Iterable[str]) -> None:
        # The planner's statistics hold samples of values, so they are taken again too.
        statement = f"VACUUM (FULL, ANALYZE) {', '.join(tables)}"
        self.run(lambda connection: driver_of(connection).execute(statement))

    def exclude(self, connection: sa.Connection, name: str) -> None:
        key = int.from_bytes(sha256(f"ledger:{name}".encode()).digest()[:8], signed=True)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.literal(key, sa.BigInteger))))

    def now(self) -> float:
        query = sa.select(sa.extract("epoch", sa.func.clock_timestamp()))
        return float(self.run(lambda connection: connection.execute(query).scalar_one()))

    def lock_file(self, holder: str) -> Path:
        return Path(tempfile.gettempdir(), f"ghostless-ledger-{holder}.lock")


class _Disconnected(Exception):
    """The connection broke, so whether the work was committed is not known."""


def _is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _retrying(transient: Callable[[BaseException], bool], seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception(transient),
        wait=wait_exponential(0.005, max=0.25),
        stop=stop_after_delay(seconds),
        reraise=True,
    )
