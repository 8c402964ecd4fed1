"""A store in a SQLite file, which the processes of one machine may share."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from ledger.errors import NotALedger, StoreError, StoreNotFound
from ledger.store.database import Database, T, Work, driver_of, retrying

logger = logging.getLogger("ledger")

BUSY_SECONDS = 30
TRY_SECONDS = 0.005
WAL_BYTES = 8 << 20
PRAGMAS = (
    "synchronous=FULL",  # Sync every commit.
    "fullfsync=ON",  # On macOS only this reaches the disk.
    "foreign_keys=ON",
    "page_size=8192",
    "wal_autocheckpoint=0",  # See `_checkpoint_if_due`.
    f"journal_size_limit={WAL_BYTES}",  # So a longer file is one that has filled up again.
)


class Sqlite(Database):
    """One connection, which threads take in turn. SQLite has one writer at a time anyway,
    and queueing on a lock here is far quicker than its sleep-and-retry."""

    insert = staticmethod(sqlite.insert)
    # A deferred transaction that reads and then writes fails at once if another wrote between.
    _begin_write = "BEGIN IMMEDIATE"
    _begin_snapshot = "BEGIN"
    _list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"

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
        self._wal_descriptor: int | None = None

    def _check_path(self, path: Path) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # From Python 3.14, the tests below answer False to any error.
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
        return self._open("ro" if self.read_only else "rwc", TRY_SECONDS)

    def _open(self, mode: str, busy_seconds: float) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}" if self.path else ":memory:",
            uri=True,
            timeout=busy_seconds,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            for pragma in PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _run(self, work: Work[T]) -> T:
        # Left to wait by itself, SQLite soon looks only ten times a second. On a slow disk the
        # lock is seldom free for long, and a process would starve.
        try:
            return self._run_once(work)
        except (DBAPIError, sqlite3.Error) as error:
            if not _is_busy(error):
                raise
        result: T = retrying(_is_busy, BUSY_SECONDS, longest_pause=0.001)(self._run_once, work)
        return result

    def _run_once(self, work: Work[T]) -> T:
        with self._lock:
            if self._connection is None or self._connection.invalidated:
                self._disconnect()
                self._connection = self.engine.connect()
            raw = driver_of(self._connection)
            changes = raw.total_changes
            result = work(self._connection)
            if raw.total_changes != changes and not raw.in_transaction:
                self._checkpoint_if_due(raw)
            return result

    def _checkpoint_if_due(self, raw: sqlite3.Connection) -> None:
        """Copy a full WAL into the database, while a second connection holds the write lock.

        SQLite's own checkpoints run beside writers. Before 3.51.3, if a commit starts the WAL
        over just as a checkpoint begins, later commits can be lost (the "WAL-reset" defect).
        Under the write lock nobody can commit.
        """
        # The commit is durable already. If this fails, the next commit tries again.
        try:
            if self.file and self._wal_bytes() > WAL_BYTES:
                with closing(self._open("rw", busy_seconds=0.1)) as guard:
                    guard.execute("BEGIN IMMEDIATE")
                    raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        except (OSError, sqlite3.Error) as error:
            logger.debug("The checkpoint of %s is put off: %s", self.name, error)

    def _wal_bytes(self) -> int:
        # Not by `stat`: once a file's times are read, Linux updates them at the next write, which
        # makes that commit a quarter slower. The file stays the same one while we are connected,
        # and SQLite keeps no lock on it that closing this descriptor could drop.
        if self._wal_descriptor is None:
            self._wal_descriptor = os.open(f"{self.file}-wal", os.O_RDONLY)
        return os.lseek(self._wal_descriptor, 0, os.SEEK_END)

    def make_durable(self) -> None:
        self.run(lambda each: driver_of(each).execute("PRAGMA journal_mode=WAL").fetchall())

    def vacuum(self, tables: Iterable[str]) -> None:
        def rewrite(connection: sa.Connection) -> bool:
            raw = driver_of(connection)
            raw.execute("VACUUM")
            # Unless it gets the write lock in time, this checkpoint goes ahead without it.
            raw.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
            try:
                busy, *_ = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            finally:
                raw.execute(f"PRAGMA busy_timeout={TRY_SECONDS * 1000:.0f}")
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

    def exclude(self, connection: sa.Connection, *names: str, shared: Iterable[str] = ()) -> None:
        """BEGIN IMMEDIATE has excluded every other writer already."""

    def prioritise_thread(self) -> None:
        """Whatever blocks one writer blocks them all."""

    def evict_frozen(self) -> int:
        """Nobody can take SQLite's lock from a process. Others give up after `BUSY_SECONDS`."""
        return 0

    def now(self) -> None:
        return None

    def lock_file(self, holder: str) -> Path | None:
        # Beside the store, where every process that can open it sees the same lock.
        return self.path and self.path.with_name(f"{self.path.name}-{holder}.lock")

    def witness_file(self, store: str) -> Path | None:
        return self.path and self.path.with_name(f"{self.path.name}-sent")

    def _disconnect(self) -> None:
        if (descriptor := self._wal_descriptor) is not None:
            self._wal_descriptor = None
            os.close(descriptor)
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            super().close()


def _is_busy(error: BaseException) -> bool:
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
