"""What an effect changed under the root, and taking it back.

Writes, deletes and commands are all undone here. Every path is compared, and every saved copy
read, before anything is touched. Each step is then one rename or removal, so an undo that is
killed leaves each path as it was before the effect or after it, and can be taken up again.
"""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from ledger import Effect, InDoubt, NotApplied, Status, UndoConflict
from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, caseless, lstat
from ledger.tools.kit import is_settled, read_copy

Side = Literal["before", "after", "neither"]


class PathChange(NamedTuple):
    before: Node | None
    after: Node | None


def _is_folder(node: Node | None) -> bool:
    return node is not None and node.kind == "folder"


@dataclass
class Patch:
    """A file's old contents are in the blob that its `before.digest` names."""

    root: Root
    changes: dict[str, PathChange]

    def as_json(self) -> dict[str, Any]:
        changes = {
            name: [node and node.as_json() for node in change]
            for name, change in self.changes.items()
        }
        return {"root": self.root.destination, "changes": changes}

    @classmethod
    def from_json(cls, root: Root, saved: dict[str, Any] | None) -> Self:
        changes = {
            name: PathChange(*(node and Node(**node) for node in pair))
            for name, pair in root.checked(saved)["changes"].items()
        }
        return cls(root, changes)

    def undo(self, effect: Effect) -> None:
        resumed = any(each.status == Status.UNDO_IN_DOUBT for each in effect.history)
        sides = self._compare(effect, resumed=resumed)
        if changed := [name for name, side in sides.items() if side == "neither"]:
            raise UndoConflict(f"Someone has changed {listed(changed)} since. Nothing was touched.")
        self._revert([name for name, side in sides.items() if side == "after"], effect)

    def confirm(self, wanted: Side) -> None:
        """Raise unless every path is on that side. It is for settled effects, so it only reads."""
        undone = wanted == "before"
        names = (name for name in self.changes if not (undone and self._is_new_folder(name)))
        if changed := [name for name in names if self._side(name, undone) != wanted]:
            raise UndoConflict(f"Someone has changed {listed(changed)} since.")

    def check_undo(self, effect: Effect) -> None:
        if is_settled(effect):
            return self.confirm("before")
        sides = self._compare(effect, resumed=True)
        if changed := [name for name, side in sides.items() if side == "neither"]:
            raise InDoubt(f"Someone has changed {listed(changed)}, so there is no telling.")
        left = [name for name, side in sides.items() if side == "after"]
        if not all(self._is_new_folder(name) for name in left):
            raise NotApplied("The undo did not finish.")
        return self._revert(left, effect)

    # Comparing.

    def _compare(self, effect: Effect, *, resumed: bool) -> dict[str, Side]:
        names = sorted(self.changes, key=lambda name: name.split("/"))
        for name in names if resumed else ():
            if self.root.reaches(name):
                nodes.remove(nodes.temp_path(self.root / name, effect.undo_key))
        return {name: self._side(name, resumed) for name in names}

    def _side(self, name: str, resumed: bool) -> Side:
        (before, after), path = self.changes[name], self.root / name
        reached = self.root.reaches(name)
        if not reached and str(Path(name).parent) not in self.changes:
            return "neither"
        if not reached or self._is_respelled(name) or (found := lstat(path)) is None:
            if after is None:
                return "after"
            if before is None:
                # Unless this undo took it away, it may live on under another name.
                return "before" if resumed or _is_folder(after) else "neither"
            return "after" if resumed and _is_folder(before) != _is_folder(after) else "neither"

        if nodes.kind_of(found) != "folder":
            if nodes.is_at(path, after):
                return "after"
            return "before" if nodes.is_at(path, before) else "neither"
        if self._is_new_folder(name):
            return "after"  # It goes only if it is empty.
        if _is_folder(before) != _is_folder(after) and self._holds_other_files(name):
            return "neither"
        if nodes.is_at(path, after):
            return "after"
        if nodes.is_at(path, before):
            return "before"
        # An undo that was killed may have left the folder with the mode that it works in.
        unfinished = replace(before, mode=nodes.working_mode(before)) if before else None
        return "after" if resumed and nodes.is_at(path, unfinished) else "neither"

    def _is_respelled(self, name: str) -> bool:
        """After `mv a A`, a disk that ignores case still finds `a`. It must count as gone."""
        if self._spellings[caseless(name)] == 1:
            return False
        return (found := self.root.as_on_disk(name)) != name and found in self.changes

    @cached_property
    def _spellings(self) -> Counter[str]:
        return Counter(map(caseless, self.changes))

    def _is_new_folder(self, name: str) -> bool:
        before, after = self.changes[name]
        return before is None and _is_folder(after)

    def _holds_other_files(self, name: str) -> bool:
        held = os.listdir(self.root / name)  # noqa: PTH208
        return any(f"{name}/{each}" not in self.changes for each in held)

    # Writing.

    def _revert(self, names: list[str], effect: Effect) -> None:
        steps = [(self.root / name, *self.changes[name]) for name in names]
        copies = {
            old.digest: read_copy(old.digest, effect) for _, old, _ in steps if old and old.digest
        }

        for name, (path, old, new) in reversed(list(zip(names, steps, strict=True))):
            is_in_the_way = new and (old is None or _is_folder(old) != _is_folder(new))
            if is_in_the_way and self.root.reaches(name):
                if _is_folder(new):
                    nodes.remove_if_empty(path)
                elif not _is_real_folder(path):
                    path.unlink(missing_ok=True)
        for path, old, _ in steps:
            if old and _is_folder(old) and _is_real_folder(path):
                path.chmod(nodes.working_mode(old))
            elif old:
                nodes.place(path, old, copies[old.digest] if old.digest else b"", effect.undo_key)
        for path, old, _ in reversed(steps):
            if old and old.mode != nodes.working_mode(old):
                path.chmod(old.mode)
        nodes.sync_folders(*(path for path, _, _ in steps))


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
