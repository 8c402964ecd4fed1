"""Who is alive.

A *holder* is one open `Ledger`. Its id goes into each writer's and each attempt's event, and
it shows that it lives in two ways: a lease in the store, which a thread renews, and an OS lock
on a file. The lock tells of a death on this machine at once. The lease covers other machines,
and processes that are frozen rather than dead.
"""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.log.events import MICROS
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store import after_fork
from ledger.store.database import StoreDatabase
from ledger.store.lockfile import LockFile
from ledger.store.schema import holders, visits
from ledger.store.store import Store

logger = logging.getLogger("ledger")


class Leases(after_fork.Participant):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._micros = round(store.settings.lease_seconds * MICROS)
        self.holder = store.new_id(8)
        self._renewed_at: int | None = None
        self._heartbeat: _Heartbeat | None = None
        self._starting = threading.Lock()
        self.closing = threading.Event()

        # For its own runs and attempts, a holder trusts these over any lease.
        self._own = threading.Lock()
        self._writing: dict[int, object] = {}
        self._attempting: dict[str, int] = {}
        self.visiting: set[int] = set()
        """The runs that its workers are in. Their visits are renewed with the lease."""
        self.chores = deque[Callable[[Leases], None]]()
        """Writes that could not be made. Each is tried after a renewal, until it is done."""
        after_fork.join(self)

    def after_fork_in_child(self) -> None:
        self._own = threading.Lock()  # An inherited call still takes this lock as it ends.

    # This holder.

    def keep(self) -> None:
        """Renew the lease if it may have ended, before logging anything under this holder's id.

        A process that wakes from a freeze must not start an attempt that others would take
        for a dead one.
        """
        self._store.database.check_not_inherited()
        if self._renewed_at is None or self._store.stamp() - self._renewed_at > self._micros / 2:
            with self._starting:
                if self._heartbeat is None:
                    self._start()
                else:
                    self._renew()

    def _start(self) -> None:
        database = self._store.database
        database.check_writable()
        self._sweep()
        lock = self._lock_of(self.holder)
        heartbeat = _Heartbeat(self, self._store, lock)
        try:
            lock.acquire(database.file)
            self._renew()  # Only now can others learn of this holder, and look at its lock.
            heartbeat.start()
            self._heartbeat = heartbeat
        except BaseException as error:
            self._renewed_at = self._heartbeat = None
            heartbeat.stop()
            if isinstance(error, StoreError):  # The store just failed, so do not wait for it again.
                lock.remove()
            else:
                _end_lease(database, self.holder, lock)
            raise

    def _lock_of(self, holder: str) -> LockFile:
        return LockFile(self._store.database.lock_file(holder) if holder.isalnum() else None)

    def _renew(self) -> None:
        now = self._store.now()
        lease = {"expires_at": now + self._micros}
        insert = self._store.database.insert(holders).values(id=self.holder, **lease)
        upsert = insert.on_conflict_do_update(index_elements=[holders.c.id], set_=lease)
        self._store.database.execute(upsert)
        self._renewed_at = now
        if runs := list(self.visiting):
            ours = visits.update().where(visits.c.holder == self.holder, visits.c.run.in_(runs))
            self._store.database.execute(ours.values(**lease))

    def beat(self, *, failing: bool) -> bool:
        """Renew the lease, and say whether that worked. An outage is reported only once."""
        with suppress(StoreError):  # First, since the renewal may be among those that wait.
            if count := self._store.database.evict_frozen():
                logger.warning("Ended %d frozen transactions that held others up.", count)
        try:
            self._renew()
        except StoreError as error:
            if not failing:
                logger.warning("Could not renew the lease. %s", error)
            return False
        for _ in range(len(self.chores)):
            chore = self.chores.popleft()
            try:
                chore(self)
            except StoreError:
                self.chores.append(chore)
        return True

    def close(self) -> None:
        if self._store.database.is_inherited:
            return
        try:
            # An attempt that outlived its call (a cancelled thread) may yet report.
            deadline = time.monotonic() + self._store.settings.patience_seconds
            while self._attempting and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            self.closing.set()
            if self._heartbeat is not None:
                self._heartbeat.stop()
                _end_lease(self._store.database, self.holder, self._heartbeat.lock)

    def start_writing(self, run: int, writer: object) -> bool:
        return self._writing.setdefault(run, writer) is writer

    def is_writing(self, run: int) -> bool:
        return run in self._writing

    def stop_writing(self, run: int, writer: object) -> None:
        """Safe for a writer that was interrupted, and does not know if it had started."""
        with self._own:
            if self._writing.get(run) is writer:
                del self._writing[run]

    def is_attempting(self, effect: str) -> bool:
        return effect in self._attempting

    def start_attempt(self, effect: str) -> None:
        with self._own:
            self._attempting[effect] = self._attempting.get(effect, 0) + 1

    def stop_attempt(self, effect: str) -> None:
        with self._own:
            self._attempting[effect] -= 1
            if not self._attempting[effect]:
                del self._attempting[effect]

    # Any holder.

    def is_orphan(self, record: Record) -> bool:
        """Whether the effect has an attempt under way that nobody is left to report on."""
        if not record.live:
            return False
        holder = record.attempts[-1].terms.holder
        return (
            record.id not in self._attempting if holder == self.holder else not self.lives(holder)
        )

    def has_writer(self, replay: Replay) -> bool:
        if replay.writer is None or replay.writer.holder == self.holder:
            return self.is_writing(replay.run)
        return self.lives(replay.writer.holder)

    def lives(self, holder: str) -> bool:
        if self._store.settings.alive is not None:
            return self._store.settings.alive(holder)
        if self._lock_of(holder).is_abandoned():  # Asked first, since the row is removed first.
            return False
        now = self._store.now()  # Read first, or a pause could make a live lease seem expired.
        rows = self._store.fetch(sa.select(holders.c.expires_at).where(holders.c.id == holder))
        return bool(rows) and rows[0].expires_at > now

    def _sweep(self) -> None:
        """Clear away what dead holders left.

        The row goes before the file, since a row with no file could pass for a live holder.
        """
        now = self._store.now()
        for holder, expires_at in self._store.fetch(sa.select(holders)):
            lock = self._lock_of(holder)
            if (died := lock.is_abandoned()) or expires_at <= now:
                which = (holders.c.id == holder) & (holders.c.expires_at == expires_at)
                self._store.database.execute(holders.delete().where(which))
            if died:
                lock.remove()


class _Heartbeat(threading.Thread):
    """Renews a lease without keeping its `Leases` alive, and ends the lease if that is dropped."""

    def __init__(self, leases: Leases, store: Store, lock: LockFile) -> None:
        super().__init__(name="ledger-lease", daemon=True)
        self._leases, self._holder = weakref.ref(leases, self._dropped), leases.holder
        self._database, self.lock = store.database, lock
        self._seconds = store.settings.lease_seconds / 3
        self._kept_open: object = store.kept_open
        self._wake = SimpleQueue[None]()  # Unlike an Event, it is safe in the garbage collector.

    def _dropped(self, leases: object) -> None:
        """This can run at any line of any thread, so the store is left to the heartbeat."""
        self.lock.release()  # From now on this machine takes the holder for dead.
        self._wake.put(None)

    def stop(self) -> None:
        self._wake.put(None)
        if self.is_alive():
            self.join()
        self._kept_open = None

    def run(self) -> None:
        self._database.prioritise_thread()
        failing = False
        # After an outage every lease seems expired, so each is renewed as soon as it can be.
        while self._sleep(min(self._seconds, 0.25) if failing else self._seconds):
            if (leases := self._leases()) is not None:
                failing = not leases.beat(failing=failing)
            del leases
        if self._leases() is None:
            _end_lease(self._database, self._holder, self.lock)
        self._kept_open = None

    def _sleep(self, seconds: float) -> bool:
        with suppress(Empty):
            self._wake.get(timeout=seconds)
            return False
        return True


def _end_lease(database: StoreDatabase, holder: str, lock: LockFile) -> None:
    try:
        # If the row cannot be deleted, the unlocked file stays to show that its holder is gone.
        with suppress(StoreError):
            database.execute(holders.delete().where(holders.c.id == holder))
            lock.remove()
    finally:
        lock.release()
