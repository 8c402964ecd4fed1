"""From a path or a URL to its database. Only the dialect that it needs gets imported."""

import os

from ledger.errors import StoreError
from ledger.settings import Settings
from ledger.store.address import check_path, parse_url
from ledger.store.database import StoreDatabase, Where


def connect(where: Where, settings: Settings, *, read_only: bool) -> StoreDatabase:
    if isinstance(where, os.PathLike) or (isinstance(where, str) and "://" not in where):
        return _sqlite(os.fspath(where), read_only)
    url = parse_url(where)
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        if url.query:
            raise StoreError(
                "A ledger sets its own SQLite options. Drop the URL's query, and for mode=ro pass "
                "read_only=True."
            )
        return _sqlite(url.database or ":memory:", read_only)
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        from ledger.store.postgres import Postgres

        return Postgres(url, settings.lease_seconds, read_only=read_only)
    raise StoreError(
        f"A ledger cannot use {url.drivername}://. Give a SQLite file, sqlite:// or "
        "postgresql://. Async code uses the same URLs."
    )


def _sqlite(path: str, read_only: bool) -> StoreDatabase:
    from ledger.store.sqlite import Sqlite

    return Sqlite(check_path(path), read_only=read_only)
