"""Sharing runs out among workers.

A worker *visits* a run under a row of `ledger_visits`, which tells the others to go elsewhere.
Taking the row is one statement, so no transaction stays open while a tool runs. It only saves
wasted work: if two workers do meet in a run, the key on (run, offset) decides between them. A visit
lasts as long as its worker is in the run, so a hook that hangs catches one worker and no more.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import sqlalchemy as sa

from ledger.errors import LedgerError, StoreError
from ledger.log import contents as c
from ledger.log.events import MICROS, Entry
from ledger.log.lifecycle import UNDER_WAY
from ledger.log.replay import name_of
from ledger.store import schema
from ledger.store.leases import Leases
from ledger.store.store import ENTRY, Store

_runs, _effects, _events = schema.runs.c, schema.effects.c, schema.events.c
_visits = schema.visits.c
_UNSETTLED = sa.literal_column(f"({schema.UNSETTLED.text})", sa.Boolean)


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


def runs_that_wait(store: Store, only: int | None) -> dict[int, tuple[int, ...]]:
    """The runs that may need a person. The numbers with each change whenever that could."""
    effects = sa.select(_effects.run, sa.func.count(), sa.func.sum(_effects.last_offset))
    effects = effects.where(_UNSETTLED, _effects.unresolved).group_by(_effects.run)
    found = {run: tuple(numbers) for run, *numbers in store.fetch(effects)}
    for run, question in store.fetch(sa.select(*_runs["id", "question"]).where(schema.ASKING)):
        found[run] = (*found.get(run, ()), question)
    return {run: numbers for run, numbers in found.items() if only in (None, run)}


def runs_with_work(store: Store, only: int | None) -> dict[int, Backlog]:
    """The runs in which a worker may have something to do, those left alone longest first."""
    found = defaultdict(list)
    for run, name, *pile in store.fetch(_PILES if only is None else _PILES.where(_runs.id == only)):
        found[run, name].append(Pile(*pile))
    return {
        run: Backlog(name_of(run, name), frozenset(piles))
        for (run, name), piles in reversed(found.items())
        if any(pile.pending for pile in piles)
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
