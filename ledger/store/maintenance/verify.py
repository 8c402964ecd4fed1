"""Checking that a store is what its logs say, and rebuilding what is derived from them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from ledger.errors import InvalidValue
from ledger.log.chain import Chain
from ledger.log.replay import Replay, name_of
from ledger.store import derived, schema, snapshots
from ledger.store.journal import Journal
from ledger.store.store import Store, last_offset

Progress = Callable[[int], object]
"""Called with the number of events that were done since the last call."""

PROGRESS_STEP = 1000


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


def verify(store: Store, kept: Mapping[str, str] | None, progress: Progress) -> Verification:
    unseen = _parse_heads({} if kept is None else kept)
    heads, problems, count = {}, [], 0
    for run, name in _runs(store):
        found = list(_check(store, chain := Chain(run), unseen, progress))
        if found:  # An erasure or a purge may have come between two reads.
            found = list(_check(store, chain := Chain(run), unseen, lambda _: None))
        if not chain.length and (run, name) not in _runs(store):
            continue
        problems += [f"Run {name!r}: {each}" for each in found]
        progress(chain.length % PROGRESS_STEP)
        heads[name] = chain.hash.hex()
        count += chain.length
    for hash, name in unseen.items():
        fate = "its log was cut short or replaced" if name in heads else "the run is gone"
        problems.append(f"Run {name!r}: no event has the kept head {hash.hex()}, so {fate}.")
    return Verification(heads, problems, count)


def _parse_heads(kept: Mapping[str, str]) -> dict[bytes, str]:
    """Index the heads by hash, since a run may have grown or lost its name to an erasure."""
    try:
        parsed = {bytes.fromhex(hash): name for name, hash in kept.items()}
        if all(len(hash) == sha256().digest_size for hash in parsed):
            return parsed
    except (AttributeError, TypeError, ValueError):
        pass
    raise InvalidValue(
        "Kept heads map each run's name to 64 hex digits, as an earlier verification gave them."
    )


def _runs(store: Store) -> list[tuple[int, str]]:
    """Every run that has a log or a row, since either may be what is missing."""
    runs, events = schema.runs.c, schema.events.c
    listed = sa.select(runs.id, runs.name).order_by(runs.started_at, runs.id)
    unlisted = sa.select(events.run, sa.null()).where(
        events.offset == 0, events.run.not_in(sa.select(runs.id))
    )
    rows = [*store.fetch(listed), *store.fetch(unlisted)]
    return [(run, name_of(run, name)) for run, name in rows]


def _check(
    store: Store, chain: Chain, unseen: dict[bytes, str], progress: Progress
) -> Iterator[str]:
    def compared(table: sa.Table) -> list[sa.Column[Any]]:
        """Format 1 has no questions, and has rejections as unresolved."""
        apart = ("question", "unresolved") if store.is_of_format_1 else ()
        return [each for each in table.c if each.name not in apart]

    def read_tables(connection: sa.Connection) -> tuple[int, dict[str, set[derived.Row]]]:
        asked = {
            e.name: sa.select(*compared(e)).where(derived.of_run(e, chain.run)) for e in present
        }
        rows = {name: {*map(tuple, connection.execute(query))} for name, query in asked.items()}
        return last_offset(connection, chain.run), rows

    present = [table for table in derived.TABLES if table.name in store.tables]
    # A writer may be adding to the run, so compare the tables with the log as it was then.
    last, tables = store.database.snapshot(read_tables)
    for entry, seal in store.sealed(chain.run):
        if entry.offset > last:
            break
        if problem := chain.extend(entry, seal):
            yield f"{problem}. Restore a backup."
            return
        unseen.pop(seal.hash, None)
        if not chain.length % PROGRESS_STEP:
            progress(PROGRESS_STEP)
    if chain.length <= max(last, 0):
        yield f"the event at offset {chain.length} is missing. Restore a backup."
        return
    if problem := chain.finish():
        yield f"{problem}. Restore a backup."
    at, parent = chain.profile.fork_at, chain.profile.parent
    if at is not None and parent and store.link(parent[0], at) is None:
        yield "it is a fork, and the start of its state is missing from its parent."
    for digest, offset in chain.blobs.items():
        data = store.blob(chain.run, digest)
        if data is None or sha256(data).hexdigest() != digest:
            fate = "is missing" if data is None else "was changed"
            yield f"blob {digest} of the event at offset {offset} {fate}. Restore a backup."
    rows = derived.rows_of(chain.run, chain.profile, chain.records)
    for table in present:
        places = [table.c.keys().index(each.name) for each in compared(table)]
        if tables[table.name] != {tuple(row[at] for at in places) for row in rows[table.name]}:
            yield f"{table.name} differs from the log. `ledger rebuild` derives it again."
    if not snapshots.is_sound(store, chain.run):
        yield "its snapshot differs from the log. `ledger rebuild` removes it."


def rebuild(store: Store) -> None:
    def rewrite(replay: Replay) -> bool:
        derive = partial(store.derive, replay=replay)
        return not replay.entries or store.write_if_unchanged([replay], derive)

    store.database.check_writable()
    for run, _ in _runs(store):
        journal = Journal(store, run, whole=True)
        while not journal.read(rewrite):
            pass  # The run moved on meanwhile.
