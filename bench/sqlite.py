"""The ledger, raw SQL and the peers on SQLite, each in a file of its own."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bench.measure import Measure
from bench.store import compare

SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def measure(folder: Path) -> Iterator[Measure | str]:
    yield f"SQLite {sqlite3.sqlite_version}, with WAL and synchronous=FULL on every side."

    def size_of(side: str) -> int:
        with closing(sqlite3.connect(folder / f"{side}.db")) as connection:
            [(size,)] = connection.execute(SIZE)
        return int(size)

    yield from compare(lambda side: f"sqlite:///{folder / side}.db", size_of, (1.4, 2.0))
