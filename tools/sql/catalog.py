"""What a change to a table can set off: the foreign keys that point at it, and its triggers.

SQLAlchemy reflects neither triggers nor incoming keys, so these ask the catalogs.
"""

import re
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

_REFERENCES = {
    "sqlite": """
        SELECT fk.id, NULL, child.name, child.name = :table, 0, fk."from", (
            SELECT name FROM pragma_table_xinfo(:table)
            WHERE iif(fk."to" IS NULL, pk = fk.seq + 1, name = fk."to" COLLATE NOCASE))
        FROM sqlite_master child, pragma_foreign_key_list(child.name) fk
        WHERE child.type = 'table' AND fk."table" = :table COLLATE NOCASE
    """,
    "postgresql": """
        SELECT fk.oid, nspname, relname, conrelid = confrelid,
            row_security_active(conrelid) AND NOT ARRAY[confdeltype, confupdtype] <@ '{a,r}',
            theirs.attname, ours.attname
        FROM pg_constraint fk
        JOIN pg_class ON pg_class.oid = conrelid
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        CROSS JOIN unnest(conkey, confkey) pair(theirs, ours)
        JOIN pg_attribute theirs ON theirs.attrelid = conrelid AND theirs.attnum = pair.theirs
        JOIN pg_attribute ours ON ours.attrelid = confrelid AND ours.attnum = pair.ours
        WHERE contype = 'f' AND confrelid IN (SELECT relid FROM family)
    """,
}
_TRIGGERS = {
    "sqlite": """
        SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table COLLATE NOCASE
    """,
    "postgresql": """
        SELECT tgname FROM pg_trigger
        WHERE tgrelid IN (SELECT relid FROM family) AND NOT tgisinternal AND tgenabled != 'D'
        UNION SELECT rulename FROM pg_rewrite WHERE ev_class IN (SELECT relid FROM family)
    """,
}
_CHILD_TABLES = {
    "sqlite": "SELECT :table WHERE 0",
    "postgresql": """
        SELECT oid FROM pg_class
        WHERE oid IN (SELECT relid FROM family) AND oid != to_regclass(:table)
            AND NOT relispartition
    """,
}
# Reflection loses an array that is behind a domain, or whose elements it does not know.
_ARRAYS = {
    "sqlite": "SELECT :table, NULL WHERE 0",
    "postgresql": """
        , typed(name, type) AS (
            SELECT attname, atttypid FROM pg_attribute
            WHERE attrelid = to_regclass(:table) AND attnum > 0
            UNION SELECT name, typbasetype FROM typed JOIN pg_type ON oid = type)
        SELECT name, element.typname FROM typed
        JOIN pg_type own ON own.oid = type
        JOIN pg_type element ON element.oid = own.typelem AND element.typarray = own.oid
        WHERE element.typdelim = ','
    """,
}
_TABLE_SQL = {"sqlite": "SELECT sql FROM sqlite_master WHERE name = :table COLLATE NOCASE"}
# The numbers below 16384 are those of PostgreSQL's own tables.
_ROWS_WRITTEN = {
    "sqlite": "SELECT total_changes()",
    "postgresql": """
        SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(oid)
            + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)), 0)
        FROM pg_class WHERE oid >= 16384 AND relkind = 'r'
    """,
}
_OWN_NAME = {
    "sqlite": "SELECT :table",
    "postgresql": """
        SELECT concat(nullif(nspname, current_schema()) || '.', relname)
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE pg_class.oid = coalesce(pg_partition_root(to_regclass(:table)), to_regclass(:table))
    """,
}
_FAMILY = """
    WITH RECURSIVE family(relid) AS (
        SELECT CAST(to_regclass(:table) AS oid)
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid)
"""


def rows_written(connection: sa.Connection) -> int:
    """A count that rises with each row that the connection writes, by whatever means."""
    return int(connection.exec_driver_sql(_ROWS_WRITTEN[connection.dialect.name]).scalar_one())


def counts_writes(connection: sa.Connection) -> bool:
    is_sqlite = connection.dialect.name == "sqlite"
    return is_sqlite or connection.exec_driver_sql("SHOW track_counts").scalar() == "on"


class Reference(NamedTuple):
    """A foreign key of another table, or of the same. `columns` maps its columns to ours."""

    schema: str | None
    table: str
    is_own: bool
    cascades_unseen: bool
    """Row security may hide rows from us that a cascade would reach."""
    columns: dict[str, str]


class TableCatalog:
    """What the database knows about one table."""

    def __init__(self, connection: sa.Connection, table: sa.TableClause) -> None:
        self._connection, self._table = connection, table

    @cached_property
    def references(self) -> list[Reference]:
        keys: defaultdict[tuple[Any, ...], dict[str, str]] = defaultdict(dict)
        for *key, theirs, ours in self._ask(_REFERENCES):
            keys[tuple(key)][theirs] = ours
        return [Reference._make([*key[1:], pairs]) for key, pairs in keys.items()]

    def arrays(self) -> dict[str, str]:
        """The columns that hold arrays, with the types of their elements."""
        return dict(self._ask(_ARRAYS))

    def triggers(self) -> list[str]:
        return sorted(name for (name,) in self._ask(_TRIGGERS))

    def has_child_tables(self) -> bool:
        return bool(self._ask(_CHILD_TABLES))

    def replaces_rows(self) -> bool:
        """Whether a constraint settles a conflict by deleting the row that was there."""
        found = self._ask(_TABLE_SQL) if self._connection.dialect.name == "sqlite" else []
        return any(re.search(r"(?i)\bON\s+CONFLICT\s+REPLACE\b", sql) for (sql,) in found)

    def own_name(self) -> str:
        """One name for the rows, however the table is spelled and through whichever partition."""
        return next((name for (name,) in self._ask(_OWN_NAME)), self._table.name)

    def _ask(self, queries: dict[str, str]) -> list[Any]:
        dialect, name = self._connection.dialect.name, self._table.name
        query = queries[dialect]
        if dialect == "postgresql":
            parts = [part.replace('"', '""') for part in (self._table.schema, name) if part]
            query, name = _FAMILY + query, ".".join(f'"{part}"' for part in parts)
        return list(self._connection.execute(sa.text(query), {"table": name}))
