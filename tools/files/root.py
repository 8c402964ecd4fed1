"""A workspace's root folder, and which paths a tool may touch."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ledger import Effect, NotApplied, UndoConflict
from ledger.tools.kit import COPY_MISSING

MAX_PATH_CHARS = 4096

_SIDE_FILE = re.compile(r"(-wal|-shm|-journal|-sent|-\w+\.lock)?(/.*)?")


class StoreFiles:
    """The ledger's own files. They must not even be opened: closing one drops SQLite's locks."""

    def __init__(self, file: str | None) -> None:
        self._path, self._file = Path(file or ""), (file or "").casefold()
        self._paths = [Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm") if file]
        self._inodes = self._find_inodes()
        self._sent = lstat(Path(f"{file}-sent")) if file else None

    def _find_inodes(self) -> set[tuple[int, int]]:
        return {(found.st_dev, found.st_ino) for found in map(lstat, self._paths) if found}

    def is_intact(self) -> bool:
        return self._inodes <= self._find_inodes()

    def owns(self, path: str, found: os.stat_result | None) -> bool:
        if found is not None and (found.st_dev, found.st_ino) in self._inodes:  # A hard link too.
            return True
        if found is not None and self._sent is not None and os.path.samestat(found, self._sent):
            return True
        if not (self._file and (path := path.casefold()).startswith(self._file)):
            return False
        return bool(_SIDE_FILE.fullmatch(path[len(self._file) :]))

    def is_within(self, folder: str) -> bool:
        return self._file.startswith(f"{folder.casefold()}/")

    def paths_within(self, folder: Path) -> list[Path]:
        beside = self._path.parent.iterdir() if self.is_within(str(folder)) else ()
        return [each for each in beside if self.owns(str(each), None)]


@dataclass(frozen=True)
class Root:
    """Inside this package a *name* is a path from the root, with no dots and no link on the way."""

    path: Path
    destination: str
    """What the log calls the root. It may be the path from which the folder has moved."""

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def target(self, name: str = ".") -> str:
        return f"file:{Path(self.destination, name)}"

    def is_target(self, name: str, effect: Effect) -> bool:
        """An effect with no destination has its targets under the real path."""
        return not {self.target(name), f"file:{self / name}"}.isdisjoint(effect.targets)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def real(self, path: Path) -> Path:
        """Where the path leads, through every link."""
        return Path(os.path.realpath(path))

    def holder(self, name: str) -> "Root":
        """The root to read the name from. A fork's copy borrows some trees from another."""
        return self

    def locate(self, given: str, effect: Effect, *, follow: bool = True) -> str:
        """The name for a model's path. Without `follow`, a link at the end stands for itself."""
        if not given or "\0" in given or len(given) > MAX_PATH_CHARS:
            raise NotApplied(f"A path has 1 to {MAX_PATH_CHARS} characters, and no NUL.")
        path = self.path / given
        if path.is_relative_to(self.destination) and not path.is_relative_to(self.path):
            path = self.path / path.relative_to(self.destination)  # It was called before a move.
        folder, last = (path, "") if follow or path.name == ".." else (path.parent, path.name)
        with failure_is_not_applied(given):
            real = self.real(folder)
            if real != self.real(real) or os.path.islink(real):  # noqa: PTH114
                raise NotApplied(f"{given!r} goes through a loop of links.")
            if not (path := Path(real, last)).is_relative_to(self.path):
                raise NotApplied(f"{given!r} leads outside the workspace. Give a path inside it.")
            if StoreFiles(effect.store_file).owns(str(path), lstat(path)):
                raise NotApplied(f"{given!r} is the ledger's own store, which no tool may touch.")
            return self.as_on_disk(self.name_of(path))

    def as_on_disk(self, name: str) -> str:
        """The name as its folders list it. A Mac's disk finds `notes.txt` by `Notes.txt` too."""
        path = self.path
        for part in Path(name).parts:
            # Listing a folder can be slow, so an ASCII name is first tried in the other case.
            other = part.swapcase() if part.isascii() else part
            with suppress(OSError):
                if lstat(path / other) and lstat(path / part):
                    listed = os.listdir(path)  # noqa: PTH208
                    alike = (each for each in listed if caseless(each) == caseless(part))
                    part = part if part in listed else next(alike, part)
            path /= part
        return self.name_of(path)

    def locate_to_change(self, given: str, effect: Effect, *, follow: bool = True) -> str:
        name = self.locate(given, effect, follow=follow)
        if name == ".":
            raise NotApplied(f"{given!r} is the workspace itself. Name something inside it.")
        if ".git" in name.casefold().split("/"):
            raise NotApplied(f"{given!r} belongs to Git. Only a git command should change it.")
        if StoreFiles(effect.store_file).is_within(str(self / name)):
            raise NotApplied(f"{given!r} holds the ledger's own store, which no tool may touch.")
        return name

    def reaches(self, name: str) -> bool:
        """Whether all that leads to the name is still a folder, and no link has been put there."""
        folder = (self / name).parent
        return os.path.realpath(folder) == str(folder) and folder.is_dir()

    def missing_folders(self, name: str) -> list[str]:
        """The folders that must be made to hold the name, outermost first."""
        missing: list[str] = []
        for folder in map(str, Path(name).parents):
            if lstat(self / folder) is not None:
                if not (self / folder).is_dir():
                    raise NotApplied(f"{folder!r} is not a folder, so it cannot hold {name!r}.")
                return missing[::-1]
            missing.append(folder)
        raise NotApplied("The workspace's folder is gone.")

    def checked(self, saved: dict[str, Any] | None) -> dict[str, Any]:
        """What an effect saved, if that is still in the log and was made in this folder."""
        if saved is None:
            raise UndoConflict(COPY_MISSING)
        if saved["root"] not in (self.destination, str(self.path)):
            raise UndoConflict(
                f"It was made in {saved['root']}. Register a Workspace of that folder, or if the "
                "folder has moved here, give that path as destination=."
            )
        return saved


def caseless(name: str) -> str:
    """Names for which this is equal are one name to a disk that ignores case, as a Mac's does."""
    return unicodedata.normalize("NFD", name).casefold()


def lstat(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def failure_is_not_applied(name: str) -> Iterator[None]:
    """Turn an OS error into `NotApplied`. It is for steps that change nothing if they fail."""
    try:
        yield
    except OSError as error:
        raise NotApplied(f"{name!r}: {error.strerror}.") from error
    except UnicodeEncodeError as error:
        raise NotApplied(f"{name!r}: a lone surrogate cannot be written. Remove it.") from error
