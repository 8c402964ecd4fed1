"""Hearing from Linux which names have changed, so that the others need not be looked at."""

import errno
import os
import sys
import weakref
from pathlib import Path
from typing import Any

LOCAL_DISKS = {
    "bcachefs",
    "btrfs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "overlay",
    "tmpfs",
    "xfs",
    "zfs",
}
"""On others, such as NFS or a folder shared with a VM, a change may come with no event."""


class Watcher:
    """A folder is given by its prefix, such as "" or "src/"."""

    def __init__(self, root: Path) -> None:
        self._root, self._pid = root, 0
        self._inotify: Any = None
        self._prefixes: dict[int, str] = {}

    def changed_names(self) -> set[str] | None:
        """The names touched since the last call. If None, look at everything and watch it again."""
        if self._pid != os.getpid():  # After a fork, the events in the queue are the parent's.
            self._start()
            return None
        if self._inotify is None:
            return None
        from inotify_simple import flags

        names, is_complete = set(), True
        for event in self._inotify.read(timeout=0):
            prefix = self._prefixes.get(event.wd)
            if event.mask & (flags.Q_OVERFLOW | flags.UNMOUNT) or prefix == event.name == "":
                is_complete = False
            elif event.mask & flags.IGNORED:
                self._prefixes.pop(event.wd, None)
            elif prefix is not None and event.name:
                names.add(prefix + event.name)
        return names if is_complete else None

    def watch(self, prefix: str) -> None:
        """Call it before listing the folder, so that no change falls between the two."""
        if self._inotify is None:
            return
        from inotify_simple import flags

        mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF
        mask |= flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.ONLYDIR | flags.DONT_FOLLOW
        try:
            self._prefixes[self._inotify.add_watch(self._root / prefix, mask)] = prefix
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):  # Give the user's watches back.
                self._inotify.close()
                self._inotify = None

    def _start(self) -> None:
        self._pid, self._inotify, self._prefixes = os.getpid(), None, {}
        if sys.platform == "linux" and _is_on_local_disks(self._root):
            from inotify_simple import INotify

            try:
                self._inotify = INotify(nonblocking=True)
            except OSError:  # The user has too many already.
                return
            weakref.finalize(self, self._inotify.close)


def _is_on_local_disks(root: Path) -> bool:
    import psutil

    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    holder = next((mounts[each] for each in (root, *root.parents) if each in mounts), None)
    return {holder, *(kind for at, kind in mounts.items() if root in at.parents)} <= LOCAL_DISKS
