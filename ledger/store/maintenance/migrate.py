"""Bringing a database to this release's schema, or saying why it cannot be."""

from collections.abc import Collection
from contextlib import suppress
from importlib.resources import files
from typing import Any

import sqlalchemy as sa

from ledger.errors import NewerStore, NotALedger, StoreError
from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.evolve import evolve
from ledger.log.replay import Replay
from ledger.store import after_fork, derived, schema
from ledger.store.database import StoreDatabase

# Alembic keeps the migration in progress in module globals, so threads take turns.
_ALEMBIC = after_fork.lock()


def ensure_schema(database: StoreDatabase) -> Collection[str]:
    """Returns the tables that the store has. A reader takes an older format as it is."""
    revision = database.snapshot(lambda connection: _revision(database, connection))
    if database.read_only:
        if revision is None:
            raise NotALedger(f"{database.name} holds no ledger. Check that it is the right one.")
        if revision != schema.REVISION:
            return database.snapshot(database.table_names)
    else:
        database.make_durable()
        if revision != schema.REVISION:
            with _ALEMBIC:
                database.write(lambda connection: _upgrade(database, connection))
    return schema.metadata.tables.keys()


def _revision(database: StoreDatabase, connection: sa.Connection) -> str | None:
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


def _upgrade(database: StoreDatabase, connection: sa.Connection) -> None:
    # Two processes may both have found work to do. The second waits here, looks again and
    # finds none. The DDL is in this one transaction, so a crash leaves the old schema whole.
    database.exclude(connection, "migration")
    if (revision := _revision(database, connection)) == schema.REVISION:
        return

    from alembic import command, config  # Slow to import, and seldom needed.

    if not connection.in_transaction():  # Alembic commits unless SQLAlchemy has begun one.
        connection.begin()
    settings = config.Config(
        attributes={"connection": connection, "version_table": schema.VERSION_TABLE}
    )
    settings.set_main_option("script_location", str(files("ledger.migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
    if revision is not None:  # A new store has no runs.
        _derive_targets(connection)
        _clear_rejections(connection)


def _derive_targets(connection: sa.Connection) -> None:
    """Format 1 has no rows for targets that a family shares, so derive them from the logs."""
    events, runs, targets = schema.events.c, schema.runs.c, schema.targets
    entry: list[sa.ColumnElement[Any]] = [events[name] for name in Entry._fields]
    ties = (c.ChildStarted.kind, c.Tied.kind)
    entry[-1] = sa.case((events.effect.is_not(None) | events.kind.in_(ties), events.content))
    related = runs.parent_run.is_not(None) | runs.id.in_(sa.select(runs.parent_run).correlate(None))
    connection.execute(targets.delete().where(targets.c.run.in_(sa.select(runs.id).where(related))))
    for run in connection.scalars(sa.select(runs.id).where(related)).all():
        log = connection.execute(sa.select(*entry).where(events.run == run).order_by(events.offset))
        with suppress(StoreError):  # A damaged run must not lock up the rest. `verify` names it.
            (replay := Replay(run)).load(map(Entry._make, log.all()))
            rows = derived.rows_of(run, replay.profile, replay.effects.by_id)[targets.name]
            if values := [dict(zip(targets.c.keys(), row, strict=True)) for row in rows]:
                connection.execute(targets.insert(), values)


def _clear_rejections(connection: sa.Connection) -> None:
    """In format 1, a rejected effect was listed until someone discarded it."""
    events, effects = schema.events.c, schema.effects.c
    of_effect = (events.run == effects.run, events.effect == effects.id)
    decisions = sa.select(events.kind).where(*of_effect, events.kind.in_(["rejected", "retried"]))
    last = decisions.where(events.offset >= effects.offset).order_by(events.offset.desc()).limit(1)
    rejected = sa.select(effects.run, effects.id).where(
        effects.unresolved, effects.status == "failed", last.scalar_subquery() == "rejected"
    )
    for run, id in connection.execute(rejected).all():
        own = sa.select(*events[*Entry._fields]).where(events.run == run, events.effect == id)
        record = None
        with suppress(StoreError):
            for entry in map(Entry._make, connection.execute(own.order_by(events.offset))):
                record = evolve(record, entry, c.decode(entry))
            row = schema.effects.update().where(effects.run == run, effects.id == id)
            connection.execute(row.values(unresolved=bool(record and record.unresolved)))
