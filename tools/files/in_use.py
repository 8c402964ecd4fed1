"""Files that a running program has open, and that must not be replaced under it.

A SQLite database would lose commits or be corrupted, and a log would go on growing out of sight.
"""

import os
import re
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ledger import NotApplied
from ledger.tools.files import nodes
from ledger.tools.files.root import lstat

DATABASE = "it is a database that a running program has open"

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})

_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")
_LOG = re.compile(r"(\.log(\.\d+)?|(^|/)nohup\.out|(^|/)logs?/[^/]+\.(txt|out|err|jsonl))$")


def is_log(name: str) -> bool:
    return bool(_LOG.search(name))


def is_cached(name: str) -> bool:
    return not CACHES.isdisjoint(name.split("/"))


def logs(paths: Iterable[Path], stopped: Collection[int] = ()) -> set[Path]:
    if not (found := {str(each): each for each in paths if is_log(str(each))}):
        return set()
    return {found[name] for group, name in _open_files() if name in found and group not in stopped}


def databases(paths: Iterable[Path], stopped: Collection[int] = ()) -> set[Path]:
    """Those that belong to an open database. Process groups that are `stopped` do not count."""
    owners = {path: Path(_SIDE_FILE.sub("", str(path))) for path in paths}
    if not (found := {each for each in set(owners.values()) if _is_database(each)}):
        return set()
    visible, spared = set[str](), set[str]()
    for group, name in _open_files():
        (spared if group in stopped else visible).add(name)
    live = {e for e in found if str(e) in visible or (str(e) not in spared and _is_locked(e))}
    return {path for path, database in owners.items() if database in live}


def refuse_databases(paths: Iterable[Path]) -> None:
    if live := databases(paths):
        raise NotApplied(f"{min(live).name!r} was not touched: {DATABASE}. Stop that first.")


def _is_database(path: Path) -> bool:
    if not ((found := lstat(path)) and nodes.kind_of(found) == "file" and found.st_size >= 512):
        return False
    try:
        with nodes.open_file(path) as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:  # This process has it open, and reading it would drop its locks.
        return lstat(Path(f"{path}-shm")) is not None


def _open_files() -> Iterator[tuple[int, str]]:
    """A connection that is idle holds no lock, unless the database is in WAL mode."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            group = os.getpgid(process.pid)
            yield from [(group, each.path) for each in process.open_files()]


def _is_locked(database: Path) -> bool:
    """A lock shows even if its process is another user's, or is in a container."""
    import fcntl

    if sys.platform != "linux":
        return False
    for path in (database, Path(f"{database}-shm")):
        with suppress(OSError), nodes.open_file(path) as file:
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            if struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, asked))[0] != fcntl.F_UNLCK:
                return True
    return False
