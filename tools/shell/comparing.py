"""Comparing the workspace around a command: what its undo can take back, and what it must leave."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ledger import Effect
from ledger.log.changes import Action
from ledger.tools.files import in_use, nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.patch import Patch, PathChange, folders_above
from ledger.tools.files.root import Root
from ledger.tools.files.stamps import Stamp, is_before
from ledger.tools.git.change import GitChange
from ledger.tools.git.state import State, names_of
from ledger.tools.git.trace import Trace
from ledger.tools.shell.baseline.baseline import Baseline, Difference, Outline
from ledger.tools.shell.capture import NOT_CAPTURED, Capture
from ledger.tools.shell.reach.findings import Reach

NOT_ITS_OWN = "someone else changed it while the command ran"
BIG_TREE = "it is a big ignored tree, of which no copy is kept"
ONLY_COPY = "it may be the only copy of something"


@dataclass(frozen=True)
class Ran:
    """What is known of a command that has ended. `before` is the workspace as it found it."""

    before: Outline
    started_ns: int
    reach: Reach
    trace: Trace
    is_sandboxed: bool


def capture(root: Root, baseline: Baseline, ran: Ran, effect: Effect, max_bytes: int) -> Capture:
    """It puts the old and the new contents in the log, up to `max_bytes` of them."""
    return _Comparison(root, baseline, ran, effect, max_bytes).capture()


class _Comparison:
    def __init__(self, root: Root, baseline: Baseline, ran: Ran, effect: Effect, room: int) -> None:
        self._root, self._baseline, self._ran = root, baseline, ran
        self._effect, self._room = effect, room
        self._found, self._after = baseline.differences()
        self._changes: dict[str, PathChange] = {}
        self._staying: dict[str, tuple[Action, str]] = {}
        self._git: list[GitChange] = []
        self._has_lost = False
        """Something that cannot be put back has vanished."""

    def capture(self) -> Capture:
        self._compare_outlines()
        for name, difference in self._found.items():
            self._compare(name, difference)
        self._compare_repositories()
        if self._ran.reach.only_reads:
            named = [*self._staying, *(e for e in self._changes if not self._is_by_product(e))]
            self._changes, self._staying = {}, dict.fromkeys(named, ("kept", NOT_ITS_OWN))
        for path in in_use.databases(self._root / name for name in self._changes):
            self._leave(self._root.name_of(path), in_use.DATABASE)
        self._save_old_contents()
        self._save_new_contents()
        self._add_folders()
        minor: dict[str, Action] = {
            name: "kept" if self._is_by_product(name) else "left"
            for name in self._changes
            if self._found[name].sort.kind != "work"
        }
        made = Capture(Patch(self._root, self._changes, minor), self._git)
        for name, said in sorted(self._staying.items()):
            made.note([name], *said)
        return made

    def _is_by_product(self, name: str) -> bool:
        return self._found[name].sort.is_by_product

    def _leave(self, name: str, why: str, action: Action = "left") -> None:
        self._changes.pop(name, None)
        if not (name in self._found and self._found[name].sort.kind == "cache"):
            self._staying[name] = action, why

    def _compare_outlines(self) -> None:
        before, after = self._ran.before, self._after
        if before.root_mode != after.root_mode:
            self._leave(".", NOT_CAPTURED)
        for prefix in before.unreadable ^ after.unreadable:
            self._leave(prefix or ".", "it could not be read")
        # Taking its files from a new repository would leave half of one.
        new = [e for e in after.repositories.keys() - before.repositories.keys() if e[:3] != "../"]
        for name in new:
            self._leave(name, "it is a new repository")
        whole = (*before.unreadable, *(e.removesuffix(".git") for e in new if e != ".git"))
        self._found = {n: e for n, e in self._found.items() if not f"{n}/".startswith(whole)}

    def _compare(self, name: str, difference: Difference) -> None:
        old, new, node, sort = difference
        if old and new and node is None and not _differs(old, new):
            return None
        if (old and node is None) or (old is None and not sort.is_copied and sort.kind != "cache"):
            has_grown = new and new.size >= (old.size if old else 0)
            if sort.kind == "cache" or (sort.kind == "log" and has_grown):
                return None
            self._has_lost |= new is None
            if sort.top and sort.top != name:
                return self._leave(sort.top, BIG_TREE)
            is_tree = any(each and each.is_folder for each in (old, new))
            return self._leave(name, BIG_TREE if is_tree else NOT_CAPTURED)
        now = self._read(name, with_digest=sort.is_copied or node is not None) if new else None
        if now != node:
            self._changes[name] = PathChange(node, now)
        return None

    def _read(self, name: str, *, with_digest: bool) -> Node | None:
        path, data = self._root / name, None
        with suppress(FileNotFoundError, NotADirectoryError):
            found = path.lstat()
            if with_digest and nodes.kind_of(found) == "file" and found.st_size <= self._room:
                with suppress(PermissionError):
                    data = nodes.read_bytes(path)
            return Node.of(path, found, data)
        return None

    def _compare_repositories(self) -> None:
        before, after, trace = (
            self._ran.before.repositories,
            self._after.repositories,
            self._ran.trace,
        )
        for name in before.keys() - after.keys():
            if name not in self._changes and name[:3] != "../":  # A `.git` file can be put back.
                self._has_lost = True
                self._leave(name, "the repository is gone")

        def is_idle(name: str) -> bool:
            return not ((it := after[name].repository) and trace.wrote_in(it.top))

        earlier: dict[Path, GitChange] = {}
        for name in sorted(before.keys() & after.keys(), key=lambda each: (is_idle(each), each)):
            old, new = before[name], after[name]
            if old.repository is None or old.repository != new.repository:
                if (old.stamps, old.repository) != (new.stamps, new.repository):
                    self._leave(name, f"Git could not read it ({old.error or new.error})")
                continue
            change = GitChange.between(name, old, new)
            if (first := earlier.setdefault(old.repository.common, change)) is not change:
                change = change.without_shared(first)
            if change.labels():
                self._attribute(change, old, new, is_idle=is_idle(name))

    def _attribute(self, change: GitChange, old: State, new: State, *, is_idle: bool) -> None:
        """A person may use Git while a long command runs. What they did is not the command's."""
        assert new.repository is not None
        reach, commits = self._ran.reach, self._ran.trace.commands[new.repository.top]["commit"]
        said: tuple[str, Action] | None = None
        if reach.only_reads or (is_idle and (change.refs or change.index or change.stash)):
            is_sure = not reach.unknown  # A program may use Git through a library.
            said = (
                (NOT_ITS_OWN, "kept") if is_sure else ("no git of the command changed it", "left")
            )
        elif change.has_commits_of_others(old, commits):
            said = "someone else committed while the command ran", "left"
        if said:
            staged = names_of(self._root.path, change.dot_git, change.index)
            for name in [*change.labels(with_bookmarks=False), *self._changes.keys() & staged]:
                self._leave(name, *said)
            return
        wanted = change.digests()
        for files in (old.own_files, old.common_files, new.own_files, new.common_files):
            for node, data in files.values():
                if node.digest in wanted:
                    self._effect.put_blob(data)
        self._git.append(change)

    def _by_size(self, side: int) -> list[tuple[str, Node]]:
        """The files on one side. If not all will fit, small ones are the likeliest to be work."""
        found = [(name, change[side]) for name, change in self._changes.items()]
        files = [(name, node) for name, node in found if node and node.kind == "file"]
        return sorted(files, key=lambda each: (self._is_by_product(each[0]), each[1].size))

    def _save(self, node: Node, data: bytes | None) -> bool:
        if data is None or nodes.digest_of(data) != node.digest:
            return False
        self._room -= node.size
        self._effect.put_blob(data)
        return True

    def _save_old_contents(self) -> None:
        for name, node in self._by_size(0):
            data = self._baseline.contents(node.digest or "") if node.size <= self._room else None
            if not self._save(node, data):
                self._has_lost |= self._changes[name].after is None and not self._is_by_product(
                    name
                )
                self._leave(name, NOT_CAPTURED)

    def _save_new_contents(self) -> None:
        """An undo removes only what the log can bring back, and nothing from elsewhere."""
        known = {change.before.digest for change in self._changes.values() if change.before}
        stays_inside = self._ran.is_sandboxed or self._ran.reach.is_local
        if self._has_lost or not stays_inside:
            suspects = [e for e in self._changes if self._is_suspect(e, stays_inside=stays_inside)]
            copied = known | self._baseline.digests() if suspects else known
            for name in suspects:
                if (new := self._changes[name].after) and (new.digest or "") not in copied:
                    self._leave(name, ONLY_COPY)
        for name, node in self._by_size(1):
            is_cached = self._is_by_product(name) and not in_use.is_log(name)
            if is_cached or (node.digest and node.digest in known):
                continue
            data = None
            with suppress(OSError):
                data = nodes.read_bytes(self._root / name) if node.size <= self._room else None
            if not self._save(node, data):
                self._leave(name, NOT_CAPTURED)

    def _is_suspect(self, name: str, *, stays_inside: bool) -> bool:
        old, new, *_ = self._found[name]
        if new is None or new.is_folder or self._is_by_product(name):
            return False
        if self._has_lost and old is None:  # It may be what was lost, renamed or packed.
            return True
        is_other_file = old is None or (old.inode, old.mtime) != (new.inode, new.mtime)
        return not stays_inside and is_other_file and is_before(new.mtime, self._ran.started_ns)

    def _add_folders(self) -> None:
        """A tracked file in a big ignored tree needs the folders that held it."""
        for name in list(self._changes):
            for above in folders_above(name):
                if above not in self._changes and above in self._found:
                    old, new, *_ = self._found[above]
                    if old and old.is_folder and new is None:
                        folder = Node("folder", old.mode & 0o7777, owner=[old.uid, old.gid])
                        self._changes[above] = PathChange(folder, None)


def _differs(old: Stamp, new: Stamp) -> bool:
    """For a path with no copy. Linking to a file from elsewhere changes its `ctime` too."""
    if old.is_folder or new.is_folder:
        return old.mode != new.mode
    return old[:4] != new[:4] or (old.ctime != new.ctime and old.links == new.links == 1)
