"""Finding other runs' effects on the same targets, by the keys of `log.sharing`.

The keys are integers and there may be thousands, so they are written into the SQL.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ledger.log.records import Record
from ledger.log.sharing import Reach
from ledger.store import audit, schema
from ledger.store.store import Premise, Store

_EFFECTS = 'SELECT DISTINCT run, "offset" FROM ledger_targets'
# Key by key, each is one step into an index. Asked of all at once, it would read their history.
_LAST_TURN = "(SELECT max(turn) FROM ledger_targets WHERE key = sought.column1)"
# SQLite uses a partial index only if the query repeats its condition.
_BUSY, _IN_DOUBT = (f"({schema.CONTESTED.text}) AND {each}" for each in ("busy", "doubt"))


class Neighbour(NamedTuple):
    run: int
    record: Record


class Survey(NamedTuple):
    latest: int
    """The last turn that was taken on the targets, by any run."""
    busy: list[Neighbour]


def survey(store: Store, run: int, reach: Reach) -> Survey:
    """One statement, so that no attempt can begin between the two answers."""
    keys = reach.turf()
    rows = store.ask(
        f"{_EFFECTS} WHERE {_among(keys)} AND run != {run:d} AND {_BUSY} "
        f"UNION ALL SELECT NULL, max({_LAST_TURN}) FROM {_sought(keys)}"
    )
    [latest] = [number or 0 for other, number in rows if other is None]
    busy = _read(store, [row for row in rows if row[0] is not None])
    return Survey(latest, [each for each in busy if each.record.live])


def nobody_since(reach: Reach, turn: int) -> Premise:
    """That no attempt on these targets has been logged after that turn."""
    alone, shared = reach.locks()
    later = f"SELECT 1 FROM {_sought(reach.turf())} WHERE {_LAST_TURN} > {turn:d}"
    return Premise([*map(str, alone)], [*map(str, shared)], later)


def in_doubt(store: Store, run: int, reach: Reach) -> Iterator[Neighbour]:
    return _find(store, run, reach.doubts(), _IN_DOUBT)


def standing_after(store: Store, run: int, reach: Reach, turn: int) -> Iterator[Neighbour]:
    return _find(store, run, reach.targets(), f"turn > {turn:d} AND stands > {turn:d}")


def standing_before(store: Store, run: int, reach: Reach, turn: int) -> Iterator[Neighbour]:
    return _find(store, run, reach.targets(), f"stands < {turn:d}")


def _among(keys: Collection[int]) -> str:
    return f"key IN ({', '.join(f'{key:d}' for key in keys)})"


def _sought(keys: Collection[int]) -> str:
    return f"(VALUES {', '.join(f'({key:d})' for key in keys)}) AS sought"


def _find(store: Store, run: int, keys: Collection[int], condition: str) -> Iterator[Neighbour]:
    if keys and schema.targets.name in store.tables:
        sql = f"{_EFFECTS} WHERE {_among(keys)} AND run != {run:d} AND {condition}"
        yield from _read(store, store.ask(sql))


def _read(store: Store, rows: Collection[tuple[int, ...]]) -> Iterator[Neighbour]:
    for run, offset in sorted(rows):
        if record := audit.record_at(store, run, offset):  # Its run may have been purged since.
            yield Neighbour(run, record)
