"""Snapshots, which let a long run open without reading its history.

A snapshot is a cache. It is tied to the hash of its last event, so one that is damaged, of another
release or of another history is passed over, and the log is read instead.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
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

NAME = "replay-1"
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


def _encode(replay: Replay) -> bytes | None:
    summary = replay.summary()
    return summary and codec.dumps(summary[0]).encode() + b"\n" + summary[1]


def _checksum(data: bytes, hash: bytes) -> int:
    return crc32(data, crc32(hash))


def _stored(store: Store, run: int) -> tuple[int, bytes | None, bytes] | None:
    """How many events it covers, its data unless that is damaged, and its last event's hash."""
    if schema.snapshots.name not in store.tables or not (rows := store.read(_STORED, run, NAME)):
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
    length, data, hash = _stored(store, replay.run) or (0, None, b"")
    if data is None:
        return None
    text, _, keys = data.partition(b"\n")
    earlier = _Earlier(store, replay.run, (length - 1, hash), lock, lean=lean)
    replay.restore(length, json.loads(text), keys, earlier)
    return hash


def save(store: Store, replay: Replay, hash: bytes) -> None:
    """Unless the run has moved on, as it has if anything was erased."""
    # A store in memory could not be read again once it is closed.
    if store.database.in_memory or (data := _encode(replay)) is None:
        return
    row = (replay.run, NAME, len(replay.entries) - 1, _checksum(data, hash), data)
    try:
        store.write_if_unchanged([replay], lambda to: store.put(to, {schema.snapshots.name: [row]}))
    except StoreError as error:  # The run is closed, and loses nothing but speed.
        logger.info("Run %r got no snapshot: %s", replay.name, error)


def is_sound(store: Store, run: int) -> bool:
    """Whether the run has no snapshot, or the one that its log gives."""
    if (stored := _stored(store, run)) is None:
        return True
    (replay := Replay(run)).load(islice(store.entries(run, 0, lean=False), stored[0]))
    return stored[1] is not None and stored[1] == _encode(replay)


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
        """A run's state can be asked for after its ledger is closed."""
        store, (offset, hash) = self._store, self._last
        if store.database.closed:
            store = Store(store.database.address(), store.settings, read_only=True)
        with closing(store.database) if store is not self._store else nullcontext():
            yield store
            if (link := store.link(self._run, offset)) is None or link[1] != hash:
                raise store.no_longer_as_it_was("This run")

    def span(self, start: int, stop: int) -> list[Entry]:
        with self._reading() as store:
            found = list(islice(store.entries(self._run, start, lean=self._lean), stop - start))
        return _complete(found, range(start, stop))

    def pick(self, offsets: Collection[int]) -> list[Entry]:
        if not offsets:
            return []
        with self._reading() as store:
            found = sorted(store.entries_at(self._run, [*offsets], lean=self._lean))
        return _complete(found, sorted(offsets))

    def backwards(
        self, start: int, stop: int, kinds: Collection[str], page: int
    ) -> Iterator[Entry]:
        while start < stop:
            with self._reading() as store:
                found = store.latest(self._run, range(start, stop), kinds, page, lean=self._lean)
            yield from found
            stop = found[-1].offset if len(found) == page else start
            page = min(2 * page, PAGE)


def _complete(found: list[Entry], wanted: Sequence[int]) -> list[Entry]:
    if len(found) != len(wanted) or found[-1].offset != wanted[-1]:
        raise damaged(f"at offset {min({*wanted} - {each.offset for each in found})}")
    return found
