"""A store in a SQLite file, which the processes of one machine may share."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from ledger.errors import StoreError
from ledger.store import after_fork
from ledger.store.database import StoreDatabase, T, Work, driver_of, retrying
from ledger.store.sqlite_file import SqliteFile, not_a_database

logger = logging.getLogger("ledger")

OLDEST_VERSION = (3, 35, 0)
"""The first version that has RETURNING, which a worker needs to take a run."""
BUSY_SECONDS = 30
STRANGER_SECONDS = 5
"""How long a file may be locked with no `-shm` beside it, while others open or close it."""
TRY_SECONDS = 0.005
WAL_BYTES = 8 << 20
PRAGMAS = (
    "synchronous=FULL",  # Sync every commit.
    "fullfsync=ON",  # On macOS only this reaches the disk.
    "foreign_keys=ON",
    "page_size=8192",
    "wal_autocheckpoint=0",  # See `_checkpoint_if_due`.
    f"journal_size_limit={WAL_BYTES}",  # A WAL longer than this is due for a checkpoint.
)


class Sqlite(StoreDatabase):
    """One connection, which threads take in turn. SQLite has one writer at a time anyway,
    and queueing on a lock here is far quicker than its sleep-and-retry."""

    insert = staticmethod(sqlite.insert)
    dialect = sqlite.dialect()
    # A deferred transaction that reads and then writes fails at once if another wrote between.
    _begin_write = "BEGIN IMMEDIATE"
    _begin_snapshot = "BEGIN"
    _list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"

    def __init__(self, where: str, *, read_only: bool) -> None:
        _check_version()
        engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.StaticPool)
        super().__init__(engine, where, read_only=read_only)
        self._lock = after_fork.lock()
        self._connection: sa.Connection | None = None
        self._raw: sqlite3.Connection | None = None
        self._cursors = cursors = WeakSet[sqlite3.Cursor]()
        sa.event.listen(engine, "before_cursor_execute", lambda _, each, *rest: cursors.add(each))
        self._is_working = self._closed_for_fork = False
        self._displaced: str | None = None
        self._file: SqliteFile | None = None
        self.in_memory = where == ":memory:"
        if where == ":memory:":
            return
        try:
            self._file = SqliteFile(Path(where).expanduser().resolve())
            self.name = self.file = str(self._file.path)
            self._file.check(read_only=read_only)
            self._check_no_inherited_connection(self._file)
            if not read_only:
                self._file.create()
                self._check_no_stranger(self._file)
        except (OSError, ValueError, RuntimeError) as error:  # RuntimeError is a symlink loop.
            reason = getattr(error, "strerror", error)
            raise StoreError(f"Cannot use {where[:300]!r}: {reason}. Check the path.") from error
        after_fork.join(self)

    def _check_no_stranger(self, file: SqliteFile) -> None:
        """Refuse a file that is locked but has no `-shm` file beside it.

        Nobody is using the store under this name then, so the lock belongs to something else.
        """

        def take_alone() -> None:
            if file.has_shm():
                return
            with self._lock:
                raw = sqlite3.connect(self._uri("rw"), timeout=0, uri=True)
                try:
                    raw.execute("PRAGMA locking_mode=EXCLUSIVE")
                    raw.execute("PRAGMA schema_version").fetchall()
                finally:  # Ctrl-C can come before `closing` does this, and the lock would stay.
                    raw.close()

        try:
            retrying(_is_busy, STRANGER_SECONDS, longest_pause=0.02)(take_alone)
        except sqlite3.Error as error:  # The first real connection meets any other fault too.
            if _is_busy(error):
                raise StoreError(
                    f"{self.name} is in use under another name, or was moved or lost its -wal and "
                    "-shm files while in use, or another program has locked it. Stop whatever has "
                    "it open, then try again."
                ) from error

    # Connections.

    def _uri(self, mode: str) -> str:
        return f"{self._file.path.as_uri()}?mode={mode}" if self._file else ":memory:"

    def _connect(self) -> sqlite3.Connection:
        self._raw = raw = self._open("ro" if self.read_only else "rw", TRY_SECONDS)
        if self._file is not None:
            self._file.identity = self._file.identity or self._file.find()
            self._watch_wal(raw)
        return raw

    def _watch_wal(self, raw: sqlite3.Connection) -> None:
        if self._file is None:
            return
        raw.execute("PRAGMA schema_version").fetchall()  # The first read opens the WAL.
        self._file.share_side_files()
        if not self.read_only and raw.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            try:
                self._file.watch_wal()
            except OSError as error:
                raise self._explain(error) from error

    def _open(self, mode: str, busy_seconds: float) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri(mode),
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

    def _disconnect(self) -> None:
        with ExitStack() as stack:  # Last in, first out, and each even if another fails.
            if self._raw is not None:  # An interruption can leave one that SQLAlchemy never got.
                stack.callback(self._raw.close)
            stack.callback(self.engine.dispose)
            if self._connection is not None:
                stack.callback(self._connection.close)
            if self._file is not None:
                stack.callback(self._file.forget_wal)
            self._connection = self._raw = None

    def _close(self) -> None:
        with self._lock:
            if self._raw is not None:
                with suppress(StoreError):
                    self._check_in_place()
            self._disconnect()

    # Work.

    def _run(self, work: Work[T]) -> T:
        # SQLite's own busy timeout soon slows to ten tries a second. On a slow disk the lock is
        # seldom free for long, so a process would starve. This tries far more often.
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
                self.check_open()
                self._disconnect()
                self._check_in_place()
                self._connection = self.engine.connect()
            self._check_in_place()
            raw, was_working = driver_of(self._connection), self._is_working
            changes = raw.total_changes
            try:
                self._is_working = True
                result = work(self._connection)
            except (KeyboardInterrupt, SystemExit):
                # The traceback refers to any half-read cursor, which keeps its transaction open.
                for cursor in [] if self.is_inherited else list(self._cursors):
                    with suppress(sqlite3.Error):
                        cursor.close()
                raise
            finally:
                self._is_working = was_working
            if raw.total_changes != changes and not raw.in_transaction:
                # A tool may be entered next, so the commit must be where others will find it.
                self._check_in_place()
                self._checkpoint_if_due(raw)
            return result

    def _check_in_place(self) -> None:
        if self._file is not None and self._displaced is None:
            try:
                self._displaced = self._file.displaced()
            except OSError as error:
                raise self._explain(error) from error
            if self._displaced is not None:
                self._empty_wal_into_own_file()
        if self._displaced is not None:
            raise StoreError(
                f"{self._displaced} was moved, replaced or deleted while this Ledger had it open, "
                "so nothing more can be logged. Close the Ledger, and open the store again."
            )

    def _empty_wal_into_own_file(self) -> None:
        """Left in the WAL, commits would be missing from a file that was moved, and would be
        replayed into one that took its place. SQLite does not do this when it closes."""
        if self._raw is not None and not self.read_only:
            with suppress(sqlite3.Error):
                _empty_wal(self._raw)

    def _checkpoint_if_due(self, raw: sqlite3.Connection) -> None:
        """Copy a full WAL into the database, while a second connection holds the write lock.

        SQLite's own checkpoints run beside writers. Before 3.51.3, if a commit starts the WAL
        over just as a checkpoint begins, later commits can be lost (the "WAL-reset" defect).
        Under the write lock nobody can commit.
        """
        # The commit is durable already. If this fails, the next commit tries again.
        try:
            if self._file and self._file.wal_bytes() > WAL_BYTES:
                with closing(self._open("rw", busy_seconds=0.1)) as guard:
                    guard.execute("BEGIN IMMEDIATE")
                    raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        except (OSError, sqlite3.Error) as error:
            logger.debug("The checkpoint of %s is put off: %s", self.name, error)

    def commit_mark(self) -> object:
        def read(connection: sa.Connection) -> object:
            raw = driver_of(connection)  # The pragma counts only for it, and not its own commits.
            return raw, raw.total_changes, raw.execute("PRAGMA data_version").fetchall()

        return self.run(read)

    def make_durable(self) -> None:
        def use_wal(connection: sa.Connection) -> None:
            raw = driver_of(connection)
            raw.execute("PRAGMA journal_mode=WAL").fetchall()
            self._watch_wal(raw)

        self.run(use_wal)

    def vacuum(self, tables: Iterable[str]) -> None:
        def rewrite(connection: sa.Connection) -> bool:
            raw = driver_of(connection)
            raw.execute("VACUUM")
            return _empty_wal(raw)

        if not self.run(rewrite):
            raise StoreError(f"Another process keeps a transaction open on {self.name}. End it.")

    def _explain(self, error: BaseException) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return not_a_database(self.name)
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
        """There is nothing to do, since whatever blocks one writer blocks them all."""

    def lock_file(self, holder: str) -> Path | None:
        # Beside the store, where every process that can open it sees the same lock.
        return Path(f"{self.file}-{holder}.lock") if self.file else None

    def side_file_path(self, store: str) -> Path | None:
        return Path(f"{self.file}-sent") if self.file else None

    # Forks. SQLite keeps one record of locks for each file in a process. A child that inherits
    # a connection inherits that record without the locks, even for the connections that it makes
    # itself. Others then take it for gone, and delete the WAL that it is committing to.

    def before_fork(self) -> None:
        if self._raw is None or self._is_working or self.is_inherited:
            return
        with ExitStack() as stack:
            # The last connection to close deletes the WAL, unless it is one that only reads.
            with suppress(StoreError, sqlite3.Error):
                self._check_in_place()
                stack.enter_context(closing(self._open("ro", TRY_SECONDS)))
            self._closed_for_fork = True
            self._disconnect()

    def after_fork_in_parent(self) -> None:
        if self._closed_for_fork and not self.is_inherited:
            self._closed_for_fork = False
            with suppress(StoreError, DBAPIError, sqlite3.Error):  # The next work tries again.
                self._run_once(lambda connection: None)

    def after_fork_in_child(self) -> None:
        if self._raw is not None:
            import ctypes

            # Never freed, even at exit: closing it would roll back part of the parent's work.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._raw))
            _INHERITED.append(self)

    def _check_no_inherited_connection(self, file: SqliteFile) -> None:
        for other in after_fork.participants(Sqlite):
            theirs = other._file if other.is_inherited and other._raw else None
            if theirs is not None and theirs.identity == file.find():
                raise StoreError(
                    f"This process was forked with a connection to {self.name} open, so SQLite "
                    "cannot lock the file here. Do not fork in a `progress` callback. If a "
                    "server forks without telling Python, open the Ledger only after the fork."
                )

    def address(self) -> Path:
        if self._file is None:
            raise StoreError("A ledger in memory cannot cross a fork. Keep it in a file.")
        if self._displaced is None and self._file.find() != self._file.identity:
            self._displaced = self.name
        if self._displaced is not None:
            self._check_in_place()
        return self._file.path


_INHERITED: list[Sqlite] = []
"""Databases inherited with an open connection, kept so that their files are not opened again."""


def _check_version() -> None:
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        found, needed = (
            ".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, OLDEST_VERSION)
        )
        raise StoreError(
            f"This Python uses SQLite {found}, and a ledger needs {needed} or later. Upgrade "
            "SQLite, or use a Python with a newer one, or PostgreSQL."
        )


def _empty_wal(raw: sqlite3.Connection) -> bool:
    # If its wait for the write lock times out, this checkpoint runs without the lock. So wait long.
    raw.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
    try:
        busy, *_ = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        raw.execute(f"PRAGMA busy_timeout={TRY_SECONDS * 1000:.0f}")
    return not busy


def _is_busy(error: BaseException) -> bool:
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
