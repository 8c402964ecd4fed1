"""The disk as an undo finds it. In a preview, that is after the undos that would come first."""

import os
from collections.abc import Iterator
from pathlib import Path

from ledger.tools.files import nodes
from ledger.tools.files.nodes import Kind, Node
from ledger.tools.files.root import Root, lstat

Source = Node | Path | None
"""What would be at a path: a saved node, whatever is really at some path, or nothing."""


class Disk:
    """With nothing pretended, it only passes on what the real disk says."""

    def __init__(self) -> None:
        self._pretended: dict[Path, dict[str, Source]] = {}
        self._emptied: set[Path] = set()
        """What the real disk has under these paths would be gone."""
        self.stopped: set[int] = set()
        """The process groups that would have been stopped."""

    def pretend(self, path: Path, source: Source) -> None:
        self._pretended.setdefault(path.parent, {})[path.name] = source
        if self.kind(path) != "folder":
            self._emptied.add(path)

    def pretend_move(self, old: Path, new: Path) -> None:
        moved = [(path, self.source(path)) for path in self.walk(old)]
        self.pretend(new, None)
        for path, source in moved:
            self.pretend(path, None)
            self.pretend(new / path.relative_to(old), source)

    def source(self, path: Path) -> Source:
        if not self._pretended:
            return path
        if path.name in (siblings := self._pretended.get(path.parent, {})):
            return siblings[path.name]
        return path if self._emptied.isdisjoint(path.parents) else None

    def kind(self, path: Path) -> Kind | None:
        if isinstance(source := self.source(path), Path):
            return nodes.kind_of(found) if (found := lstat(source)) else None
        return source.kind if source else None

    def is_at(self, path: Path, node: Node | None) -> bool:
        source = self.source(path)
        return nodes.is_at(source, node) if isinstance(source, Path) else source == node

    def reaches(self, root: Root, name: str) -> bool:
        if not self._pretended:
            return root.reaches(name)
        return all(self.kind(root / str(each)) == "folder" for each in Path(name).parents)

    def names_in(self, folder: Path) -> list[str]:
        is_real = self._emptied.isdisjoint([folder, *folder.parents])
        real = os.listdir(folder) if is_real and folder.is_dir() else []  # noqa: PTH208
        names = {*real, *self._pretended.get(folder, ())}
        return sorted(name for name in names if self.source(folder / name) is not None)

    def walk(self, path: Path) -> Iterator[Path]:
        """The path and everything under it, each folder before what it holds."""
        pending = [path]
        while pending:
            yield (path := pending.pop())
            if self.kind(path) == "folder":
                pending += [path / name for name in reversed(self.names_in(path))]
