"""Giving a copy its own Git state, and handing its new objects back.

Refs, the index, the stash and whatever is under way are files, which are copied as such. Objects
are only borrowed, as `git clone --shared` does. So those in the copy's own folder are its new ones.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ledger.tools.copies.copying import copy_tree, link_or_copy
from ledger.tools.copies.home import Home, Layout, all_homes
from ledger.tools.files import nodes
from ledger.tools.git.repository import GitError, Repository

_OBJECT = re.compile(
    r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx|rev|promisor))"
    r"|lfs/objects/\w\w/\w\w/\w+"
)


class GitCopier:
    """`source` is the root that is being copied."""

    def __init__(self, home: Home, layout: Layout, source: Path, source_top: Path) -> None:
        self._home, self._layout, self._source = home, layout, source
        self._top, self._copied = source_top, {source_top: Path(layout.top)}

    def copy_all(self, dot_gits: list[Path]) -> None:
        for path in (each for each in dot_gits if each.is_dir() and not each.is_symlink()):
            self._copy_folder(path, self._in_copy(path))
        for path in sorted(dot_gits, key=lambda each: len(each.parts)):
            if path.is_symlink() or not path.is_dir():
                self._follow(path)

    def _in_copy(self, path: Path) -> Path:
        holder = max(filter(path.is_relative_to, self._copied), key=lambda e: len(e.parts))
        return self._copied[holder] / path.relative_to(holder)

    def _follow(self, dot_git: Path) -> None:
        """A `.git` that leads elsewhere must lead to a copy of that, and never to the original."""
        own = _named_in(dot_git, "gitdir:") if dot_git.is_file() else dot_git.resolve()
        if own is None or not (own / "HEAD").is_file():
            return
        common, new = _named_in(own / "commondir") or own, self._in_copy(dot_git)
        if not self._has(common):
            self._copied[common] = self._home / f"tree/git-{len(self._copied)}"
            self._copy_folder(common, self._copied[common])
            self._layout.git_folders += [str(common)] * (all_homes() not in common.parents)
        if own != common:
            self._copied[own] = self._in_copy(common) / "worktrees" / own.name
            self._copy_folder(own, self._copied[own])
            _rewrite(self._copied[own] / "commondir", "../..\n")
            _rewrite(self._copied[own] / "gitdir", f"{new}\n")
        folder = self._in_copy(own)
        if dot_git.is_symlink():
            new.symlink_to(folder)
        elif os.path.normpath(new.parent / _text(dot_git, "gitdir:")) == str(folder):
            _rewrite(new, f"gitdir: {_text(dot_git, 'gitdir:')}\n")
        else:
            _rewrite(new, f"gitdir: {folder}\n")
        self._point_back(folder, new.parent)

    def _has(self, folder: Path) -> bool:
        is_within = any(map(folder.is_relative_to, self._copied))
        return is_within and (self._in_copy(folder) / "HEAD").exists()

    def _point_back(self, folder: Path, top: Path) -> None:
        """A submodule's settings name its working tree."""
        for file in (folder / "config", folder / "config.worktree"):
            if file.is_file() and re.search(rb"(?im)^\s*worktree\s*=", file.read_bytes()):
                neutral = Repository(self._home.path, self._home.path, self._home.path)
                setting = ("config", "--file", str(file), "core.worktree")
                if os.path.normpath(folder / neutral.ask(*setting)) != str(top):
                    try:
                        neutral.read(*setting, str(top))
                    except GitError as error:
                        raise OSError(f"Git could not change {file}: {error}") from None
                    self._layout.starts_in_copy = True

    def _copy_folder(self, old: Path, new: Path) -> None:
        """Without the other worktrees, which Git would otherwise take for the copy's to manage."""
        holders: list[str] = []

        def takes(name: str, found: os.stat_result) -> bool:
            above, _, last = name.rpartition("/")
            if last in ("objects", "worktrees", "lfs") and _is_git_folder(old / above):
                holders.extend([above] * (last == "objects"))
                return False
            if nodes.kind_of(found) == "link" and (old / name).exists() and last != "HEAD":
                return self._copy_behind_link(old / name, new / name)
            return not (last.endswith(".lock") or name == "gc.pid")

        copy_tree(str(old), str(new), takes)
        for each in holders:
            self._borrow_objects(old / each, new / each)
        if new.name == ".git":
            self._point_back(new, new.parent)

    def _copy_behind_link(self, old: Path, new: Path) -> bool:
        """Git would write through a link to shared refs or settings. It only runs a hook."""
        if old.parent.name == "hooks" or old.name == "hooks":
            return True
        if old.is_dir():
            copy_tree(str(old.resolve()), str(new))
        else:
            new.write_bytes(old.read_bytes())
        return False

    def _borrow_objects(self, old: Path, new: Path) -> None:
        for name in ("info", "pack"):
            (new / "objects" / name).mkdir(parents=True)
        # A fork's own objects are few. Borrowing them too would make a chain, which Git cuts at 5.
        is_of_fork = old.is_relative_to(all_homes())
        for name in _objects_in(old, "objects" if is_of_fork else "lfs", "lfs"):
            link_or_copy(old / name, new / name)
        lenders = list(_lenders(old / "objects"))[is_of_fork:]
        links = []
        for lender in lenders:
            links.append(self._home / f"borrowed/{len(list((self._home / 'borrowed').iterdir()))}")
            links[-1].symlink_to(lender)
        _rewrite(new / "objects/info/alternates", "".join(f"{each}\n" for each in links))
        self._layout.objects[str(new)] = os.path.relpath(old, self._source)


def hand_over_objects(layout: Layout, root: Path) -> None:
    """Add them to the repositories of the `root` that was copied. No ref names them yet."""
    for folder, name in layout.objects.items():
        old, new = Path(folder), Path(os.path.normpath(root / name))
        if not _is_git_folder(new):
            continue
        names = [each for each in _objects_in(old, "objects", "lfs") if not (new / each).exists()]
        for each in sorted(names, key=lambda name: name.endswith(".idx")):  # It announces its pack.
            link_or_copy(old / each, new / each)
            with (new / each).open("rb") as file:
                os.fsync(file.fileno())
        nodes.sync_folders(*(new / each for each in names))


def _objects_in(folder: Path, *parts: str) -> Iterator[str]:
    for top in {folder / each for each in parts}:
        for path, found in nodes.walk_all(top) if top.exists() else ():
            name = path.relative_to(folder).as_posix()
            if nodes.kind_of(found) == "file" and _OBJECT.fullmatch(name):
                yield name


def _lenders(objects: Path, depth: int = 5) -> Iterator[Path]:
    """The folder itself, and those that it borrows from."""
    yield (objects := objects.resolve())
    for line in _text(objects / "info/alternates").splitlines() if depth else ():
        if line and not line.startswith("#") and (objects / line).is_dir():
            yield from _lenders(objects / line, depth - 1)


def _is_git_folder(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def _text(file: Path, prefix: str = "") -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes()).removeprefix(prefix).strip()
    return ""


def _named_in(file: Path, prefix: str = "") -> Path | None:
    return (file.parent / text).resolve() if (text := _text(file, prefix)) else None


def _rewrite(file: Path, text: str) -> None:
    file.unlink(missing_ok=True)
    file.write_bytes(os.fsencode(text))
