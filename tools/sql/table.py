"""One table as it is in one transaction: finding its rows, and writing them one at a time."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import NoSuchTableError

from ledger import NotApplied
from ledger.tools.sql import arrays, cells
from ledger.tools.sql.catalog import TableCatalog

Row = dict[str, Any]
Condition = sa.ColumnElement[bool]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": lambda column, value: column.is_distinct_from(value),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "like": lambda column, value: sa.cast(column, sa.Text).like(value),
    "contains": lambda column, value: column.bool_op("@>")(value),
}
OPERATORS = " ".join([*_COMPARISONS, "in"])


class UserTable:
    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection, self.name, self.dialect = connection, name, connection.dialect.name
        schema, _, bare = ("", "", name) if self.dialect == "sqlite" else name.rpartition(".")
        inspector = sa.inspect(connection)
        try:
            self.columns = {e["name"]: e for e in inspector.get_columns(bare, schema or None)}
            self.key = inspector.get_pk_constraint(bare, schema or None)["constrained_columns"]
        except NoSuchTableError:
            known = ", ".join(inspector.get_table_names()) or "none"
            raise NotApplied(f"There is no table {name!r}. The tables are: {known}.") from None
        self._table = sa.table(bare, *map(sa.column, self.columns), schema=schema or None)
        self.catalog = TableCatalog(connection, self._table)
        self.arrays = self.catalog.arrays()
        self._is_primary = True

    def use_key(self, names: list[str]) -> None:
        """Find rows by these columns, which may hold NULL, in place of a primary key."""
        self.key, self._is_primary = names, False

    def _column(self, name: str) -> sa.ColumnClause[Any]:
        if name not in self.columns:
            raise NotApplied(f"{self.name} has no column {name!r}. Use: {', '.join(self.columns)}.")
        return self._table.c[name]

    def _bound(self, column: str, cell: Any) -> sa.ColumnElement[Any]:
        is_array = column in self.arrays and isinstance(cell, list)
        return cells.bound(arrays.literal(cell) if is_array else cell, self.dialect)

    # Reading.

    def _matching(self, where: Mapping[str, Any]) -> list[Condition]:
        conditions = []
        for name, wanted in where.items():
            is_test = isinstance(wanted, dict) and not cells.is_tagged(wanted)
            # An empty test must be refused, or it would match every row.
            for how, value in (wanted or {"": None}).items() if is_test else [("=", wanted)]:
                conditions.append(self._compare(self._column(name), how, value))
        return conditions

    def _compare(self, column: sa.ColumnClause[Any], how: str, value: Any) -> Condition:
        name, is_array = column.name, column.name in self.arrays
        if how == "in" and isinstance(value, list):
            return column.in_([self._bound(name, each) for each in value]) if value else sa.false()
        if how not in _COMPARISONS or (isinstance(value, list) and not is_array):
            raise NotApplied(
                f'Compare with one of {OPERATORS}. Only "in" and array columns take a list.'
            )
        if how == "contains":
            if not is_array:
                raise NotApplied(f'"contains" is for arrays, and {name} is not one. Use "like".')
            value = value if isinstance(value, list) else [value]
        if value is None and how in ("=", "!="):
            return column.is_(None) if how == "=" else column.is_not(None)
        condition: Condition = _COMPARISONS[how](column, self._bound(name, value))
        return condition

    def _selected(self, names: Iterable[str]) -> list[Any]:
        return [
            cells.selected(self._column(name), self.columns[name]["type"], self.dialect)
            for name in names
        ]

    def select(
        self,
        where: Mapping[str, Any],
        limit: int,
        *,
        columns: Sequence[str] = (),
        order_by: Sequence[str] = (),
        offset: int = 0,
        lock: bool = False,
    ) -> list[Row]:
        conditions, names = self._matching(where), columns or list(self.columns)
        order = [
            self._column(name[1:]).desc() if name.startswith("-") else self._column(name)
            for name in order_by
        ]
        query = sa.select(*self._selected(names)).select_from(self._table).where(*conditions)
        query = query.order_by(*order, *map(self._column, self.key)).limit(limit).offset(offset)
        found = cells.fetch(self.connection, query.with_for_update() if lock else query)
        return [_row(names, values) for values in found]

    def count(self) -> int:
        query = sa.select(sa.func.count()).select_from(self._table)
        return self.connection.execute(query).scalar_one()

    def has_key(self, row: Row) -> bool:
        return bool(self.key) and not (self._is_primary and None in map(row.get, self.key))

    def key_of(self, row: Row) -> Row:
        if not self.has_key(row):
            raise NotApplied(
                f"{self.name} needs a primary key with no NULL in it, for an undo to find rows by."
            )
        return {name: row.get(name) for name in self.key}

    def _is(self, row: Row) -> Condition:
        return sa.and_(*self._matching(self.key_of(row)))

    def current(self, row: Row, *, lock: bool = True) -> Row | None:
        """The row with that one's key as it is now, locked until the transaction ends."""
        return next(iter(self.select(self.key_of(row), 1, lock=lock)), None)

    def referrer(self, row: Row, columns: Collection[str]) -> str | None:
        """A table with a row that points at any of these columns of this one."""
        ours = self._table
        for each in self.catalog.references:
            if not set(each.columns.values()) & set(columns):
                continue
            if each.cascades_unseen:
                return f"{each.table} (as far as row security lets us tell)"
            names = dict.fromkeys([*each.columns, *(self.key if each.is_own else ())])
            theirs = sa.table(each.table, *map(sa.column, names), schema=each.schema).alias()
            joined = [ours.c[to] == theirs.c[name] for name, to in each.columns.items()]
            if each.is_own:  # A row that points at itself is in nobody's way.
                joined.append(sa.or_(*(ours.c[name] != theirs.c[name] for name in self.key)))
            if self.connection.scalar(sa.select(sa.exists().where(self._is(row), *joined))):
                return each.table
        return None

    # Writing. OR ABORT overrides a SQLite table's ON CONFLICT REPLACE, which would delete rows.

    def _values(self, values: Row) -> dict[Any, Any]:
        return {self._column(name): self._bound(name, cell) for name, cell in values.items()}

    def stored(self, row: Row) -> Row:
        """The row without the columns that the database computes."""
        return {name: cell for name, cell in row.items() if "computed" not in self.columns[name]}

    def insert(self, values: Row) -> Row | None:
        """Returns the row as it was stored, or None if a trigger did away with it."""
        self.key_of(dict.fromkeys(self.key, True))
        insert = self._table.insert().prefix_with("OR ABORT", dialect="sqlite")
        insert = insert.values(self._values(values)) if values else insert
        key = cells.fetch(self.connection, insert.returning(*self._selected(self.key)))
        return self.current(_row(self.key, key[0])) if key else None

    def put_back(self, row: Row) -> None:
        row = self.stored(row)
        if self.dialect == "sqlite":
            self.insert(row)
            return
        bound = [
            cells.parameter(cell, self.dialect, f"v{n}") for n, cell in enumerate(row.values())
        ]
        places = ", ".join(f":{each.key}" for each in bound)
        # Even a column that is GENERATED ALWAYS AS IDENTITY must get its old value.
        values = sa.text(f"OVERRIDING SYSTEM VALUE VALUES ({places})").bindparams(*bound)
        self.connection.execute(self._table.insert().from_select(list(row), values.columns()))

    def update(self, row: Row, values: Row) -> None:
        if values:
            update = self._table.update().prefix_with("OR ABORT", dialect="sqlite")
            self.connection.execute(update.where(self._is(row)).values(self._values(values)))

    def delete(self, row: Row) -> None:
        self.connection.execute(self._table.delete().where(self._is(row)))


def _row(names: Sequence[str], values: Iterable[Any]) -> Row:
    return dict(zip(names, values, strict=True))
