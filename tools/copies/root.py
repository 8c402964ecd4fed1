"""The root of a fork's copy. Paths mean what they do in the original. Some trees are borrowed."""

import os
import stat
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ledger import Effect, NotApplied
from ledger.tools.copies import mounts, relocating
from ledger.tools.copies.copying import copy_tree
from ledger.tools.copies.home import Home, Layout
from ledger.tools.files import nodes
from ledger.tools.files.root import Root, failure_is_not_applied, lstat
from ledger.tools.shell.process import unconfined
from ledger.tools.shell.sandbox import View

GONE = "This fork's copy of the workspace is gone. Drop the fork, and make another."
_MAX_LINKS = 40


@dataclass(frozen=True)
class CopiedRoot(Root):
    home: Home
    original: Path

    def layout(self) -> Layout:
        if (layout := self.home.layout()) is None:
            raise NotApplied(GONE)
        return layout

    def real(self, path: Path) -> Path:
        """As a command would find it, to which the copy is at the original's path."""
        layout = self.home.layout() or Layout(str(self.path), str(self.path), is_bound=True)
        seen_at = self.original if layout.is_bound and not layout.starts_in_copy else self.path
        done, links = Path("/"), 0
        if path.is_relative_to(self.path):
            done, path = seen_at, path.relative_to(self.path)
        pending = list(reversed(path.parts))
        while pending:
            part = pending.pop()
            done = done.parent if part == ".." else done / part
            done = seen_at if done in (self.original, self.path) else done
            place = done
            if done.is_relative_to(seen_at):
                place = _look_up(self, layout, done.relative_to(seen_at).as_posix())
            if os.path.islink(place):  # noqa: PTH114
                if (links := links + 1) > _MAX_LINKS:
                    break
                done, pending = done.parent, pending + list(reversed(place.readlink().parts))
        return self.path / done.relative_to(seen_at) if done.is_relative_to(seen_at) else done

    def holder(self, name: str) -> Root:
        layout = self.layout()
        if (tree := _tree_of(layout, name)) is None:
            return self
        lowest, inner = Path(layout.borrowed[tree][-1]), Path(name).relative_to(tree)
        if _look_up(self, layout, name) == lowest / inner:
            return Root(lowest.parents[tree.count("/")], self.destination)
        self.own(lambda each: each == tree)
        return self

    def locate(self, given: str, effect: Effect, *, follow: bool = True) -> str:
        if not self.home.is_made:
            raise NotApplied(GONE)
        return super().locate(given, effect, follow=follow)

    def locate_to_change(self, given: str, effect: Effect, *, follow: bool = True) -> str:
        name = super().locate_to_change(given, effect, follow=follow)
        with failure_is_not_applied(given):
            self.own(lambda tree: is_within(name, tree) or is_within(tree, name))
        return name

    def own_targets(self, effect: Effect) -> None:
        names = [each.removeprefix(f"{self.target()}/") for each in effect.targets]
        self.own(lambda tree: any(is_within(e, tree) or is_within(tree, e) for e in names))

    def own(self, is_wanted: Callable[[str], bool]) -> None:
        """Copy these borrowed trees after all, as the fork's commands have left them."""
        if not any(map(is_wanted, self.layout().borrowed)):
            return
        with self.home.locked("owning"):
            layout = self.layout()
            for tree in list(filter(is_wanted, layout.borrowed)):
                # If a kill came after the rename, its place is no longer empty.
                if mounts.is_in_place(layout, tree) and not any((self / tree).iterdir()):
                    self._copy(layout, tree)
                if not layout.is_bound and (self / tree).is_dir():
                    names = (self.name_of(each) for each, _ in nodes.walk_all(self / tree))
                    relocating.relocate(layout, self.original, list(names))
                del layout.borrowed[tree]
                self.home.write("layout.json", vars(layout))

    def _copy(self, layout: Layout, tree: str) -> None:
        nodes.remove(draft := self.home / "draft")
        *changes, lowest = _layers(self.home, layout, tree)
        if any(any(each.iterdir()) for each in changes):
            view = View(mounts.overlay(self.home, layout, tree, self / tree), [], self.home.path)
            command = [*unconfined(view), "cp", "-PRp", str(self / tree), str(draft)]
            if (done := subprocess.run(command, capture_output=True)).returncode:
                raise OSError(0, os.fsdecode(done.stderr).strip())
        else:
            copy_tree(str(lowest), str(draft))
        draft.replace(self / tree)


def is_within(name: str, folder: str) -> bool:
    return f"{name}/".startswith(f"{folder}/")


def _tree_of(layout: Layout, name: str) -> str | None:
    return next((tree for tree in layout.borrowed if is_within(name, tree)), None)


def _layers(home: Home, layout: Layout, tree: str) -> list[Path]:
    return [home.changes_to(tree), *map(Path, layout.borrowed[tree])]


def _look_up(root: CopiedRoot, layout: Layout, name: str) -> Path:
    """The name's path in the uppermost layer that has it, or that has removed it."""
    if (tree := _tree_of(layout, name)) is None:
        return root / name
    inner, (*changes, lowest) = Path(name).relative_to(tree), _layers(root.home, layout, tree)
    for layer in (each for each in changes if any(each.iterdir())):
        if lstat(layer / inner) or any(_hides(layer / each) for each in inner.parents[:-1]):
            return layer / inner
    return lowest / inner


def _hides(path: Path) -> bool:
    """An overlay marks a folder that was made anew, and puts a device where one was removed."""
    if (found := lstat(path)) and stat.S_ISDIR(found.st_mode) and sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, "user.overlay.opaque") == b"y"
        return False
    return found is not None
