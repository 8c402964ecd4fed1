"""Where copies live, what is known of each, and removing those that nobody will come back for.

A copy's home holds:

    owner.json   its store, from before anything is copied
    tree/        the files, and beside them any Git folders that were outside the root
    borrowed/    links to the folders of Git objects that it reads from the original
    changes/     what commands have written over each borrowed tree
    groups/      the process groups that were started in it
    baseline/    the shell's, with `command.json`, `started/` and `trace` for a command cut short
    layout.json  see `Layout`
    files.json   what it held at first. It is written last, so a copy without it is unfinished.
"""

import json
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from ledger.tools.files import nodes, temporary
from ledger.tools.shell.group import Group

MAX_IDLE_SECONDS = 30 * 24 * 3600
"""For a store that has no file to look for."""

BACKGROUND = "background"
"""This file shows that a process was started whose writes are not captured."""

_TRASH = ".removed"


@dataclass
class Layout:
    """
    Attributes:
        root: The copy of the workspace's root.
        top: That, or the top of the repository that it is part of.
        is_bound: Bubblewrap shows it to commands at the original's path.
        starts_in_copy: Commands start at its own path all the same, or Git would be misled.
        borrowed: For each big ignored tree, the folders that hold it, uppermost first.
        objects: For each folder of Git objects, its source's, from the source's root.
        git_folders: The original's that lie outside its root.
        earlier_roots: The copies that it descends from.
        made_ns: Whatever has not changed since then is as it was copied.
    """

    root: str
    top: str
    is_bound: bool
    starts_in_copy: bool = False
    borrowed: dict[str, list[str]] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)
    git_folders: list[str] = field(default_factory=list)
    earlier_roots: list[str] = field(default_factory=list)
    made_ns: int = 0


def all_homes() -> Path:
    return temporary.cache_folder() / "forks"


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def of(cls, fork: str, destination: str) -> "Home":
        return cls(all_homes() / f"{fork}.{sha256(os.fsencode(destination)).hexdigest()[:8]}")

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def is_made(self) -> bool:
        return (self / "files.json").exists()

    def layout(self) -> Layout | None:
        saved = self.read("layout.json")
        return Layout(**saved) if saved else None

    def read(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads((self / name).read_bytes())
        return None

    def write(self, name: str, data: object) -> None:
        nodes.place(
            self / name, nodes.Node("file", 0o600), json.dumps(data).encode(), os.urandom(8).hex()
        )

    def place_of(self, original: Path) -> Path:
        """The whole path is kept, so that there is room above for the rest of a repository."""
        return self / "tree/files" / original.relative_to("/")

    def changes_to(self, tree: str) -> Path:
        return self / "changes" / sha256(os.fsencode(tree)).hexdigest()[:16]

    @contextmanager
    def locked(self, task: str) -> Iterator[None]:
        """Two forks may both find their parent's copy missing, and two calls may want one tree."""
        import fcntl

        with (self / f"{task}.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A forked process may share the descriptor.

    def reserve(self, store: str, store_file: str | None) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        owner = {"store": store, "file": store_file, "host": socket.gethostname()}
        self.write("owner.json", owner)

    def remember(self, group: Group) -> None:
        (self / "groups").mkdir(exist_ok=True)
        for each in (self / "groups").iterdir():
            try:
                os.killpg(int(each.name), 0)
            except (ProcessLookupError, PermissionError):
                each.unlink(missing_ok=True)
        (self / f"groups/{group.id}").write_text(json.dumps(vars(group)))

    def remove(self) -> None:
        """It is set aside first, so that half a copy never passes for a whole one."""
        trash = self.path.with_suffix(self.path.suffix + _TRASH)
        if self.path.exists():
            for each in (self / "groups").glob("*"):
                with suppress(OSError, ValueError):
                    os.killpg(int(each.name), 0)
                    if (
                        group := Group(**json.loads(each.read_text()))
                    ).host == socket.gethostname():
                        group.stop()
            _empty(trash)
            with suppress(FileNotFoundError):
                self.path.rename(trash)
        _empty(trash)


def _empty(trash: Path) -> None:
    """Someone else may be at it too. What stays is tried again by the next sweep."""
    shutil.rmtree(trash, ignore_errors=True)
    with suppress(OSError):
        nodes.remove(trash)  # It is slower, and opens read-only folders.


def sweep(store: str, exists: Callable[[str], bool]) -> None:
    """Remove the copies whose store or run is gone. `exists` knows the forks of this `store`."""
    for path in all_homes().glob("*.*"):
        with suppress(OSError, ValueError):
            if path.suffix == _TRASH:
                _empty(path)
            elif _is_orphan(Home(path), store, exists):
                Home(path).remove()


def _is_orphan(home: Home, store: str, exists: Callable[[str], bool]) -> bool:
    idle, owner = time.time() - home.path.stat().st_mtime, home.read("owner.json")
    if owner is None:  # Someone may be about to write it.
        return idle > 3600
    if owner["host"] != socket.gethostname():  # A container may see other stores at those paths.
        return idle > MAX_IDLE_SECONDS
    if owner["store"] == store:  # Only a file's name is sure to mean one store.
        return bool(owner["file"] or idle > 24 * 3600) and not exists(home.path.stem)
    return not Path(owner["file"]).exists() if owner["file"] else idle > MAX_IDLE_SECONDS
