"""A SQLite store's file and its name.

SQLite finds the latest commits by name, in `NAME-wal`, and the other connections in `NAME-shm`.
A file under two names has two sets of commits, which overwrite each other. A file that loses its
name goes on taking commits that nobody will find. SQLite notices neither, so this module does.

Closing any descriptor of the file or of `NAME-shm` drops all of this process's locks on it, so
those two are never opened here once they exist.
"""

import glob
import os
import re
from contextlib import suppress
from io import FileIO
from pathlib import Path

from ledger.errors import NotALedger, StoreError, StoreNotFound
from ledger.store import after_fork
from ledger.store.lockfile import LockFile
from ledger.store.permissions import private, share_like

Identity = tuple[int, int]


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name, self._wal_name, self._shm_name = str(path), f"{path}-wal", f"{path}-shm"
        self.identity: Identity | None = None
        self._shm: Identity | None = None
        self._wal: FileIO | None = None
        self._wal_link: str | None = None

    # Before the first connection.

    def check(self, *, read_only: bool) -> None:
        path = self.path
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # From Python 3.14, the tests below answer False to any error.
        if path.is_dir():
            raise NotALedger(f"{path} is a folder. Name a file, such as {path / 'agent.db'}.")
        if path.exists():
            if 0 < path.stat().st_size < 512:  # SQLite would take one byte for an empty database.
                raise not_a_database(self._name)
            self._check_one_name()
        elif read_only:
            raise StoreNotFound(f"There is no ledger at {path}. Check the path.")
        elif not path.parent.is_dir():
            raise StoreNotFound(f"There is no folder {path.parent}. Create it, or check the path.")
        self._check_not_replaced()

    def _check_one_name(self) -> None:
        if (links := self.path.stat().st_nlink) > 1:
            raise StoreError(
                f"{self.path} has {links} hard links. SQLite keeps recent commits beside the name "
                "that it was given, so under another they would be lost. Remove all but the name "
                "that the store was last used by. A symbolic link is safe."
            )
        if _is_mount_point(self._name):
            raise StoreError(
                f"{self.path} is mounted on its own. SQLite keeps recent commits beside the file, "
                "where they would be lost with this mount. Mount the folder that holds it."
            )

    def _check_not_replaced(self) -> None:
        """A new file would be read with the WAL that the old file's writers are still using."""
        if not self.has_shm():
            return
        for path in self.path.parent.glob(f"{glob.escape(self.path.name)}-{'[0-9a-f]' * 16}.lock"):
            inode = (found := _identity(self._name)) and found[1]
            if LockFile(path).is_held_for_another(inode):
                raise StoreError(
                    f"{self.path} was moved, replaced or deleted, and a Ledger is still writing "
                    "to the file that was there. Close that Ledger, or stop its process."
                )

    def create(self) -> None:
        """SQLite would let everyone read it. It gives its side files the mode of this one."""
        # Under the lock, no other thread connects to the new file before it is closed again.
        with after_fork.no_fork, suppress(FileExistsError):
            FileIO(self.path, "x", opener=private).close()

    def has_shm(self) -> bool:
        return os.path.lexists(self._shm_name)

    def find(self) -> Identity | None:
        """The file that has the name now."""
        return _identity(self._name)

    # While there is a connection.

    def share_side_files(self) -> None:
        """SQLite gives them the store's mode, but only for root its group."""
        with suppress(OSError):
            if (store := self.path.stat()).st_gid != Path(self._shm_name).stat().st_gid:
                share_like(Path(self._wal_name), store)
                share_like(Path(self._shm_name), store)

    def watch_wal(self) -> None:
        """For a connection that is using the WAL. Until it closes, SQLite keeps the same one."""
        self.forget_wal()
        self._shm, self._wal = _identity(self._shm_name), FileIO(self._wal_name)
        with suppress(OSError):
            if os.readlink(link := f"/proc/self/fd/{self._wal.fileno()}") == self._wal_name:  # noqa: PTH115
                self._wal_link = link

    def forget_wal(self) -> None:
        wal, self._wal, self._wal_link = self._wal, None, None
        if wal is not None:
            wal.close()

    # The next two avoid a `stat` of the WAL: once a file's times are read, Linux updates them at
    # the next write, which makes that commit a quarter slower.

    def wal_bytes(self) -> int:
        return 0 if self._wal is None else self._wal.seek(0, os.SEEK_END)

    def _has_its_name(self, wal: FileIO) -> bool:
        if self._wal_link is not None:
            try:
                return os.readlink(self._wal_link) == self._wal_name  # noqa: PTH115
            except OSError:
                self._wal_link = None
        found = os.fstat(wal.fileno())
        return _identity(self._wal_name) == (found.st_dev, found.st_ino)

    def displaced(self) -> str | None:
        """The name of a file in use that no longer has that name, if there is one."""
        if self.identity is not None and _identity(self._name) != self.identity:
            return self._name
        if self._wal is None:
            return None
        if not self._has_its_name(self._wal):
            return self._wal_name
        return None if _identity(self._shm_name) == self._shm else self._shm_name


def not_a_database(name: str) -> NotALedger:
    return NotALedger(
        f"{name} is not a ledger: it is not a SQLite database. It was left as it is. "
        "Check the path, or name a new file."
    )


def _identity(name: str) -> Identity | None:
    try:
        found = os.stat(name)  # noqa: PTH116 (This is on the path of every append.)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def _is_mount_point(name: str) -> bool:
    """`os.path.ismount` misses a file, and a bind mount within one file system."""
    try:
        mounts = Path("/proc/self/mounts").read_bytes()
    except OSError:
        return False
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(name))
    return any(line.split(b" ")[1:2] == [escaped] for line in mounts.split(b"\n"))
