"""Snapshots: writers leave them often, and a run opened from one must equal its whole replay.

These checks draw from their own generator, so they do not change what a seed's schedule does.
"""

from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from ledger import Ledger, LedgerError, Settings
from ledger.store import snapshots
from tests.support.snapshots import differences

SAME = "a snapshot changes nothing"


class Reopening:
    def __init__(self, machine, scheduler):
        self._machine, self._scheduler = machine, scheduler
        self._random = Random(hash(scheduler.random.getstate()[1]))

    @contextmanager
    def watching(self):
        with patch.object(snapshots, "EVERY", self._random.choice([1, 1, 8])):
            yield
            if self._scheduler.violation is None and self._random.random() < 0.3:
                self._erase_something()

    def _runs_with_snapshots(self):
        query = "SELECT run, data FROM ledger_snapshots ORDER BY run"
        return self._machine.connection.execute(query).fetchall()

    def after_a_commit(self):
        if self._random.random() < 0.1 and (found := self._runs_with_snapshots()):
            run, data = self._random.choice(found)
            is_damaged = self._random.random() < 0.1
            at = self._random.randrange(len(data))
            self._store(run, data[:at] + bytes([data[at] ^ is_damaged]) + data[at + 1 :])
            self._compare(run, "from a damaged snapshot" if is_damaged else "from a snapshot")
            self._store(run, data)

    def _store(self, run, data):
        update = "UPDATE ledger_snapshots SET data = ? WHERE run = ?"
        self._machine.connection.execute(update, [data, run])

    def _compare(self, run, how):
        self._scheduler.reopened[how] += 1
        for name in differences(self._machine.store, run, self._random, rounds=2):
            said = f"Opened {how}, run {self._machine.name_of(run)!r} differs in: {name}."
            self._scheduler.violation = self._scheduler.violation or (SAME, said)

    def _erase_something(self):
        """The model knows nothing of erasures, so this comes when all else has been judged."""
        if not (found := self._runs_with_snapshots()):
            return
        store, run = self._machine.store, self._random.choice(found)[0]
        settings = Settings(alive=lambda holder: False)
        with (
            patch("ledger.ledger.Store", lambda *_, **how: store),
            Ledger(":memory:", settings=settings) as ledger,
        ):
            name = self._machine.name_of(run)
            offset = self._random.randrange(1, len(ledger.events(name)))
            try:
                ledger.erase(name, offset, force=True, once="keep")
                self._compare(run, "after an erasure")
                ledger.run(name).close()
            except LedgerError:  # Such as a run that is abandoned.
                return
            self._compare(run, "after an erasure")
