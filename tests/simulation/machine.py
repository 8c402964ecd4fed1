"""What the simulated processes run on: one real SQLite store, and one real folder.

Opening a store costs more than a whole schedule, so a machine opens one, in memory, and wipes it
between schedules. Each process gets a real `Ledger` with its own view of that store. These are
all the places where the core is not run as it ships:

- `Store.append`, its one way of adding to a log, is wrapped in pauses and faults.
- `time.sleep` and `time.monotonic` follow simulated time.
- No lease is written, because `Settings.alive` answers for liveness.
- A heartbeat comes only when there is a chore for it.
- The store has a side file, though it is in memory, and a backup is SQLite's own copy of it.
- The threads of `explore` are tasks of the scheduler (see `forking`).
- Writers leave snapshots after a few events, though the store is in memory (see `reopening`).
- `os.fsync` does nothing, because a simulated crash is of a process and not of the disk.
"""

import logging
import sqlite3
import tempfile
import threading
import time
from collections import deque, namedtuple
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from unittest.mock import patch

from greenlet import GreenletExit, getcurrent

from ledger import Ledger, Settings, StoreError
from ledger.store.database import driver_of
from ledger.store.leases import Leases
from ledger.store.side_file import SideFile
from ledger.store.store import Store
from ledger.tools import Workspace
from tests.simulation.reopening import Reopening
from tests.simulation.scheduler import LEASE_SECONDS

NEW_ROWS = """
    SELECT name, "offset", kind, at / 1e6, actor, effect, attempt, status, content
    FROM ledger_events AS event JOIN ledger_runs AS run ON run.id = event.run
    WHERE event.rowid > ? ORDER BY event.rowid
"""


class Row(namedtuple("Row", "run offset kind at actor effect attempt status content")):
    def __str__(self):
        about = f" {self.effect} #{self.attempt or '-'} -> {self.status}" if self.effect else ""
        return f"logs {self.run}@{self.offset} {self.kind}{about}"


class Interrupt(BaseException):
    """Ctrl-C, in the middle of a tool."""


def _in_this_thread(name, simulated):
    """Replace a function of `time`, but not for a thread that an earlier test left winding down."""
    real, owner = getattr(time, name), threading.get_ident()
    return patch.object(
        time, name, lambda *args: (simulated if threading.get_ident() == owner else real)(*args)
    )


class Machine(ExitStack):
    def __init__(self):
        super().__init__()
        self.store = Store(":memory:", Settings(), read_only=False)
        self.store.database.in_memory = False
        self.callback(self.store.database.close)
        self.connection = self.store.database.run(driver_of)
        self._empty = self.enter_context(closing(sqlite3.connect(":memory:")))
        self.connection.backup(self._empty)
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ledger-sim-")))
        self.folder, self.side_file = home / "work", home / "agent.db-sent"
        self.folder.mkdir()
        self.store.database.side_file_path = lambda store: self.side_file
        self.write_file = Workspace(self.folder)["write_file"]

    @contextmanager
    def boot(self, scheduler, observe):
        """Wipe everything for a new schedule. `observe` is given each event as it is committed."""
        self._empty.backup(self.connection)
        for file in self.folder.iterdir():
            file.unlink()
        self.side_file.unlink(missing_ok=True)
        self.scheduler, self._observe = scheduler, observe
        self._rows_seen, self._holders = 0, {}
        self.reopening = Reopening(self, scheduler)
        with (
            patch("ledger.ledger.Store", lambda _, settings, **how: _View(self, settings)),
            _in_this_thread("sleep", scheduler.doze),
            _in_this_thread("monotonic", lambda: scheduler.now),
            patch("ledger.backoff._random", Random(0)),  # The pauses' jitter must replay too.
            patch("os.fsync", lambda descriptor: None),
            patch.object(self.store.database, "close"),  # All processes share the one connection.
            patch.object(Leases, "keep", lambda leases: None),
            patch.object(Leases, "_renew", lambda leases: None),
            patch.object(logging.getLogger("ledger"), "handle", self._logged),
            self.reopening.watching(),
            scheduler,
        ):
            yield

    def open_ledger(self, tools, world):
        """A `Ledger` for the current process."""
        scheduler = self.scheduler
        settings = Settings(
            clock=scheduler.clock,
            random=scheduler.random.randbytes,
            alive=lambda holder: scheduler.lives(self._holders[holder]),
            patience_seconds=scheduler.random.choice([0, 3, 10]),
            poll_seconds=4,
        )
        ledger = Ledger(":memory:", tools, deps=lambda name, tags: world, settings=settings)
        leases, process = ledger._services.leases, getcurrent().process
        self._holders[leases.holder] = process
        beat = partial(leases.beat, failing=False)
        leases.chores = _Chores(partial(scheduler.spawn, beat, process, LEASE_SECONDS / 3))
        return ledger

    def start(self, process, tools, world, program):
        """Run `program(ledger)` in a new process."""

        def main():
            with suppress(StoreError, Interrupt):
                program(self.open_ledger(tools, world))
            process.dead, process.lease_ends = True, 0

        return self.scheduler.spawn(main, process)

    def name_of(self, run):
        query = "SELECT name FROM ledger_runs WHERE id = ?"
        return self.connection.execute(query, [run]).fetchone()[0]

    def back_up(self):
        return self.connection.serialize(), self._rows_seen

    def restore(self, backup):
        """Put the store back, under whichever processes have it open."""
        image, self._rows_seen = backup
        with closing(sqlite3.connect(":memory:")) as copy:
            copy.deserialize(image)
            copy.backup(self.connection)

    def show_new_rows(self):
        """Read with plain SQL, so that the model sees what is stored and not what the core says."""
        for row in self.connection.execute(NEW_ROWS, [self._rows_seen]).fetchall():
            self._rows_seen += 1
            self._observe(Row(*row))

    def _logged(self, record):
        """A worker logs what goes wrong in a run and carries on. That must not hide a fault."""
        error = record.exc_info[1] if record.exc_info else None
        if record.levelno >= logging.WARNING and not isinstance(error, StoreError | None):
            self.scheduler.fail("no surprise", logging.Formatter().format(record))


class _Chores(deque):
    def __init__(self, beat_soon):
        super().__init__()
        self._beat_soon = beat_soon

    def append(self, chore):
        super().append(chore)
        self._beat_soon()


class _View(Store):
    """One process's way to the machine's store."""

    def __init__(self, machine, settings):
        vars(self).update(vars(machine.store), settings=settings)
        self._machine, self.side_file = machine, SideFile(self.database)

    def append(self, *changes):
        task = getcurrent()
        if task.process.dead:
            raise GreenletExit
        task.process.committing, task.decided = task, self._machine._rows_seen
        try:
            self._commit(lambda: Store.append(self, *changes))
        finally:
            task.process.committing = None

    def _commit(self, write):
        scheduler = self._machine.scheduler
        scheduler.pause("before a commit")
        if scheduler.chance(scheduler.weather.commit_refused):
            scheduler.fault("commit refused")
            getcurrent().process.lost_the_store = True
            raise StoreError("The disk is full.")
        write()
        self._machine.show_new_rows()
        self._machine.reopening.after_a_commit()
        scheduler.pause("after a commit")
        if scheduler.chance(scheduler.weather.commit_reply_lost):
            # PostgreSQL's connection breaks. The write is repeated, if the server comes back.
            if scheduler.chance(0.3):
                scheduler.fault("commit reply lost for good")
                getcurrent().process.lost_the_store = True
                raise StoreError("The server has gone away.")
            scheduler.fault("commit reply lost")
            write()
            self._machine.show_new_rows()
