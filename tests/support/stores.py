"""New stores without the wait for alembic and for compiling SQL, which outlasts most tests.

A `Ledger` opens in the usual way. Only where it would migrate a database that holds nothing does
it get a copy of what alembic made once: on SQLite the same statements, and on PostgreSQL a schema
that an earlier test has finished with. Each store still has an id of its own.

The processes that tests start run alembic itself, as do the tests marked `migrates`.
"""

import os
import secrets
import threading
import uuid

import psycopg
from alembic.command import upgrade
from sqlalchemy import create_engine

from ledger import Ledger

_NEW_ID = "UPDATE {}ledger_store SET id = {}, epoch = 0"

# Any change to a catalog's row gives it a new xmin. Oids up to 16383 are PostgreSQL's own.
_SHAPE = """
    WITH ours AS (SELECT oid, xmin FROM pg_namespace WHERE nspname = %s),
    relations AS (SELECT oid, xmin FROM pg_class WHERE relnamespace = (SELECT oid FROM ours))
    SELECT array(
        SELECT xmin FROM ours
        UNION ALL SELECT xmin FROM relations
        UNION ALL SELECT xmin FROM pg_proc
            WHERE oid > 16383 AND pronamespace = (SELECT oid FROM ours)
        UNION ALL SELECT xmin FROM pg_constraint WHERE connamespace = (SELECT oid FROM ours)
        UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relations)
        UNION ALL SELECT xmin FROM pg_attribute
            WHERE attrelid = ANY(array(SELECT oid FROM relations)) AND attnum > 0
    )::text[]
"""
_HAS_RELATIONS = "SELECT 1 FROM pg_class WHERE relnamespace = (SELECT to_regnamespace(%s)) LIMIT 1"
_FUNCTIONS_WITH_A_PATH = """
    SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace(%s) AND proconfig IS NOT NULL
"""
_TABLES_TO_EMPTY = """
    SELECT tablename FROM pg_tables
    WHERE schemaname = %s AND tablename NOT IN ('ledger_store', 'ledger_version')
"""


class Schemas:
    """The schemas that this process has on the shared PostgreSQL server."""

    def __init__(self, url):
        self.url, self._lock = url, threading.RLock()
        self._admin = psycopg.connect(url, autocommit=True)
        self._admin.execute("SET session_replication_role = replica")  # No trigger fires for it.
        self._admin.execute("SET plan_cache_mode = force_generic_plan")
        self._empty, self._spares, self._shapes = set(), [], {}
        self._functions = self._tables = None

    def url_of(self, name):
        return f"{self.url}?options=-csearch_path%3D{name}"

    def create(self):
        self._empty.add(name := self._create("test"))
        # Not in `fill`, whose caller has the lock that every migration waits for.
        if len(self._spares) < len(self._empty - self._shapes.keys()):
            self._spares.append(self._migrate())
        return name

    def _create(self, prefix):
        self._admin.execute(f"CREATE SCHEMA {(name := f'{prefix}_{uuid.uuid4().hex}')}")
        return name

    def fill(self, name):
        """Put a new store in the schema, if it is one of ours and holds nothing."""
        with self._lock:
            if name not in self._empty - self._shapes.keys() or self._column(_HAS_RELATIONS, name):
                return False
            spare = self._spares.pop()
            steps = [
                f"DROP SCHEMA {name}",
                f"ALTER SCHEMA {spare} RENAME TO {name}",
                *(f"ALTER FUNCTION {name}.{e} SET search_path = {name}" for e in self._functions),
                _NEW_ID.format(f"{name}.", secrets.randbits(53)),
            ]
            self._admin.execute(";".join(steps))
            self._shapes[name] = self._shape(name)
            return True

    def _migrate(self):
        Ledger(self.url_of(name := self._create("spare"))).close()
        self._functions = self._column(_FUNCTIONS_WITH_A_PATH, name)
        self._tables = self._column(_TABLES_TO_EMPTY, name)
        return name

    def release(self, name):
        """Keep its tables for the next test, unless this one altered them."""
        self._empty.remove(name)
        if not self._is_unaltered(name):
            self._admin.execute(f"DROP SCHEMA {name} CASCADE")
            return
        # The lock waits for a killed process's last write, and the new name keeps out any later.
        spare = f"spare_{name}"
        steps = [
            f"LOCK {', '.join(f'{name}.{table}' for table in self._tables)}",
            f"ALTER SCHEMA {name} RENAME TO {spare}",
            *(f"DELETE FROM {spare}.{table}" for table in self._tables),
        ]
        self._admin.execute(";".join(steps))
        self._spares.append(spare)

    def _is_unaltered(self, name):
        try:
            return name in self._shapes and self._shapes.pop(name) == self._shape(name)
        except psycopg.errors.UndefinedTable:
            return False

    def _shape(self, name):
        [xmins] = self._column(_SHAPE, name)
        return sorted(xmins), self._admin.execute(f"TABLE {name}.ledger_version").fetchall()

    def _column(self, query, name):
        return [row[0] for row in self._admin.execute(query, [name])]

    def close(self):
        with self._admin:
            for name in self._spares:
                self._admin.execute(f"DROP SCHEMA {name} CASCADE")


class Copier:
    """Stands in for `alembic.command.upgrade`."""

    def __init__(self):
        self.schemas, self._statements, self._pid = None, None, os.getpid()

    def __call__(self, config, revision):
        connection = config.attributes["connection"]
        raw = connection.connection.dbapi_connection
        if os.getpid() != self._pid:
            upgrade(config, revision)
        elif connection.dialect.name == "postgresql":
            [(name,)] = raw.execute("SELECT current_schema()")
            if not (self.schemas and self.schemas.fill(name)):
                upgrade(config, revision)
        elif raw.execute("SELECT 1 FROM sqlite_master").fetchall():
            upgrade(config, revision)
        elif self._statements is None:
            upgrade(config, revision)
            made = raw.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
            rows = [each for each in raw.iterdump() if each.startswith("INSERT")]
            self._statements = [*(sql for (sql,) in made.fetchall()), *rows]
        else:
            for each in (*self._statements, _NEW_ID.format("", secrets.randbits(53))):
                raw.execute(each)


class _SharedStatements(dict):
    """SQLAlchemy files a compiled statement under the dialect, and each engine has its own."""

    def _shared(self, key):
        dialect, *rest = key
        return type(dialect), dialect.paramstyle, *rest

    def get(self, key):
        return super().get(self._shared(key))

    def __setitem__(self, key, compiled):
        if len(self) > 1000:  # Most of them then name the tables of tests that are over.
            self.clear()
        super().__setitem__(self._shared(key), compiled)


_statements = _SharedStatements()


def create_sharing_engine(*args, **options):
    """Stands in for `sqlalchemy.create_engine`. Its engines compile a statement once among them."""
    engine = create_engine(*args, **options)
    engine.update_execution_options(compiled_cache=_statements)
    return engine
