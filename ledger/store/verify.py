"""Checking that a store is what its logs say, and rebuilding what is derived from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.log import contents as c
from ledger.log.events import Entry, Seal, digest_of, hash_of
from ledger.log.lifecycle import is_legal
from ledger.log.replay import Replay, name_of
from ledger.store import derived, schema
from ledger.store.journal import Journal
from ledger.store.store import Store

_events = schema.events.c


@dataclass(frozen=True)
class Verification:
    """What `Ledger.verify()` found.

    `heads` has the hash of each run's last event. Keep them somewhere else: a log whose tail
    was cut off is a valid log, and only a head that it no longer holds can show the cut.
    """

    heads: dict[str, str]
    problems: list[str]
    events: int

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(store: Store) -> Verification:
    heads, problems, count = {}, [], 0
    for run, name in _runs(store):
        check = _RunCheck(store, run)
        problems += [f"Run {name!r}: {problem}" for problem in check.problems()]
        heads[name] = check.head.hex()
        count += len(check.replay.entries)
    return Verification(heads, problems, count)


def _runs(store: Store) -> list[tuple[int, str]]:
    """Every run that has a log or a row, since either may be what is missing."""
    runs = schema.runs.c
    listed = sa.select(runs.id, runs.name).order_by(runs.started_at, runs.id)
    unlisted = sa.select(_events.run, sa.null()).where(
        _events.offset == 0, _events.run.not_in(sa.select(runs.id))
    )
    return [
        (run, name_of(run, name)) for run, name in [*store.fetch(listed), *store.fetch(unlisted)]
    ]


def _rows_of_run(table: sa.Table, run: int) -> sa.ColumnElement[bool]:
    return (table.c.id if table is schema.runs else table.c.run) == run


def _last_offset(connection: sa.Connection, run: int) -> int:
    last = connection.scalar(sa.select(sa.func.max(_events.offset)).where(_events.run == run))
    return -1 if last is None else int(last)


class _RunCheck:
    def __init__(self, store: Store, run: int) -> None:
        self.store, self.run = store, run
        self.replay = Replay(run)
        self.head = b""
        self.blobs: dict[str, int] = {}

    def problems(self) -> Iterator[str]:
        # A writer may be adding to the run, so compare the tables with the log as it was then.
        last, tables = self.store.database.snapshot(self._tables)
        for entry, seal in self.store.sealed(self.run):
            if entry.offset > last or entry.offset != len(self.replay.entries):
                break
            if problem := self._check_seal(entry, seal) or self._fold(entry):
                yield f"the event at offset {entry.offset} {problem}. Restore a backup."
                return
        if len(self.replay.entries) <= max(last, 0):
            yield f"the event at offset {len(self.replay.entries)} is missing. Restore a backup."
            return
        for digest, offset in self.blobs.items():
            data = self.store.blob(self.run, digest)
            if data is None or sha256(data).hexdigest() != digest:
                fate = "is missing" if data is None else "was changed"
                yield f"blob {digest} of the event at offset {offset} {fate}. Restore a backup."
        for table, expected in derived.rows_of(self.replay).items():
            if tables[table] != expected:
                yield f"{table} differs from the log. Ledger.rebuild() derives it again."

    def _tables(self, connection: sa.Connection) -> tuple[int, dict[str, set[derived.Row]]]:
        def rows(table: sa.Table) -> set[derived.Row]:
            found = connection.execute(table.select().where(_rows_of_run(table, self.run)))
            return {tuple(row) for row in found}

        return _last_offset(connection, self.run), {
            each.name: rows(each) for each in derived.TABLES
        }

    def _check_seal(self, entry: Entry, seal: Seal) -> str | None:
        previous, self.head = self.head, seal.hash
        try:
            erased = entry.content is None
            digest = seal.digest if erased else digest_of(seal.salt or b"", entry.content or "")
            intact = hash_of(previous, self.run, entry, seal.id, digest or b"") == seal.hash
        except (
            TypeError,
            ValueError,
            AttributeError,
        ):  # SQLite lets a column hold a value of any type.
            intact = False
        return None if intact else "does not match its hash"

    def _fold(self, entry: Entry) -> str | None:
        records = self.replay.effects.by_id
        before = records.get(entry.effect or "")
        try:
            content = c.decode(entry)
            # Of the text, only what the derived tables need is kept: a run may be huge.
            self.replay.apply(entry._replace(content=entry.content and "{}"), content)
        except StoreError:
            return "cannot be read"
        if content is None:
            return None
        self.blobs.update(dict.fromkeys(content.blobs, entry.offset))
        if entry.effect is not None:
            old, new = before.status if before else None, records[entry.effect].status
            if not is_legal(entry.kind, old, new):
                return f"takes effect {entry.effect} from {old} to {new}, which cannot happen"
        return None


def rebuild(store: Store) -> None:
    store.database.check_writable()
    for run, _ in _runs(store):
        journal = Journal(store, run)
        while not journal.read(lambda replay: _rewrite_tables(store, replay)):
            pass  # The run moved on meanwhile.


def _rewrite_tables(store: Store, replay: Replay) -> bool:
    rows = derived.rows_of(replay)

    def rewrite(connection: sa.Connection) -> bool:
        # Every insert into the log locks its run's row, through the foreign key. Holding that
        # row keeps a newer status from being overwritten with the one that was replayed.
        connection.execute(
            schema.runs.select().where(schema.runs.c.id == replay.run).with_for_update()
        )
        if _last_offset(connection, replay.run) != len(replay.entries) - 1:
            return False
        for table in derived.TABLES:
            if table is not schema.runs:  # Deleting a run's row is what purges it.
                connection.execute(table.delete().where(_rows_of_run(table, replay.run)))
        store.put(connection, rows)
        return True

    return not replay.entries or store.database.write(rewrite)
