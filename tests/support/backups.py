"""Real backups, of either database."""

import os
import sqlite3
import subprocess
from contextlib import closing

import sqlalchemy as sa

from tests.support.postgres import find_binaries


def _copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def back_up(where, folder, sql):
    """Take a backup as the guide does, and return the function that restores it."""
    url, copy = sa.make_url(where), folder / "backup"
    if url.drivername == "sqlite":
        _copy(url.database, copy)
        return lambda: _copy(copy, url.database)

    def run(program, *args):
        # Never through PgBouncer, whose sessions they would leave with no search_path.
        direct = os.environ["LEDGER_TEST_POSTGRES"]
        subprocess.run([find_binaries() / program, "--dbname", direct, *args], check=True)

    [(schema,)] = sql("SELECT current_schema()")
    run("pg_dump", "--format=custom", "--schema", schema, "--file", copy)
    return lambda: run("pg_restore", "--clean", "--single-transaction", copy)
