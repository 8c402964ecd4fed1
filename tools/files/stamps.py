"""Telling that a path is unchanged without reading it."""

import os
import stat
import time
from operator import attrgetter
from typing import NamedTuple

TICK_NS = 20_000_000
"""How far the clock that stamps files may lag behind the real one."""

_FIELDS = attrgetter(
    "st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns", "st_uid", "st_gid", "st_nlink"
)


class Stamp(NamedTuple):
    """No program can set `ctime`, so an edit that keeps the size and `mtime` still shows."""

    mode: int
    inode: int
    size: int
    mtime: int
    ctime: int
    uid: int
    gid: int
    links: int

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def is_recent(self) -> bool:
        """Whether another change, made now, could leave the stamp as it is."""
        return not is_before(self.ctime, time.time_ns())


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    try:
        return tuple.__new__(Stamp, _FIELDS(os.lstat(path)))  # This is most of a scan's time.
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_before(stamped_ns: int, moment_ns: int) -> bool:
    """Whether it surely is. Some file systems round to two whole seconds."""
    return stamped_ns + TICK_NS + (0 if stamped_ns % 10**9 else 2 * 10**9) < moment_ns
