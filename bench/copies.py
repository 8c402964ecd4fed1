"""Filling a store with copies of real runs. Making each one would take minutes."""

import os
from collections.abc import Iterable, Iterator, Mapping

import sqlalchemy as sa

from ledger import Ledger
from ledger.log.chain import Chain
from ledger.log.events import MICROS, Entry, seal_of
from ledger.store import derived, schema


def log_of(ledger: Ledger) -> list[Entry]:
    """That of its first run, which is to be named NAME."""
    return list(ledger._store.entries(ledger.runs()[0].id, 0, lean=False))


def copy(
    log: list[Entry], number: int, words: Mapping[str, str] | None = None, seconds_ago: int = 0
) -> Iterator[Entry]:
    """The log of `run-NUMBER`, with effect ids of its own, and other `words` replaced."""
    ids = {e.effect: f"{number:05x}{e.effect[5:]}" for e in log if e.effect}
    replacements = {"NAME": f"run-{number}", **(words or {})}
    for entry in log:
        text = entry.content or ""
        for old, new in (*replacements.items(), *ids.items()):
            text = text.replace(old, new)
        yield entry._replace(
            content=text,
            effect=ids.get(entry.effect or ""),
            at=entry.at - seconds_ago * MICROS,
            on_branch=bool(entry.on_branch),  # SQLite gives a number.
        )


def store_all(ledger: Ledger, logs: Iterable[Iterable[Entry]]) -> None:
    """Seal each as a new run, all in one transaction."""
    store = ledger._store

    def put(connection: sa.Connection) -> None:
        for log in logs:
            chain, rows = Chain(store.new_run_id()), []
            for entry in log:
                seal = seal_of(chain.hash, chain.run, entry, os.urandom)
                assert chain.extend(entry, seal) is None
                rows.append((chain.run, *entry, *seal))
            tables = derived.rows_of(chain.run, chain.profile, chain.records)
            store.put(connection, {**tables, schema.events.name: rows})

    store.database.write(put)
