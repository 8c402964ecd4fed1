"""A snapshot for an adapter's own fold, under the same rules as the replay's."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from ledger.ledger import Ledger
from ledger.log import contents as c
from ledger.log.events import Entry, Event
from ledger.store import audit, snapshots

_BYTES_AN_EVENT = 8192
"""A larger snapshot costs more to write, so it waits for one event for each of these."""


class CachedFold:
    """A run's events of some kinds as of now: a `snapshot` of the earlier ones, and the `later`."""

    def __init__(self, ledger: Ledger, run: str, name: str, kinds: Collection[str]) -> None:
        self._store, self._name, self._kinds = ledger._store, name, kinds
        self._run = audit.run_id(self._store, run)
        stored = snapshots.stored(self._store, self._run, name)
        self._start, self.snapshot, self._hash = stored or (0, None, b"")
        self._later = list(self._store.entries(self._run, self._start, lean=True))
        # An erasure may have come after the snapshot was read, or between two pages of events.
        known: list[int] = []
        while (erasures := [e.offset for e in self._later if e.kind == c.Erased.kind]) != known:
            self._start, self.snapshot, known = 0, None, erasures
            self._later = list(self._store.entries(self._run, 0, lean=True))

    def later(self) -> Iterator[Event]:
        return self._events(self._later)

    def earlier(self) -> Iterator[Event]:
        """Those that the snapshot stands for, read from the store now."""
        store = self._store
        yield from self._events(islice(store.entries(self._run, 0, lean=True), self._start))
        if (link := store.link(self._run, self._start - 1)) is None or link[1] != self._hash:
            raise store.no_longer_as_it_was("This run")

    def _events(self, entries: Iterable[Entry]) -> Iterator[Event]:
        return (Event._of(each) for each in entries if each.kind in self._kinds)

    @property
    def is_due(self) -> bool:
        """Whether so much has come since the snapshot that a new one would pay."""
        size = len(self.snapshot or b"")
        return len(self._later) >= max(snapshots.EVERY, size // _BYTES_AN_EVENT)

    def save(self, data: bytes) -> None:
        """Store the fold of all these events, unless the run has moved on."""
        length = self._start + len(self._later)
        if link := self._store.link(self._run, length - 1):
            snapshots.put(self._store, self._run, self._name, length, link[1], data)
