"""What one command changed in one repository."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ledger.tools.files.patch import Patch
from ledger.tools.files.root import Root
from ledger.tools.git.repository import Repository
from ledger.tools.git.state import STASH, Files, State

Pair = list[Any]
"""Something before the command, and after it."""

_BOOKMARKS = ("ORIG_HEAD", "AUTO_MERGE", "MERGE_RR")
"""Git overwrites these at any time, and counts on none of them."""


@dataclass(frozen=True)
class GitChange:
    """It is JSON data throughout. None stands for what was not there.

    Attributes:
        dot_git: The name of the repository's `.git`.
        positions: See `Refs.position`.
        stash: Empty if the stash did not change.
        own_files: The `changes` of a patch in the repository's own folder.
        common_files: The same, in the folder that its worktrees share.
    """

    dot_git: str
    positions: Pair
    refs: dict[str, Pair]
    stash: Pair
    index: dict[str, Pair]
    own_files: dict[str, Pair]
    common_files: dict[str, Pair]

    @classmethod
    def between(cls, dot_git: str, old: State, new: State) -> Self:
        # A branch of another worktree is that one's business, unless it has been deleted.
        elsewhere = new.refs.elsewhere | (old.refs.elsewhere & new.refs.values.keys())
        here = {each.refs.values["HEAD"].rpartition(" ")[2] for each in (old, new)}
        refs = _pairs(old.refs.values, new.refs.values)
        return cls(
            dot_git,
            [old.refs.position, new.refs.position],
            {name: pair for name, pair in refs.items() if name in here or name not in elsewhere},
            [old.refs.stash, new.refs.stash] if old.refs.stash != new.refs.stash else [],
            _pairs(old.index, new.index),
            _file_pairs(old.own_files, new.own_files),
            _file_pairs(old.common_files, new.common_files),
        )

    def without_shared(self, other: "GitChange") -> Self:
        """Without what the change of another worktree of the same repository has already."""
        refs = {
            n: pair for n, pair in self.refs.items() if n == "HEAD" or other.refs.get(n) != pair
        }
        return replace(self, refs=refs, stash=[], common_files={})

    def without(self, labels: Container[str]) -> Self:
        """For the labels, see `already_made`."""
        refs = {n: pair for n, pair in self.refs.items() if self.label(n) not in labels}
        index = {n: e for n, e in self.index.items() if self.label(f"index/{n}") not in labels}
        return replace(self, refs=refs, index=index)

    def reversed(self) -> Self:
        def swap(pairs: dict[str, Pair]) -> dict[str, Pair]:
            return {name: pair[::-1] for name, pair in pairs.items()}

        parts = swap(self.refs), self.stash[::-1], swap(self.index)
        files = swap(self.own_files), swap(self.common_files)
        return type(self)(self.dot_git, self.positions[::-1], *parts, *files)

    def label(self, part: str) -> str:
        """A rebase has many files, which are named as one."""
        is_whole = part.startswith(("rebase-", "sequencer"))
        return f"{self.dot_git}/{part.partition('/')[0] if is_whole else part}"

    def labels(self, *, with_bookmarks: bool = True) -> list[str]:
        parts = [*self.refs, *[STASH] * bool(self.stash), *["index"] * bool(self.index)]
        parts += [*self.own_files, *self.common_files]
        return sorted({self.label(e) for e in parts if with_bookmarks or not is_bookmark(e)})

    def patches(self, repository: Repository) -> Iterator[Patch]:
        """An editor may write to the configuration at any time, so that stops no undo."""
        for folder, changes in (
            (repository.own, self.own_files),
            (repository.common, self.common_files),
        ):
            minor = {e: "kept" if is_bookmark(e) else "left" for e in (*_BOOKMARKS, "config")}
            saved = {"root": ".git", "changes": changes, "minor": minor}
            yield replace(Patch.from_json(Root(folder, ".git"), saved), label=self.label)

    def digests(self) -> set[str]:
        pairs = [*self.own_files.values(), *self.common_files.values()]
        return {node["digest"] for pair in pairs for node in pair if node and "digest" in node}


def is_bookmark(name: str) -> bool:
    return name in _BOOKMARKS


def _pairs(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Pair]:
    if old is new:
        return {}
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return {name: [old.get(name), new.get(name)] for name in names}


def _file_pairs(old: Files, new: Files) -> dict[str, Pair]:
    return {
        name: [each and each[0].as_json() for each in pair]
        for name, pair in _pairs(old, new).items()
    }
