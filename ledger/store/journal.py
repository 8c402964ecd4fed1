"""One run's log, kept up to date in memory, and the one way of adding to it.

Every write is a *decision*: a function that looks at the replay and drafts events in a batch.
The batch is stored at the next offsets. If someone else has taken them, the journal reads
what they wrote and runs the decision again. So a decision that was stored is one that saw
everything before it, with no database lock held while it was made.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self, TypeVar

from ledger.errors import StoreError
from ledger.log import contents as c
from ledger.log.effect import Effect, EffectResources, snapshot
from ledger.log.events import Entry, Seal, seal_of
from ledger.log.evolve import evolve
from ledger.log.lifecycle import VOID
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.sharing import is_filed
from ledger.store import derived, snapshots
from ledger.store.database import Conflict
from ledger.store.inserts import Changes
from ledger.store.side_file import ends_a_wait, is_cancelled
from ledger.store.store import Premise, Store

logger = logging.getLogger("ledger")

T = TypeVar("T")
Draft = tuple[Entry, c.Content | None, Record | None]
Header = tuple[int, int | None, str, int, bool, int, str]
"""The fields of an `Entry` that come before its effect."""


class Journal:
    """A `lean` journal leaves messages and values unread: only a run's writer needs them.

    A `whole` one reads the log from its start, and trusts no snapshot.
    """

    def __init__(self, store: Store, run: int, *, lean: bool = True, whole: bool = False) -> None:
        self.store, self.run, self._lean, self._whole = store, run, lean, whole
        self._snapshot_length = 0
        self._replay = Replay(run, self._read_parent)
        self._folding = False
        self.lock = threading.RLock()
        self.preparing: dict[object, Record] = {}
        """Effects whose `.prepare` is running in this process. Their targets are taken."""
        self._tail = (-1, b"")
        self._relatives: dict[int, Journal] = {}
        self._parent: Journal | None = None

    @classmethod
    def loaded(cls, store: Store, run: int, *, lean: bool = True, whole: bool = False) -> Self:
        """A journal that has read its run's log."""
        journal = cls(store, run, lean=lean, whole=whole)
        journal.refresh()
        return journal

    @property
    def replay(self) -> Replay:
        if self._folding:
            with self.lock:
                if self._folding:  # A KeyboardInterrupt left an event half folded in. Start again.
                    whole = Replay(self.run, self._read_parent)
                    whole.load(self._replay.entries)
                    self._replay, self._folding = whole, False
        return self._replay

    def fold(self, drafts: Iterable[Draft]) -> None:
        replay, self._folding = self.replay, True
        for draft in drafts:
            replay.apply(*draft)
        self._folding = False

    def refresh(self) -> bool:
        """Read what others have logged, and say whether there was anything."""
        with self.lock:
            known = len(self.replay.entries)
            if not (known or self._whole):
                self._start_from_snapshot()
            replay, start = self._replay, len(self._replay.entries)
            news = list(self.store.entries(self.run, start, lean=self._lean))
            if known and news:
                self._check_tail()
            if start and any(each.kind == c.Erased.kind for each in news):
                # The erased text must not be copied from memory.
                replay, self._snapshot_length = Replay(self.run, self._read_parent), 0
                news = list(self.store.entries(self.run, 0, lean=self._lean))
                replay.load(news)
                self._replay = replay
            else:
                self._folding = True
                replay.load(news)
                self._folding = False
            return len(replay.entries) > known

    def _start_from_snapshot(self) -> None:
        replay = Replay(self.run, self._read_parent)
        if hash := snapshots.load(self.store, replay, lambda: self.lock, lean=self._lean):
            self._replay, self._snapshot_length = replay, len(replay.entries)
            self._tail = (self._snapshot_length - 1, hash)

    def leave_snapshot(self) -> None:
        with self.lock:
            # Whatever made it fold its past may do so for the next to read those events, too.
            has_folded = self._snapshot_length and self.replay.is_whole
            if has_folded or len(self.replay.entries) - self._snapshot_length >= snapshots.EVERY:
                snapshots.save(self.store, self.replay, self.last_hash())

    def read(self, look: Callable[[Replay], T]) -> T:
        with self.lock:
            self.refresh()
            return look(self.replay)

    def write(self, actor: str, decide: Callable[["Batch"], T]) -> T:
        """Run `decide` until what it drafts is stored, and return what it last returned."""
        with self.lock:
            while True:
                batch = Batch(self, actor)
                try:
                    result = decide(batch)
                    if batch.drafts or any(each.drafts for each in batch.joined):
                        if self._commit(batch):
                            return result
                    elif not self.refresh():  # With no write to conflict, look for newer events.
                        return result
                finally:
                    for joined in batch.joined:
                        joined.journal.lock.release()

    def relative(self, run: int) -> "Journal":
        """The journal of a descendant run, as of now."""
        with self.lock:
            if run not in self._relatives:
                self._relatives[run] = type(self)(self.store, run)
            self._relatives[run].refresh()
            return self._relatives[run]

    def _read_parent(self, run: int) -> Replay:
        """For a fork, in a journal of its own: a child must not wait for its parent's lock."""
        self._parent = self._parent or Journal(self.store, run, lean=False)
        return self._parent.read(lambda replay: replay)

    def resources(self) -> EffectResources:
        return self.store.resources(self.run)

    def effect(self, record: Record) -> Effect:
        return snapshot(record, self.replay.name, self.resources())

    def _commit(self, batch: "Batch") -> bool:
        changes, family, tails = Changes(), batch.family, []
        previous, must_note = b"", False
        for each in family:
            last = each.journal.last_hash()
            previous = previous if changes.events else last
            tails.append(each.seal(changes, last))
            must_note |= each.ends_a_wait
        side_file = self.store.side_file
        seen = side_file.check_not_restored() if must_note else None
        if seen and not any(entry.attempt for entry, _, _ in batch.drafts):
            # A discard is final, unlike an attempt, so its own transaction checks for a restore.
            batch.premises.append(Premise((), (), side_file.shows_restore))
        try:
            self.store.append(changes, previous, batch.premises)
        except Conflict as conflict:
            if any([each.journal.refresh() for each in family]):  # noqa: C419
                return False
            self._check_tail()
            if batch.premises or not all(each.replay.entries for each in family):
                return False  # Another run took the target, or the name of a new run.
            raise StoreError(
                f"{self.store.database.name} refused a write: {conflict}"
            ) from conflict
        if seen:
            run, offset, *rest = changes.events[-1]
            cancels = any(each.cancels for each in family)
            side_file.note(seen, run, offset, Seal(*rest[-len(Seal._fields) :]).id, cancels=cancels)
        for each, tail in zip(family, tails, strict=True):
            each.journal.fold(each.drafts)
            each.journal._tail = (len(each.replay.entries) - 1, tail)
            if logger.isEnabledFor(logging.INFO):
                _log_changes(each)
        return True

    def last_hash(self) -> bytes:
        if self._tail[0] != len(self.replay.entries) - 1:
            self._check_tail()
        return self._tail[1]

    def _check_tail(self) -> None:
        """Make sure that the store still has the last event that was read."""
        if not (entries := self._replay.entries):
            return
        last = entries[-1]
        at, hash = self.store.link(self.run, last.offset) or (None, b"")
        if at != last.at or (self._tail[0] == last.offset and self._tail[1] != hash):
            raise self.store.no_longer_as_it_was(f"Run {self._replay.name!r}")
        self._tail = (last.offset, hash)


def _log_changes(batch: "Batch") -> None:
    for entry, _, record in batch.drafts:
        if record and record.revision == entry.offset:
            said = (record.id, record.call.tool, batch.replay.name, entry.kind, entry.actor)
            logger.info("Effect %s (%s) of run %r: %s by %r, now %s", *said, record.status)


class PreviewJournal(Journal):
    """A journal that reads the log once, and then keeps what it is given to itself."""

    def refresh(self) -> bool:
        return not self.replay.entries and super().refresh()

    def _commit(self, batch: "Batch") -> bool:
        for each in batch.family:
            each.journal.fold(each.drafts)
        return True


class Batch:
    """The events that one decision drafts for one run. The replay does not show them yet."""

    def __init__(self, journal: Journal, actor: str) -> None:
        self.journal, self.replay, self.actor = journal, journal.replay, actor
        self.joined: list[Batch] = []
        self.drafts: list[Draft] = []
        self.head = self.replay.head
        self.premises: list[Premise] = []
        self.ends_a_wait = self.cancels = False
        self._profile, self._redactor = self.replay.profile, journal.store.redactor
        self._records: dict[str, Record] = {}
        self._blobs: dict[str, bytes] = {}
        self._repeated: Entry | None = None

    @property
    def family(self) -> list["Batch"]:
        return [self, *self.joined]

    def join(self, journal: Journal) -> "Batch":
        """A batch for a descendant run, stored in the same transaction as this one.

        Its journal stays locked until then. Locks are only ever taken from ancestor to
        descendant, so two decisions cannot wait for each other.
        """
        if joined := next((each for each in self.joined if each.journal.run == journal.run), None):
            return joined
        journal.lock.acquire()
        self.joined.append(joined := Batch(journal, self.actor))
        joined.joined = self.joined  # So that what it joins in turn is stored too.
        return joined

    def add(self, content: c.Content, *, parent: int | None = None, aside: bool = False) -> int:
        """Draft an event and return its offset. `aside` keeps even a branch's event off it."""
        on_branch = content.on_branch and not aside
        content = self._redactor.content(content) if self._redactor else content
        header = self._header(content.kind, content.version, on_branch, parent)
        entry = Entry(*header, None, None, None, content.encode())
        self._profile = self._profile.after(entry, content)
        return self._draft(entry, content)

    def add_text(self, kind: str, version: int, text: str, *, on_branch: bool) -> int:
        """Draft a message or an application's event, from JSON that is checked already."""
        text = self._redactor.json(text) if self._redactor else text
        header = self._header(kind, version, on_branch, None)
        return self._draft(Entry(*header, None, None, None, text), None)

    def add_to(self, effect: str, content: c.EffectContent, attempt: int | None = None) -> Record:
        """Draft an event about an effect, and return the record as that leaves it."""
        content = self._redactor.content(content) if self._redactor else content
        before = self._records.get(effect) or self.replay.effects.by_id.get(effect)
        parent = before.offset if before and not content.on_branch else None
        header = self._header(content.kind, content.version, content.on_branch, parent)
        entry = Entry(*header, effect, attempt, None, content.encode())
        record = self._records[effect] = evolve(before, entry, content)
        if before:
            self.cancels |= is_cancelled(before, record)
            self.ends_a_wait |= self.cancels or ends_a_wait(before, content, record)
        with_status = Entry(*header, effect, attempt, str(record.status), entry.content)
        self._draft(with_status, content, record)
        return record

    def record(self, effect: str) -> Record:
        return self._records.get(effect) or self.replay.effects.by_id[effect]

    def has(self, effect: str) -> bool:
        return effect in self._records or effect in self.replay.effects.by_id

    def made_by(self, call: c.Called, target: str) -> Iterator[Record]:
        """The logged effects of the call's tool on this target that count, after these drafts."""
        now = (self.record(each.id) for each in self.replay.effects.aimed_at(call, target))
        return (each for each in now if each.status not in VOID)

    @property
    def next_offset(self) -> int:
        return len(self.replay.entries) + len(self.drafts)

    @contextmanager
    def repeating(self, entry: Entry) -> Iterator[None]:
        """What is drafted meanwhile has that event's time and actor, since deadlines rest on it."""
        self._repeated = entry
        try:
            yield
        finally:
            self._repeated = None

    def add_blobs(self, blobs: Mapping[str, bytes]) -> tuple[str, ...]:
        self._blobs.update(blobs)
        return tuple(blobs)

    def _header(self, kind: str, version: int, on_branch: bool, parent: int | None) -> Header:
        if (offset := self.next_offset) and parent is None:
            parent = self.head
        if earlier := self._repeated:
            return offset, parent, kind, version, on_branch, earlier.at, earlier.actor
        return offset, parent, kind, version, on_branch, self.journal.store.stamp(), self.actor

    def _draft(self, entry: Entry, content: c.Content | None, record: Record | None = None) -> int:
        self.drafts.append((entry, content, record))
        if entry.on_branch:
            self.head = entry.offset
        return entry.offset

    def seal(self, changes: Changes, previous: bytes) -> bytes:
        """Add this batch's rows to `changes`, chained on from `previous`. Return the last hash."""
        run, random = self.journal.run, self.journal.store.settings.random
        for entry, _, _ in self.drafts:
            seal = seal_of(previous, run, entry, random)
            changes.events.append((run, *entry, *seal))
            previous = seal.hash
        families, known = self.replay.families, self.replay.effects.by_id
        if self._profile is not self.replay.profile:
            families = self._profile.families(run)
            changes.runs.append(derived.run_row(run, self._profile))
            changes.tags += derived.tag_rows(run, self._profile)
        if families != self.replay.families:  # From now on, relatives can meet its earlier effects.
            for record in {**dict(known.items()), **self._records}.values():
                changes.targets += derived.target_rows(run, families, record)
        for record in self._records.values():
            before = known.get(record.id)
            if families == self.replay.families and is_filed(record, families):
                filed = derived.target_rows(run, families, before) if before else set()
                changes.targets += derived.target_rows(run, families, record) - filed
            if before is None or before.revision != record.revision:
                changes.effects.append(derived.effect_row(run, record))
            if record.call.once and (
                before is None or before.guarded_targets != record.guarded_targets
            ):
                changes.claims += derived.claim_rows(run, record)
        if self._blobs:
            changes.blobs += [(run, digest, data) for digest, data in self._blobs.items()]
        return previous
