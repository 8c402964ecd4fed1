"""Who is alive.

A *holder* is one open `Ledger`. Its id goes into each writer's and each attempt's event, and
it shows that it lives in two ways: a lease in the store, which a thread renews, and an OS lock
on a file. The lock tells of a death on this machine at once. The lease covers other machines,
and processes that are frozen rather than dead.
"""

import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import lock_descriptor

from ledger.errors import StoreError
from ledger.log.events import MICROS
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.schema import holders, visits
from ledger.store.store import Store

logger = logging.getLogger("ledger")


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._micros = round(store.settings.lease_seconds * MICROS)
        self.holder = store.mint(8)
        self._renewed_at: int | None = None
        self._descriptor: int | None = None
        self._heartbeat: threading.Thread | None = None
        self._starting = threading.Lock()
        self.closing = threading.Event()

        # Of its own runs and attempts, a holder knows better than any lease.
        self._own = threading.Lock()
        self._writing: set[int] = set()
        self._attempting: dict[str, int] = {}
        self.visiting: set[int] = set()
        """The runs that its workers are in. Their visits are renewed with the lease."""

    # This holder.

    def keep(self) -> None:
        """Make sure of the lease, before putting this holder's name to anything.

        A process that wakes from a freeze must not start an attempt that others would take
        for a dead one.
        """
        if self._renewed_at is None or self._store.stamp() - self._renewed_at > self._micros / 2:
            with self._starting:
                if self._heartbeat is None:
                    self._start()
                else:
                    self._renew()

    def _start(self) -> None:
        self._store.database.check_writable()
        self._sweep()
        if self._descriptor is None and (path := self._store.database.lock_file(self.holder)):
            self._lock(path)
        self._renew()  # Only now can others learn of this holder, and look at its lock.
        self._heartbeat = threading.Thread(target=self._beat, name="ledger-lease", daemon=True)
        self._heartbeat.start()

    def _lock(self, path: Path) -> None:
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
            lock_descriptor(self._descriptor)
        except OSError as error:
            logger.warning("Cannot lock %s (%s). After a crash, resuming must wait.", path, error)
            self._unlock()  # An unlocked file would say that this holder had died.

    def _unlock(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            self._remove_lock_file(self.holder)

    def _renew(self) -> None:
        now = self._store.now()
        lease = {"expires_at": now + self._micros}
        insert = self._store.database.insert(holders).values(id=self.holder, **lease)
        upsert = insert.on_conflict_do_update(index_elements=[holders.c.id], set_=lease)
        self._store.database.run(lambda connection: connection.execute(upsert))
        self._renewed_at = now
        if runs := list(self.visiting):
            ours = visits.update().where(visits.c.holder == self.holder, visits.c.run.in_(runs))
            self._store.database.run(lambda connection: connection.execute(ours.values(**lease)))

    def _beat(self) -> None:
        database, seconds = self._store.database, self._store.settings.lease_seconds / 3
        database.prioritise_thread()
        failing = False
        # After an outage every lease looks over, so each is renewed as soon as it can be.
        while not self.closing.wait(min(seconds, 0.25) if failing else seconds):
            with suppress(StoreError):  # First, since the renewal may be among those that wait.
                if count := database.evict_frozen():
                    logger.warning("Ended %d frozen transactions that held others up.", count)
            try:
                self._renew()
                failing = False
            except StoreError as error:
                if not failing:
                    logger.warning("Could not renew the lease. %s", error)
                failing = True

    def close(self) -> None:
        # An attempt that outlived its call (a cancelled thread) may yet report.
        deadline = time.monotonic() + self._store.settings.patience_seconds
        while self._attempting and time.monotonic() < deadline:
            time.sleep(0.01)
        self.closing.set()
        if self._heartbeat is not None:
            self._heartbeat.join()
            with suppress(StoreError):  # Then it just runs out.
                self._forget(holders.c.id == self.holder)
        self._unlock()

    def start_writing(self, run: int) -> bool:
        with self._own:
            free = run not in self._writing
            self._writing.add(run)
            return free

    def is_writing(self, run: int) -> bool:
        return run in self._writing

    def stop_writing(self, run: int) -> None:
        self._writing.discard(run)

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
        now = self._store.now()  # First, or a pause here would make a live lease look over.
        rows = self._store.fetch(sa.select(holders.c.expires_at).where(holders.c.id == holder))
        return bool(rows) and rows[0].expires_at > now and not self._died_here(holder)

    def _died_here(self, holder: str) -> bool:
        path = self._store.database.lock_file(holder) if holder.isalnum() else None
        if path is None:
            return False
        try:
            with path.open("rb") as file:
                return lock_descriptor(file.fileno(), blocking=False)
        except OSError:  # No such file: the holder is elsewhere, and only its lease can tell.
            return False

    def _sweep(self) -> None:
        """Clear away what dead holders left. The row goes first: without it they stay dead."""
        now = self._store.now()
        for holder, expires_at in self._store.fetch(sa.select(holders)):
            if (died := self._died_here(holder)) or expires_at <= now:
                self._forget((holders.c.id == holder) & (holders.c.expires_at == expires_at))
            if died:
                self._remove_lock_file(holder)

    def _forget(self, which: sa.ColumnElement[bool]) -> None:
        self._store.database.run(
            lambda connection: connection.execute(holders.delete().where(which))
        )

    def _remove_lock_file(self, holder: str) -> None:
        if path := self._store.database.lock_file(holder):
            with suppress(OSError):
                path.unlink()
