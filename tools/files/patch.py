"""What an effect changed under a root, and taking it back.

Writes, deletes and commands are all undone here. Each step is one rename or removal, so an undo
that is killed leaves each path as it was before the effect or after it, and can be taken up again.
"""

import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from ledger import UndoConflict
from ledger.log.changes import Action
from ledger.tools.files import in_use, nodes
from ledger.tools.files.disk import Disk
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, caseless
from ledger.tools.files.undoing import ASKED, CHANGED, Plan, listed

Side = Literal["before", "after", "neither"]


class PathChange(NamedTuple):
    before: Node | None
    after: Node | None


def _is_folder(node: Node | None) -> bool:
    return node is not None and node.kind == "folder"


def folders_above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


@dataclass
class Patch:
    """A file's old contents are in the blob that its `before.digest` names.

    Attributes:
        minor: The paths that stop no undo if they have changed since, and what is then said of
            each: that it was "left", which flags the effect, or only "kept".
        label: What to call a path.
    """

    root: Root
    changes: dict[str, PathChange]
    minor: Mapping[str, Action] = field(default_factory=dict)
    label: Callable[[str], str] = str

    def as_json(self) -> dict[str, Any]:
        changes = {
            name: [node and node.as_json() for node in change]
            for name, change in self.changes.items()
        }
        minor = {"minor": dict(self.minor)} if self.minor else {}
        return {"root": self.root.destination, "changes": changes, **minor}

    @classmethod
    def from_json(cls, root: Root, saved: dict[str, Any] | None) -> Self:
        saved = root.checked(saved)
        changes = {
            name: PathChange(*(node and Node(**node) for node in pair))
            for name, pair in saved["changes"].items()
        }
        return cls(root, changes, saved.get("minor", {}))

    def reversed(self) -> Self:
        """The patch whose undo makes this one again."""
        changes = {
            name: PathChange(after, before) for name, (before, after) in self.changes.items()
        }
        return replace(self, changes=changes)

    def digests(self) -> set[str]:
        return {
            node.digest for each in self.changes.values() for node in each if node and node.digest
        }

    def plan(self, plan: Plan) -> None:
        """Add its undo to the plan."""
        disk, names = plan.disk, sorted(self.changes, key=lambda name: name.split("/"))
        real = {name: disk.source(self.root / name) for name in names if self._is_a_file(name)}
        paths = [each for each in real.values() if isinstance(each, Path)]
        live, logs = in_use.databases(paths, disk.stopped), in_use.logs(paths, disk.stopped)
        staying: dict[str, tuple[Action, str]] = {}
        due: list[str] = []
        for name in names:
            side = self._side(name, disk, plan.resumed)
            if side == "before" and not plan.resumed:
                continue
            if plan.keeps(self.label(name)):
                staying[name] = "kept", ASKED
            elif above := next((e for e in folders_above(name) if e in staying), None):
                staying[name] = staying[above]
            elif real.get(name) in live:
                plan.obstacles[self.label(name)] = in_use.DATABASE
            elif real.get(name) in logs and name in self.minor:
                staying[name] = "kept", "a running program writes to it"
            elif side == "neither" and name in self.minor:
                staying[name] = self.minor[name], CHANGED
            elif side == "neither":
                plan.obstacles[self.label(name)] = CHANGED
            elif side == "after":
                due.append(name)
        self._spare_folders(due, staying, plan)
        for name, said in staying.items():
            plan.say(self.label(name), *said)
        for name in names if plan.resumed else due:
            if name not in staying:
                before, after = self.changes[name]
                plan.say(
                    self.label(name),
                    "removed" if not before else "restored" if after else "recreated",
                )
        plan.steps.append(_Revert(self, [e for e in due if e not in staying], plan))

    def _spare_folders(
        self, due: list[str], staying: dict[str, tuple[Action, str]], plan: Plan
    ) -> None:
        """A folder cannot go while it holds something that stays."""
        going = set(due)
        for name in reversed(due):
            before, after = self.changes[name]
            if not _is_folder(after) or _is_folder(before):
                continue
            is_there = plan.disk.kind(path := self.root / name) == "folder"
            held = [f"{name}/{each}" for each in plan.disk.names_in(path)] if is_there else []
            drafts = (nodes.temp_path(path, plan.key).name,)
            if any(each not in going and not each.endswith(drafts) for each in held):
                going.discard(name)
                if before is None:
                    staying[name] = "kept", "it holds other files"
                else:
                    plan.obstacles[self.label(name)] = "it holds other files"

    def confirm(self, wanted: Side) -> None:
        """Raise unless every path is on that side. It is for settled effects, so it only reads."""
        undone, disk = wanted == "before", Disk()
        names = (
            name
            for name in self.changes
            if name not in self.minor and not (undone and self.is_new_folder(name))
        )
        if changed := [name for name in names if self._side(name, disk, undone) != wanted]:
            raise UndoConflict(f"Someone has changed {listed(changed)} since.")

    def _side(self, name: str, disk: Disk, resumed: bool) -> Side:
        (before, after), path = self.changes[name], self.root / name
        reached = disk.reaches(self.root, name)
        if not reached and str(Path(name).parent) not in self.changes:
            return "neither"
        if not reached or self._is_respelled(name) or (kind := disk.kind(path)) is None:
            if after is None:
                return "after"
            if before is None:
                # Unless this undo took it away, it may live on under another name.
                is_harmless = resumed or _is_folder(after) or name in self.minor
                return "before" if is_harmless else "neither"
            return "after" if resumed and _is_folder(before) != _is_folder(after) else "neither"
        if disk.is_at(path, after) or (kind == "folder" and self.is_new_folder(name)):
            return "after"
        if disk.is_at(path, before):
            return "before"
        # An undo that was killed may have left a folder with the mode that it works in.
        unfinished = replace(before, mode=nodes.working_mode(before)) if before else None
        return "after" if resumed and disk.is_at(path, unfinished) else "neither"

    def _is_respelled(self, name: str) -> bool:
        """After `mv a A`, a disk that ignores case still finds `a`. It must count as gone."""
        if self._spellings[caseless(name)] == 1:
            return False
        return (found := self.root.as_on_disk(name)) != name and found in self.changes

    @cached_property
    def _spellings(self) -> Counter[str]:
        return Counter(map(caseless, self.changes))

    def _is_a_file(self, name: str) -> bool:
        return any(node and node.kind == "file" for node in self.changes[name])

    def is_new_folder(self, name: str) -> bool:
        before, after = self.changes[name]
        return before is None and _is_folder(after)


class _Revert:
    """Puts some paths of a patch back. The saved copies are read before anything is touched."""

    def __init__(self, patch: Patch, names: list[str], plan: Plan) -> None:
        self._patch, self._root, self._plan = patch, patch.root, plan
        self._steps = [(name, patch.root / name, *patch.changes[name]) for name in names]
        self.is_needed = not all(map(patch.is_new_folder, names))
        digests = {old.digest for _, _, old, _ in self._steps if old and old.digest}
        self._copies = {each: plan.copy(each) for each in digests}

    def pretend(self) -> None:
        for _, path, old, _ in self._steps:
            self._plan.disk.pretend(path, old)

    def carry_out(self) -> None:
        with self._folders_opened():
            self._put_back()
        for _, path, old, _ in reversed(self._steps):
            if old and _is_folder(old):
                path.chmod(old.mode)
        nodes.sync_folders(*(path for _, path, _, _ in self._steps))

    @contextmanager
    def _folders_opened(self) -> Iterator[None]:
        """Only root can change what a read-only folder holds."""
        modes = {}
        for name in sorted({str(Path(name).parent) for name, *_ in self._steps}):
            path = self._root / name
            if (
                self._root.reaches(name)
                and _is_real_folder(path)
                and ~path.stat().st_mode & stat.S_IWUSR
            ):
                modes[path] = stat.S_IMODE(path.stat().st_mode)
                path.chmod(modes[path] | stat.S_IRWXU)
        try:
            yield
        finally:
            for path, mode in reversed(modes.items()):
                if _is_real_folder(path):
                    path.chmod(mode)

    def _put_back(self) -> None:
        key = self._plan.key
        for name in self._patch.changes if self._plan.resumed else ():
            if self._root.reaches(name):
                nodes.remove(nodes.temp_path(self._root / name, key))
        for name, path, old, new in reversed(self._steps):
            is_in_the_way = new and (old is None or _is_folder(old) != _is_folder(new))
            if is_in_the_way and self._root.reaches(name):
                if _is_folder(new):
                    nodes.remove_if_empty(path)
                elif not _is_real_folder(path):
                    path.unlink(missing_ok=True)
        for _, path, old, _ in self._steps:
            if old and _is_folder(old) and _is_real_folder(path):
                path.chmod(nodes.working_mode(old))
            elif old:
                nodes.place(path, old, self._copies[old.digest] if old.digest else b"", key)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
