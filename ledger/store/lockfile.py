"""The file that a holder keeps locked while it lives. The OS unlocks it when the holder dies."""

import logging
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

from ledger.store import after_fork
from ledger.store.permissions import private, share_like

logger = logging.getLogger("ledger")


class LockFile(after_fork.Participant):
    """With no path, as for a store in memory, it does nothing and is never found abandoned."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._file: FileIO | None = None

    def acquire(self, store_file: str | None) -> None:
        """For a SQLite store, the file gets the store's permissions and records its inode."""
        if (path := self.path) is None:
            return
        from filelock import lock_descriptor  # Slow to import, and a reader seldom needs it.

        try:
            with after_fork.no_fork:
                after_fork.join(self)
                self._file = file = FileIO(path, "x", opener=private)
            if store_file:
                store = Path(store_file).stat()
                share_like(path, store)
                with suppress(OSError):  # On a full disk the file can still be locked while empty.
                    file.write(b"%d\n" % store.st_ino)
            lock_descriptor(file.fileno())
        except OSError as error:
            logger.warning("Cannot lock %s (%s). After a crash, resuming must wait.", path, error)
            self.remove()  # An unlocked file would say that this holder had died.

    def release(self) -> None:
        if self._file is not None:
            self._file.close()

    def remove(self) -> None:
        if sys.platform == "win32":  # Windows cannot delete a file that is open.
            self.release()
        if self.path is not None:
            with suppress(OSError):
                self.path.unlink()
        self.release()

    def after_fork_in_child(self) -> None:
        # The lock lasts until every copy of its descriptor is closed. This copy would keep a dead
        # parent looking alive.
        self.release()

    def is_abandoned(self) -> bool:
        """Whether its holder has died. With no such file, the holder may be alive elsewhere."""
        if self.path is None:
            return False
        from filelock import lock_descriptor

        try:
            with after_fork.no_fork, FileIO(self.path) as file:
                return lock_descriptor(file.fileno(), blocking=False)
        except OSError:
            return False

    def is_held_for_another(self, inode: int | None) -> bool:
        """Whether its holder lives, and writes to some other file than this one."""
        try:
            text = self.path.read_bytes() if self.path else b""
        except OSError:
            return False
        is_other = text.endswith(b"\n") and text != b"%d\n" % (inode or 0)
        return is_other and not self.is_abandoned()
