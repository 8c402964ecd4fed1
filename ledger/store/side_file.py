"""Detecting that a store was restored from a backup, by a small file kept outside it.

A backup that has a delivery as unsent would send it again. So before anything leaves the outbox,
or an undo is entered, this machine notes that event in a small file. A store that lacks the
noted event has gone back in time. A store that was only moved or copied has no note.

Two commits are in a known order only if one was noted before the other was made. So a new note
replaces only the notes that were read before its commit, and the file may hold one for each sender.

A purge may take the noted event, and a restore that was dealt with has lost it for good. Both
raise the store's *epoch*, which makes older notes void.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from ledger.errors import StoreError
from ledger.log import contents as c
from ledger.log.lifecycle import DOUBTFUL, NEVER_QUEUED, UNSENT, Status
from ledger.log.records import Record
from ledger.store import schema
from ledger.store.database import StoreDatabase, driver_of
from ledger.store.permissions import share_like

logger = logging.getLogger("ledger")

_BYTES = 128
_LOCK_SECONDS = 1
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)


class SentNote(NamedTuple):
    store: int
    epoch: int
    run: int
    offset: int
    event: int
    cancels: int = 0
    """1 if it discarded a queued delivery. Only another such note replaces it."""


class CheckedNotes(NamedTuple):
    """The store's epoch, and the notes that it was found to agree with."""

    epoch: int
    notes: list[SentNote]


def ends_a_wait(before: Record, content: c.Content, after: Record) -> bool:
    """Whether the event ends a wait to be sent or undone, which a restore would begin again."""
    if before.status in DOUBTFUL:
        return isinstance(content, c.Attempted)
    has_left = after.status != before.status and after.status not in UNSENT
    return before.is_due and has_left and not isinstance(content, c.Restored)


def is_cancelled(before: Record, after: Record) -> bool:
    """Whether a delivery was discarded that a backup may have as queued."""
    is_discarded = before.status != after.status == Status.DISCARDED
    return is_discarded and before.delivery and before.status not in NEVER_QUEUED


class SideFile:
    def __init__(self, database: StoreDatabase) -> None:
        self._database = database
        self._id = 0
        self._path: Path | None = None

    def shows_restore(self, connection: sa.Connection) -> bool:
        """Whether the store has lost what this machine saw."""
        return self._look(connection) is None

    def shows_lost_discard(self, connection: sa.Connection) -> bool:
        self._find_file(connection)
        found = (_compare(each, connection) for each in self._read() if each.cancels)
        return not all(is_there or is_void for _, is_there, is_void in found)

    def check_not_restored(self) -> CheckedNotes:
        if (seen := self._database.run(self._look)) is None:
            raise self._restored()
        return seen

    def note(
        self, seen: CheckedNotes, run: int, offset: int, event: bytes, *, cancels: bool
    ) -> None:
        """Note an event that was committed after `seen`, and look again for a restore since."""
        while self._path:
            note = SentNote(self._id, seen.epoch, run, offset, int.from_bytes(event), int(cancels))
            try:
                self._write(self._path, note, [e for e in seen.notes if e.cancels <= cancels])
            except OSError as error:
                logger.warning(
                    "Cannot write %s (%s). A restore may go unnoticed.", self._path, error
                )
            if (seen := self.check_not_restored()).epoch == note.epoch:
                return
            if not self._database.run(partial(_compare, note))[1]:
                raise self._restored()

    def void_notes(self, now: int) -> None:
        """Void every machine's notes, by raising the epoch to `now` or more: past any lost one."""
        self._database.run(self._find_file)
        least = max([now, *(each.epoch + 1 for each in self._read())])  # The clock may be set back.
        epoch = schema.store.c.epoch
        later = sa.case((epoch < least, least), else_=epoch + 1)
        self._database.write(lambda each: each.execute(schema.store.update().values(epoch=later)))

    def _restored(self) -> StoreError:
        return StoreError(
            f"{self._database.name} was restored from a backup, so what it has as unsent may "
            "have been sent. Run `ledger restored`, or open the run again, to put that in doubt."
        )

    def _find_file(self, connection: sa.Connection) -> None:
        if not self._id:
            sql = f"SELECT id, {self._database.current_schema} FROM ledger_store"
            [(id, where)] = driver_of(connection).execute(sql).fetchall()
            self._path, self._id = self._database.side_file_path(f"{id} {where}"), id

    def _look(self, connection: sa.Connection) -> CheckedNotes | None:
        self._find_file(connection)
        for _ in range(2):  # The notes may have been read just as another process wrote them.
            notes = self._read()
            found = [_compare(each, connection) for each in notes or [SentNote(0, 0, 0, 0, 0)]]
            if all(is_there or is_void for _, is_there, is_void in found):
                return CheckedNotes(found[-1][0], notes)
        return None

    def _read(self) -> list[SentNote]:
        try:
            if self._path:
                with open(self._path, "rb", buffering=0, opener=_in_place) as file:
                    return _parse(file.read())
        except OSError:  # Nothing was sent from here yet.
            pass
        return []

    def _write(self, path: Path, note: SentNote, earlier: list[SentNote]) -> None:
        with open(path, "r+b", buffering=0, opener=_creating) as file, _locked(file.fileno()):
            if not (text := file.read()) and self._database.file:
                share_like(path, Path(self._database.file).stat())
            notes = [*(each for each in _parse(text) if each not in earlier), note]
            lines = (" ".join(map(str, each)).ljust(_BYTES - 1) + "\n" for each in notes)
            file.seek(0)
            file.write("".join(lines).encode().ljust(len(text)))  # Truncating could show it empty.


def _compare(note: SentNote, connection: sa.Connection) -> tuple[int, bool, bool]:
    """The store's epoch, whether it has the noted event, and whether the note is void."""
    sql = (
        "SELECT id, epoch, (SELECT id FROM ledger_events "
        f'WHERE run = {note.run:d} AND "offset" = {note.offset:d}) FROM ledger_store'
    )
    id, epoch, event = driver_of(connection).execute(sql).fetchone()
    is_there = event is not None and int.from_bytes(event) == note.event
    return epoch, is_there, note.store != id or note.epoch < epoch


def _parse(text: bytes) -> list[SentNote]:
    lines = (line.split() for line in text.splitlines())
    whole = (each for each in lines if len(each) == len(SentNote._fields))
    return [SentNote(*map(int, each)) for each in whole if all(map(bytes.isdigit, each))]


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    """A process that froze with the lock must not stop all sending, so the wait has an end."""
    from filelock import lock_descriptor, unlock_descriptor

    deadline = time.monotonic() + _LOCK_SECONDS
    while not (held := lock_descriptor(descriptor, blocking=False)) and time.monotonic() < deadline:
        time.sleep(0.0005)
    try:
        yield
    finally:
        if held:  # Closing is not enough, if another thread has forked meanwhile.
            unlock_descriptor(descriptor)


def _in_place(path: str, flags: int) -> int:
    return os.open(path, flags | _NO_LINKS, 0o600)


def _creating(path: str, flags: int) -> int:
    return _in_place(path, flags | os.O_CREAT)
