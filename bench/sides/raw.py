"""The least that a durable log can do: one INSERT of JSON for each entry, on the bare driver."""

import json
import sqlite3
from collections.abc import Sequence
from itertools import count
from typing import Any

from bench.measure import Message
from bench.sides import Side, each

dumps = json.JSONEncoder(separators=(",", ":")).encode


class Store(Side):
    steps = count()

    def open(self) -> None:
        self.connection: Any
        if self.file:
            self.connection = sqlite3.connect(self.file, isolation_level=None)
            self.insert = "INSERT INTO log VALUES (1, ?, ?)"
        else:
            import psycopg

            self.connection = psycopg.connect(self.url, autocommit=True)
            self.insert = "INSERT INTO log VALUES (1, %s, %s)"
        self.closing.callback(self.connection.close)

    def create(self) -> None:
        if self.file:
            self.connection.executescript("PRAGMA page_size=8192; PRAGMA journal_mode=WAL;")
        self.connection.execute(
            "CREATE TABLE log (run int, step int, body text, PRIMARY KEY (run, step))"
        )

    def log(self, value: object) -> None:
        self.connection.execute(self.insert, (next(self.steps), dumps(value)))

    def append(self, messages: Sequence[Message]) -> float:
        return each(self.log, messages)

    def read(self) -> list[Any]:
        rows = self.connection.execute("SELECT body FROM log WHERE run = 1 ORDER BY step")
        return [json.loads(body) for (body,) in rows.fetchall()]

    def call(self, orders: Sequence[dict[str, Any]]) -> float:
        def charge(args: dict[str, Any]) -> None:
            self.log({"attempt": args})
            self.log({"outcome": {"id": "charge"}})

        return each(charge, orders)
