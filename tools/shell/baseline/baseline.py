"""The workspace as it was before a command: a stamp for every path, and a copy of most files."""

import os
import sqlite3
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ledger.tools.files import attributes, nodes
from ledger.tools.files.nodes import Node
from ledger.tools.files.root import Root, StoreFiles, lstat
from ledger.tools.files.stamps import Stamp
from ledger.tools.files.walk import Walker
from ledger.tools.git.state import Repositories, State
from ledger.tools.shell.baseline.copies import Copies, Kept
from ledger.tools.shell.baseline.sorting import Sort, Sorter
from ledger.tools.shell.baseline.tree import Changed, Tree, is_dot_git

_TAIL_BYTES = 4096


class Difference(NamedTuple):
    """A path that a command may have changed.

    Attributes:
        node: What was there, if it can be put back.
        sort: How it is sorted now. If it had no copy, it is how it was sorted then.
        has_only_grown: It is a log with no copy, and its old end is where it was.
    """

    old: Stamp | None
    new: Stamp | None
    node: Node | None
    sort: Sort
    has_only_grown: bool = False


class Outline(NamedTuple):
    """What is compared as a whole. Each repository is under the name of its `.git`."""

    root_mode: int | None
    unreadable: frozenset[str]
    repositories: dict[str, State]


class Comparison(NamedTuple):
    paths: dict[str, Difference]
    before: Outline
    after: Outline


class Baseline:
    """Only one thread may use it at a time.

    With an `owner`, it is that one's alone, and can be `resumed` after the owner is killed.
    """

    def __init__(
        self,
        root: Root,
        walker: Walker,
        max_file_bytes: int,
        max_bytes: int,
        owner: str = "",
        home: Path | None = None,
    ) -> None:
        self._root, self._walker, self._owner = root, walker, owner
        self._max_file_bytes, self._max_bytes = max_file_bytes, max_bytes
        self._copies = Copies(root.path, max_file_bytes, max_bytes, owner, home=home)
        self._forget()

    def _forget(self) -> None:
        self._tree, self._repositories = Tree(self._root.path), Repositories(self._root.path)
        self._kept: dict[str, Kept] = {}
        self._room = self._max_bytes
        self._behind: set[str] = set()
        """The tree has seen these change, and they have yet to be copied."""
        self._recent: set[str] = set()
        self._missed: set[str] = set()
        """These should have copies, but were open or did not fit."""
        self._linked: set[str] = set()
        """These have other names, through which they can change with no event."""
        self._tracked: Collection[str] = ()
        self._before: Outline | None = None
        self._loaded: tuple[int, int] | None = None

    @property
    def is_cold(self) -> bool:
        return self._loaded is None

    @contextmanager
    def taken(self, store: StoreFiles) -> Iterator[None]:
        """Catch up with the disk, and hold the copies while a command runs."""
        with ExitStack() as stack:
            try:
                self._open(store, stack, catch_up=True)
            except sqlite3.DatabaseError:  # A damaged cache has now been removed.
                self._open(store, stack, catch_up=True)
            yield

    @contextmanager
    def resumed(self, store: StoreFiles) -> Iterator[bool]:
        """Hold the copies as its owner's last process left them. Says whether they are there."""
        with ExitStack() as stack:
            with suppress(sqlite3.DatabaseError):
                self._open(store, stack, catch_up=False)
            yield self._before is not None

    def advance(self, seen: Comparison) -> None:
        """Start afresh from what was just compared. Later changes show in the next comparison."""
        with self._all_or_nothing():
            self._catch_up(seen.after)

    def _open(self, store: StoreFiles, stack: ExitStack, *, catch_up: bool) -> None:
        self._store = store
        with self._all_or_nothing(), ExitStack() as trial:
            trial.enter_context(self._copies.opened())
            if self._loaded != (self._copies.edition, os.getpid()):
                self._load()
            if catch_up:
                self._refresh()
                self._catch_up(self._outline())
            stack.push(trial.pop_all())

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Events that were read and not acted on are lost, so an error means starting afresh."""
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _load(self) -> None:
        self._forget()
        self._copies.prune_others()
        for name, kept in self._copies.listed():
            self._keep(name, kept)
            self._tree.assume(name, kept.stamp)
        if saved := self._copies.note():
            mode, unreadable, states = saved
            repositories = {name: State.from_json(each) for name, each in states.items()}
            self._before = Outline(mode, frozenset(unreadable), repositories)
        self._loaded = self._copies.edition, os.getpid()

    def _catch_up(self, outline: Outline) -> None:
        tracked = self._repositories.tracked
        due, self._behind, self._recent = self._behind | self._recent, set(), set()
        sorter = Sorter(self._tree, self._walker, tracked)
        due |= self._worth_another_look(due, sorter, is_new_index=tracked is not self._tracked)
        self._tracked = tracked
        for name in due:
            self._drop(name)
        found = [(name, stamp) for name in due if (stamp := self._tree.get(name))]
        sorts = [(sorter.sort(*each), *each) for each in found if not self._is_foreign(*each)]
        # If not all will fit, small files that are not ignored are the likeliest to be work.
        for sort, name, stamp in sorted(sorts, key=lambda e: (e[0].kind != "work", e[2].size)):
            self._copy(name, stamp, sort)
        if self._owner and outline != self._before:
            states = {name: each.as_json() for name, each in outline.repositories.items()}
            self._copies.put_note([outline.root_mode, [*outline.unreadable], states])
        self._before = outline
        self._copies.commit()

    def _worth_another_look(self, due: set[str], sorter: Sorter, *, is_new_index: bool) -> set[str]:
        """Paths with no copy that have not changed, but may get one now."""
        if any(name.rpartition("/")[2] == ".gitignore" for name in due):
            return {name for name, kept in self._kept.items() if kept.skipped}
        names = {name for name in self._missed if self._fits(self._kept[name].stamp)}
        names.update(filter(self._skipped_as, self._repositories.tracked if is_new_index else ()))
        for top in {sort.top for name in due if (sort := self._skipped_as(name)) and sort.top}:
            if (stamp := self._tree.get(top)) and sorter.sort(top, stamp).is_copied:
                names.update([top], (name for name, _ in self._tree.under(top)))
        return names

    def _skipped_as(self, name: str) -> Sort | None:
        return kept.skipped if (kept := self._kept.get(name)) else None

    def _fits(self, stamp: Stamp) -> bool:
        return stamp.is_file and stamp.size <= min(self._max_file_bytes, self._room)

    def _copy(self, name: str, stamp: Stamp, sort: Sort) -> None:
        path, data, kept = self._root / name, None, Kept(stamp, skipped=sort)
        is_recent = stamp.is_recent()
        with suppress(OSError):
            if not sort.is_copied:
                kept = kept._replace(tail=self._tail(name, stamp) if sort.kind == "log" else None)
            elif stat.S_ISLNK(stamp.mode):
                kept = Kept(stamp, link=os.readlink(path))  # noqa: PTH115
            elif stamp.is_folder:
                kept = Kept(stamp, extended=attributes.read(path))
            elif self._fits(stamp):
                data = nodes.read_bytes(path)
                stamp = stamp._replace(size=len(data))
                kept = Kept(stamp, nodes.digest_of(data), extended=attributes.read(path))
        is_recent = is_recent and data is not None
        self._recent.update([name] * is_recent)
        self._copies.put(name, kept, data, is_recent=is_recent)
        self._keep(name, kept)

    def _tail(self, name: str, stamp: Stamp) -> str:
        with nodes.open_file(self._root / name) as file:
            start = file.seek(max(stamp.size - _TAIL_BYTES, 0))
            return nodes.digest_of(file.read(stamp.size - start))

    def _keep(self, name: str, kept: Kept) -> None:
        self._kept[name] = kept
        if kept.digest:
            self._room -= kept.stamp.size
            self._linked.update([name] * (kept.stamp.links > 1))
        elif kept.skipped and kept.skipped.is_copied:
            self._missed.add(name)

    def _drop(self, name: str) -> None:
        if kept := self._kept.pop(name, None):
            self._linked.discard(name)
            self._missed.discard(name)
            self._room += kept.stamp.size if kept.digest else 0
            self._copies.drop(name)

    def _is_foreign(self, name: str, stamp: Stamp) -> bool:
        path = f"{self._root.path}/{name}"
        if f"{path}/".startswith(f"{self._copies.home}/") or (is_dot_git(name) and stamp.is_folder):
            return True
        has_other_names = stamp.is_file and stamp.links > 1
        return self._store.owns(path, lstat(self._root / name) if has_other_names else None)

    def _refresh(self) -> Changed:
        was_cold = self._tree.root_mode is None
        changed = self._tree.refresh(self._linked)
        now = (self._tree.get(name) for name in changed if name not in self._linked)
        if not was_cold and any(each and each.is_file and each.links > 1 for each in now):
            changed = self._tree.refresh(fully=True) | changed  # Its other names are not known.
        self._behind.update(changed)
        return changed

    def _outline(self) -> Outline:
        states = self._repositories.read(self._tree.dot_gits)
        return Outline(self._tree.root_mode, frozenset(self._tree.unreadable), states)

    def compare(self) -> Comparison:
        """What may have changed since it was taken. The copies stay as they were."""
        assert self._before is not None
        with self._all_or_nothing():
            self._refresh()
            after, paths = self._outline(), {}
            sorter = Sorter(self._tree, self._walker, self._repositories.tracked)
            for name in self._behind | self._recent:
                kept, new = self._kept.get(name), self._tree.get(name)
                if (stamp := new or (kept and kept.stamp)) and not self._is_foreign(name, stamp):
                    sort = Sort("work") if name in self._tracked else sorter.sort(name, stamp)
                    paths[name] = self._difference(name, kept, new, sort)
            return Comparison(paths, self._before, after)

    def _difference(
        self, name: str, kept: Kept | None, new: Stamp | None, sort: Sort
    ) -> Difference:
        if kept is None or kept.skipped is None:
            return Difference(kept and kept.stamp, new, kept and kept.node(), sort)
        has_grown = False
        with suppress(OSError):
            has_grown = bool(kept.tail and new) and self._tail(name, kept.stamp) == kept.tail
        return Difference(kept.stamp, new, None, kept.skipped, has_grown)

    def contents(self, digest: str) -> bytes | None:
        return self._copies.get(digest)

    def digests(self) -> set[str | None]:
        return {each.digest for each in self._kept.values()}
