"""A user's database, with the things that make an undo hard."""

import subprocess
from pathlib import Path

import sqlalchemy as sa

from ledger import UndoConflict
from ledger.tools import Database, Receipts

TABLES = ["orders", "lines", "odd % name", "loose"]


def create(sql):
    is_sqlite = sql.engine.name == "sqlite"
    key = "INTEGER PRIMARY KEY" if is_sqlite else "int GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    for statement in [
        f"""CREATE TABLE orders (
            id {key}, code TEXT UNIQUE {"ON CONFLICT REPLACE" if is_sqlite else ""},
            price NUMERIC(30, 10), due DATE, seen TIMESTAMP, ratio DOUBLE PRECISION,
            scan {"BLOB" if is_sqlite else "bytea"}, paid BOOLEAN DEFAULT false, extra JSON,
            cents INTEGER DEFAULT 0 CHECK (cents >= 0),
            twice INTEGER GENERATED ALWAYS AS (cents * 2) STORED)""",
        """CREATE TABLE lines (
            "order" INTEGER REFERENCES Orders ON DELETE CASCADE, number INTEGER, item TEXT,
            PRIMARY KEY ("order", number))""",
        """CREATE TABLE "odd % name" (
            "a:b" TEXT PRIMARY KEY, "c d" TEXT REFERENCES "odd % name" ON DELETE SET NULL)""",
        "CREATE TABLE loose (note TEXT)",
        "CREATE TABLE hidden (id INTEGER PRIMARY KEY, code TEXT REFERENCES orders (code) "
        "ON UPDATE CASCADE ON DELETE CASCADE)",
        "INSERT INTO orders (code, cents) VALUES ('A', 100), ('B', 200)",
        "INSERT INTO lines VALUES (1, 1, 'tea'), (1, 2, NULL)",
        "INSERT INTO loose VALUES ('x')",
    ]:
        sql(statement)
    sql(
        "INSERT INTO orders (code, price, due, seen, ratio, scan, paid, extra) VALUES ('C', "
        "12345678901234567890.0123456789, '2026-02-28', '2026-02-28T01:02:03.000004', "
        "0.30000000000000004, :scan, true, :extra)",
        scan=bytes(range(256)),
        extra='{"b": 1.10,  "a": null}',
    )


def dump(sql):
    """Every row, as the database itself prints it."""

    def rows(table):
        shown = "*" if sql.engine.name == "sqlite" else "t::text"
        return sorted(map(repr, sql(f'SELECT {shown} FROM "{table}" t')))

    return {table: rows(table) for table in [*TABLES, "hidden"]}


def database_tool(url, name):
    return Database(url, TABLES)[name]


def credit_tool(url):
    receipts = Receipts(url)
    add = sa.text("UPDATE orders SET cents = cents + :cents WHERE code = :code RETURNING cents")

    @receipts.tool(target="code")
    def credit(code: str, cents: int, connection: sa.Connection):
        """Add to an order."""
        return connection.scalar(add, {"code": code, "cents": cents})

    @receipts.undo(credit)
    def debit(code, cents, effect, connection):
        if connection.scalar(add, {"code": code, "cents": -cents}) != effect.result - cents:
            raise UndoConflict("It has changed.")

    return credit


def traces(where, sql, text):
    """The tables of a store that hold a text and, for SQLite, the files."""
    found = [
        table
        for table in sa.inspect(sql.engine).get_table_names()
        for row in sql(f"SELECT * FROM {table}")
        if any(text.encode() in (e if isinstance(e, bytes) else str(e).encode()) for e in row)
    ]
    if where.startswith("sqlite"):
        # Another process reads them: closing a file here would drop this one's SQLite locks.
        folder = Path(sa.make_url(where).database).parent
        search = ["grep", "-rlF", "--include=agent.db*", text, folder]
        found += subprocess.run(search, capture_output=True, text=True).stdout.split()
    return found
