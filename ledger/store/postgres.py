"""A store in PostgreSQL, which many machines may share.

No setting or lock outlives its transaction, so PgBouncer may stand in between.
One length of time, the lease, bounds both how long a silent process can hold others up and how
long a process waits for a server that has gone away.
"""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from ledger.errors import StoreError
from ledger.extras import how_to_install
from ledger.store import after_fork
from ledger.store.address import SECRET_PARAMETERS
from ledger.store.database import StoreDatabase, T, Work, driver_of, retrying

POOL_SIZE = 8
APPLICATION = "ghostless-ledger"

# Left to itself, TCP takes from minutes to hours to notice that the server's machine is gone.
URL_DEFAULTS = {
    "application_name": APPLICATION,
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}

LOCK_CLASS = 0x4C454447
LOCK_KEYS = 1024
"""Names share this many advisory locks, since the server has room for only a few thousand."""

DEADLOCK = "40P01"
ADVICE = {
    "53100": "Free some disk space on the server, then try again.",
    "25006": "It is a standby, or read-only for this user. Name the primary.",
    "55P03": "Another session holds a lock. Find it in pg_stat_activity, and end it.",
    "57014": "Look for a lock or a short statement_timeout, then try again.",
}

# A commit that has returned must survive a crash of the server. Only "off" fails to ensure that.
SYNCHRONOUS = (
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)

# The server ends a transaction that idles between statements. It has no timer for a client that
# stops partway through sending a statement or a batch, so those are ended from outside.
EVICT = sa.text("""
    WITH ours AS (
        SELECT * FROM pg_stat_activity
        WHERE datname = current_database() AND starts_with(application_name, :application)
    )
    SELECT pg_terminate_backend(pid) FROM ours
    WHERE usename = current_user
        AND wait_event_type = 'Client'
        AND state_change < now() - make_interval(secs => :seconds)
        AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM ours WHERE wait_event_type = 'Lock')
""")


class _Lost(Exception):
    """There is no connection, or it broke. Whether the work was committed is not known."""


class _Lane(threading.local):
    engine: sa.Engine | None = None


class Postgres(StoreDatabase):
    insert = staticmethod(postgresql.insert)
    dialect = postgresql.psycopg.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
    can_fuse = True
    current_schema = "current_schema()"
    _list_tables = (
        "SELECT relname FROM pg_class WHERE starts_with(relname, 'ledger_') "
        "AND relkind IN ('r', 'p') AND pg_table_is_visible(oid)"
    )

    def __init__(self, url: sa.URL, lease_seconds: float, *, read_only: bool) -> None:
        shown = url.set(drivername="postgresql", query={})  # A query can hold a password too.
        name = shown.render_as_string(hide_password=True)
        self._url, self._connections = url, WeakSet[Any]()
        super().__init__(_pool(url, POOL_SIZE, self._connections), name, read_only=read_only)
        self._reserve, self._lane = _pool(url, 1, self._connections), _Lane()
        self._kept: sa.Connection | None = None
        self._keeping = threading.Lock()
        self._patience = min(max(lease_seconds, 1), 86_400)
        self._was_reached = False
        self._lost_at: float | None = None

        limit = f"SET LOCAL idle_in_transaction_session_timeout = {self._patience * 1000:.0f}"
        self._begin_write = f"BEGIN ISOLATION LEVEL READ COMMITTED; {limit}; {SYNCHRONOUS}"
        self._begin_snapshot = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {limit}"
        after_fork.join(self)

    def _run(self, work: Work[T]) -> T:
        # All work is safe to repeat: an append recognises its own events (see Store.append).
        try:
            return self._run_once(work)
        except (_Lost, DBAPIError, self._driver.Error) as error:
            if not self._may_pass(error):
                raise
            # Calls share one deadline for an outage, or closing 1,000 runs would wait 1,000 times.
            self._lost_at = lost_at = self._lost_at or time.monotonic()
        again = retrying(self._may_pass, lost_at + self._patience - time.monotonic())
        try:
            result: T = again(self._run_once, work)
        except _Lost as lost:
            raise self._explain(lost) from lost.__cause__
        return result

    def _run_once(self, work: Work[T]) -> T:
        try:
            connection = self._take()
        except sa.exc.OperationalError as error:
            if self._was_reached:  # Otherwise the URL is the likelier fault, so say so at once.
                raise _Lost(error.orig) from error
            raise
        raw = driver_of(connection)
        give_back: Work[None] = sa.Connection.close
        try:
            result = work(connection)
            give_back = self._keep_if_alone
            return result
        except (DBAPIError, self._driver.Error) as error:
            # A dying PgBouncer can leave a batch half done before the connection is seen to break.
            if not (raw.closed or raw.pgconn.pipeline_status):
                raise
            connection.invalidate()
            raise _Lost(getattr(error, "orig", error)) from error
        except (KeyboardInterrupt, SystemExit):
            if not self.is_inherited:
                connection.invalidate()  # It may be halfway through a message, or a transaction.
            raise
        finally:
            if not raw.closed:
                self._was_reached, self._lost_at = True, None
            if not self.is_inherited:
                give_back(connection)

    def _take(self) -> sa.Connection:
        if self._lane.engine:
            return self._lane.engine.connect()
        with self._keeping:
            kept, self._kept = self._kept, None
        return kept or self.engine.connect()

    def _keep_if_alone(self, connection: sa.Connection) -> None:
        """Keep the connection while only one thread works. The pool slows an append by a tenth."""
        with self._keeping:
            pool: Any = self.engine.pool
            if connection.engine is self.engine and pool.checkedout() == 1 and not self.closed:
                self._kept = connection
                return
        connection.close()

    def _may_pass(self, error: BaseException) -> bool:
        # An append and a change to its run's row take their two locks in opposite orders.
        deadlocked = getattr(getattr(error, "orig", error), "sqlstate", None) == DEADLOCK
        return deadlocked or isinstance(error, _Lost)

    def _explain(self, error: BaseException) -> StoreError:
        said = getattr(getattr(error, "diag", None), "message_primary", None) or str(error)
        reason = " ".join(said.split()).rstrip(".")
        advice = "Check the URL, and that the server is running and lets this user write."
        if isinstance(error, PoolTimeout):
            reason = f"all {POOL_SIZE} connections stayed busy"
            advice = "Look in pg_stat_activity for what they are waiting for."
        advice = ADVICE.get(getattr(error, "sqlstate", ""), advice)
        return StoreError(f"Cannot use {self.name}: {reason}. {advice}")

    def execute_often(self, sql: str, values: tuple[Any, ...], connection: sa.Connection) -> None:
        cursors: dict[str, Any] = connection.info  # Each remembers how to convert its values.
        if sql not in cursors:
            cursors[sql] = driver_of(connection).cursor()
        cursors[sql].execute(sql, values, prepare=True)

    def commit_mark(self) -> object:
        sql = "SELECT txid_current_snapshot()::text"
        return self.run(lambda connection: driver_of(connection).execute(sql).fetchall())

    def make_durable(self) -> None:
        """There is nothing to set up, since each write makes its own settings."""

    def vacuum(self, tables: Iterable[str]) -> None:
        # The planner's statistics hold samples of values, so they are taken again too.
        statement = f"VACUUM (FULL, ANALYZE) {', '.join(tables)}"
        self.run(lambda connection: driver_of(connection).execute(statement))

    def exclude(self, connection: sa.Connection, *names: str, shared: Iterable[str] = ()) -> None:
        # Always in the order of their keys, so that no two transactions wait for each other.
        modes = {_lock_key(each): "_shared" for each in shared}
        modes |= {_lock_key(each): "" for each in names}
        locks = (f"pg_advisory_xact_lock{modes[key]}({LOCK_CLASS}, {key})" for key in sorted(modes))
        driver_of(connection).execute(f"SELECT {', '.join(locks)}")

    def prioritise_thread(self) -> None:
        self._lane.engine = self._reserve

    def evict_frozen(self) -> int:
        values = {"application": APPLICATION, "seconds": self._patience}
        return len(self.run(lambda connection: connection.execute(EVICT, values).all()))

    def now(self) -> float:
        sql = "SELECT extract(epoch FROM clock_timestamp())"
        return float(self.run(lambda connection: driver_of(connection).execute(sql).fetchone()[0]))

    def lock_file(self, holder: str) -> Path:
        return Path(tempfile.gettempdir(), f"ghostless-ledger-{holder}.lock")

    def side_file_path(self, store: str) -> Path:
        # A copy in another database or schema has the same id, and a history of its own.
        which = sha256(f"{self.name} {store}".encode()).hexdigest()[:16]
        return Path(tempfile.gettempdir(), f"ghostless-ledger-{which}.sent")

    def address(self) -> sa.URL:
        return self._url

    def after_fork_in_child(self) -> None:
        """In a forked child, drop the parent's connections without telling the server.

        Closing them properly would end them for the parent. A socket left open here would keep
        a dead parent's transaction and its locks.
        """
        _INHERITED.append(self)
        with open(os.devnull, "rb") as nowhere:  # noqa: PTH123
            for each in list(self._connections):
                if not each.closed:
                    os.dup2(nowhere.fileno(), each.fileno(), inheritable=False)
                    each.close()

    def _close(self) -> None:
        with self._keeping:
            if self._kept:
                self._kept.close()
                self._kept = None
            self.engine.dispose()
        self._reserve.dispose()


_INHERITED: list[Postgres] = []
"""Kept from the garbage collector, which would have their pools roll back closed connections."""


def _lock_key(name: str) -> int:
    return int.from_bytes(sha256(name.encode(errors="surrogatepass")).digest()[:8]) % LOCK_KEYS


def _pool(url: sa.URL, size: int, connections: WeakSet[Any]) -> sa.Engine:
    # An engine's repr shows its URL's query, so the secrets are passed separately.
    query = {**URL_DEFAULTS, **url.query}
    secrets = {name: query.pop(name) for name in SECRET_PARAMETERS if name in query}
    try:
        if secrets:
            _check_parameters(query)
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query=query),
            isolation_level="AUTOCOMMIT",
            paramstyle="format",
            connect_args={"prepare_threshold": None, **secrets},
            use_native_hstore=False,  # Or each opening would search the catalog for it.
            pool_size=size,
            max_overflow=0,
        )
    except ArgumentError:
        raise StoreError(
            "The URL's hosts and ports do not go together. Give one port, or one for each host."
        ) from None
    except ImportError as error:
        raise StoreError(f"PostgreSQL needs psycopg. {how_to_install('postgres')}") from error
    sa.event.listen(engine, "connect", lambda connection, _: connections.add(connection))
    sa.event.listen(engine, "connect", _allow_preparing)
    return engine


def _check_parameters(names: Iterable[str]) -> None:
    """The driver would quote an unknown one, which may be the rest of a password after an `&`."""
    from psycopg.pq import Conninfo

    if set(names) - {each.keyword.decode() for each in Conninfo.get_defaults()}:
        raise StoreError(
            "The URL's query has a parameter that PostgreSQL does not know. Check their spelling, "
            "and write any & in the password as %26."
        )


def _allow_preparing(connection: Any, record: object) -> None:
    """Prepare the statements that ask for it, unless a pooler shares the server's session.

    A pooler announces a process id of its own making, since it has no one server process to name.
    """
    [(serving,)] = connection.execute("SELECT pg_backend_pid()")
    connection.rollback()
    if serving == connection.info.backend_pid:
        connection.prepare_threshold = sys.maxsize
