"""The tool that moves. It is one rename each way, so no contents are saved, however large."""

import json
import operator
from dataclasses import asdict, dataclass
from typing import Any

from ledger import Effect, NotApplied, Tool, UndoConflict, tool
from ledger.tools.files import nodes, writing
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, StoreFiles, failure_is_not_applied, lstat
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


def _fingerprints(root: Root, walker: Walker, name: str, effect: Effect) -> list[str]:
    """Two digests: one of all that is at the name, and one without what Git ignores.

    A match of either is enough, so that a new cache file does not stop an undo.
    """
    if not root.reaches(name) or lstat(root / name) is None:
        return []
    store, listing = StoreFiles(effect), {}
    for path, found in nodes.walk_all(root / name):
        is_read = nodes.kind_of(found) == "file" and found.st_size <= MAX_HASHED_BYTES
        data = nodes.read_bytes(path) if is_read and not store.owns(str(path), found) else None
        node = Node.of(path, found, data)
        where = path.relative_to(root / name).as_posix()
        listing[path] = [where, node.kind, node.mode, node.size, node.digest, node.mtime, node.link]
    seen = {root / name, *(root / each for each, found in walker.walk(store, name) if found)}
    views = list(listing.values()), [entry for path, entry in listing.items() if path in seen]
    return [nodes.digest_of(json.dumps(view).encode()) for view in views]


def moving_tool(root: Root, walker: Walker) -> Tool:
    def both_ends(source: str, destination: str, effect: Effect) -> list[str]:
        ends = (root.locate_to_change(each, effect, follow=False) for each in (source, destination))
        return [root.target(name) for name in ends]

    def is_only_at(here: str, there: str, move: _MovePlan, effect: Effect) -> bool:
        found = [] if lstat(root / there) else _fingerprints(root, walker, here, effect)
        return any(map(operator.eq, found, move.fingerprints))

    def confirm(here: str, there: str, move: _MovePlan, effect: Effect) -> None:
        if not is_only_at(here, there, move, effect):
            raise UndoConflict(f"Someone has changed {here!r} or {there!r} since.")

    def to_check(effect: Effect) -> _MovePlan:
        with failure_is_doubt():
            return _MovePlan(**root.checked(effect.saved))

    @tool(target=both_ends, lag=0, decision=True)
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
            if not (found := _fingerprints(root, walker, old, effect)):
                raise NotApplied(f"There is nothing at {source!r}.")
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

    @move_file.undo
    def move_back(effect: Effect) -> None:
        move = _MovePlan(**root.checked(effect.saved))
        with failure_is_not_applied(move.destination):
            is_reachable = root.reaches(move.source)
            if not (is_reachable and is_only_at(move.destination, move.source, move, effect)):
                raise UndoConflict(
                    f"Someone has changed {move.destination!r} or {move.source!r} since. "
                    "Nothing was touched."
                )
            (root / move.destination).rename(root / move.source)
        nodes.sync_folders(root / move.source, root / move.destination)
        writing.remove_empty_folders(root, move.folders)

    @move_file.check_undo
    def find_moved_back(effect: Effect) -> None:
        move = to_check(effect)
        if is_settled(effect):
            confirm(move.source, move.destination, move, effect)
            return
        if is_only_at(move.destination, move.source, move, effect):
            raise NotApplied("The undo did not finish.")
        if not is_only_at(move.source, move.destination, move, effect):
            raise writing.cannot_tell(move.source)
        writing.remove_empty_folders(root, move.folders)

    return move_file
