"""The tool that moves. It is one rename each way, so no contents are saved, however large."""

import json
import operator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ledger import Effect, NotApplied, Tool, UndoConflict, tool
from ledger.tools.files import in_use, nodes, writing
from ledger.tools.files.disk import Disk
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import folders_above
from ledger.tools.files.root import Root, StoreFiles, failure_is_not_applied, lstat
from ledger.tools.files.undoing import ASKED, CHANGED, Plan, attach_undo
from ledger.tools.files.walk import Walker
from ledger.tools.kit import failure_is_doubt, is_settled

MAX_HASHED_BYTES = 64 * 2**20
"""A larger file is known by its size and time. Logged fingerprints depend on this."""


@dataclass(frozen=True)
class _MovePlan:
    root: str
    source: str
    destination: str
    folders: list[str]
    fingerprints: list[str]

    def __str__(self) -> str:
        return f"Moved {self.source} to {self.destination}."


def _fingerprints(root: Root, walker: Walker, name: str, effect: Effect, disk: Disk) -> list[str]:
    """Two digests: one of all that is at the name, and one without what Git ignores.

    A match of either is enough, so that a new cache file does not stop an undo.
    """
    if not disk.reaches(root, name) or disk.kind(root / name) is None:
        return []
    store, whole, visible = StoreFiles(effect.store_file), [], []
    is_hidden = walker.hider(name)
    for path in disk.walk(root / name):
        if isinstance(node := disk.source(path), Path):
            found = node.lstat()
            is_read = nodes.kind_of(found) == "file" and found.st_size <= MAX_HASHED_BYTES
            is_read &= not store.owns(str(node), found)
            node = Node.of(node, found, nodes.read_bytes(node) if is_read else None)
        assert node is not None
        where = path.relative_to(root / name).as_posix()
        whole.append([where, node.kind, node.mode, node.size, node.digest, node.mtime, node.link])
        if not is_hidden(root.name_of(path), node.kind == "folder"):
            visible.append(whole[-1])
    return [nodes.digest_of(json.dumps(view).encode()) for view in (whole, visible)]


@dataclass
class _MoveBack:
    root: Root
    move: _MovePlan
    disk: Disk
    is_needed: bool

    def carry_out(self) -> None:
        source, destination = self.root / self.move.source, self.root / self.move.destination
        if self.is_needed:
            with failure_is_not_applied(self.move.destination):
                destination.rename(source)
            nodes.sync_folders(source, destination)
        writing.remove_empty_folders(self.root, self.move.folders)

    def pretend(self) -> None:
        if self.is_needed:
            self.disk.pretend_move(self.root / self.move.destination, self.root / self.move.source)
        for folder in (self.root / name for name in reversed(self.move.folders)):
            if self.disk.kind(folder) == "folder" and not self.disk.names_in(folder):
                self.disk.pretend(folder, None)


def _is_only_at(
    root: Root,
    walker: Walker,
    here: str,
    there: str,
    move: _MovePlan,
    effect: Effect,
    disk: Disk | None = None,
) -> bool:
    disk = disk or Disk()
    found = [] if disk.kind(root / there) else _fingerprints(root, walker, here, effect, disk)
    return any(map(operator.eq, found, move.fingerprints))


def plan_move_back(root: Root, walker: Walker, plan: Plan) -> None:
    is_only_at = partial(_is_only_at, root, walker)
    move, disk = _MovePlan(**root.checked(plan.effect.saved)), plan.disk
    ends = move.source, move.destination
    within = [each[:-1] for each in plan.kept if each.startswith(f"{move.destination}/")]
    if within or any(map(plan.keeps, ends)):  # It is one rename, so all of it stays.
        for name in (*ends, *within):
            plan.say(name, "kept", ASKED)
        return
    with failure_is_not_applied(move.destination):
        is_due = is_only_at(move.destination, move.source, move, plan.effect, disk)
        is_back = plan.resumed and is_only_at(*ends, move, plan.effect, disk)
        held = [disk.source(each) for each in disk.walk(root / move.destination)]
    if not (is_back or (is_due and disk.reaches(root, move.source))):
        is_taken = disk.kind(root / move.source) or not disk.reaches(root, move.source)
        plan.obstacles[move.source if is_taken else move.destination] = CHANGED
    elif in_use.databases([each for each in held if isinstance(each, Path)], disk.stopped):
        plan.obstacles[move.destination] = in_use.DATABASE
    plan.say(move.source, "recreated")
    plan.say(move.destination, "removed")
    plan.steps.append(_MoveBack(root, move, disk, is_needed=is_due))


def foresee_move(root: Root, walker: Walker, plan: Plan) -> None:
    """Pretend to make the plan's move again here, or say what would stop that."""
    move, disk = _MovePlan(**root.checked(plan.effect.saved)), plan.disk
    found = _fingerprints(root, walker, move.source, plan.effect, disk)
    above = [root / each for each in folders_above(move.destination)][::-1]
    if not any(map(operator.eq, found, move.fingerprints)):
        plan.obstacles[move.source] = CHANGED
    elif disk.kind(root / move.destination) or {*map(disk.kind, above)} - {"folder", None}:
        plan.obstacles[move.destination] = CHANGED
    else:
        for folder in (each for each in above if not disk.kind(each)):
            disk.pretend(folder, nodes.new_folder())
        disk.pretend_move(root / move.source, root / move.destination)


def moving_tool(root: Root, walker: Walker) -> Tool:
    def both_ends(source: str, destination: str, effect: Effect) -> list[str]:
        ends = (root.locate_to_change(each, effect, follow=False) for each in (source, destination))
        return [root.target(name) for name in ends]

    is_only_at = partial(_is_only_at, root, walker)

    def confirm(here: str, there: str, move: _MovePlan, effect: Effect) -> None:
        if not is_only_at(here, there, move, effect):
            raise UndoConflict(f"Someone has changed {here!r} or {there!r} since.")

    def to_check(effect: Effect) -> _MovePlan:
        with failure_is_doubt():
            return _MovePlan(**root.checked(effect.saved))

    @tool(target=both_ends, lag=0, decision=True, not_applied=())
    def move_file(source: str, destination: str, effect: Effect) -> str:
        """Move or rename a file, link or folder. Give its whole new path, which must be free."""
        move = _MovePlan(**root.checked(effect.saved))
        try:
            with failure_is_not_applied(source):
                outermost = [*move.folders, move.destination][0]
                if lstat(root / move.destination) or not root.reaches(outermost):
                    raise writing.changed_meanwhile(destination)
                writing.make_folders(root, move.folders)
                (root / move.source).rename(root / move.destination)
        except NotApplied:
            writing.remove_empty_folders(root, move.folders)
            raise
        nodes.sync_folders(root / move.source, root / move.destination)
        return str(move)

    @move_file.prepare
    def plan(source: str, destination: str, effect: Effect) -> dict[str, Any]:
        old, new = (
            writing.planned_name(root, end, effect, follow=False) for end in (source, destination)
        )
        with failure_is_not_applied(source):
            if lstat(root / new) or (destination.endswith("/") and not (root / old).is_dir()):
                raise NotApplied(
                    f"{destination!r} is taken, or names a folder. Give the full new path, and "
                    "delete whatever is there first."
                )
            if new.startswith(f"{old}/"):
                raise NotApplied(f"{source!r} cannot be moved into itself.")
            if not (found := _fingerprints(root, walker, old, effect, Disk())):
                raise NotApplied(f"There is nothing at {source!r}.")
            first = effect.original and effect.original.saved
            if first and not any(map(operator.eq, found, first["fingerprints"])):
                raise writing.changed_since_undo(source)
            in_use.refuse_databases(each for each, _ in nodes.walk_all(root / old))
            return asdict(_MovePlan(root.destination, old, new, root.missing_folders(new), found))

    @move_file.check
    def find(effect: Effect) -> str:
        move = to_check(effect)
        if is_settled(effect):
            confirm(move.destination, move.source, move, effect)
        if is_only_at(move.destination, move.source, move, effect):
            return str(move)
        if is_only_at(move.source, move.destination, move, effect):
            writing.remove_empty_folders(root, move.folders)
            raise NotApplied(f"It was interrupted before {move.source!r} was moved.")
        raise writing.cannot_tell(move.source)

    def confirm_moved_back(effect: Effect) -> None:
        move = to_check(effect)
        confirm(move.source, move.destination, move, effect)

    attach_undo(move_file, partial(plan_move_back, root, walker), confirm_moved_back)
    return move_file
