"""Recording what a function does to rows, by listening to its connection.

Whatever the ORM flushes arrives here as INSERT, UPDATE and DELETE constructs, as bulk statements
do. The rows of each are read from the database before and after it, so defaults, association rows
and inheritance need no case of their own.

The database also counts the rows that the transaction writes. Whatever it counts beyond the rows
that were recorded is a gap: raw SQL, a cascade, or a function that a SELECT called.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import sqlalchemy as sa
from sqlalchemy.sql.expression import (
    ReleaseSavepointClause,
    RollbackToSavepointClause,
    SavepointClause,
)

from ledger import NotApplied
from ledger.log.changes import UndoChange
from ledger.tools.sql import statements
from ledger.tools.sql.catalog import counts_writes, rows_written
from ledger.tools.sql.changes import RowChange
from ledger.tools.sql.table import UserTable
from ledger.tools.sql.writes import Write, WrittenTables

_SAVEPOINTS = (SavepointClause, ReleaseSavepointClause, RollbackToSavepointClause)
_OWN_TRANSACTION = (
    "It must leave the transaction to Ledger. Use session.commit(), session.rollback() or "
    "session.begin_nested(), and not the connection or SQL."
)


class Step(NamedTuple):
    """What one statement did."""

    table: UserTable
    changes: list[RowChange]


class Recorder:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._tables = connection, WrittenTables(connection)
        self.entries: list[Step | UndoChange] = []
        self._savepoints: dict[str, int] = {}
        self._writes: dict[sa.Executable, Write] = {}
        self._explained = rows_written(connection)
        self._is_counted = counts_writes(connection)
        self._suspect: str | None = None
        self._is_reading = False
        self._refusal: NotApplied | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        listeners: dict[str, Callable[..., Any]] = {
            "before_execute": self._before,
            "after_execute": self._after,
            "before_cursor_execute": self._before_sql,
            "commit": self._refuse_to_end,
            "rollback": self._refuse_to_end,
        }
        for name, listener in listeners.items():
            sa.event.listen(self._connection, name, listener, retval=name == "before_execute")
        try:
            yield
        finally:
            for name, listener in listeners.items():
                sa.event.remove(self._connection, name, listener)
            if self._refusal:  # The function may have caught it.
                # After a refused commit, SQLAlchemy would pool the connection with no rollback.
                self._connection.connection.rollback()
                raise self._refusal
        self._note_gap()
        if not self._is_counted:
            self.entries.append(UndoChange("any unrecorded write (track_counts is off)", "unknown"))

    def _refuse_to_end(self, connection: sa.Connection) -> NoReturn:
        self._refusal = NotApplied(_OWN_TRANSACTION)
        raise self._refusal

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Our own queries are not listened to."""
        self._is_reading = True
        try:
            yield
        except NotApplied as error:
            self._refusal = error
            raise
        finally:
            self._is_reading = False

    def _before(self, _: object, statement: Any, many: Any, one: Any, options: Any) -> Any:
        if isinstance(statement, sa.Insert | sa.Update | sa.Delete):
            with self._reading():
                self._note_gap()
                if write := self._tables.watch(statement, many or [one], options):
                    statement = write.statement
                    self._writes[statement] = write
        elif isinstance(statement, SavepointClause):
            with self._reading():
                self._note_gap()
            self._savepoints[statement.ident] = len(self.entries)
        return statement, many, one

    def _before_sql(
        self, _: object, cursor: object, sql: str, given: object, context: Any, many: bool
    ) -> None:
        if self._is_reading or isinstance(getattr(context.compiled, "statement", 0), _SAVEPOINTS):
            return
        with self._reading():
            if self._refusal:
                raise self._refusal
            for kind, opening in statements.classify(sql):
                name = f"the statement {opening}"
                if kind == "transaction":
                    raise NotApplied(_OWN_TRANSACTION)
                if kind == "search_path":
                    raise NotApplied(
                        "It sets search_path, so an undo would look in other tables. Name the "
                        "schema in the models, or in the engine's schema_translate_map."
                    )
                if kind == "other":
                    self.entries.append(UndoChange(name, "unknown"))
                elif kind == "write":
                    if not context.is_crud:
                        self._note_gap()
                    self._suspect = name

    def _after(self, _: object, statement: Any, *rest: Any) -> None:
        if isinstance(statement, RollbackToSavepointClause):
            del self.entries[self._savepoints[statement.ident] :]
            with self._reading():  # The database goes on counting what was rolled back.
                self._explained = rows_written(self._connection)
        elif not self._is_reading and (write := self._writes.pop(statement, None)):
            with self._reading():
                self._record(write, rest[-1])

    def _record(self, write: Write, result: sa.CursorResult[Any]) -> None:
        if (found := write.finish(result)) is None:
            self._note_gap()
            return
        changes, count = found
        written = rows_written(self._connection) - self._explained
        if isinstance(write.statement, sa.Insert) and self._is_counted and written < count:
            self._note_gap()  # Some were skipped, so their keys may be those of older rows.
            return
        self.entries.append(Step(write.table, changes))
        if written > count and write.cascade:
            if isinstance(write.statement, sa.Update):
                raise NotApplied(
                    f"It changes a key of {write.table.name} that rows of {write.cascade} refer "
                    "to, and the cascade could not be undone. Write this tool's undo yourself."
                )
            self.entries.append(UndoChange(f"the cascade to {write.cascade}", "outside"))
            count = written
        elif written > count and write.table.catalog.triggers() and result.rowcount <= count:
            count = written  # The undo names the triggers.
        self._explained += min(count, written)
        self._note_gap()

    def _note_gap(self) -> None:
        if (written := rows_written(self._connection)) > self._explained:
            name = self._suspect or "a query or a cursor that wrote rows"
            self.entries.append(UndoChange(name, "unknown"))
            self._explained = written
        self._suspect = None
