"""From a path or a URL to its database."""

import os

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from ledger.errors import StoreError
from ledger.settings import Settings
from ledger.store.database import Database, Where
from ledger.store.postgres import Postgres
from ledger.store.sqlite import Sqlite


def connect(where: Where, settings: Settings, *, read_only: bool) -> Database:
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
        return Postgres(url, settings.lease_seconds, read_only=read_only)
    raise StoreError(
        f"A ledger cannot use {url.drivername}://. Give a SQLite file, sqlite:// or "
        "postgresql://. Async code uses the same URLs."
    )
