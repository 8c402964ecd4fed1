"""The workspace as it was before a command: a stamp for every path, and a copy of most files."""

import os
import sqlite3
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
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


class Difference(NamedTuple):
    """A path that a command may have changed.

    Attributes:
        node: What was there, if it can be put back.
        sort: How it is sorted now. If it had no copy, it is how it was sorted then.
    """

    old: Stamp | None
    new: Stamp | None
    node: Node | None
    sort: Sort


class Outline(NamedTuple):
    """What is compared as a whole. Each repository is under the name of its `.git`."""

    root_mode: int | None
    unreadable: frozenset[str]
    repositories: dict[str, State]


class Baseline:
    """Only one thread may use it at a time."""

    def __init__(self, root: Root, walker: Walker, max_file_bytes: int, max_bytes: int) -> None:
        self._root, self._walker, self._limits = root, walker, (max_file_bytes, max_bytes)
        self._copies = Copies(root.path, *self._limits)
        self._repositories = Repositories(root.path)
        self._forget()

    def _forget(self) -> None:
        self._tree, self._room = Tree(self._root.path), self._limits[1]
        self._kept: dict[str, Kept] = {}
        self._skipped: dict[str, Sort] = {}
        self._behind: set[str] = set()
        """The tree has seen these change, and they have yet to be copied."""
        self._recent: set[str] = set()
        self._linked: set[str] = set()
        """These have other names, through which they can change with no event."""
        self._tracked: Collection[str] = ()
        self._edition: int | None = None

    @property
    def is_cold(self) -> bool:
        return self._edition is None

    @contextmanager
    def taken(self, store: StoreFiles) -> Iterator[Outline]:
        """Catch up with the disk, and hold the copies while a command runs."""
        self._store = store
        with ExitStack() as stack:
            try:
                outline = self._open_and_catch_up(stack)
            except sqlite3.DatabaseError:  # A damaged cache has now been removed.
                outline = self._open_and_catch_up(stack)
            yield outline

    def _open_and_catch_up(self, stack: ExitStack) -> Outline:
        with self._all_or_nothing(), ExitStack() as trial:
            trial.enter_context(self._copies.opened())
            outline = self._catch_up()
            stack.push(trial.pop_all())
            return outline

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Events that were read and not acted on are lost, so an error means starting afresh."""
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _catch_up(self) -> Outline:
        stored: dict[str, Kept] = {}
        if self._edition != self._copies.edition:
            self._forget()
            self._copies.prune_others()
            self._edition, stored = self._copies.edition, self._copies.listed()
        self._refresh()
        outline, tracked = self._outline(), self._repositories.tracked
        due, self._behind, self._recent = self._behind | self._recent, set(), set()
        for name, kept in stored.items():
            if self._tree.get(name) == kept.stamp:
                self._keep(name, kept)
                due.discard(name)
            else:
                self._copies.drop(name)

        sorter = Sorter(self._tree, self._walker, tracked)
        due |= self._worth_another_look(due, sorter, is_new_index=tracked is not self._tracked)
        self._tracked = tracked
        for name in due:
            self._drop(name)
        found = [(name, stamp) for name in due if (stamp := self._tree.get(name))]
        sorts = [(sorter.sort(*each), *each) for each in found if not self._is_foreign(*each)]
        # If not all will fit, small files that are not ignored are the likeliest to be work.
        for sort, name, stamp in sorted(sorts, key=lambda e: (e[0].kind != "work", e[2].size)):
            if not (sort.is_copied and self._copy(name, stamp)):
                self._skipped[name] = sort
        self._copies.commit()
        return outline

    def _worth_another_look(self, due: set[str], sorter: Sorter, *, is_new_index: bool) -> set[str]:
        """Paths with no copy that have not changed, but may now be sorted differently."""
        if any(name.rpartition("/")[2] == ".gitignore" for name in due):
            return set(self._skipped)
        names = self._skipped.keys() & self._repositories.tracked if is_new_index else set()
        for top in {sort.top for name in due if (sort := self._skipped.get(name)) and sort.top}:
            if (stamp := self._tree.get(top)) and sorter.sort(top, stamp).is_copied:
                names.update([top], (name for name, _ in self._tree.under(top)))
        return names

    def _copy(self, name: str, stamp: Stamp) -> bool:
        path, is_recent = self._root / name, stamp.is_recent()
        with suppress(OSError):
            if stat.S_ISLNK(stamp.mode):
                self._keep(name, Kept(stamp, None, os.readlink(path), None))  # noqa: PTH115
            elif stamp.is_folder:
                self._keep(name, Kept(stamp, None, None, attributes.read(path)))
            elif stamp.is_file and stamp.size <= min(self._limits[0], self._room):
                data = nodes.read_bytes(path)
                is_recent |= len(data) != stamp.size
                stamp = stamp._replace(size=len(data))
                kept = Kept(stamp, nodes.digest_of(data), None, attributes.read(path))
                self._copies.put(name, kept, data, is_recent=is_recent)
                self._keep(name, kept)
                self._recent.update([name] if is_recent else ())
        return name in self._kept

    def _keep(self, name: str, kept: Kept) -> None:
        self._kept[name] = kept
        if kept.digest:
            self._room -= kept.stamp.size
            self._linked.update([name] if kept.stamp.links > 1 else ())

    def _drop(self, name: str) -> None:
        self._skipped.pop(name, None)
        self._linked.discard(name)
        if (kept := self._kept.pop(name, None)) and kept.digest:
            self._room += kept.stamp.size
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

    def differences(self) -> tuple[dict[str, Difference], Outline]:
        """What may have changed since it was taken. The copies stay as they were."""
        with self._all_or_nothing():
            changed = {name: self._kept[name].stamp for name in self._recent} | self._refresh()
            outline, found = self._outline(), {}
            sorter = Sorter(self._tree, self._walker, self._repositories.tracked)
            for name, old in changed.items():
                if (stamp := (new := self._tree.get(name)) or old) is None:
                    continue
                if not self._is_foreign(name, stamp):
                    sort = Sort("work") if name in self._tracked else sorter.sort(name, stamp)
                    node = _node(self._kept[name]) if name in self._kept else None
                    found[name] = Difference(old, new, node, self._skipped.get(name, sort))
            return found, outline

    def contents(self, digest: str) -> bytes | None:
        return self._copies.get(digest)

    def digests(self) -> set[str | None]:
        return {each.digest for each in self._kept.values()}


def _node(kept: Kept) -> Node:
    stamp, digest, link, extended = kept
    mode, owner = stat.S_IMODE(stamp.mode), [stamp.uid, stamp.gid]
    if link is not None:
        return Node("link", link=link, owner=owner)
    if digest is None:
        return Node("folder", mode, owner=owner, extended=extended)
    return Node("file", mode, stamp.size, digest, owner=owner, extended=extended)
