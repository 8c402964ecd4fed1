"""`undo="auto"`: running a function in an ORM session, and taking back what it was seen to do."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_jsonable_python
from sqlalchemy.orm import InstanceState, Session

from ledger import Effect, NotApplied, PartlyApplied, UndoConflict
from ledger.log.changes import UndoChange
from ledger.tools.sql import cells, changes
from ledger.tools.sql.recording import Recorder, Step
from ledger.tools.sql.table import Row, UserTable

Saved = dict[str, Any]


def run(function: Callable[..., Any], connection: sa.Connection) -> Saved:
    """Call the function, and return what its receipt keeps."""
    recorder, partly = Recorder(connection), None
    # The session's commit only releases a savepoint, so nothing lands without the receipt.
    with (
        recorder.listening(),
        Session(connection, join_transaction_mode="create_savepoint") as session,
    ):
        try:
            result = function(session=session)
        except PartlyApplied as error:
            result, partly = error.result, str(error)
        result = _as_json(result)
        session.commit()
    return {"result": result, "partly": partly} | _capture(recorder.entries, connection)


def _as_json(result: Any) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(sa.inspect(value, raiseerr=False), InstanceState):
            # Showing all its columns instead could hand the model a password's hash.
            raise NotApplied(
                f"It returned an ORM object ({type(value).__name__}), so it was rolled back. Call "
                'session.flush(), and return the fields to show, such as {"id": row.id}.'
            )
        if isinstance(value, sa.Row | sa.RowMapping):
            return value._asdict() if isinstance(value, sa.Row) else dict(value)
        return to_jsonable_python(value)

    try:
        return json.loads(json.dumps(result, default=convert))
    except (TypeError, ValueError) as error:
        raise NotApplied(f"Its result must be JSON data. {error}") from error


def _capture(entries: list[Step | UndoChange], connection: sa.Connection) -> Saved:
    steps = [each for each in entries if isinstance(each, Step)]
    gaps = [each for each in entries if isinstance(each, UndoChange)]
    rows: dict[str, dict[str, Any]] = {}
    for table, made in steps:
        for before, after in made:
            if (name := changes.describe(table, row := before or after or {})) not in rows:
                # It is read again, since a trigger or raw SQL may have changed it meanwhile.
                key, last = table.key_of(row), table.current(row, lock=False)
                rows[name] = {"table": table.name, "key": key, "first": before, "last": last}
    return {
        "tables": {
            table.name: {
                "key": table.key,
                "own_name": table.catalog.own_name(),
                "triggers": table.catalog.triggers(),
            }
            for table in dict.fromkeys(each.table for each in steps)
        },
        "steps": [
            [table.name, [[table.key_of(old or new or {}), old] for old, new in made]]
            for table, made in steps
        ],
        "rows": list(rows.values()),
        "gaps": list(dict.fromkeys(gaps)),
        "formats": cells.formats(connection),
    }


def report(effect: Effect, saved: Saved, database: str) -> Any:
    """End as the function did, with its rows as targets."""
    for row in saved["rows"]:
        table = saved["tables"][row["table"]]["own_name"]
        effect.add_target(changes.target(database, table, list(row["key"].values())))
    if saved["partly"] is not None:
        raise PartlyApplied(saved["result"], saved["partly"])
    return saved["result"]


def revert(
    effect: Effect, saved: Saved, vouched: Mapping[str, Sequence[str]], connection: sa.Connection
) -> None:
    """Compare every row, then retrace the steps, so that constraints hold as they did then."""
    cells.use_formats(connection, saved["formats"])
    tables, volatile, unknown = {}, {}, set()
    for name, then in saved["tables"].items():
        tables[name] = table = UserTable(connection, name)
        if table.key != then["key"]:
            table.use_key(then["key"])
        triggers = {*then["triggers"], *table.catalog.triggers()}
        volatile[name] = [column for each in triggers for column in vouched.get(each, ())]
        unknown |= triggers - vouched.keys()
    rows = [(tables[row["table"]], row) for row in saved["rows"]]
    for table, row in rows:
        shape = row["first"] or row["last"] or table.columns
        is_same = changes.is_now(table, row["key"], row["last"], volatile[table.name])
        if not is_same or shape.keys() != table.columns.keys():
            raise UndoConflict(f"Someone has changed {changes.describe(table, row['key'])} since.")
    for name, made in reversed(saved["steps"]):
        _revert_step(tables[name], made[::-1])

    gaps = [UndoChange(*each) for each in saved["gaps"]]
    gaps += [UndoChange(f"the trigger {each}", "unknown") for each in sorted(unknown)]
    restored = True
    for table, row in rows:
        name, first, last = changes.describe(table, row["key"]), row["first"], row["last"]
        if not changes.is_now(table, row["key"], first, volatile[table.name]):
            restored = False
            effect.add_change(name, "left")
        elif first != last:
            effect.add_change(name, changes.action(first, last))
    for each in gaps:
        effect.add_change(*each)
    if gaps:
        names = "; ".join(each.name for each in gaps)
        raise PartlyApplied(
            reason=f"The rows that were recorded were put back. This was not undone: {names}."
        )
    if not restored:
        raise PartlyApplied(reason="The database did not keep the rows as they were put back.")


def _revert_step(table: UserTable, rows: list[tuple[Row, Row | None]]) -> None:
    """One statement's rows have no order. Those that must wait for another are tried again."""

    def restore(some: list[tuple[Row, Row | None]]) -> None:
        with table.connection.begin_nested():
            for key, before in some:
                changes.restore(table, before, table.current(key))

    with suppress(UndoConflict):
        return restore(rows)
    while rows:
        waiting = []
        for each in rows:
            try:
                restore([each])
            except UndoConflict as error:
                waiting.append(each)
                conflict = error
        if len(waiting) == len(rows):
            raise conflict
        rows = waiting[::-1]
    return None
