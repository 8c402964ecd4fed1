"""Sharing runs out among workers.

A worker *visits* a run under a row of `ledger_visits`, which tells the others to go elsewhere.
Taking the row is one statement, so no transaction stays open while a tool runs. It only saves
wasted work: if two workers do meet in a run, the key on (run, offset) decides between them. A visit
lasts as long as its worker is in the run, so a hook that hangs catches one worker and no more.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import zip_longest
from typing import NamedTuple

import sqlalchemy as sa

from ledger.errors import LedgerError, StoreError
from ledger.log import contents as c
from ledger.log.events import MICROS, Entry
from ledger.log.lifecycle import NEEDS_A_PERSON, UNDER_WAY
from ledger.log.replay import name_of
from ledger.store import schema
from ledger.store.derived import Row
from ledger.store.leases import Leases
from ledger.store.store import ENTRY, PAGE, Query, Store

_runs, _effects, _events = schema.runs.c, schema.effects.c, schema.events.c
_visits = schema.visits.c
# With a Boolean type it would become "... = 1" on SQLite, which then passes over the index.
_UNSETTLED: sa.ColumnElement[bool] = sa.literal_column(f"({schema.UNSETTLED.text})")

Mark = Row
"""Numbers that change with any of a run's unsettled effects."""

TRUSTED_SECONDS = 60
"""Changes may cancel out in a sum, as when a hold comes and goes while the list is being read."""


class Pile(NamedTuple):
    """A run's unsettled effects of one status. A try that gets nowhere leaves it as it was."""

    status: str
    pending: bool
    size: int
    first: int
    last: int


class Backlog(NamedTuple):
    run_name: str
    piles: frozenset[Pile]

    @property
    def is_all_under_way(self) -> bool:
        return all(pile.status in UNDER_WAY for pile in self.piles if pile.pending)

    @property
    def may_be_waiting(self) -> bool:
        """For a person. Then a visit often finds nothing to do."""
        return any(pile.status in NEEDS_A_PERSON for pile in self.piles)


class Visit(NamedTuple):
    run: int
    holder: str
    expires_at: int


_PILES = (
    sa.select(*_runs["id", "name"], *_effects["status", "pending"], sa.func.count())
    .add_columns(sa.func.min(_effects.offset), sa.func.max(_effects.offset))
    .join_from(schema.effects, schema.runs)
    .where(_UNSETTLED, ~_runs.on_hold)
    .group_by(*_runs["id", "name"], *_effects["status", "pending"])
    .order_by(sa.func.max(_effects.changed_at).desc())
)

_LATEST_OF_ATTEMPTS = sa.select(_events.run, *ENTRY).where(
    _UNSETTLED,
    _effects.status.in_(sorted(map(str, UNDER_WAY))),
    _events.run == _effects.run,
    _events.offset == _effects.last_offset,
)

CHOICE = 16
"""A worker asks for the first free run among this many."""
_WISHES = [sa.bindparam(f"wish{rank}", type_=sa.BigInteger) for rank in range(CHOICE)]

# The row lock lasts for this statement alone, and sends workers that ask at the same moment to
# different runs. It is of the weaker kind, which the foreign key of an append does not wait for.
_FIRST_FREE = (
    sa.select(_runs.id, sa.bindparam("by", type_=sa.Text), sa.bindparam("to", type_=sa.BigInteger))
    .where(
        _runs.id.in_(_WISHES),
        sa.exists().where(_effects.run == _runs.id, _UNSETTLED) | _runs.question.is_not(None),
        ~sa.exists().where(_visits.run == _runs.id),
    )
    .order_by(sa.case(*((_runs.id == wish, rank) for rank, wish in enumerate(_WISHES))))
    .limit(1)
    .with_for_update(key_share=True, skip_locked=True)
)

_END = schema.visits.delete().where(*(_visits[e] == sa.bindparam(e) for e in ("run", "holder")))


class Watch:
    """The runs that are unsettled. Any number of them may wait for people for days.

    So a look asks for a few sums, if anything has been committed, and reads the list again only if
    those have changed.
    """

    def __init__(self, store: Store, only: int | None) -> None:
        self._store = store
        self._queries = _watching(only)
        self._mark: object = None
        self._sums: list[Row] = []
        self._read_at = -math.inf
        self.pending: dict[int, Mark] = {}
        """The runs in which a worker may have something to do, unless they are on hold."""

    def has_changed(self) -> bool:
        mark, now = self._store.database.commit_mark(), time.monotonic()
        is_recent = now < self._read_at + TRUSTED_SECONDS
        if mark == self._mark and is_recent:
            return False
        sums = self._store.read(self._queries.sums)
        if has_changed := sums != self._sums or not is_recent:
            self.pending = {row[0]: row for row in self._store.read(self._queries.pending)}
            self._sums, self._read_at = sums, now
        self._mark = mark
        return has_changed

    def waiting(self) -> dict[int, Mark]:
        """The runs that may need a person."""
        found = {row[0]: row for row in self._store.read(self._queries.unresolved)}
        for run, question in self._store.read(self._queries.asking):
            found[run] = (*found.get(run, ()), question)
        return found


class _Queries(NamedTuple):
    sums: Query
    pending: Query
    unresolved: Query
    asking: Query


@lru_cache(maxsize=16)
def _watching(only: int | None) -> _Queries:
    def among(run: sa.ColumnElement[int], *conditions: sa.ColumnElement[bool]) -> Query:
        ours = [] if only is None else [run == sa.literal_column(f"{only:d}")]
        return sa.select(run).where(*conditions, *ours)

    def sums(rows: Query, *numbers: sa.ColumnElement[int]) -> Query:
        # An offset only grows, and ids are random. Whole ids would overflow the sum.
        id = rows.selected_columns[0].bitwise_and(sa.literal_column("4294967295"))
        total = sa.func.sum(sum(numbers, id))
        return rows.with_only_columns(sa.func.count(), total, maintain_column_froms=True)

    effects = among(_effects.run, _UNSETTLED)
    held = among(_runs.id, sa.literal_column(schema.ON_HOLD.text))
    asking = among(_runs.id, sa.literal_column(schema.ASKING.text))
    marks = effects.add_columns(sa.func.count(), sa.func.sum(_effects.last_offset))
    marks = marks.group_by(_effects.run)
    all_sums = sa.union_all(
        sums(effects, _effects.last_offset), sums(held), sums(asking, _runs.question)
    )
    return _Queries(
        sa.select(all_sums.subquery()),
        marks.where(_effects.run.not_in(held)).having(
            sa.func.count().filter(_effects.pending) > sa.literal_column("0")
        ),
        marks.where(_effects.unresolved),
        asking.add_columns(_runs.question),
    )


def backlogs(store: Store, runs: Collection[int]) -> dict[int, Backlog]:
    """Of those of these runs that have work, the ones left alone longest first."""
    found = defaultdict(list)
    query = _PILES.where(_runs.id.in_(runs)) if len(runs) <= PAGE else _PILES
    for run, name, *pile in store.fetch(query) if runs else ():
        found[run, name].append(Pile(*pile))
    return {
        run: Backlog(name_of(run, name), frozenset(piles))
        for (run, name), piles in reversed(found.items())
        if run in runs and any(pile.pending for pile in piles)
    }


def runs_with_orphans(store: Store, leases: Leases) -> set[int]:
    """The runs with an attempt whose holder may be gone, going by one event of each attempt."""
    lives = cache(leases.lives)

    def is_attended(entry: Entry) -> bool:
        content = None
        with suppress(LedgerError):  # A visit will meet the same fault, and report it.
            content = c.decode(entry)
        terms = content.first if isinstance(content, c.Called) else content
        if not isinstance(terms, c.Attempted):
            return False
        if terms.holder == leases.holder:
            return leases.is_attempting(entry.effect or "")
        return lives(terms.holder)

    return {run for run, *row in store.fetch(_LATEST_OF_ATTEMPTS) if not is_attended(Entry(*row))}


class Visits:
    def __init__(self, store: Store, leases: Leases) -> None:
        self._store, self._leases = store, leases
        insert = store.database.insert(schema.visits).from_select(Visit._fields, _FIRST_FREE)
        self._begin = insert.on_conflict_do_nothing().returning(*_visits)

    def survey(self) -> tuple[set[int], set[int]]:
        """The runs that workers are in, and those that one died in. Those visits are ended."""
        now, taken, deserted = self._store.now(), set(), set()
        for visit in map(Visit._make, self._store.fetch(sa.select(schema.visits))):
            if visit.expires_at > now and self._leases.lives(visit.holder):
                taken.add(visit.run)
            else:
                deserted.add(visit.run)
                self._delete(visit)
        return taken, deserted

    def begin(self, among: Sequence[int]) -> Visit | None:
        """Take the first of these runs that is unsettled and has no visitor, if there is one."""
        self._leases.keep()
        expires_at = self._store.stamp() + round(self._store.settings.lease_seconds * MICROS)
        wishes = {wish.key: run for wish, run in zip_longest(_WISHES, among)}
        values = {**wishes, "by": self._leases.holder, "to": expires_at}
        rows = self._store.database.run(
            lambda connection: connection.execute(self._begin, values).all()
        )
        self._leases.visiting.update(row.run for row in rows)
        return Visit(*rows[0]) if rows else None

    def end(self, visit: Visit) -> None:
        self._leases.visiting.discard(visit.run)
        self._delete(visit)

    def _delete(self, visit: Visit) -> None:
        with suppress(StoreError):  # The visit ends with its lease instead.
            self._store.database.execute(_END, {"run": visit.run, "holder": visit.holder})
