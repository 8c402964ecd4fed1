"""Copies of a workspace's files, in the user's cache folder. Removing them loses nothing."""

import json
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from secrets import randbelow
from typing import Any, NamedTuple

from ledger.tools.files import temporary
from ledger.tools.files.nodes import Node
from ledger.tools.files.stamps import Stamp
from ledger.tools.shell.baseline.sorting import Sort

MAX_IDLE_SECONDS = 30 * 24 * 3600

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS copies (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, digest TEXT, facts TEXT) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_digest ON files (digest);
CREATE TABLE IF NOT EXISTS replaced (digest TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS note (id INTEGER PRIMARY KEY, data TEXT);
PRAGMA user_version = {edition};
COMMIT;
"""


class Kept(NamedTuple):
    """All that is needed to put a path back. A file's contents are the copy with its digest.

    Attributes:
        skipped: If it cannot be put back, how it was sorted.
        tail: For a log that was skipped, a digest of its end.
    """

    stamp: Stamp
    digest: str | None = None
    link: str | None = None
    extended: dict[str, str] | None = None
    skipped: Sort | None = None
    tail: str | None = None

    def node(self) -> Node:
        stamp, digest, link, extended, *_ = self
        mode, owner = stat.S_IMODE(stamp.mode), [stamp.uid, stamp.gid]
        if link is not None:
            return Node("link", link=link, owner=owner)
        if digest is None:
            return Node("folder", mode, owner=owner, extended=extended)
        return Node("file", mode, stamp.size, digest, owner=owner, extended=extended)


class Copies:
    """Processes that use one root share them. They are open only while a command runs.

    Attributes:
        edition: Changes if the cache was removed or damaged, and has been made anew.
    """

    def __init__(self, root: Path, *settings: object, home: Path | None = None) -> None:
        self._root, self.edition = root, 0
        self._name = sha256(ascii((2, str(root), settings)).encode()).hexdigest()[:24]
        self.home = home or temporary.cache_folder() / "baselines"

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Each user holds a lock on the folder. Copies are dropped only by one that is alone."""
        import fcntl  # Windows lacks it, and this module must still import there.

        with ExitStack() as stack:
            folder = self._make_folder()
            self._lock = stack.enter_context((folder / "root").open("ab"))
            stack.callback(fcntl.flock, self._lock, fcntl.LOCK_UN)  # A fork may share it.
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            if not self._lock.tell():
                os.write(self._lock.fileno(), os.fsencode(self._root))
            os.utime(self._lock.fileno())
            try:
                self._db = stack.enter_context(closing(_connect(folder / "copies.db")))
                (self.edition,) = self._db.execute("PRAGMA user_version").fetchone()
                yield
            except sqlite3.Error as error:
                if type(error) is sqlite3.DatabaseError:  # It is damaged.
                    (folder / "copies.db").unlink(missing_ok=True)
                raise

    def _make_folder(self) -> Path:
        with suppress(OSError):
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            (self.home / self._name).mkdir(exist_ok=True)
        if not os.access(self.home / self._name, os.W_OK):  # A service may have no home to write.
            self.home = temporary.folder_of(self)
            (self.home / self._name).mkdir()
        return self.home / self._name

    def listed(self) -> Iterator[tuple[str, Kept]]:
        for name, digest, facts in self._db.execute("SELECT name, digest, facts FROM files"):
            stamp, link, extended, sort, tail = json.loads(facts)
            yield (
                os.fsdecode(name),
                Kept(Stamp(*stamp), digest, link, extended, sort and Sort(*sort), tail),
            )

    def put(self, name: str, kept: Kept, data: bytes | None, *, is_recent: bool) -> None:
        """A stamp that is too recent to be trusted is stored as one that matches no file."""
        self.drop(name)
        facts = json.dumps([kept.stamp._replace(ctime=0) if is_recent else kept.stamp, *kept[2:]])
        self._db.execute(
            "INSERT INTO files VALUES (?, ?, ?)", (os.fsencode(name), kept.digest, facts)
        )
        if data is not None:
            self._db.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", (kept.digest, data))

    def note(self) -> Any:
        """The JSON data that was last given to `put_note`, or None."""
        row = self._db.execute("SELECT data FROM note").fetchone()
        return row and json.loads(row[0])

    def put_note(self, data: object) -> None:
        self._db.execute("REPLACE INTO note VALUES (1, ?)", (json.dumps(data),))

    def drop(self, name: str) -> None:
        key = (os.fsencode(name),)
        self._db.execute(
            "INSERT OR IGNORE INTO replaced SELECT digest FROM files WHERE name = ?", key
        )
        self._db.execute("DELETE FROM files WHERE name = ?", key)

    def get(self, digest: str) -> bytes | None:
        with suppress(sqlite3.Error):
            row = self._db.execute("SELECT data FROM copies WHERE digest = ?", (digest,)).fetchone()
            if row and sha256(row[0]).hexdigest() == digest:
                return bytes(row[0])
        return None

    def commit(self) -> None:
        import fcntl

        if not self._db.in_transaction:
            return
        self._db.commit()
        with suppress(BlockingIOError), self._db:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db.execute(
                "DELETE FROM copies WHERE digest IN (SELECT digest FROM replaced AS r"
                " WHERE NOT EXISTS (SELECT 1 FROM files WHERE files.digest = r.digest))"
            )
            self._db.execute("DELETE FROM replaced")
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def prune_others(self) -> None:
        """Remove the copies of workspaces that are gone, or have long been unused."""
        import fcntl

        for marker in self.home.glob("*/root"):
            with suppress(OSError, ValueError), marker.open("rb") as file:
                is_idle = time.time() - marker.stat().st_mtime > MAX_IDLE_SECONDS
                if is_idle or not Path(os.fsdecode(file.read())).is_dir():
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(marker.parent)


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=300)
    try:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
        if db.execute("PRAGMA user_version").fetchone() == (0,):
            db.executescript(_SCHEMA.format(edition=1 + randbelow(2**31 - 1)))
    except sqlite3.Error:
        db.close()
        raise
    return db
