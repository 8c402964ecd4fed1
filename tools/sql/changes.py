"""Changing rows so that it can be taken back, and taking it back."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy.exc import IntegrityError

from ledger import InvalidTool, NotApplied, UndoConflict
from ledger.log.changes import Action
from ledger.tools.sql import arrays
from ledger.tools.sql.table import Row, UserTable
from ledger.tools.sql.transactions import reason_of

MAX_ROWS = 1000

RowChange = tuple[Row | None, Row | None]
"""A row before and after. None stands for no row."""


def insert(table: UserTable, values: Row) -> list[RowChange]:
    return [(None, row)] if (row := table.insert(values)) else []


def update(table: UserTable, where: Mapping[str, Any], values: Row) -> list[RowChange]:
    changes: list[RowChange] = []
    for before in _lock(table, where):
        same = [*before.items(), *arrays.shown(before, table.arrays).items()]
        differing = {name: cell for name, cell in values.items() if (name, cell) not in same}
        if differing.keys() & set(table.key):
            raise NotApplied("A primary key cannot be changed. Insert a new row, and delete this.")
        computed = before.keys() - table.stored(before).keys()  # These may change with it.
        _check_unreferenced(table, before, differing and {*differing, *computed})
        table.update(before, differing)
        changes.append((before, table.current(before)))
    return changes


def delete(table: UserTable, where: Mapping[str, Any]) -> list[RowChange]:
    changes: list[RowChange] = []
    for before in _lock(table, where):
        _check_unreferenced(table, before, table.columns)
        table.delete(before)
        changes.append((before, table.current(before)))  # A trigger may have kept it.
    return changes


def _lock(table: UserTable, where: Mapping[str, Any]) -> list[Row]:
    rows = table.select(where, MAX_ROWS + 1, lock=True)
    if len(rows) > MAX_ROWS:
        raise NotApplied(f"That matches over {MAX_ROWS:,} rows. Change fewer at a time.")
    return rows


def _check_unreferenced(table: UserTable, row: Row, columns: Collection[str]) -> None:
    if other := table.referrer(row, columns):
        raise NotApplied(
            f"Rows of {other} refer to {describe(table, row)}, and what a cascade did to them "
            "could not be undone. Change or delete those rows first."
        )


def describe(table: UserTable, row: Row) -> str:
    return f"{table.name} {json.dumps(table.key_of(row), ensure_ascii=False)}"


def vouched_for(triggers: Mapping[str, Sequence[str]] | None) -> Mapping[str, Sequence[str]]:
    """A kit's `triggers=`, checked."""
    if not (triggers is None or isinstance(triggers, Mapping)):
        raise InvalidTool('triggers= is a dict such as {"touch": ["updated_at"]}.')
    return triggers or {}


def target(database: str, table: str, key: Sequence[Any]) -> str:
    return f"sql:{database}/{table}/{json.dumps(key)}"


def action(before: Row | None, after: Row | None) -> Action:
    """What undoing this change does to the row."""
    return "removed" if not before else "restored" if after else "recreated"


def is_now(table: UserTable, row: Row, expected: Row | None, volatile: Collection[str]) -> bool:
    """Whether the row with that key is as expected, but for the `volatile` columns. Locks it."""
    ignored = dict.fromkeys(volatile)
    found = [now | ignored for now in table.select(table.key_of(row), 2, lock=True)]
    return found == ([] if expected is None else [expected | ignored])


def revert(table: UserTable, changes: Sequence[RowChange], volatile: Collection[str]) -> bool:
    """Put the rows back, last first, and say whether they are now as they were.

    Columns that are `volatile` are not compared. On a conflict the caller must roll back.
    """

    restored = True
    for before, after in reversed(changes):
        row = before or after
        assert row is not None
        if not is_now(table, row, after, volatile) or row.keys() != table.columns.keys():
            raise UndoConflict(f"Someone has changed {describe(table, row)} since.")
        restore(table, before, after)
        restored &= is_now(table, row, before, volatile)
    return restored


def restore(table: UserTable, before: Row | None, now: Row | None) -> None:
    if before == now:
        return
    try:
        _revert_one(table, before, now)
    except IntegrityError as error:
        reason = f"{describe(table, before or now or {})} no longer fits among the other rows"
        raise UndoConflict(f"{reason}: {reason_of(error)}") from error


def _revert_one(table: UserTable, before: Row | None, after: Row | None) -> None:
    if after is None:
        assert before is not None
        table.put_back(before)
        return
    differing = [name for name in after if before is None or before[name] != after[name]]
    if other := table.referrer(after, differing):
        raise UndoConflict(f"Rows of {other} have come to refer to {describe(table, after)}.")
    if before is None:
        table.delete(after)
    else:
        table.update(after, table.stored({name: before[name] for name in differing}))
