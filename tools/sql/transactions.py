"""Reaching the user's database, and what each way of failing there proves."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, OperationalError

from ledger import InvalidTool, NotApplied
from ledger.extras import how_to_install

Source = str | os.PathLike[str] | sa.URL | sa.Engine

LOCK_SECONDS = 10

# A commit that a crash of the server can lose would leave the log saying that it happened.
_DURABLY = """
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_MISTYPED_URL = re.compile(r"(?i)^postgres(ql)?(\+\w+)?:|:.*@|\b(password|pwd)\s*=")


def engine_for(source: Source) -> sa.Engine:
    try:
        engine = source if isinstance(source, sa.Engine) else _create(source)
    except InvalidTool:
        raise
    except (ArgumentError, TypeError, ValueError):
        raise InvalidTool("Give a SQLite file, a database URL or a SQLAlchemy Engine.") from None
    except ImportError as error:
        advice = how_to_install("postgres") if error.name == "psycopg" else "Install it."
        raise InvalidTool(f"That URL needs {error.name}. {advice}") from error
    if engine.name not in ("sqlite", "postgresql") or engine.dialect.is_async:
        raise InvalidTool("The SQL tools need SQLite or PostgreSQL, with a blocking driver.")
    if engine.name == "sqlite" and sqlite3.sqlite_version_info < (3, 35):
        raise InvalidTool(
            f"The SQL tools need SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}."
        )
    return engine


def _create(source: str | os.PathLike[str] | sa.URL) -> sa.Engine:
    """With no pool, so that there is nothing to close and no stale connection to cause a doubt."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "://" not in source):
        source = sa.URL.create("sqlite", database=os.fspath(source))
    url = sa.make_url(source)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite":
        if "@" in f"{url.host}{url.database}":  # The driver's errors would quote half a password.
            raise InvalidTool("The URL has a stray @. In a password, write it as %40.")
        return sa.create_engine(url, poolclass=sa.NullPool)
    if not (path := Path(url.database or "").expanduser().resolve()).is_file():
        if _MISTYPED_URL.search(url.database or ""):  # Not repeated, since it may hold a password.
            raise InvalidTool(
                "That is neither a SQLite file nor a URL. Write a URL as "
                "postgresql://user:password@host/database."
            )
        raise InvalidTool(f"There is no database at {path}. Create it, or check the path.")
    url = url.set(database=str(path))
    return sa.create_engine(url, creator=partial(_open, path), poolclass=sa.NullPool)


def _open(path: Path) -> sqlite3.Connection:
    # In an async run, a preview's hooks use it one after another, each in a thread.
    uri = f"{path.as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, check_same_thread=False)
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA fullfsync=ON")  # On macOS, no other sync reaches the disk.
    return connection


@contextmanager
def transaction(
    engine: sa.Engine, *, read_only: bool = False, commit: bool = True
) -> Iterator[sa.Connection]:
    """Whatever fails before the commit is `NotApplied`. A commit that fails may have happened."""
    committing = False
    try:
        with engine.connect() as connection, _unprepared(connection):
            _begin(connection, read_only)
            yield connection
            committing = commit and not read_only
            if committing:
                connection.commit()
    except NotApplied:
        raise
    except Exception as error:
        if committing and not isinstance(error, IntegrityError):  # A deferred constraint.
            raise
        raise NotApplied(reason_of(error), retry=_is_transient(error)) from error


@contextmanager
def _unprepared(connection: sa.Connection) -> Iterator[None]:
    """Stop psycopg from preparing statements, since a pooler gives the session to others next."""
    raw: Any = connection.connection.dbapi_connection
    if (threshold := getattr(raw, "prepare_threshold", None)) is None:
        yield
        return
    raw.prepare_threshold = None
    try:
        yield
    finally:
        raw.prepare_threshold = threshold  # The engine may be the user's own.


def _begin(connection: sa.Connection, read_only: bool) -> None:
    raw = connection.connection.dbapi_connection
    if connection.dialect.name == "sqlite":
        connection.begin()
        # The driver would begin only at the first write, after the rows to save had been read.
        if not getattr(raw, "in_transaction", False):
            connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")
        return
    if getattr(raw, "autocommit", False):
        connection.execution_options(isolation_level="READ COMMITTED")
    if read_only:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
    else:
        connection.exec_driver_sql(_DURABLY)
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
    connection.exec_driver_sql("SET LOCAL extra_float_digits = 3")  # Floats as text, exactly.


def reason_of(error: BaseException) -> str:
    """The driver's own words, without the statement and links that SQLAlchemy adds."""
    cause = getattr(error, "orig", None) or error
    words = " ".join(str(cause).split())
    return words if isinstance(error, DBAPIError) else f"{type(cause).__name__}: {words}"


def _is_transient(error: Exception) -> bool:
    if not isinstance(error, OperationalError):
        return False
    if isinstance(error.orig, sqlite3.Error):
        return error.orig.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    return True  # On PostgreSQL: a connection, a lock, a deadlock or a shortage.
