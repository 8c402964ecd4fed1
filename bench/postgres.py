"""The ledger, raw SQL and the peers on one PostgreSQL server, each in a database of its own."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psycopg

from bench.measure import Measure
from bench.store import compare
from tests.support.postgres import Server, find_binaries

SIZE = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


def measure(folder: Path) -> Iterator[Measure | str]:
    if (binaries := find_binaries()) is None:
        yield "Skipped: PostgreSQL is not installed."
        return
    server = Server(binaries)
    server.start(durable=True)

    def url_of(side: str) -> str:
        return f"{server.url.rpartition('/')[0]}/{side}"

    def create(side: str) -> str:
        admin.execute(f"CREATE DATABASE {side}")
        return url_of(side)

    def size_of(side: str) -> int:
        with psycopg.connect(url_of(side)) as connection:
            [(size,)] = connection.execute(SIZE)
        return int(size)

    with ExitStack() as stack:
        stack.callback(server.stop)
        admin = stack.enter_context(psycopg.connect(server.url, autocommit=True))
        names = ("server_version", "fsync", "synchronous_commit")
        shown = (f"{name}={admin.execute(f'SHOW {name}').fetchall()[0][0]}" for name in names)
        yield f"PostgreSQL on loopback, with {', '.join(shown)}."
        yield from compare(create, size_of)
