"""`Database`: the tools for some tables of one database."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from ledger import Effect, InvalidTool, NotApplied, PartlyApplied, Tool, tool
from ledger.tools.kit import Kit, read_capture
from ledger.tools.sql import arrays, cells, changes
from ledger.tools.sql.receipts import ReceiptTable, Work
from ledger.tools.sql.table import OPERATORS, Row, UserTable
from ledger.tools.sql.transactions import Source, transaction

MAX_SHOWN = 20

_WHERE = (
    'All must hold: {"id": 7}, {"note": null}, {"cents": {">": 5}}. '
    f'The operators are {OPERATORS}. Bytes are {{"base64": "aGk="}}. Arrays are lists.'
)
Where = Annotated[Row, Field(description=_WHERE)]
SomeRows = Annotated[Where, Field(min_length=1)]


class Database(Kit):
    """Tools that query and change these tables, exactly once and with an exact undo.

    Args:
        database: A SQLite file, a SQLite or PostgreSQL URL, or a SQLAlchemy `Engine`.
        tables: All that the model may see and change. On PostgreSQL, `schema.table` works too.
        triggers: Vouches that nothing these triggers do needs undoing, and names the columns that
            each one sets, such as `{"touch": ["updated_at"]}`. Those columns are not compared. An
            undo on a table with any other trigger leaves the effect `partly_undone` and flagged.
        destination: The database's name in the log. By default the database is asked. Give the old
            one after a move or a failover.
    """

    def __init__(
        self,
        database: Source,
        tables: Sequence[str],
        *,
        triggers: Mapping[str, Sequence[str]] | None = None,
        destination: str | os.PathLike[str] | None = None,
    ) -> None:
        self._receipts = ReceiptTable(database, destination)
        self._engine = self._receipts.engine
        self._tables = [tables] if isinstance(tables, str) else list(tables or ())
        self._vouched = changes.vouched_for(triggers)
        try:
            layout, self.destination = self._describe(), self._receipts.destination
        except NotApplied as error:
            name = self._receipts.given_name
            raise InvalidTool(f"Cannot use the database {name}. {error}") from None
        self.tools = self._declare(layout)

    def _describe(self) -> str:
        if not self._tables:
            raise InvalidTool("Name the tables that the model may use, as tables=[...].")
        for name in self._tables:
            if not isinstance(name, str) or name.rpartition(".")[2].lower().startswith("ledger_"):
                raise InvalidTool(f"tables= takes the names of your own tables, not {name!r}.")
        with transaction(self._engine, read_only=True) as connection:
            tables = [UserTable(connection, name) for name in self._tables]
        return "; ".join(f"{each.name}({', '.join(each.columns)})" for each in tables)

    def _allowed(self, name: str) -> str:
        if name not in self._tables:
            raise ValueError(f"use one of {', '.join(self._tables)}")
        return name

    def _declare(self, layout: str) -> list[Tool]:
        allowed = AfterValidator(self._allowed)
        listed = Field(json_schema_extra={"enum": [*self._tables]})
        # Which rows a write touches is known only afterwards, so it holds the whole database.
        writing = tool(
            destination=self.destination, lock=f"sql:{self._receipts.name}", lag=0, not_applied=()
        )

        @tool(
            read_only=True,
            destination=self.destination,
            description=f"Read rows. In order_by, -name is descending. The tables: {layout}.",
        )
        def sql_query(
            table: Annotated[str, allowed, listed],
            where: Where | None = None,
            columns: Sequence[str] = (),
            order_by: Sequence[str] = (),
            limit: Annotated[int, Field(ge=1, le=changes.MAX_ROWS)] = 100,
            offset: Annotated[int, Field(ge=0)] = 0,
        ) -> dict[str, Any]:
            with transaction(self._engine, read_only=True) as connection:
                found = UserTable(connection, table)
                rows = found.select(
                    where or {}, limit + 1, columns=columns, order_by=order_by, offset=offset
                )
            shown = [arrays.shown(row, found.arrays) for row in rows[:limit]]
            return {"rows": shown, "more": len(rows) > limit}

        @writing
        def sql_insert(table: Annotated[str, allowed, listed], values: Row, effect: Effect) -> Any:
            """Insert one row, and return it with its generated key and defaults."""
            return self._write(effect, table, lambda found: changes.insert(found, values))

        @writing
        def sql_update(
            table: Annotated[str, allowed, listed],
            where: SomeRows,
            values: Annotated[Row, Field(min_length=1)],
            effect: Effect,
        ) -> Any:
            """Set these values in the rows that match."""
            return self._write(effect, table, lambda found: changes.update(found, where, values))

        @writing
        def sql_delete(
            table: Annotated[str, allowed, listed], where: SomeRows, effect: Effect
        ) -> Any:
            """Delete the rows that match. Rows that refer to them must be deleted first."""
            return self._write(effect, table, lambda found: changes.delete(found, where))

        for each in (sql_insert, sql_update, sql_delete):
            each.prepare(self._receipts.identify)
            each.check(self._check)
            each.undo(lambda effect: self._receipts.undo(effect, self._reverter(effect)))
            each.preview_undo(self._preview_undo)
            each.check_undo(lambda effect: self._receipts.check(effect, effect.undo_key))
        return [sql_query, sql_insert, sql_update, sql_delete]

    # The saved rows go in the receipt, so that a check can hand them to the log after a crash.

    def _write(
        self, effect: Effect, name: str, change: Callable[[UserTable], list[changes.RowChange]]
    ) -> Any:
        def work(connection: sa.Connection) -> dict[str, Any]:
            if (table := UserTable(connection, name)).catalog.has_child_tables():
                raise NotApplied(
                    f"Other tables inherit from {name}, so an undo could not tell where a row "
                    "belongs. Change those tables by name."
                )
            made = change(table)
            keys = [list(table.key_of(before or after or {}).values()) for before, after in made]
            triggers, own_name = table.catalog.triggers(), table.catalog.own_name()
            saved: dict[str, Any] = {
                "table": name,
                "changes": made,
                "keys": keys,
                "triggers": triggers,
            }
            saved |= {"arrays": table.arrays}
            return saved | {"formats": cells.formats(connection), "own_name": own_name}

        return self._report(effect, self._receipts.once(effect.key, work))

    def _report(self, effect: Effect, saved: dict[str, Any]) -> dict[str, Any]:
        table = saved.get("own_name", saved["table"])  # Older receipts have only the given name.
        for key in saved["keys"]:
            effect.add_target(changes.target(self._receipts.name, table, key))
        rows = [after or before for before, after in saved["changes"][:MAX_SHOWN]]
        return {
            "count": len(saved["changes"]),
            "rows": [arrays.shown(row, saved.get("arrays", {})) for row in rows],
            "capture": effect.put_blob(json.dumps(saved).encode()),
        }

    def _check(self, effect: Effect) -> dict[str, Any]:
        return self._report(effect, self._receipts.check(effect, effect.key))

    def _preview_undo(self, effect: Effect) -> None:
        self._receipts.preview_undo(effect, self._reverter(effect))

    def _reverter(self, effect: Effect) -> Work:
        saved = read_capture(effect)

        def work(connection: sa.Connection) -> None:
            cells.use_formats(connection, saved["formats"])
            table = UserTable(connection, saved["table"])
            triggers = {*saved["triggers"], *table.catalog.triggers()}
            volatile = [column for each in triggers for column in self._vouched.get(each, ())]
            restored = changes.revert(table, saved["changes"], volatile)
            for before, after in saved["changes"]:
                row = changes.describe(table, before or after)
                effect.add_change(row, changes.action(before, after) if restored else "left")
            if unknown := sorted(triggers - self._vouched.keys()):
                for each in unknown:
                    effect.add_change(f"the trigger {each}", "unknown")
                raise PartlyApplied(
                    reason=f"The rows were put back. What the triggers ({', '.join(unknown)}) did "
                    "cannot be known."
                )
            if not restored:
                raise PartlyApplied(
                    reason="The database did not keep the rows as they were put back."
                )

        return work
