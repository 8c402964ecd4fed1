"""The rows of the derived tables, as functions of the log. Writing and verifying share them."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from ledger.log.events import to_micros
from ledger.log.profile import Profile
from ledger.log.records import Record
from ledger.log.sharing import claim_keys, filings
from ledger.store import schema

Row = tuple[Any, ...]

TABLES = (schema.runs, schema.tags, schema.effects, schema.claims, schema.targets)


def run_row(run: int, profile: Profile) -> Row:
    parent = profile.parent or (None, None)
    state = (profile.on_hold, profile.abandoned, profile.question)
    return (run, profile.name, *parent, profile.started_at, *state)


def tag_rows(run: int, profile: Profile) -> list[Row]:
    return [(run, key, value) for key, value in profile.tags.items()]


def effect_row(run: int, record: Record) -> Row:
    last = record.history[-1]
    identity = (run, record.offset, record.id, record.call.tool, record.status.value)
    return (*identity, last.offset, to_micros(last.at), record.unresolved, record.pending)


def claim_rows(run: int, record: Record) -> list[Row]:
    targets = record.guarded_targets if record.call.once else ()
    keys = (key for target in targets for key in claim_keys(target, record.call.destination))
    return [(key, run, record.offset) for key in keys]


def target_rows(run: int, families: Collection[int], record: Record) -> set[Row]:
    return {(run, record.offset, key, *filing) for key, filing in filings(record, families).items()}


def of_run(table: sa.Table, run: int) -> sa.ColumnElement[bool]:
    return (table.c.id if table is schema.runs else table.c.run) == run


def rows_of(run: int, profile: Profile, by_id: Mapping[str, Record]) -> dict[str, set[Row]]:
    """Every derived row of one run, by table name."""
    records, families = by_id.values(), profile.families(run)
    return {
        schema.runs.name: {run_row(run, profile)},
        schema.tags.name: set(tag_rows(run, profile)),
        schema.effects.name: {effect_row(run, record) for record in records},
        schema.claims.name: {row for record in records for row in claim_rows(run, record)},
        schema.targets.name: {row for each in records for row in target_rows(run, families, each)},
    }
