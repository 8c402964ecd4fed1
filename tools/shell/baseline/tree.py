"""The stamp of every path under a root, in memory. No file is read, and no link is followed."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from ledger.tools.files.root import caseless
from ledger.tools.files.stamps import Stamp, stamp_of
from ledger.tools.shell.baseline.watcher import Watcher

Changed = dict[str, Stamp | None]
"""The stamp that each changed name had before."""


def is_dot_git(name: str) -> bool:
    return name.rpartition("/")[2] == ".git"


class Tree:
    """It does not look inside a `.git`.

    Attributes:
        dot_gits: The names of those.
        unreadable: The prefixes of the folders whose contents it could not see.
    """

    def __init__(self, root: Path) -> None:
        self._top, self._watcher = f"{root}/", Watcher(root)
        self._folders: dict[str, dict[str, Stamp]] = {}
        self._root: tuple[int, int] | None = None
        self.dot_gits: set[str] = set()
        self.unreadable: set[str] = set()

    @property
    def root_mode(self) -> int | None:
        return self._root[1] if self._root else None

    def get(self, name: str) -> Stamp | None:
        prefix, last = _split(name)
        return self._folders.get(prefix, {}).get(last)

    def assume(self, name: str, stamp: Stamp) -> None:
        """Before the first refresh, say what an earlier process saw."""
        prefix, last = _split(name)
        self._folders.setdefault(prefix, {})[last] = stamp
        self.dot_gits.update([name] * (last == ".git"))

    def under(self, name: str) -> Iterator[tuple[str, Stamp]]:
        pending = [f"{name}/"]
        while pending:
            for last, stamp in self._folders.get(prefix := pending.pop(), {}).items():
                yield prefix + last, stamp
                if stamp.is_folder:
                    pending.append(f"{prefix}{last}/")

    def refresh(self, also: Iterable[str] = (), *, fully: bool = False) -> Changed:
        """Catch up with the disk. `also` are names that may have changed with no event."""
        changed: Changed = {}
        names, root = self._watcher.changed_names(), stamp_of(self._top)
        was, self._root = self._root, root and (root.inode, root.mode)
        # A disk that ignores case still finds a name that was respelled. Only a listing tells.
        if names is None or fully or was != self._root or len({*map(caseless, names)}) < len(names):
            self._scan("", changed)
            return changed
        for name in sorted(names.union(also)):  # A folder comes before what it holds.
            if (place := _split(name))[0] in self._folders and self._look(*place, changed):
                self._scan(f"{name}/", changed)
        return changed

    def _scan(self, prefix: str, changed: Changed) -> None:
        pending = [prefix]
        while pending:
            self._watcher.watch(prefix := pending.pop())
            known = self._folders.setdefault(prefix, {})
            self.unreadable.discard(prefix)
            try:
                names = os.listdir(self._top + prefix)  # noqa: PTH208  Path would triple the time.
            except (FileNotFoundError, NotADirectoryError):
                names = []
            except OSError:
                self.unreadable.add(prefix)
                continue
            for last in known.keys() - names:
                self._look(prefix, last, changed, is_listed=False)
            pending += [f"{prefix}{last}/" for last in names if self._look(prefix, last, changed)]

    def _look(self, prefix: str, last: str, changed: Changed, *, is_listed: bool = True) -> bool:
        """Bring one name up to date. Returns whether it is a folder to look into."""
        known, name = self._folders[prefix], prefix + last
        try:
            now = stamp_of(self._top + name) if is_listed else None
        except OSError:
            self.unreadable.add(prefix)
            return False
        is_folder = now is not None and stat.S_ISDIR(now.mode)
        if now != (old := known.get(last)):
            changed.setdefault(name, old)
            if old and old.is_folder and not is_folder:
                self._forget_contents(name, changed)
            if now:
                known[last] = now
            else:
                del known[last]
            if last == ".git":
                (self.dot_gits.add if now else self.dot_gits.discard)(name)
        return is_folder and last != ".git"

    def _forget_contents(self, folder: str, changed: Changed) -> None:
        for name, stamp in [*self.under(folder), (folder, None)]:
            if stamp:
                changed.setdefault(name, stamp)
            self._folders.pop(f"{name}/", None)
            self.unreadable.discard(f"{name}/")
            self.dot_gits.discard(name)


def _split(name: str) -> tuple[str, str]:
    at = name.rfind("/") + 1
    return name[:at], name[at:]
