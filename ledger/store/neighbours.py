"""Finding other runs' effects on the same targets, by the keys of `log.sharing`.

The keys are integers and there may be thousands, so they are written into the SQL.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from ledger.log.records import Record
from ledger.log.sharing import TargetKeys
from ledger.store import audit, schema
from ledger.store.database import driver_of
from ledger.store.derived import Row
from ledger.store.store import Premise, Store

_EFFECTS = 'SELECT DISTINCT run, "offset" FROM ledger_targets'
# Asked key by key, each answer is one index lookup. One query over all keys would scan history.
_LAST_TURN = "(SELECT max(turn) FROM ledger_targets WHERE key = sought.column1)"
# SQLite uses a partial index only if the query repeats its condition.
_BUSY, _IN_DOUBT = (f"({schema.CONTESTED.text}) AND {each}" for each in ("busy", "doubt"))


class Neighbour(NamedTuple):
    run: int
    record: Record


class Survey(NamedTuple):
    last: dict[int, int]
    """The last turn under each key that overlaps the targets, by any run."""
    latest: int
    """The last of those, and of the turns in the folders above."""
    busy: list[Neighbour]


def survey(store: Store, run: int, target_keys: TargetKeys) -> Survey:
    """Who has the targets, and who had them last.

    Under each key, turns rise in the order of their commits, so a new one always shows. The one
    exception is among attempts in one folder, which may be committed side by side. So to look at
    a folder, this first waits for those that are under way.
    """
    keys, folders = target_keys.locked(), target_keys.folders()
    sql = (
        f"{_EFFECTS} WHERE {_among(keys)} AND run != {run:d} AND {_BUSY} UNION ALL "
        f"SELECT -1 - column1, {_LAST_TURN} FROM {_sought(dict.fromkeys(keys | folders, 0))}"
    )

    def ask_alone(connection: sa.Connection) -> list[Row]:
        store.database.exclude(connection, *map(str, target_keys.locks()[0]))
        return list(driver_of(connection).execute(sql).fetchall())

    last, busy = _split(store.ask(sql))
    if not busy and any(last[key] for key in target_keys.within()):
        last, busy = _split(store.database.write(ask_alone))
    live = [each for each in _read(store, busy) if each.record.live]
    return Survey({key: last[key] for key in keys}, max(last.values()), live)


def _split(rows: list[Row]) -> tuple[dict[int, int], list[Row]]:
    """Separate the keys' last turns, whose rows start below 0, from the busy effects.

    One statement reads both, so that no attempt can begin between the two readings.
    """
    last = {-1 - key: turn or 0 for key, turn in rows if key < 0}
    return last, [row for row in rows if row[0] >= 0]


def nobody_since(target_keys: TargetKeys, seen: Survey, turn: int) -> Premise:
    """The premise that the targets are as they were surveyed, and that `turn` is the latest."""
    alone, shared = target_keys.locks()
    limits = dict.fromkeys(target_keys.folders(), turn - 1) | seen.last
    later = f"SELECT 1 FROM {_sought(limits)} WHERE {_LAST_TURN} > column2"

    def has_later(connection: sa.Connection) -> bool:
        return bool(driver_of(connection).execute(later).fetchall())

    return Premise([*map(str, alone)], [*map(str, shared)], has_later)


def in_doubt(store: Store, run: int, keys: TargetKeys) -> Iterator[Neighbour]:
    return _find(store, run, keys.doubts(), _IN_DOUBT)


def standing_after(store: Store, run: int, keys: TargetKeys, turn: int) -> Iterator[Neighbour]:
    return _find(store, run, keys.targets(), f"turn > {turn:d} AND stands > {turn:d}")


def standing_before(store: Store, run: int, keys: TargetKeys, turn: int) -> Iterator[Neighbour]:
    return _find(store, run, keys.targets(), f"stands < {turn:d}")


def _among(keys: Collection[int]) -> str:
    return f"key IN ({', '.join(f'{key:d}' for key in keys)})"


def _sought(turns: Mapping[int, int]) -> str:
    return f"(VALUES {', '.join(f'({key:d}, {turn:d})' for key, turn in turns.items())}) AS sought"


def _find(store: Store, run: int, keys: Collection[int], condition: str) -> Iterator[Neighbour]:
    if keys and schema.targets.name in store.tables:
        sql = f"{_EFFECTS} WHERE {_among(keys)} AND run != {run:d} AND {condition}"
        yield from _read(store, store.ask(sql))


def _read(store: Store, rows: Collection[tuple[int, ...]]) -> Iterator[Neighbour]:
    for run, offset in sorted(rows):
        if record := audit.record_at(store, run, offset):  # Its run may have been purged since.
            yield Neighbour(run, record)
