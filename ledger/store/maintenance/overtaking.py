"""Keeping an undo stopped when the later effect that stops it is erased or purged."""

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import partial

from ledger.log import contents as c
from ledger.log.lifecycle import IN_THE_WAY
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.sharing import TargetKeys
from ledger.store import neighbours
from ledger.store.journal import Batch, Journal
from ledger.store.store import Store


def mark_those_under(
    store: Store, replay: Replay, going: Iterable[Record], actor: str, spare: Container[int] = ()
) -> None:
    """Log other runs' earlier effects on these targets as overtaken, except in `spare` runs."""
    last: dict[tuple[object, ...], Record] = {}
    for record in sorted(going, key=lambda each: max(each.landings, default=0)):
        if record.status in IN_THE_WAY and record.landings:
            last[record.destination, record.targets] = record

    under: defaultdict[int, set[str]] = defaultdict(set)
    for record in last.values():
        keys = TargetKeys(record, record.destination, replay.families)
        turn = max(record.landings)
        for run, earlier in neighbours.standing_before(store, replay.run, keys, turn):
            if run not in spare and _may_be_undone(earlier):
                under[run].add(earlier.id)

    for run, ids in under.items():
        Journal.loaded(store, run).write(actor, partial(_mark, sorted(ids)))


def _may_be_undone(record: Record) -> bool:
    """This ignores `undoable`, since the tool may have gained an undo after the call."""
    return not (record.erased or record.overtaken)


def _mark(ids: list[str], batch: Batch) -> None:
    for id in ids:
        if id in batch.replay.effects.by_id and _may_be_undone(batch.record(id)):
            batch.add_to(id, c.Overtaken())
