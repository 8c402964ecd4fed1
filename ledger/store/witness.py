"""Telling that a store was put back to a backup, by a note kept outside it.

A backup that has a delivery as unsent would send it again. So before anything leaves the outbox,
or an undo is entered, this machine notes that event in a small file. A store that lacks the
noted event has gone back in time. A store that was only moved or copied has no note.

A purge may take the noted event, and a restore that was dealt with has lost it for good. Both
raise the store's *epoch*, which makes older notes void.
"""

import logging
import os
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.store import schema
from ledger.store.database import Database, driver_of

logger = logging.getLogger("ledger")

_BYTES = 100
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)


class Witness:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = 0
        self._path: Path | None = None

    def epoch(self) -> int | None:
        """The store's epoch, or None if it has lost what this machine saw."""
        # Twice, since the note may have been read just as another process wrote it.
        return epoch if (epoch := self._compare()) is not None else self._compare()

    def vouch(self) -> int:
        if (epoch := self.epoch()) is None:
            raise StoreError(
                f"{self._database.name} was restored from a backup, so what it has as unsent may "
                "have been sent. Open the run again, which turns those deliveries into doubts."
            )
        return epoch

    def note(self, epoch: int, run: int, offset: int, event: bytes) -> None:
        if self._path is None:
            return
        line = f"{self._id} {epoch} {run} {offset} {int.from_bytes(event)}".ljust(_BYTES)
        try:
            with open(self._path, "wb", buffering=0, opener=_in_place) as file:
                file.write(line.encode())
        except OSError as error:
            logger.warning("Cannot write %s (%s). A restore may go unnoticed.", self._path, error)

    def move_on(self, now: int) -> None:
        """Void every machine's note. The epochs that the restore took away are below `now`."""
        epoch = schema.store.c.epoch
        update = schema.store.update().values(epoch=sa.case((epoch < now, now), else_=epoch + 1))
        self._database.write(lambda connection: connection.execute(update))

    def _compare(self) -> int | None:
        if not self._id:
            [self._id] = self._ask("SELECT id FROM ledger_store")
            self._path = self._database.witness_file(str(self._id))
        noted_id, noted_epoch, run, offset, noted_event = self._read()
        id, epoch, event = self._ask(
            "SELECT id, epoch, (SELECT id FROM ledger_events "
            f'WHERE run = {run:d} AND "offset" = {offset:d}) FROM ledger_store'
        )
        is_there = event is not None and int.from_bytes(event) == noted_event
        if noted_id != id or noted_epoch < epoch or is_there:
            return int(epoch)
        return None

    def _read(self) -> tuple[int, ...]:
        try:
            if self._path:
                with open(self._path, "rb", buffering=0, opener=_in_place) as file:
                    id, epoch, run, offset, event = map(int, file.read(_BYTES).split())
                return id, epoch, run, offset, event
        except (OSError, ValueError):  # Nothing was sent from here yet.
            pass
        return 0, 0, 0, 0, 0

    def _ask(self, sql: str) -> Any:
        return self._database.run(lambda each: driver_of(each).execute(sql).fetchone())


def _in_place(path: str, flags: int) -> int:
    """Never empty, even for a moment, and for the owner alone."""
    return os.open(path, flags & ~os.O_TRUNC | _NO_LINKS, 0o600)
