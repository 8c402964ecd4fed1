"""Appending to logs and reading them back, with the clock and the ids that events carry."""

import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from uuid import UUID

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.log import contents as c
from ledger.log.effect import EffectResources
from ledger.log.events import MICROS, Entry, Seal
from ledger.log.redaction import Redactor
from ledger.log.replay import Replay, id_in, name_of
from ledger.settings import Settings
from ledger.store import derived, schema
from ledger.store.connect import connect
from ledger.store.database import Conflict, StoreDatabase, Where, Work, driver_of
from ledger.store.derived import Row
from ledger.store.inserts import Changes, insert_sql, plan
from ledger.store.maintenance.migrate import ensure_schema
from ledger.store.side_file import SideFile

PAGE = 500
"""Events are read this many at a time, so that no reader keeps the connection for long.
With many more, PostgreSQL would rather scan and sort a small table for each page."""

_runs, _events = schema.runs.c, schema.events.c
ENTRY = [_events[name] for name in Entry._fields]
SEAL = [_events[name] for name in Seal._fields]
_to_entry = partial(tuple.__new__, Entry)

Query = sa.Select[*tuple[Any, ...]]


def _of_a_span(*columns: sa.ColumnElement[Any]) -> Query:
    span = _events.offset.between(sa.bindparam("first"), sa.bindparam("last"))
    query = sa.select(*columns).where(_events.run == sa.bindparam("run"), span)
    return query.order_by(_events.offset)


_BULKY = (c.APPENDED, c.ValueSet.kind, c.Rewritten.kind, c.RewriteRemains.kind)
_is_bulky = _events.kind.in_([sa.literal_column(f"'{kind}'") for kind in _BULKY])
_LEAN_ENTRY = [*ENTRY[:-1], sa.case((~_is_bulky, _events.content))]
_ENTRIES, _LEAN_ENTRIES = _of_a_span(*ENTRY), _of_a_span(*_LEAN_ENTRY)
_SEALED_ENTRIES = _of_a_span(*ENTRY, *SEAL)
_SEALS = _of_a_span(*SEAL)
_LINKS = _of_a_span(_events.at, _events.hash)
_NAMED_RUN = sa.select(_runs.id).where(_runs.name == sa.bindparam("name"))
_LOCK_RUN = schema.runs.select().where(_runs.id == sa.bindparam("run")).with_for_update()
_LAST_OFFSET = sa.select(sa.func.max(_events.offset)).where(_events.run == sa.bindparam("run"))


@cache
def _latest(kinds: int, *, lean: bool) -> Query:
    """It takes the run, the first and last offsets, that many kinds and a limit."""
    query = _of_a_span(*(_LEAN_ENTRY if lean else ENTRY)).order_by(None)
    is_wanted = sa.or_(*(_events.kind == sa.bindparam(f"kind{at}") for at in range(kinds)))
    return query.where(is_wanted).order_by(_events.offset.desc()).suffix_with(sa.text("LIMIT :n"))


class Premise(NamedTuple):
    """Something about other runs that a decision rests on. It is asked again as that is stored.

    Two runs could each look, see nothing and write, and the key on (run, offset) cannot decide
    between them. So those whose premises could undo each other name a lock, and take turns.
    """

    alone: Collection[str]
    shared: Collection[str]
    is_refuted: Callable[[sa.Connection], bool]


def _check(database: StoreDatabase, premises: Sequence[Premise], connection: sa.Connection) -> None:
    alone = [name for premise in premises for name in premise.alone]
    shared = [name for premise in premises for name in premise.shared]
    if alone or shared:
        database.exclude(connection, *alone, shared=shared)
    if any(premise.is_refuted(connection) for premise in premises):
        raise Conflict


class KeptOpen:
    """A store and its heartbeat each hold this. When both have let go, the database is closed."""


class Store:
    def __init__(
        self, where: Where, settings: Settings, *, read_only: bool, redactor: Redactor | None = None
    ) -> None:
        self.settings, self.redactor = settings, redactor
        self.database: StoreDatabase = connect(where, settings, read_only=read_only)
        self._skew = 0.0
        try:
            self.kept_open = KeptOpen()
            weakref.finalize(self.kept_open, self.database.close).atexit = False
            self.tables = ensure_schema(self.database)
            self.now()
        except BaseException:
            self.database.close()
            raise

        self.side_file = SideFile(self.database)
        self._insert = partial(insert_sql, type(self.database))

    @property
    def is_of_format_1(self) -> bool:
        """Only a reader leaves it so. It has no column for questions."""
        return schema.targets.name not in self.tables

    # The clock and ids.

    def now(self) -> int:
        """The database's time in microseconds, for decisions that rest on it."""
        if self.settings.clock is None and (theirs := self.database.now()) is not None:
            self._skew = theirs - time.time()
        return self.stamp()

    def stamp(self) -> int:
        """Like `now`, with no round trip: this machine's time, plus the skew last measured."""
        clock = self.settings.clock
        return round((clock() if clock else time.time() + self._skew) * MICROS)

    def new_id(self, size: int) -> str:
        return self.settings.random(size).hex()

    def new_key(self) -> str:
        """A version 4 UUID, which is the form of key that most destinations accept."""
        return str(UUID(bytes=self.settings.random(16), version=4))

    def new_run_id(self) -> int:
        return int.from_bytes(self.settings.random(7)) >> 3  # 53 bits: exact in any JSON reader.

    # Writing.

    def append(self, changes: Changes, previous: bytes, premises: Sequence[Premise]) -> None:
        """Write durably and all at once, or raise `Conflict` if the store is not as it was seen.

        `previous` is the hash that the first event follows. After a restore, it may be gone.
        """
        database = self.database
        database.check_writable()
        sql, values, rest = plan(type(database), changes, previous)

        def write(connection: sa.Connection) -> None:
            if premises:
                _check(database, premises, connection)
            if changes.runs:
                self.put(connection, {schema.runs.name: changes.runs})
            database.execute_often(sql, values, connection)
            self.put(connection, rest)

        try:
            if premises or rest or changes.runs:
                database.write(write)
            else:  # One statement needs no transaction.
                database.run(partial(database.execute_often, sql, values))
        except Conflict:
            # After a lost commit reply the write is repeated, and collides with itself.
            run, offset, *row = changes.events[0]
            seal = self.seal(run, offset)
            if seal is None or seal.id != Seal(*row[-len(SEAL) :]).id:
                raise

    def write_if_unchanged(self, replays: Iterable[Replay], work: Work[None]) -> bool:
        """Do `work` in a transaction, unless one of these runs has grown. Say if it was done.

        Every insert into the log locks its run's row, through the foreign key. Holding that row
        keeps what was decided from an earlier reading from overwriting something newer.
        """
        return self.write_if_last_is([(e.run, len(e.entries) - 1) for e in replays], work)

    def write_if_last_is(self, lasts: Collection[tuple[int, int]], work: Work[None]) -> bool:
        """The same, given each run with the offset of its last event."""

        def write(connection: sa.Connection) -> bool:
            for run, _ in sorted(lasts):
                connection.execute(_LOCK_RUN, {"run": run})
            if unchanged := all(last_offset(connection, run) == last for run, last in lasts):
                work(connection)
            return unchanged

        return self.database.write(write)

    def put(self, connection: sa.Connection, tables: Mapping[str, Collection[Row]]) -> None:
        """Insert events, and insert or replace rows of the other tables, in the order given."""
        driver = driver_of(connection)
        for table, rows in tables.items():
            rest = list(rows)
            # A conflict shows at the first event. Inside a batch, psycopg would log a warning.
            if rest and (len(rest) == 1 or table == schema.events.name):
                driver.execute(self._insert(table), rest.pop(0))
            if rest:
                driver.cursor().executemany(self._insert(table), rest)

    def derive(self, connection: sa.Connection, replay: Replay) -> None:
        """Replace a run's derived rows with those that its log gives, and drop its snapshots."""
        for table in (*derived.TABLES, schema.snapshots):
            if table is not schema.runs:  # Deleting a run's row is what purges it.
                connection.execute(table.delete().where(derived.of_run(table, replay.run)))
        self.put(connection, derived.rows_of(replay.run, replay.profile, replay.effects.by_id))

    # Reading.

    def fetch(
        self, query: Query | sa.CompoundSelect[Any], **values: Any
    ) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        return self.database.run(lambda connection: connection.execute(query, values).all())

    def fetch_plain(self, query: Query, **values: Any) -> list[Row]:
        """The driver's own tuples. Wrapping very many keeps the garbage collector busy."""

        def fetch(connection: sa.Connection) -> list[Row]:
            with connection.execute(query, values) as result:
                return list(result.cursor.fetchall())

        return self.database.run(fetch)

    def read(self, query: Query, *values: object) -> list[Row]:
        """For a query that is built once. It takes its parameters in order."""
        sql = _query_sql(self.database.dialect, query)
        return self.database.run(lambda each: list(driver_of(each).execute(sql, values).fetchall()))

    def ask(self, sql: str) -> list[Row]:
        return self.database.run(lambda each: list(driver_of(each).execute(sql).fetchall()))

    def _pages(self, query: Query, run: int, first: int) -> Iterator[list[Row]]:
        while page := self.read(query, run, first, first + PAGE - 1):
            yield page
            if page[-1][0] < first + PAGE - 1:
                return
            first += PAGE

    def entries(self, run: int, first: int, *, lean: bool) -> Iterator[Entry]:
        """A run's events from an offset on. A `lean` read leaves out messages and values."""
        for page in self._pages(_LEAN_ENTRIES if lean else _ENTRIES, run, first):
            yield from map(_to_entry, page)

    def entries_at(self, run: int, offsets: Sequence[int], *, lean: bool) -> Iterator[Entry]:
        query = sa.select(*(_LEAN_ENTRY if lean else ENTRY)).where(_events.run == run)
        for at in range(0, len(offsets), PAGE):
            rows = self.fetch(query.where(_events.offset.in_(offsets[at : at + PAGE])))
            yield from map(_to_entry, rows)

    def latest(
        self, run: int, span: range, kinds: Collection[str], most: int, *, lean: bool
    ) -> list[Entry]:
        """The last events of these kinds among these offsets, newest first."""
        query = _latest(len(kinds), lean=lean)
        return list(map(_to_entry, self.read(query, run, span.start, span.stop - 1, *kinds, most)))

    def sealed(self, run: int) -> Iterator[tuple[Entry, Seal]]:
        for page in self._pages(_SEALED_ENTRIES, run, 0):
            yield from map(_split, page)

    def sealed_of_kinds(self, run: int, kinds: Collection[str]) -> Iterator[tuple[Entry, Seal]]:
        query = sa.select(*ENTRY, *SEAL).where(_events.run == run, _events.kind.in_(kinds))
        query, after = query.order_by(_events.offset).limit(PAGE), -1
        while page := self.fetch(query.where(_events.offset > after)):
            yield from map(_split, page)
            if len(page) < PAGE:
                return
            after = page[-1].offset

    def seal(self, run: int, offset: int) -> Seal | None:
        rows = self.read(_SEALS, run, offset, offset)
        return Seal(*rows[0]) if rows else None

    def link(self, run: int, offset: int) -> Row | None:
        """The time and hash of an event."""
        return next(iter(self.read(_LINKS, run, offset, offset)), None)

    def no_longer_as_it_was(self, run: str) -> StoreError:
        return StoreError(
            f"{run} is no longer as it was in {self.database.name}. It was purged or erased, or "
            "the database was restored from a backup. Open the run again."
        )

    def blob(self, run: int, digest: str) -> bytes | None:
        blobs = schema.blobs.c
        rows = self.fetch(sa.select(blobs.data).where(blobs.run == run, blobs.digest == digest))
        return rows[0].data if rows else None

    def resources(self, run: int) -> EffectResources:
        return EffectResources(partial(self.blob, run), self.database.file, self.name_run)

    def find_run(self, name: str) -> int | None:
        rows: Sequence[Sequence[int]] = self.read(_NAMED_RUN, name)
        if not rows and (id := id_in(name)) is not None:
            rows = self.fetch(sa.select(_runs.id).where(_runs.name.is_(None), _runs.id == id))
        return rows[0][0] if rows else None

    def name_run(self, run: int) -> str | None:
        rows = self.fetch(sa.select(_runs.name).where(_runs.id == run))
        return name_of(run, rows[0].name) if rows else None

    def is_on_hold(self, run: int) -> bool:
        return bool(self.fetch(sa.select(_runs.id).where(_runs.id == run, _runs.on_hold)))

    def parent_of(self, run: int) -> int | None:
        rows = self.fetch(sa.select(_runs.parent_run).where(_runs.id == run))
        return rows[0].parent_run if rows else None


# The queries that every opening needs are compiled once, and run on the driver.
@cache
def _query_sql(dialect: sa.Dialect, query: Query) -> str:
    return str(query.compile(dialect=dialect))


def _split(row: Sequence[Any]) -> tuple[Entry, Seal]:
    return _to_entry(row[: len(ENTRY)]), Seal(*row[len(ENTRY) :])


def last_offset(connection: sa.Connection, run: int) -> int:
    last = connection.scalar(_LAST_OFFSET, {"run": run})
    return -1 if last is None else int(last)
