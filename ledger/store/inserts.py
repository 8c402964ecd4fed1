"""The SQL that stores a decision's rows. Each statement is compiled once, and run on the driver."""

from dataclasses import dataclass, field
from functools import cache

import sqlalchemy as sa

from ledger.log.events import Entry, Seal
from ledger.store import schema
from ledger.store.database import StoreDatabase
from ledger.store.derived import Row

MAX_FUSED = 8
"""Each number of rows makes another statement for the server to prepare."""

_ABOUT_AN_EFFECT = (schema.effects.name, schema.claims.name, schema.targets.name)


@dataclass(slots=True)
class Changes:
    """What one transaction writes: rows by table, in an order that suits the foreign keys."""

    runs: list[Row] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    tags: list[Row] = field(default_factory=list)
    blobs: list[Row] = field(default_factory=list)
    effects: list[Row] = field(default_factory=list)
    claims: list[Row] = field(default_factory=list)
    targets: list[Row] = field(default_factory=list)


def plan(
    database: type[StoreDatabase], changes: Changes, previous: bytes
) -> tuple[str, Row, dict[str, list[Row]]]:
    """The statement for the first event, its values, and the rows to insert after it, by table.

    The statement fails unless the event follows the one with the `previous` hash. Where that saves
    round trips, it stores the rows about the event's effect too.
    """
    values, *later = changes.events
    rest = {schema.events.name: later} if later else {}
    if changes.tags or changes.blobs:
        rest |= {schema.tags.name: changes.tags, schema.blobs.name: changes.blobs}
    run, offset = values[:2]
    if offset:
        values = (*values, run, offset - 1, previous)

    fused: tuple[str, ...] = ()
    if count := len(changes.effects) + len(changes.claims) + len(changes.targets):
        fuses = database.can_fuse and count <= MAX_FUSED and not later
        about = (changes.effects, changes.claims, changes.targets)
        for table, rows in zip(_ABOUT_AN_EFFECT, about, strict=True):
            if fuses:
                fused, values = (table,) * len(rows) + fused, sum(rows, ()) + values
            elif rows:
                rest[table] = rows
    return _event_sql(database, bool(offset), fused), values, rest


@cache
def _event_sql(database: type[StoreDatabase], follows: bool, fused: tuple[str, ...]) -> str:
    """It takes a row for each `fused` table, the event, and the (run, offset, hash) it follows."""
    sql = insert_sql(database, schema.events.name)
    if follows:
        mark = "?" if database.dialect.paramstyle == "qmark" else "%s"
        start, _, end = sql.rpartition(mark)
        is_previous = f'run = {mark} AND "offset" = {mark} AND hash = {mark}'
        sql = f"{start}(SELECT {mark} FROM ledger_events WHERE {is_previous}){end}"
    # A WITH that nothing reads runs last, so a conflict shows at the event.
    later = [f"later{at} AS ({insert_sql(database, table)})" for at, table in enumerate(fused)]
    return f"WITH {', '.join(later)} {sql}" if later else sql


@cache
def insert_sql(database: type[StoreDatabase], name: str) -> str:
    """It takes a row in the table's order, or for an event its run, Entry and Seal."""
    if (table := schema.metadata.tables[name]) is schema.events:
        columns = (table.c[each] for each in ("run", *Entry._fields, *Seal._fields))
        in_order = sa.table(name, *(sa.column(each.name, each.type) for each in columns))
        return str(in_order.insert().compile(dialect=database.dialect))
    insert = database.insert(table)
    if table in (schema.blobs, schema.claims, schema.spent):
        insert = insert.on_conflict_do_nothing()
    else:
        rest = {each.name: insert.excluded[each.name] for each in table.c if not each.primary_key}
        insert = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=rest)
    return str(insert.compile(dialect=database.dialect))
