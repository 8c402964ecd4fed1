"""Comparing the scans around a command: what an undo can take back, and what it must leave."""

from collections.abc import Callable
from pathlib import Path

from ledger.tools.files import nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import Patch, PathChange
from ledger.tools.files.root import Root, lstat
from ledger.tools.shell.baseline import Scan, signature_of, tick_of


def capture(
    root: Root, before: Scan, after: Scan, started_ns: int, save: Callable[[str, Node], bool]
) -> tuple[Patch, list[str]]:
    """The patch, and what the command is known to have changed that the patch does not take back.

    `save` puts a file's contents in the log, and says whether it could.
    """
    changes = _differences(root, before, after)
    lost = [name for name in before.ignored if _is_damaged(root, name, before, after)]
    for name, (old, _) in sorted(changes.items(), key=lambda each: _size(each[1].before)):
        if old and (old.kind == "special" or (old.kind == "file" and not save(name, old))):
            lost.append(name)
            del changes[name]

    # An undo must never remove what may be the only copy of something that was there before.
    recoverable = {seen.node.digest for name, seen in before.seen.items() if name not in lost}

    def may_be_only_copy(name: str, old: Node | None, new: Node | None) -> bool:
        if new is None or new.kind == "folder" or (new.digest and new.digest in recoverable):
            return False
        if lost and old is None:  # It may be what was lost, renamed or packed.
            return True
        mtime = after.seen[name].mtime if name in after.seen else started_ns + 1
        is_old = mtime + tick_of(mtime) <= started_ns  # It came from a path that is not scanned.
        # No scan can tell where new contents came from, so they go only if the log has them.
        return new.kind == "file" and (is_old or not save(name, new))

    appeared = after.ignored.keys() - before.ignored.keys()
    repositories = [name for name in appeared if Path(name).name == ".git"]
    repository_folders = tuple(name.removesuffix(".git") for name in repositories if name != ".git")
    for name in [name for name in changes if f"{name}/".startswith(repository_folders)]:
        del changes[name]  # Taking its files from a new repository would leave half of one.
    by_size = sorted(changes, key=lambda name: _size(changes[name].after))
    spared = [name for name in by_size if may_be_only_copy(name, *changes[name])]
    for name in spared:
        del changes[name]
    return Patch(root, changes), sorted({*lost, *spared, *repositories})


def _is_damaged(root: Root, name: str, before: Scan, after: Scan) -> bool:
    """Whether something that is not captured has gone, been rewritten or lost what it held."""
    if name in after.ignored:
        return not before.ignored[name] <= after.ignored[name]
    is_there = root.reaches(name) and lstat(root / name)
    return not (is_there and before.ignored[name] <= signature_of(root / name))


def _size(node: Node | None) -> int:
    return node.size if node else 0


def _differences(root: Root, before: Scan, after: Scan) -> dict[str, PathChange]:
    """A file that a change to `.gitignore` reveals or hides was not created or deleted by that."""
    changes = {}
    for name, seen in after.seen.items():
        if (old := before.seen.get(name)) is None:
            if not _is_hidden(name, before):
                changes[name] = PathChange(None, seen.node)
        elif old is not seen and not _is_same(root, name, old.node, seen.node):
            changes[name] = PathChange(old.node, seen.node)
    for name in before.seen.keys() - after.seen.keys():
        node = before.seen[name].node
        if not (_is_hidden(name, after) and root.reaches(name) and (found := lstat(root / name))):
            changes[name] = PathChange(node, None)
        elif not nodes.is_at(root / name, node):
            changes[name] = PathChange(node, Node.of(root / name, found))
    return changes


def _is_same(root: Root, name: str, old: Node, new: Node) -> bool:
    was_read_once = bool(old.digest) != bool(new.digest)
    return nodes.is_at(root / name, old) if was_read_once else old == new


def _is_hidden(name: str, scan: Scan) -> bool:
    while name and name not in scan.ignored:
        name = name.rpartition("/")[0]
    return bool(name)
