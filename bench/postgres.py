"""The ledger, raw SQL and the peers on one PostgreSQL server, each in a database of its own."""

from collections.abc import Iterator
from pathlib import Path

import psycopg

from bench.measure import Measure
from bench.store import compare
from tests.support.postgres import find_binaries, own_server

SIZE = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
SETTINGS = ("server_version", "fsync", "synchronous_commit")


def measure(folder: Path) -> Iterator[Measure | str]:
    if find_binaries() is None:
        yield "Skipped: PostgreSQL is not installed."
        return
    with own_server(durable=True) as server, psycopg.connect(server.url, autocommit=True) as admin:
        root = server.url.rpartition("/")[0]

        def create(side: str) -> str:
            admin.execute(f"CREATE DATABASE {side}")
            return f"{root}/{side}"

        def size_of(side: str) -> int:
            with psycopg.connect(f"{root}/{side}") as connection:
                [(size,)] = connection.execute(SIZE)
            return int(size)

        shown = (f"{name}={admin.execute(f'SHOW {name}').fetchall()[0][0]}" for name in SETTINGS)
        yield f"PostgreSQL on loopback, with {', '.join(shown)}."
        yield from compare(create, size_of, (1.3, 1.8))
