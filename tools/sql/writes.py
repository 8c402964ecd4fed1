"""Finding the rows that one INSERT, UPDATE or DELETE construct changes.

The SQL tools' use of SQLAlchemy's private names is all here.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import NullType

from ledger import NotApplied
from ledger.tools.sql import cells
from ledger.tools.sql.changes import RowChange
from ledger.tools.sql.table import Row, UserTable

MAX_MATCHES = 10_000

Statement = sa.Insert | sa.Update | sa.Delete
Parameters = Sequence[Mapping[str, Any]]

_UPSERT = re.compile(r"\bDO UPDATE\b|^\s*\w+ OR REPLACE\b", re.IGNORECASE)
# Asked twice, such a condition may pick other rows.
_UNSTEADY = re.compile(r"\b(random|nextval)\(|\b(LIMIT|FETCH|TABLESAMPLE)\b", re.IGNORECASE)


class WrittenTables:
    """The tables that one transaction writes to."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._tables: dict[str, UserTable | None] = {}

    def watch(
        self, statement: Statement, given: Parameters, options: Mapping[str, Any]
    ) -> "Write | None":
        """Call this just before the statement. None means that its rows cannot be found."""
        # A bulk statement on a subclass is sent once for each table, and only this says which.
        notes = statement._annotations
        declared = notes.get("_emit_insert_table", notes.get("_emit_update_table", statement.table))
        if not isinstance(declared, sa.TableClause):
            return None
        schemas = options.get("schema_translate_map") if isinstance(declared, sa.Table) else None
        schema = (schemas or {}).get(declared.schema, declared.schema)
        name = f"{schema}.{declared.name}" if schema else declared.name
        if name not in self._tables:
            self._tables[name] = self._open(name, declared)
        table = self._tables[name]
        if table is None or not set(table.key) <= {each.name for each in declared.c}:
            return None
        return Write(table, declared, statement, given, schemas)

    def _open(self, name: str, declared: sa.TableClause) -> UserTable | None:
        try:
            table = UserTable(self._connection, name)
        except NotApplied:  # The statement will fail by itself, or leave a gap.
            return None
        names = [each.name for each in declared.c if each.name in table.columns]
        if not table.key or not set(table.key) <= set(names):  # As association tables often are.
            incomparable = (sa.JSON, NullType) if table.dialect != "sqlite" else ()
            table.use_key(
                [each.name for each in declared.primary_key]
                or [e for e in names if not isinstance(table.columns[e]["type"], incomparable)]
            )
        return table if table.key and not table.catalog.has_child_tables() else None


class Write:
    """One statement. Making this reads and locks the rows that it is about to change."""

    def __init__(
        self,
        table: UserTable,
        declared: sa.TableClause,
        statement: Statement,
        given: Parameters,
        schemas: Mapping[str | None, str | None] | None,
    ) -> None:
        self.table, self.statement = table, statement
        self._declared, self._schemas = declared, schemas
        by_name = {each.name: each for each in declared.c}
        self._key = [by_name[name] for name in table.key]
        self._key_cells = [
            cells.selected(each, table.columns[each.name]["type"], table.dialect)
            for each in self._key
        ]
        self._matched: list[list[Row]] = []
        self._returns_keys = False
        self.cascade: str | None = None
        """A table whose rows refer to those that are about to change."""
        # SQLite does not count the rows that ON CONFLICT REPLACE deletes.
        self._size = table.count() if table.catalog.replaces_rows() else None
        if isinstance(statement, sa.Insert):
            self._ask_for_keys(statement, given)
        else:
            where = sa.true() if statement.whereclause is None else statement.whereclause
            self._matched = [self._find(where, each) for each in given]
            self._look_for_cascade(given)

    def _ask_for_keys(self, insert: sa.Insert, given: Parameters) -> None:
        """Add RETURNING where SQLAlchemy would not learn the keys, and nobody expects rows."""
        if len(insert.exported_columns) or insert._return_defaults:
            return
        is_one_row = len(given) == 1 and insert.select is None and not insert._multi_values
        if is_one_row and set(self.table.key) <= {each.name for each in self._declared.primary_key}:
            return
        may_skip = insert._post_values_clause is not None or insert._prefixes
        if may_skip or any(each.get(column.key) is None for each in given for column in self._key):
            self.statement, self._returns_keys = insert.returning(*self._key_cells), True

    def _look_for_cascade(self, given: Parameters) -> None:
        columns = set(self.table.columns)
        if isinstance(update := self.statement, sa.Update):
            keys = {getattr(each, "key", each) for each in [*given[0], *(update._values or ())]}
            columns = {each.name for each in self._declared.c if each.key in keys}
        others = (self.table.referrer(row, columns) for rows in self._matched for row in rows)
        self.cascade = next(filter(None, others), None)

    def _find(self, where: Any, given: Mapping[str, Any] | None = None) -> list[Row]:
        """The rows that meet a condition in terms of the user's own table and types."""
        query = sa.select(*self._key_cells).select_from(self._declared).where(where)
        # A stronger lock than the statement's own would deadlock two calls that each add a child
        # row and then update its parent.
        keeps_row = not isinstance(self.statement, sa.Delete)
        query = query.limit(MAX_MATCHES + 1).with_for_update(of=self._declared, key_share=keeps_row)
        if self._schemas:
            query = query.execution_options(schema_translate_map=self._schemas)
        keys = cells.fetch(self.table.connection, query, given)
        if len(keys) > MAX_MATCHES:
            raise NotApplied(
                f"A statement matches over {MAX_MATCHES:,} rows of {self.table.name}, which is too "
                "many to save. Change fewer at a time, or write this tool's undo yourself."
            )
        return self._rows(keys)

    def _rows(self, keys: list[Any]) -> list[Row]:
        """Rows that share a key are left out, since an undo could not tell them apart."""
        distinct = {json.dumps(key): dict(zip(self.table.key, key, strict=True)) for key in keys}
        found = (self.table.select(key, 2) for key in distinct.values())
        return [rows[0] for rows in found if len(rows) == 1 and self.table.has_key(rows[0])]

    def finish(self, result: sa.CursorResult[Any]) -> tuple[list[RowChange], int] | None:
        """The changes, and how many of the rows written they account for. None if unknown."""
        context: Any = result.context
        returned = result.all() if result.returns_rows else []
        if self._returns_keys:
            context._rowcount = len(returned)  # Our RETURNING would make it 0 on SQLite.
        elif returned:
            # The rows are the function's. But until they are fetched, SQLite counts no write.
            result._rewind(returned)
        changes: list[RowChange]
        if not isinstance(self.statement, sa.Insert):
            changes, count = self._changed(context)
        elif (rows := self._inserted(result, returned)) is not None:
            changes, count = [(None, row) for row in rows], len(rows)
        else:
            return None
        if _UPSERT.search(context.statement):
            return None
        growth = sum((before is None) - (after is None) for before, after in changes)
        if self._size is not None and self.table.count() != self._size + growth:
            return None
        return changes, count

    def _inserted(
        self, result: sa.CursorResult[Any], returned: Sequence[sa.Row[Any]]
    ) -> list[Row] | None:
        sources: Sequence[Any] = returned
        if self._returns_keys:
            ours = slice(-len(self._key), None)  # The ORM may put columns of its own first.
            rows = self._rows([list(map(cells.to_json, row[ours])) for row in returned])
        else:
            if len(self.statement.exported_columns) and not returned:
                return []
            if returned and all(each in returned[0]._mapping for each in self._key):
                sources = [row._mapping for row in returned]
            elif result.returns_rows or result.rowcount:
                sources = self._sent_keys(result)
            keys = [{each: source[each] for each in self._key} for source in sources]
            if any(value is None for key in keys for value in key.values()):
                return None
            rows = [row for key in keys for row in self._with_key(key)]
        return rows if len(rows) == len(sources) else None

    def _sent_keys(self, result: sa.CursorResult[Any]) -> list[dict[Any, Any]]:
        """The keys that the statement gave, or that SQLAlchemy learned from it."""
        context: Any = result.context
        keys: list[dict[Any, Any]] = [
            {e: sent.get(e.key) for e in self._key} for sent in context.compiled_parameters
        ]
        if not len(self.statement.exported_columns):
            for key, made in zip(keys, result.inserted_primary_key_rows, strict=False):
                pairs = zip(self._declared.primary_key, made or (), strict=False)
                key |= {column: value for column, value in pairs if value is not None}
        return keys

    def _with_key(self, key: Mapping[Any, Any]) -> list[Row]:
        """A cell that is bound already must not pass through the column's type."""
        tests = [
            (sa.type_coerce(column, NullType()) if isinstance(value, sa.ColumnElement) else column)
            == value
            for column, value in key.items()
        ]
        return self._find(sa.and_(*tests))

    def _changed(self, context: Any) -> tuple[list[RowChange], int]:
        changes: dict[str, RowChange] = {}
        arrivals: list[Row] = []
        is_update, count = isinstance(self.statement, sa.Update), 0
        # An update writes even a row that it leaves as it was.
        writes_all = is_update and not _UNSTEADY.search(context.statement)
        for rows, sent in zip(self._matched, context.compiled_parameters, strict=True):
            for before in rows:
                after = self.table.current(before, lock=False)
                changes[self._name(before)] = before, after
                count += writes_all or after != before
                if is_update:
                    arrivals += self._moved(before, sent, is_gone=after is None)
        for row in arrivals:  # One that took the key of another is a change to that one.
            changes.setdefault(self._name(row), (None, row))
        return [(before, after) for before, after in changes.values() if before != after], count

    def _name(self, row: Row) -> str:
        return json.dumps(self.table.key_of(row))

    def _moved(self, before: Row, sent: Mapping[str, Any], *, is_gone: bool) -> list[Row]:
        """The row under its new key, if the update gave it one."""
        if not is_gone and not any(each.key in sent for each in self._key):
            return []
        key: dict[Any, Any] = {}
        for each in self._key:
            old = before[each.name]
            kept = None if old is None else cells.bound(old, self.table.dialect)
            key[each] = sent.get(each.key, kept)
        if not (found := self._with_key(key)) and is_gone:
            raise NotApplied(
                f"It computes a new key for a row of {self.table.name}, so an undo could not find "
                "the row. Give the key as a plain value, or insert a new row and delete this."
            )
        return found
