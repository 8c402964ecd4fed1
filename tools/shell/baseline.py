"""A copy of the workspace's files, from which to take the old contents of what a command changes.

It is a private SQLite database, which SQLite unlinks as it makes it. So it is in neither the log
nor the workspace, no other process can disturb it, and a crash leaves nothing of it behind.
"""

import os
import sqlite3
import stat
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledger import Effect
from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, StoreFiles
from ledger.tools.files.walk import Walker

TICK_NS = 20_000_000
"""How far the clock that stamps files may lag behind the real one."""


def tick_of(time_ns: int) -> int:
    """How imprecise a timestamp may be. Some file systems round to two whole seconds."""
    return 0 if time_ns % 10**9 else 2 * 10**9


class Seen(NamedTuple):
    node: Node
    mtime: int
    stamp: tuple[int, ...] | None
    """An equal stamp means an unchanged file. None if it is too recent for a change to show."""


class Scan(NamedTuple):
    seen: dict[str, Seen]
    ignored: dict[str, set[object]]
    """The signature of each path that is not captured. If part of that goes, it was damaged."""


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(found.st_mode):
        return (found.st_mode, found.st_ino)
    return (found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def signature_of(path: Path) -> set[object]:
    """A file's stamp, or the names in a folder. Looking deeper would cost as much as capturing."""
    try:
        found = path.lstat()
        return {*os.listdir(path)} if stat.S_ISDIR(found.st_mode) else {_stamp(found)}  # noqa: PTH208
    except OSError:
        return set()


class Baseline:
    """The latest scan, and copies of its files. Only one thread may use it at a time."""

    def __init__(self, root: Root, walker: Walker, max_saved_bytes: int, max_bytes: int) -> None:
        self._root, self._walker, self._max_saved_bytes = root, walker, max_saved_bytes
        self._room = max_bytes
        self._sizes: dict[str, int] = {}
        self._copies = sqlite3.connect("", check_same_thread=False)
        self._copies.execute("CREATE TABLE copies (digest TEXT PRIMARY KEY, data BLOB)")
        weakref.finalize(self, self._copies.close)
        self.last: Scan | None = None

    def scan(self, store: StoreFiles) -> Scan:
        """Look at every name, and read only the files that have changed since the last scan."""
        started, known = time.time_ns(), self.last.seen if self.last else {}
        scan, changed = Scan({}, {}), []
        with suppress(FileNotFoundError):  # A command may remove even the root.
            scan.ignored["."] = {self._root.path.stat().st_mode}
            for name, found in self._walker.walk(store):
                if found is None:
                    scan.ignored[name] = signature_of(self._root / name)
                elif (seen := known.get(name)) and seen.stamp == _stamp(found):
                    scan.seen[name] = seen
                else:
                    changed.append((name, found))
        # If not all will fit, small files are the likelier to be someone's work.
        for name, found in sorted(changed, key=lambda each: each[1].st_size):
            is_racy = found.st_ctime_ns > started - TICK_NS - tick_of(found.st_ctime_ns)
            with suppress(FileNotFoundError):
                node = self._keep(name, found)
                scan.seen[name] = Seen(node, found.st_mtime_ns, None if is_racy else _stamp(found))
        self.last = scan
        return scan

    def _keep(self, name: str, found: os.stat_result) -> Node:
        path, data = self._root / name, None
        was_read = self.last and name in self.last.seen and self.last.seen[name].node.digest
        fits = found.st_size <= self._max_saved_bytes and (was_read or found.st_size <= self._room)
        if nodes.kind_of(found) == "file" and fits:
            with suppress(PermissionError):
                data = nodes.read_bytes(path)
        node = Node.of(path, found, data)
        if node.digest and node.digest not in self._sizes and node.size <= self._room:
            with self._copies:
                self._copies.execute("INSERT INTO copies VALUES (?, ?)", (node.digest, data))
            self._sizes[node.digest] = node.size
            self._room -= node.size
        return node

    def saver(self, effect: Effect) -> Callable[[str, Node], bool]:
        """A function that puts a file's contents in the log, while the effect has room for them."""
        room = self._max_saved_bytes

        def save(name: str, node: Node) -> bool:
            nonlocal room
            if node.size > room or not node.digest or (data := self._contents(name, node)) is None:
                return False
            room -= node.size
            effect.put_blob(data)
            return True

        return save

    def _contents(self, name: str, node: Node) -> bytes | None:
        query = "SELECT data FROM copies WHERE digest = ?"
        if row := self._copies.execute(query, (node.digest,)).fetchone():
            return bytes(row[0])
        with suppress(OSError):  # There was no room for a copy, but the file may be unchanged.
            if nodes.digest_of(data := nodes.read_bytes(self._root / name)) == node.digest:
                return data
        return None

    def drop_old_copies(self) -> None:
        current = {each.node.digest for each in self.last.seen.values()} if self.last else set()
        for digest in self._sizes.keys() - current:
            with self._copies:
                self._copies.execute("DELETE FROM copies WHERE digest = ?", (digest,))
            self._room += self._sizes.pop(digest)
