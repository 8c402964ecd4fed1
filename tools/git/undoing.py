"""Taking a command's changes out of a repository. It compares first, and deletes no object."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ledger.tools.files.undoing import ASKED, CHANGED, Plan
from ledger.tools.git.change import GitChange, is_bookmark
from ledger.tools.git.repository import GitError, Repository
from ledger.tools.git.state import (
    INTENDED,
    STASH,
    SYMBOLIC,
    Index,
    Refs,
    read_index,
    read_refs,
    top_of,
)

LOCK_SECONDS = 2
"""An editor's `git status` holds the index's lock for a moment."""

_MESSAGE = "ledger: restore"


def plan_git(root: Path, change: GitChange, plan: Plan) -> None:
    """The parts of a repository's state belong together, so all are restored or all are kept."""
    labels = change.labels()
    if any(map(plan.keeps, labels)):
        for label in labels:
            plan.say(label, "kept", ASKED)
        return
    try:
        found = plan.disk.source(top_of(root, change.dot_git) / ".git")
        if not isinstance(found, Path):
            raise GitError("it is gone")
        repository = Repository.at(found.parent)
        pretended = plan.scratch.setdefault(_Pretended, _Pretended())
        undo = _Undo(repository, change, plan, *pretended.state_of(repository))
    except GitError as error:
        plan.obstacles[change.dot_git] = f"Git cannot read it ({error})"
        return
    # Refs go first, as only they can be swapped safely. `git add -N` needs its file to be back.
    plan.steps.insert(0, _MoveRefs(repository, undo.now, undo.refs, pretended))
    plan.steps.append(_SetStash(repository, undo.now.stash, undo.stash, pretended))
    plan.steps.append(_SetIndex(repository, undo.now_index, undo.index))
    for patch in change.patches(repository):
        patch.plan(plan)


def already_made(root: Path, change: GitChange) -> list[str]:
    """The refs and the index's entries that are now as the change would leave them."""
    try:
        repository = Repository.at(top_of(root, change.dot_git))
        refs = read_refs(repository).values if change.refs else {}
        index = read_index(repository) if change.index else {}
    except GitError:  # The plan will say so.
        return []
    parts = [name for name, (_, new) in change.refs.items() if refs.get(name) == new]
    parts += [f"index/{name}" for name, (_, new) in change.index.items() if index.get(name) == new]
    return list(map(change.label, parts))


class _Pretended:
    """What a preview's earlier undos would have done. Worktrees share most refs, and the stash."""

    def __init__(self) -> None:
        self.refs: dict[Path, dict[str, str | None]] = defaultdict(dict)
        self.stashes: dict[Path, list[list[str]]] = {}
        self._read: dict[Repository, tuple[Refs, Index]] = {}

    def state_of(self, it: Repository) -> tuple[Refs, Index]:
        if it not in self._read:
            self._read[it] = read_refs(it), read_index(it)
        real, index = self._read[it]
        values = {**real.values, **self.refs[it.common / "refs"], **self.refs[it.own]}
        present = {name: value for name, value in values.items() if value}
        return Refs(present, real.elsewhere, self.stashes.get(it.common, real.stash)), index


class _Undo:
    """Compares the repository with what the command left, and works out what to write."""

    def __init__(
        self, repository: Repository, change: GitChange, plan: Plan, now: Refs, index: Index
    ) -> None:
        self._repository, self._change, self._plan = repository, change, plan
        self.now, self.now_index = now, index
        self.refs, self.index = dict(self._compare_refs()), dict(self._compare_index())
        self.stash = self._compare_stash()
        self._check_head()
        if not plan.awaits_objects:
            self._check_objects()
        self._check_locks()

    def _stop(self, part: str, why: str = CHANGED) -> None:
        self._plan.obstacles.setdefault(self._change.label(part), why)

    def _compare_refs(self) -> Iterator[tuple[str, str | None]]:
        head = self.now.values["HEAD"]
        known_heads = [position[0] for position in self._change.positions]
        for name, (old, new) in self._change.refs.items():
            value = self.now.values.get(name)
            if value not in (old, new) and is_bookmark(name):
                continue
            if value != old or self._plan.resumed:
                self._plan.say(
                    self._change.label(name),
                    "removed" if not old else "restored" if new else "recreated",
                )
            if value == old:
                continue
            if value != new:
                self._stop(name)
            elif name in self.now.elsewhere or (
                head == SYMBOLIC + name and head not in known_heads
            ):
                self._stop(name, "someone has checked it out since")
            elif name == "HEAD" and old.removeprefix(SYMBOLIC) in self.now.elsewhere:
                self._stop(name, "its branch is now checked out in another worktree")
            yield name, old

    def _compare_index(self) -> Iterator[tuple[str, str | None]]:
        for path, (old, new) in self._change.index.items():
            entry = self.now_index.get(path)
            if entry != old or self._plan.resumed:
                self._plan.say(self._change.label("index"), "restored")
            if entry == old:
                continue
            # Entries and their flags are written in two steps, and a kill may come between.
            halfway = old and (None if old[0] == INTENDED else f"H{old[1:]}")
            if entry != new and not (self._plan.resumed and entry == halfway):
                self._stop("index", f"someone has staged another {path!r} since")
            yield path, old

    def _compare_stash(self) -> list[list[str]]:
        """Entries that someone has pushed or dropped since stay pushed or dropped."""
        now = self.now.stash
        if not self._change.stash:
            return now
        old, new = self._change.stash
        theirs = [each for each in now if each not in old and each not in new]
        wanted = theirs + [each for each in old if each in now or each not in new]
        if wanted != now or self._plan.resumed:
            self._plan.say(self._change.label(STASH), "restored")
        if any(each not in old and each not in now for each in new) and not self._plan.resumed:
            self._stop(STASH)
        return wanted

    def _check_head(self) -> None:
        """The files and the index of one commit must not be put under another."""
        (old, new), now = self._change.positions, self.now.position
        if now in (old, new) or (self._plan.resumed and now[0] in (old[0], new[0]) and old != new):
            return
        if old != new:
            self._stop("HEAD", "someone has committed or switched branches since")
        elif self.index and now[1]:
            listing = ("diff-tree", "-r", new[1]) if new[1] else ("ls-tree", "-r")
            paths = self._repository.read(*listing, "--name-only", "-z", now[1]).split("\0")
            if not self.index.keys().isdisjoint(paths):
                self._stop("HEAD", "someone has since committed what it staged")

    def _check_objects(self) -> None:
        ids = {each for each in self.refs.values() if each and not each.startswith(SYMBOLIC)}
        ids.update(each[0] for each in self.stash if each not in self.now.stash)
        for entries in filter(None, self.index.values()):
            for tag, mode, id, _ in map(str.split, entries.split("\n")):
                if mode != "160000" and tag in "HhM":  # Others need not be in this repository.
                    ids.add(id)
        asked = "".join(f"{id}\n" for id in ids)
        if ids and " missing" in self._repository.read("cat-file", "--batch-check", given=asked):
            self._stop("objects", "Git has since pruned some that are needed")

    def _check_locks(self) -> None:
        own, common = self._repository.own, self._repository.common
        parts = {name: common if name.startswith("refs/") else own for name in self.refs}
        parts |= {"index": own} if self.index else {}
        parts |= {STASH: common} if self.stash != self.now.stash else {}
        parts |= {"packed-refs": common} if None in self.refs.values() else {}
        deadline = time.monotonic() + LOCK_SECONDS
        for name, folder in parts.items():
            while (folder / f"{name}.lock").exists():
                if time.monotonic() > deadline:
                    return self._stop(f"{name}.lock", "if no git is running, delete it and retry")
                time.sleep(0.02)
        return None


@dataclass
class _MoveRefs:
    repository: Repository
    now: Refs
    wanted: dict[str, str | None]
    pretended: _Pretended

    @property
    def is_needed(self) -> bool:
        return bool(self.wanted)

    def pretend(self) -> None:
        for name, value in self.wanted.items():
            home = self.repository.common / "refs" if "/" in name else self.repository.own
            self.pretended.refs[home][name] = value

    def carry_out(self) -> None:
        refs = {name: id for name, id in self.wanted.items() if name != "HEAD"}
        made = [f"{name}/" for name, id in refs.items() if id]
        # `a` and `a/b` cannot both exist, nor be exchanged in one transaction.
        clashing = [
            name
            for name, id in refs.items()
            if not id and any(e.startswith(f"{name}/") or name.startswith(e) for e in made)
        ]
        self._swap({name: refs.pop(name) for name in clashing})
        self._swap(refs)
        if (head := self.wanted.get("HEAD")) and head.startswith(SYMBOLIC):
            self.repository.write("symbolic-ref", "-m", _MESSAGE, "HEAD", head[len(SYMBOLIC) :])
        elif head:
            self.repository.write("update-ref", "-m", _MESSAGE, "--no-deref", "HEAD", head)

    def _swap(self, refs: dict[str, str | None]) -> None:
        """Git itself refuses them all unless each still has the value that was compared."""
        lines = []
        for name, id in refs.items():
            found = self.now.values.get(name)
            verb = "delete" if id is None else "create" if found is None else "update"
            lines.append(" ".join(filter(None, [verb, name, id, found])))
        if lines:
            given = "\n".join(["start", *lines, "commit", ""])
            self.repository.write(
                "update-ref", "-m", _MESSAGE, "--no-deref", "--stdin", given=given
            )


@dataclass
class _SetStash:
    repository: Repository
    now: list[list[str]]
    wanted: list[list[str]]
    pretended: _Pretended

    @property
    def is_needed(self) -> bool:
        return self.now != self.wanted

    def pretend(self) -> None:
        self.pretended.stashes[self.repository.common] = self.wanted

    def carry_out(self) -> None:
        """Entries can only be added on top. They are added before any is dropped."""
        missing, extra = list(self.wanted), []
        for depth, entry in reversed(list(enumerate(self.now))):
            if missing and missing[-1] == entry:
                missing.pop()
            else:
                extra.append(depth)
        for id, message in reversed(missing):
            self.repository.write("update-ref", "--create-reflog", "-m", message or "-", STASH, id)
        if extra and not self.wanted:
            self.repository.write("update-ref", "-d", STASH, self.now[0][0])
        elif extra:
            entries = (f"{STASH}@{{{depth + len(missing)}}}" for depth in extra)
            self.repository.write("reflog", "delete", "--updateref", "--rewrite", *entries)


@dataclass
class _SetIndex:
    repository: Repository
    now: Index
    wanted: dict[str, str | None]

    @property
    def is_needed(self) -> bool:
        return bool(self.wanted)

    def pretend(self) -> None:
        for path, entries in self.wanted.items():
            self.now.pop(path, None)
            self.now.update({path: entries} if entries else {})

    def carry_out(self) -> None:
        present = {path: self.now[path].split()[2] for path in self.wanted if path in self.now}
        lines = [f"0 {'0' * len(id)}\t{path}" for path, id in present.items()]
        tags = {path: entries[0] for path, entries in self.wanted.items() if entries}
        for path, entries in self.wanted.items():
            if entries and entries[0] != INTENDED:
                lines += [f"{entry[2:]}\t{path}" for entry in entries.split("\n")]
        self._write(lines, "update-index", "-z", "--index-info")
        for option, marked in ("--assume-unchanged", "hs"), ("--skip-worktree", "Ss"):
            paths = [path for path, tag in tags.items() if tag in marked]
            self._write(paths, "update-index", option, "-z", "--stdin")
        top = self.repository.top
        intended = [path for path, tag in tags.items() if tag == INTENDED and (top / path).exists()]
        self._write(intended, "add", "-N", "-f", "--pathspec-from-file=-", "--pathspec-file-nul")

    def _write(self, lines: list[str], *args: str) -> None:
        if lines:
            self.repository.write(*args, given="".join(f"{each}\0" for each in lines))
