"""From the differences around a command to what its undo can take back, and what it must leave."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ledger.log.changes import Action
from ledger.tools.files import in_use, nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import Patch, PathChange, folders_above
from ledger.tools.files.root import Root
from ledger.tools.files.stamps import Stamp, is_before
from ledger.tools.git import blame
from ledger.tools.git.change import GitChange
from ledger.tools.git.state import State, names_of
from ledger.tools.git.verbs import GitRun
from ledger.tools.shell.baseline.baseline import Baseline, Comparison, Difference
from ledger.tools.shell.baseline.sorting import TOOL_CACHES
from ledger.tools.shell.capture import NOT_CAPTURED, Capture
from ledger.tools.shell.reach.findings import Reach

NOT_ITS_OWN = "someone else changed it while the command ran"
NOT_SURELY_ITS_OWN = "the command's text does not show that the change was its own"
BIG_TREE = "it is a big ignored tree, of which no copy is kept"
NEW_REPOSITORY = "it is a new repository"
ONLY_COPY = "it may be the only copy of something"


@dataclass(frozen=True)
class Ran:
    """What is known of a command. `git_in` gives its runs of `git` in a working tree."""

    started_ns: int
    reach: Reach
    git_in: Callable[[Path], Sequence[GitRun]]
    is_sandboxed: bool = False


def capture(root: Root, baseline: Baseline, seen: Comparison, ran: Ran, max_bytes: int) -> Capture:
    """It holds the old and the new contents, up to `max_bytes` of them."""
    draft = _Draft(root, seen, max_bytes)
    _add_outline(draft, seen)
    for name, difference in draft.paths.items():
        _add_path(draft, name, difference)
    _add_repositories(draft, seen, ran)
    if ran.reach.only_reads:
        for name in [*draft.staying, *draft.changes]:
            draft.leave(name, NOT_ITS_OWN, "kept")
    for path in in_use.databases(root / name for name in draft.changes):
        draft.leave(root.name_of(path), in_use.DATABASE)
    _save_old_contents(draft, baseline)
    _spare_only_copies(draft, baseline, ran)
    _save_new_contents(draft)
    _add_folders(draft)
    for path in ran.reach.uncaptured:
        draft.leave(root.name_of(path), NOT_CAPTURED)
    return draft.finish(ran.reach)


class _Draft:
    """A path is in `changes` for as long as it seems that an undo can put it back."""

    def __init__(self, root: Root, seen: Comparison, room: int) -> None:
        self.root, self.paths, self.room = root, seen.paths, room
        self.changes: dict[str, PathChange] = {}
        self.staying: dict[str, tuple[Action, str]] = {}
        self.git: list[GitChange] = []
        self.blobs: list[bytes] = []
        self.has_lost = False
        """Something that cannot be put back has vanished."""

    def is_by_product(self, name: str) -> bool:
        return self.paths[name].sort.is_by_product

    def leave(self, name: str, why: str, action: Action = "left") -> None:
        self.changes.pop(name, None)
        if not (name in self.paths and self.paths[name].sort.kind == "cache"):
            self.staying[name] = action, why

    def save(self, node: Node, read: Callable[[], bytes | None]) -> bool:
        with suppress(OSError):
            if node.size <= self.room and (data := read()) is not None:
                is_whole = nodes.digest_of(data) == node.digest
                self.room -= node.size * is_whole
                self.blobs += [data] * is_whole
                return is_whole
        return False

    def files(self, side: int) -> list[tuple[str, Node]]:
        """Those on one side. If not all will fit, small ones are the likeliest to be work."""
        found = [(name, change[side]) for name, change in self.changes.items()]
        files = [(name, node) for name, node in found if node and node.kind == "file"]
        return sorted(files, key=lambda each: (self.is_by_product(each[0]), each[1].size))

    def finish(self, reach: Reach) -> Capture:
        """What a known command does not name may be a watcher's doing, so it stops no undo."""
        minor: dict[str, Action] = {
            name: "kept" if self.is_by_product(name) else "left"
            for name in self.changes
            if self.paths[name].sort.kind != "work"
            or (reach.is_local and not reach.names(self.root / name))
        }
        made = Capture(Patch(self.root, self.changes, minor), self.git, blobs=self.blobs)
        sorts = (self.paths[name].sort for name in self.changes)
        made.caches = sorted({each.top for each in sorts if each.kind == "cache" and each.top})
        for name, said in sorted(self.staying.items()):
            made.note([name], *said)
        return made


def _add_outline(draft: _Draft, seen: Comparison) -> None:
    _, before, after = seen
    if before.root_mode != after.root_mode:
        draft.leave(".", NOT_CAPTURED)
    for prefix in before.unreadable ^ after.unreadable:
        draft.leave(prefix or ".", "it could not be read")
    # Taking its files from a new repository would leave half of one.
    new = [e for e in after.repositories.keys() - before.repositories.keys() if e[:3] != "../"]
    for name in new:
        draft.leave(name, NEW_REPOSITORY)
    whole = (*before.unreadable, *(each.removesuffix(".git") for each in new if each != ".git"))
    draft.paths = {name: e for name, e in draft.paths.items() if not f"{name}/".startswith(whole)}


def _add_path(draft: _Draft, name: str, difference: Difference) -> None:
    old, new, node, sort, has_only_grown = difference
    had_no_copy = old is not None and node is None
    is_in_a_big_tree = not sort.is_copied and sort.kind == "ignored"
    within = name.removeprefix(sort.top or name).split("/")
    is_cached = sort.kind == "cache" or (is_in_a_big_tree and not TOOL_CACHES.isdisjoint(within))
    if not (had_no_copy or (old is None and is_in_a_big_tree)):
        is_worth_reading = node is not None or sort.is_copied or sort.kind != "cache"
        now = _read(draft.root / name, draft.room * is_worth_reading) if new else None
        if now != node:
            draft.changes[name] = PathChange(node, now)
    elif is_cached or (old and new and not _differs(old, new)):
        pass
    elif has_only_grown:
        draft.leave(name, "it is a log that has only grown", "kept")
    else:
        draft.has_lost |= new is None
        is_tree = sort.top not in (None, name) or any(e and e.is_folder for e in (old, new))
        if is_in_a_big_tree and is_tree and sort.top:
            draft.leave(sort.top, BIG_TREE)
        else:
            draft.leave(name, NOT_CAPTURED)


def _differs(old: Stamp, new: Stamp) -> bool:
    """For a path with no copy. Linking to a file from elsewhere changes its `ctime` too."""
    if old.is_folder or new.is_folder:
        return old.mode != new.mode
    return old[:4] != new[:4] or (old.ctime != new.ctime and old.links == new.links == 1)


def _read(path: Path, max_bytes: int) -> Node | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        found, data = path.lstat(), None
        if nodes.kind_of(found) == "file" and found.st_size <= max_bytes:
            with suppress(PermissionError):
                data = nodes.read_bytes(path)
        return Node.of(path, found, data)
    return None


def _add_repositories(draft: _Draft, seen: Comparison, ran: Ran) -> None:
    before, after = seen.before.repositories, seen.after.repositories
    for name in before.keys() - after.keys():
        it = before[name].repository  # A `.git` file can be put back, if what it names is there.
        if name[:3] != "../" and not (name in draft.changes and it and it.own.is_dir()):
            draft.has_lost = True
            draft.leave(name, "the repository is gone")

    def is_idle(name: str) -> bool:
        it = after[name].repository
        return not it or all(each.only_reads for each in ran.git_in(it.top))

    earlier: dict[Path, GitChange] = {}
    for name in sorted(before.keys() & after.keys(), key=lambda each: (is_idle(each), each)):
        old, new = before[name], after[name]
        if old.repository is None or old.repository != new.repository:
            if (old.stamps, old.repository) != (new.stamps, new.repository):
                draft.leave(name, f"Git could not read it ({old.error or new.error})")
            continue
        change, runs = GitChange.between(name, old, new), ran.git_in(old.repository.top)
        if (first := earlier.setdefault(old.repository.common, change)) is not change:
            change = change.without_shared(first)
        for part in blame.beyond_undo(old, new, runs):
            draft.leave(change.label(part), NOT_CAPTURED)
        if not change.labels():
            continue
        if not ran.reach.only_reads and blame.is_explained(change, old, runs):
            own = blame.own_part(
                change, runs, edits_config=old.repository.common / "config" in ran.reach.written
            )
            for label in {*change.labels(with_bookmarks=False)} - {*own.labels()}:
                draft.leave(label, NOT_ITS_OWN, "kept")
            _add_own_change(draft, own, old, new)
        else:
            # An unknown program may use Git through a library.
            _leave_to_others(
                draft, change, ran.reach, is_sure=is_idle(name) and not ran.reach.unknown
            )


def _add_own_change(draft: _Draft, change: GitChange, old: State, new: State) -> None:
    wanted = change.digests()
    for files in (old.own_files, old.common_files, new.own_files, new.common_files):
        draft.blobs += [data for node, data in files.values() if node.digest in wanted]
    draft.git += [change] * bool(change.labels())


def _leave_to_others(draft: _Draft, change: GitChange, reach: Reach, *, is_sure: bool) -> None:
    """The files that someone staged or checked out meanwhile stay too."""
    staged = draft.changes.keys() & names_of(draft.root.path, change.dot_git, change.index)
    for name in [*change.labels(with_bookmarks=False), *staged]:
        if is_sure and not (name in staged and reach.names(draft.root / name)):
            draft.leave(name, NOT_ITS_OWN, "kept")
        else:
            draft.leave(name, NOT_SURELY_ITS_OWN)


def _save_old_contents(draft: _Draft, baseline: Baseline) -> None:
    for name, node in draft.files(0):
        if not draft.save(node, partial(baseline.contents, node.digest or "")):
            draft.has_lost |= draft.changes[name].after is None and not draft.is_by_product(name)
            draft.leave(name, NOT_CAPTURED)


def _spare_only_copies(draft: _Draft, baseline: Baseline, ran: Ran) -> None:
    stays_inside = ran.is_sandboxed or ran.reach.is_local

    def is_suspect(name: str) -> bool:
        old, new, *_ = draft.paths[name]
        if new is None or new.is_folder or draft.is_by_product(name):
            return False
        if draft.has_lost and old is None:  # It may be what was lost, renamed or packed.
            return True
        is_other_file = old is None or (old.inode, old.mtime) != (new.inode, new.mtime)
        return not stays_inside and is_other_file and is_before(new.mtime, ran.started_ns)

    if suspects := list(filter(is_suspect, draft.changes)):
        copied = baseline.digests() - {None}
        for name in suspects:
            if (new := draft.changes[name].after) and new.digest not in copied:
                draft.leave(name, ONLY_COPY)


def _save_new_contents(draft: _Draft) -> None:
    """An undo removes only what the log can bring back, or what a cache held."""
    saved = {node.digest for _, node in draft.files(0)}
    for name, node in draft.files(1):
        is_cached = draft.is_by_product(name) and not in_use.is_log(name)
        read = partial(nodes.read_bytes, draft.root / name)
        if not (is_cached or node.digest in saved or draft.save(node, read)):
            draft.leave(name, NOT_CAPTURED)


def _add_folders(draft: _Draft) -> None:
    """A tracked file in a big ignored tree needs the folders that held it."""
    for name in list(draft.changes):
        for above in folders_above(name):
            if above not in draft.changes and above in draft.paths:
                old, new, *_ = draft.paths[above]
                if old and old.is_folder and new is None:
                    folder = Node("folder", old.mode & 0o7777, owner=[old.uid, old.gid])
                    draft.changes[above] = PathChange(folder, None)
