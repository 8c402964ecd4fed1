"""The fold over a run's whole log. Apart from `branch`, nothing here rewinds."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ledger.errors import StoreError, UnknownCheckpoint
from ledger.log import contents as c
from ledger.log.branch import Branch
from ledger.log.codec import quote
from ledger.log.events import Entry, damaged
from ledger.log.evolve import evolve
from ledger.log.index import Effects
from ledger.log.lifecycle import VOID
from ledger.log.records import Record, Standing
from ledger.log.rounds import Rounds
from ledger.log.tree import Tree


@dataclass(frozen=True)
class Profile:
    """A run's name, tags, family and hold. The store keeps a copy, to find runs by."""

    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    parent: tuple[int, int] | None = None
    started_at: int = 0
    on_hold: bool = False
    abandoned: bool = False
    root: int | None = None
    """The run at the top of its family."""
    rootless: bool = False
    has_children: bool = False
    lost: frozenset[str] = frozenset()
    """The tags that an erasure took, and that have not been given again."""
    stripped: bool = False
    """An erasure took its name or some other tag, and no tags have been given since."""
    forks: tuple[tuple[int, int], ...] = ()
    fork_at: int | None = None
    is_from_earlier: bool = False
    """These three are as in `Tied`."""
    question: int | None = None
    """The offset of the question to which it awaits a person's answer."""
    question_alerted: bool = False

    @property
    def fork_keys(self) -> list[str]:
        """They name the private copies. A fork that starts over gets a new one."""
        return [f"{run}-{offset}" for run, offset in self.forks]

    def families(self, run: int) -> tuple[int, ...]:
        """The id that it shares with its relatives, if it has any.

        A child that was tied without a root shares one with its parent, and one with its children.
        """
        parent = self.parent[0] if self.parent and self.rootless else None
        own = run if self.has_children and (self.rootless or not self.parent) else None
        return tuple(dict.fromkeys(filter(None, (self.root, parent, own))))

    def after(self, entry: Entry, content: c.Content | None) -> "Profile":
        match content:
            case c.Started():
                return Profile(content.name, content.tags, started_at=entry.at)
            case c.Tagged():
                kept = {key: value for key, value in self.tags.items() if key not in content.lost}
                return replace(
                    self,
                    name=content.name or self.name,
                    tags=kept | content.tags,
                    lost=self.lost.union(content.lost).difference(content.tags),
                    stripped=content.stripped,
                )
            case c.ChildStarted() if not self.has_children:
                return replace(self, has_children=True)
            case c.Held() | c.Released():
                return replace(self, on_hold=isinstance(content, c.Held))
            case c.AbandonedByParent():
                return replace(self, abandoned=True, question=None)
            case c.Questioned():
                return replace(self, question=entry.offset, question_alerted=False)
            case c.QuestionAlerted():
                return replace(self, question_alerted=True)
            case c.QuestionClosed() | c.Backtracked() if self.question:
                return replace(self, question=None)
            case c.Tied():
                root, rootless = self.root or content.root, self.rootless or content.rootless
                return replace(
                    self,
                    abandoned=False,
                    parent=content.parent,
                    root=root,
                    rootless=rootless,
                    forks=content.forks,
                    fork_at=content.fork_at,
                    is_from_earlier=content.is_from_earlier,
                )
        return self


def name_of(run: int, name: str | None) -> str:
    """What to call a run, even one whose name was erased."""
    return name or f"erased-{run}"


def id_in(name: str) -> int | None:
    """The run that `name_of` would call this, had its name been erased."""
    return int(found[1]) if (found := re.fullmatch(r"erased-([0-9]{1,17})", name)) else None


def key_of(entry: Entry) -> str | None:
    """The key that the event sets a value for, if it does."""
    content = c.decode(entry) if entry.kind == c.ValueSet.kind else None
    return content.key if isinstance(content, c.ValueSet) else None


def question_in(entry: Entry) -> str:
    content = c.decode(entry)
    return (content.text if isinstance(content, c.Questioned) else "") or "(erased)"


class WriterClaim(NamedTuple):
    holder: str
    offset: int


class Progress(NamedTuple):
    """How far the alternative that runs in a fork has got."""

    began: bool = False
    finished: c.Finished | None = None
    judged: c.Judged | None = None
    judged_at: int = 0


class Replay:
    def __init__(self, run: int, read_run: "Callable[[int], Replay] | None" = None) -> None:
        """With `read_run`, a fork has the state that it began with."""
        self.run, self._read_run = run, read_run
        self._base: tuple[Replay, int, Branch] | None = None
        self.progress = Progress()
        self.entries: list[Entry] = []
        self.tree = Tree(self.entries)
        self.head = -1
        self._branch: Branch | None = None

        self.profile = Profile()
        self.families: tuple[int, ...] = ()
        self.writer: WriterClaim | None = None
        self.effects = Effects()
        self.notes: dict[int, str] = {}
        self.labels: dict[str, int] = {}
        self.unset: dict[int, str] = {}
        """The key of each erased value that had replaced another."""
        self.backtracks: list[int] = []
        self.abandoned_children: dict[int, None] = {}
        self.told_of_children: dict[str, Standing] = {}
        self.unfollowed: set[str] = set()
        """Effects whose calls no message has followed yet. A crash now would lose them."""
        self.rounds = Rounds()

    @property
    def name(self) -> str:
        return name_of(self.run, self.profile.name)

    @property
    def question(self) -> str | None:
        return question_in(self.entries[at]) if (at := self.profile.question) else None

    # Folding.

    def load(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.apply(entry, None if entry.kind == c.APPENDED else c.decode(entry))

    def apply(self, entry: Entry, content: c.Content | None, record: Record | None = None) -> None:
        """Fold in the next event. A writer passes the `record` that it worked out already."""
        offset, parent = entry.offset, entry.parent
        if offset != len(self.entries) or (parent is not None and parent >= offset):
            raise damaged(f"at offset {len(self.entries)} of run {self.name!r}")
        self.entries.append(entry)
        if entry.on_branch:
            if self._branch and parent != self.head:
                self._fork(self._branch, parent or 0)
            if self._branch:
                self._branch.extend(entry, content)
            self.tree.grow(entry, self.head)
            self.head = offset

        if isinstance(content, c.Called | c.Answered):
            self.rounds.call(entry, content)
        elif isinstance(content, c.Told) and entry.effect:
            self.rounds.told(entry.effect)

        if entry.kind == c.APPENDED:
            self.unfollowed.clear()
            self.rounds.message()
        elif entry.effect is not None:
            self.effects.put(record or evolve(self.effects.by_id.get(entry.effect), entry, content))
            if isinstance(content, c.EffectContent) and content.heard:
                self.unfollowed.add(entry.effect)
            elif isinstance(content, c.Told):
                self.unfollowed.discard(entry.effect)
        else:
            self._apply_to_run(entry, content)

    def _apply_to_run(self, entry: Entry, content: c.Content | None) -> None:
        if (profile := self.profile.after(entry, content)) is not self.profile:
            self.profile, self.families = profile, profile.families(self.run)
        match content:
            case c.Opened():
                self._writer_left(cleanly=self.writer is None)
                self.writer = WriterClaim(content.holder, entry.offset)
            case c.Closed():
                self._writer_left(cleanly=content.exception is None)
            case c.Noted() if entry.content:
                self.notes[entry.offset] = content.text
            case c.Checkpointed(label=str(label)):
                self.labels[label] = entry.offset
            case c.Backtracked():
                self.backtracks.append(entry.offset)
            case c.Erased():
                keys = ((offset, key_of(self.entries[other])) for offset, other in content.unset)
                self.unset |= {offset: key for offset, key in keys if key is not None}
                self._branch = None
            case c.Tied():
                self.progress, self._branch = Progress(), None
            case c.Began():
                self.progress = Progress(began=True)
            case c.Finished():
                self.progress = self.progress._replace(finished=content)
            case c.Judged():
                self.progress = self.progress._replace(judged=content, judged_at=entry.offset)
            case c.ChildAbandoned():
                self.abandoned_children[content.run] = None
            case c.Notified():
                for id, standing in content.effects.items():
                    self.unfollowed.discard(id)
                    self.rounds.told(id)
                    if id in self.effects.by_id:
                        self._retell(id, standing)
                    else:
                        self.told_of_children[id] = standing

    def _writer_left(self, *, cleanly: bool) -> None:
        if not cleanly:
            for id in self.unfollowed:
                if self.effects.by_id[id].status not in VOID:
                    self._retell(id, None)
        self.rounds.writer_left(cleanly=cleanly)
        self.writer = None
        self.unfollowed.clear()

    def _retell(self, id: str, told: Standing | None) -> None:
        record = self.effects.by_id[id].copy()
        record.told, record.unheard = told, told is None
        self.effects.put(record)

    # The tree.

    @property
    def branch(self) -> Branch:
        if self._branch is None:
            self._branch = self.branch_at(self.head)
        return self._branch

    def _fork(self, branch: Branch, target: int) -> None:
        shared, joining = self._way_to(target)
        if branch.rewind(shared):
            for entry in joining:
                branch.extend(entry)
        else:
            self._branch = None  # The new path is folded when it is asked for.

    def _way_to(self, target: int) -> tuple[int, list[Entry]]:
        """The last offset that the branch shares with the path to `target`, and what follows."""
        joining = self.tree.only_on(target, self.head)
        return ((joining[0].parent or 0) if joining else target), joining

    def effects_at(self, target: int, among: Collection[str]) -> dict[str, None]:
        """Which of these effects are on the path to `target`, in the order that they joined it."""
        if not among:
            return {}
        (shared, joining), joined = self._way_to(target), self.branch.effects
        early = sorted((joined[id], id) for id in among if id in joined and joined[id] <= shared)
        late = (each.effect for each in joining if each.effect and each.effect in among)
        return dict.fromkeys([*(id for _, id in early), *late])

    def find_call(self, call_id: str | None) -> Entry | None:
        """The event that logged the call with this id on the branch, if there is one."""
        if call_id is None:
            return None
        for record in self.effects.call_erased:  # An erased call's own event no longer has its id.
            if record.call.call_id == call_id and record.id in self.branch.effects:
                return self.entries[record.offset]
        return self.branch.calls.get(call_id)

    def branch_at(self, offset: int) -> Branch:
        base = self._base_branch if self._read_run and self.profile.fork_at is not None else None
        return Branch([self.entries[0], *self.tree.only_on(offset, 0)], self.unset, base)

    # Forks.

    def forked_from(self) -> "tuple[Replay, int] | None":
        """The parent as it is now, and the offset in it that this fork began at."""
        profile = self.profile
        if self._read_run is None or profile.fork_at is None or profile.parent is None:
            return None
        parent = self._read_run(profile.parent[0])
        if len(parent.entries) <= profile.fork_at:
            raise StoreError(f"Fork {self.name!r} needs its parent, which is not in this store.")
        return parent, profile.fork_at

    def _base_branch(self) -> Branch:
        """An erasure in the parent gives a new replay of it, so no erased text is kept here."""
        origin = self.forked_from()
        assert origin is not None
        if self._base is None or self._base[:2] != origin:
            self._base = (*origin, origin[0].branch_at(origin[1]))
        return self._base[2]

    def origins(self, messages: list[Any], branch: Branch | None = None) -> list[tuple[int, int]]:
        """The (run, offset) of each event that first put any of these messages in the context."""
        branch = branch or self.branch
        own = [(self.run, offset) for offset in branch.origins(messages)]
        if branch.rewritten_at or not (origin := self.forked_from()):
            return own
        return origin[0].origins(messages, self._base_branch()) + own

    def all_notes(self) -> list[str]:
        origin = self.forked_from()
        return [*(origin[0].all_notes() if origin else ()), *self.notes.values()]

    def adoption_of(self, fork: int) -> c.Adopted:
        content = c.decode(self.branch.settled_forks[fork])
        assert isinstance(content, c.Adopted)
        return content

    # Positions.

    def locate(self, where: str | int) -> int:
        """The position on a branch that a label or an offset stands for."""
        if isinstance(where, str):
            found = self.branch.checkpoints.get(where, self.labels.get(where))
            if found is not None:
                return found
        elif type(where) is int and 0 <= where < len(self.entries):
            while not self.entries[where].on_branch:  # Where the head was at the time.
                where -= 1
            return where
        labels = [quote(label) for label in {**self.branch.checkpoints, **self.labels}]
        known = ", ".join(labels if len(labels) <= 50 else [labels[0], "…", *labels[-48:]])
        raise UnknownCheckpoint(
            f"Run {self.name!r} has no checkpoint {where!r}. Use one of {known}, "
            f"or an offset from 0 to {len(self.entries) - 1}."
        )
