"""Snapshots, which let a long run open without reading its history.

A snapshot is a cache. It is tied to the hash of its last event, so one that is damaged, of another
release or of another history is passed over, and the log is read instead.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from zlib import crc32

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.log import codec
from ledger.log.events import Entry, damaged
from ledger.log.replay import Replay
from ledger.store import schema
from ledger.store.store import PAGE, Store

logger = logging.getLogger("ledger")

NAME = "replay-2"
"""Raise the number whenever a change to a fold could change what `Replay.summary` gives."""

EVERY = 48
"""A writer leaves a new snapshot as it closes, if this many events have come since the last."""

_snapshots, _events = schema.snapshots.c, schema.events.c
_of_event = (_events.run == _snapshots.run) & (_events.offset == _snapshots.offset)
_STORED = (
    sa.select(*_snapshots["offset", "checksum", "data"], _events.hash)
    .outerjoin_from(schema.snapshots, schema.events, _of_event)
    .where(_snapshots.run == sa.bindparam("run"), _snapshots.name == sa.bindparam("name"))
)
_other = schema.events.alias().c
_AS_IT_WAS = sa.select(
    sa.select(sa.func.count())
    .where(_other.run == sa.bindparam("of"), _other.offset >= sa.bindparam("start"))
    .where(_other.offset < sa.bindparam("stop"))
    .scalar_subquery(),
    sa.exists()
    .where(_other.run == sa.bindparam("within"), _other.offset > sa.bindparam("after"))
    .where(_other.kind == sa.literal_column("'erased'")),
    _events.hash,
).where(_events.run == sa.bindparam("run"), _events.offset == sa.bindparam("last"))


def _encode(replay: Replay) -> bytes | None:
    summary = replay.summary()
    return summary and codec.dumps(summary[0]).encode() + b"\n" + summary[1]


def _checksum(data: bytes, hash: bytes) -> int:
    return crc32(data, crc32(hash))


def stored(store: Store, run: int, name: str) -> tuple[int, bytes | None, bytes] | None:
    """How many events it covers, its data unless that is damaged, and its last event's hash."""
    if schema.snapshots.name not in store.tables or not (rows := store.read(_STORED, run, name)):
        return None
    offset, checksum, data, hash = rows[0]
    is_whole = isinstance(data, bytes) and isinstance(hash, bytes)  # SQLite takes any type.
    return (
        (offset + 1, data, hash)
        if is_whole and checksum == _checksum(data, hash)
        else (0, None, b"")
    )


def load(
    store: Store, replay: Replay, lock: Callable[[], AbstractContextManager[object]], *, lean: bool
) -> bytes | None:
    """Start an empty replay from its run's snapshot, if there is one. Returns its last hash."""
    length, data, hash = stored(store, replay.run, NAME) or (0, None, b"")
    if data is None:
        return None
    text, _, keys = data.partition(b"\n")
    earlier = _Earlier(store, replay.run, (length - 1, hash), lock, lean=lean)
    replay.restore(length, json.loads(text), keys, earlier)
    return hash


def save(store: Store, replay: Replay, hash: bytes) -> None:
    # A store in memory could not be read again once it is closed.
    if not store.database.in_memory and (data := _encode(replay)) is not None:
        put(store, replay.run, NAME, len(replay.entries), hash, data)


def put(store: Store, run: int, name: str, length: int, hash: bytes, data: bytes) -> None:
    """Unless the run has moved on, as it has if anything was erased."""
    rows = {schema.snapshots.name: [(run, name, length - 1, _checksum(data, hash), data)]}
    try:
        store.write_if_last_is([(run, length - 1)], lambda to: store.put(to, rows))
    except StoreError as error:  # The run loses nothing but speed.
        logger.info("Run %d got no snapshot: %s", run, error)


def is_sound(store: Store, run: int) -> bool:
    """Whether each snapshot of the run is whole, and the replay's is what its log gives."""
    if schema.snapshots.name not in store.tables:
        return True
    names = store.fetch(sa.select(_snapshots.name).where(_snapshots.run == run))
    found = {name: each for (name,) in names if (each := stored(store, run, name))}
    if any(data is None for _, data, _ in found.values()):
        return False
    if NAME not in found:
        return True
    (replay := Replay(run)).load(islice(store.entries(run, 0, lean=False), found[NAME][0]))
    return found[NAME][1] == _encode(replay)


class _Earlier:
    def __init__(
        self,
        store: Store,
        run: int,
        last: tuple[int, bytes],
        lock: Callable[[], AbstractContextManager[object]],
        *,
        lean: bool,
    ) -> None:
        self._store, self._run, self._last, self._lock, self._lean = store, run, last, lock, lean

    @property
    def lock(self) -> AbstractContextManager[object]:
        return self._lock()

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        """A run's state can be asked for after its ledger is closed, and in a forked child."""
        database = self._store.database
        if not (database.closed or database.is_inherited):
            yield self._store
            return
        store = Store(database.address(), self._store.settings, read_only=True)
        with closing(store.database):
            yield store

    def _check(self, store: Store, start: int, stop: int) -> None:
        """For after a read: the log is the one that the snapshot was of, with no gap here."""
        last, hash = self._last
        values = (self._run, start, stop, self._run, last, self._run, last)
        rows = store.read(_AS_IT_WAS, *values)
        if not rows or rows[0][2] != hash or rows[0][1]:
            raise store.no_longer_as_it_was("This run")
        if rows[0][0] != stop - start:
            raise damaged(f"between offsets {start} and {stop - 1}")

    def span(self, start: int, stop: int) -> list[Entry]:
        with self._reading() as store:
            found = list(islice(store.entries(self._run, start, lean=self._lean), stop - start))
            self._check(store, start, stop)
        return found

    def pick(self, offsets: Collection[int]) -> list[Entry]:
        if not offsets:
            return []
        with self._reading() as store:
            found = list(store.entries_at(self._run, [*offsets], lean=self._lean))
            self._check(store, 0, 0)
        if missing := {*offsets} - {each.offset for each in found}:
            raise damaged(f"at offset {min(missing)}")
        return found

    def backwards(
        self, start: int, stop: int, kinds: Collection[str], page: int
    ) -> Iterator[Entry]:
        with self._reading() as store:
            while start < stop:
                found = store.latest(self._run, range(start, stop), kinds, page, lean=self._lean)
                reached = found[-1].offset if len(found) == page else start
                self._check(store, reached, stop)
                yield from found
                stop, page = reached, min(2 * page, PAGE)
