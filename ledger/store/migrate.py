"""Bringing a database to this release's schema, or saying why it cannot be."""

import threading
from importlib.resources import files

import sqlalchemy as sa

from ledger.errors import NewerStore, NotALedger, StoreError
from ledger.store import schema
from ledger.store.database import Database

# Alembic keeps the migration in progress in module globals, so threads take turns.
_ALEMBIC = threading.Lock()


def ensure_schema(database: Database) -> None:
    revision = database.snapshot(lambda connection: _revision(database, connection))
    if database.read_only:
        if revision is None:
            raise NotALedger(f"{database.name} holds no ledger. Check that it is the right one.")
        if revision != schema.REVISION:
            raise StoreError(
                f"{database.name} is in an older format. Run `ledger migrate`, or open it once "
                "without read_only."
            )
        return
    database.make_durable()
    if revision != schema.REVISION:
        with _ALEMBIC:
            database.write(lambda connection: _upgrade(database, connection))


def _revision(database: Database, connection: sa.Connection) -> str | None:
    tables = database.table_names(connection)
    if schema.VERSION_TABLE not in tables:
        if clashing := sorted(tables & set(schema.metadata.tables)):
            raise NotALedger(
                f"{database.name} has a table {clashing[0]} that a ledger did not make. "
                "Give the ledger a database, or a PostgreSQL schema, of its own."
            )
        return None
    query = f"SELECT version_num FROM {schema.VERSION_TABLE}"
    revision: str | None = connection.exec_driver_sql(query).scalar()
    if revision is not None and revision > schema.REVISION:
        raise NewerStore(
            f"{database.name} was written by a newer release (format {revision}; this one "
            f"reads up to {schema.REVISION}). It was left as it is. Upgrade ghostless-ledger."
        )
    return revision


def _upgrade(database: Database, connection: sa.Connection) -> None:
    # Two processes may both have found work to do. The second waits here, looks again and
    # finds none. The DDL is in this one transaction, so a crash leaves the old schema whole.
    database.exclude(connection, "migration")
    if _revision(database, connection) == schema.REVISION:
        return

    from alembic import command, config  # Slow to import, and seldom needed.

    if not connection.in_transaction():  # Unless SQLAlchemy knows of ours, alembic would commit.
        connection.begin()
    settings = config.Config(
        attributes={"connection": connection, "version_table": schema.VERSION_TABLE}
    )
    settings.set_main_option("script_location", str(files("ledger.migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
