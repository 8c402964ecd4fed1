"""Making a fork's copy: all but the ledger's store, Git's objects and the big ignored trees."""

import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from ledger.tools.copies import mounts, relocating
from ledger.tools.copies.copying import Marks, copy_entry, copy_tree
from ledger.tools.copies.home import Home, Layout
from ledger.tools.copies.repositories import GitCopier
from ledger.tools.files import nodes, temporary
from ledger.tools.files.root import Root, StoreFiles, lstat
from ledger.tools.files.walk import Walker
from ledger.tools.git.repository import GitError, Repository
from ledger.tools.git.state import enclosing
from ledger.tools.shell.baseline.sorting import MAX_IGNORED_BYTES, MAX_IGNORED_FILES


def make_copy(home: Home, original: Path, parent: Home | None) -> tuple[Layout, Marks]:
    """Copy the `original` root, or the `parent` fork's copy of it. The marks are from its top."""
    if (earlier := parent and parent.layout()) is None and parent:
        raise FileNotFoundError(f"The copy of its parent, {parent.path}, is gone.")
    source = Path(earlier.root) if earlier else original
    if not source.is_dir():
        raise FileNotFoundError(f"There is no folder {source}.")
    source_top = Path(earlier.top) if earlier else _top_of(source)
    for name in ("tree", "borrowed", "changes"):  # A kill may have left half of them.
        nodes.remove(home / name)
        (home / name).mkdir()

    root = home.place_of(original)
    top = [root, *root.parents][len(source.relative_to(source_top).parts)]
    layout = Layout(str(root), str(top), mounts.can_bind(), starts_in_copy=top != root)
    chooser = _Chooser(source, StoreFiles(home.read("owner.json")["file"]), layout)
    if parent and earlier:
        layout.earlier_roots = [*earlier.earlier_roots, earlier.root]
        layout.git_folders = [*earlier.git_folders]
        for name, layers in earlier.borrowed.items():
            chooser.inherited[name] = [str(parent.changes_to(name)), *layers]
    elif top != root:
        layout.git_folders.append(str(source_top / ".git"))

    marks = copy_tree(str(source), layout.root, chooser.takes)
    if top != root:
        marks = {f"{root.relative_to(top)}/{name}": each for name, each in marks.items()}
        marks |= _copy_rest_of_repository(source_top, source, top)
        chooser.dot_gits.append(source_top / ".git")
    GitCopier(home, layout, source, source_top).copy_all(chooser.dot_gits)
    for name in layout.borrowed:
        home.changes_to(name).mkdir()
        home.changes_to(name).chmod((source / name).stat().st_mode)
    if not layout.is_bound:
        names = (os.path.relpath(top / each, root) for each in marks)
        changed = relocating.relocate(layout, original, [e for e in names if e[:3] != "../"])
        marks |= {os.path.relpath(root / name, top): each for name, each in changed.items()}
    return layout, marks


class _Chooser:
    def __init__(self, source: Path, store: StoreFiles, layout: Layout) -> None:
        self._source, self._store, self._layout = source, store, layout
        self._hidden_by = Walker(Root(source, str(source))).hider()
        self._cache_folder, self._prefix = str(temporary.cache_folder()), f"{source}/"
        self._tracked_in = cache(_tracked)
        self.inherited: dict[str, list[str]] = {}
        self.dot_gits: list[Path] = []

    def takes(self, name: str, found: os.stat_result) -> bool:
        path = self._prefix + name
        if self._store.owns(path, found) or path == self._cache_folder:
            return False
        if path.endswith("/.git"):
            self.dot_gits.append(Path(path))
            return False
        if stat.S_ISDIR(found.st_mode) and (name in self.inherited or self._is_to_borrow(name)):
            self._layout.borrowed[name] = self.inherited.get(name, [path])
            Path(self._layout.root, name).mkdir()  # Where it is to be mounted.
            return False
        return True

    def _is_to_borrow(self, name: str) -> bool:
        path = self._prefix + name
        is_generated = path.endswith("/node_modules") or any(
            os.access(f"{path}/{each}", os.F_OK) for each in ("pyvenv.cfg", "CACHEDIR.TAG")
        )
        if not (is_generated or self._hidden_by(name, True)):
            return False
        if self._store.is_within(path) or self._cache_folder.startswith(f"{path}/"):
            return False
        if not _is_big(Path(path)):
            return False
        top = enclosing(Path(path))
        prefix = f"{Path(path).relative_to(top)}/" if top else ""
        return not (top and any(each.startswith(prefix) for each in self._tracked_in(top)))


def _is_big(folder: Path) -> bool:
    """One that is itself a repository does not count, since its Git state must be private."""
    files = size = 0
    with suppress(OSError):
        for _, found in nodes.walk_all(folder) if not lstat(folder / ".git") else ():
            if not stat.S_ISDIR(found.st_mode):
                files, size = files + 1, size + found.st_size
            if files > MAX_IGNORED_FILES or size > MAX_IGNORED_BYTES:
                return True
    return False


def _top_of(root: Path) -> Path:
    return root if lstat(root / ".git") else enclosing(root) or root


def _tracked(top: Path) -> list[str]:
    with suppress(GitError):
        return Repository.at(top).read("ls-files", "-z").split("\0")[:-1]
    return []


def _copy_rest_of_repository(old_top: Path, source: Path, top: Path) -> Marks:
    """Without the other tracked files, `git commit -a` in the copy would delete them."""
    marks, inside, holder = {}, f"{source.relative_to(old_top)}/", Root(old_top, "")
    for name in dict.fromkeys(e for e in _tracked(old_top) if not e.startswith(inside)):
        if holder.reaches(name) and (found := lstat(old_top / name)):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(found.st_mode):  # A submodule.
                (top / name).mkdir(exist_ok=True)
            elif mark := copy_entry(str(old_top / name), str(top / name), found):
                marks[name] = mark
    return marks
