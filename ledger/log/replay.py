"""The fold over a run's whole log. Apart from `branch`, nothing here rewinds.

A replay may start from a snapshot. It then answers the questions that every turn asks from that and
the events since. Any other question makes it read what it needs, so no caller can tell.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ledger.errors import StoreError, UnknownCheckpoint
from ledger.log import contents as c
from ledger.log import rewrites
from ledger.log.branch import CUTTING_KINDS, Branch, is_unreadable
from ledger.log.codec import quote
from ledger.log.entries import Earlier, Entries
from ledger.log.events import Entry, damaged
from ledger.log.evolve import evolve
from ledger.log.index import Effects
from ledger.log.lifecycle import VOID
from ledger.log.past import Past
from ledger.log.profile import Profile
from ledger.log.records import Record, Standing
from ledger.log.rounds import Rounds
from ledger.log.tree import Tree


def name_of(run: int, name: str | None) -> str:
    """What to call a run, even one whose name was erased."""
    return name or f"erased-{run}"


def id_in(name: str) -> int | None:
    """The run that `name_of` would call this, had its name been erased."""
    return int(found[1]) if (found := re.fullmatch(r"erased-([0-9]{1,17})", name)) else None


def key_of(entry: Entry) -> str | None:
    """The key that the event sets or unsets, if it does."""
    content = c.decode(entry) if entry.kind in (c.ValueSet.kind, c.ValueUnset.kind) else None
    return content.key if isinstance(content, c.ValueSet) else None


def question_in(entry: Entry) -> str:
    content = c.decode(entry)
    return (content.text if isinstance(content, c.Questioned) else "") or "(erased)"


def _call_key(call_id: str) -> str:
    return f"call {call_id}"


class WriterClaim(NamedTuple):
    holder: str
    offset: int


class AlternativeProgress(NamedTuple):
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
        self.progress = AlternativeProgress()
        self._past = Past()
        self.entries = Entries()
        self.tree = Tree(self.entries)
        self.head = -1
        self._branch: Branch | None = None
        self._context: Branch | None = None
        """Until `_branch` is needed: a fold of just the events that the context rests on."""
        self._may_be_cut = self._has_unreadable = False
        self._calls: dict[str, list[int]] = {}
        """The events that each call id names, on all branches."""

        self.profile = Profile()
        self.families: tuple[int, ...] = ()
        self.writer: WriterClaim | None = None
        self.effects = Effects(self._past)
        self._notes: dict[int, str] | None = {}
        """After a snapshot, they are read when they are first asked for."""
        self._labels: dict[str, int] = {}
        self._erased_at = 0
        self._remains: dict[int, int] = {}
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

    @property
    def notes(self) -> dict[int, str]:
        if self._notes is None:
            with self.entries.lock:
                logged = self.entries.backwards(0, len(self.entries), [c.Noted.kind])
                found = [(each.offset, c.decode(each)) for each in logged if each.content][::-1]
                self._notes = {at: each.text for at, each in found if isinstance(each, c.Noted)}
        return self._notes

    @property
    def labels(self) -> dict[str, int]:
        self._past.fold()
        return self._labels

    # Snapshots.

    def summary(self) -> tuple[dict[str, Any], bytes] | None:
        """What a snapshot keeps, if one can be taken now: JSON data, and the keys of the `Past`.

        Between writers, no call is under way or waits for its message. A fork is short-lived.
        """
        if (
            self.writer
            or self.unfollowed
            or self.profile.fork_at is not None
            or self._has_unreadable
        ):
            return None
        data = {
            "head": self.head,
            "forks": list(self.tree.forks.items()),
            "may_be_cut": self._may_be_cut,
            "profile": self.profile.as_json(),
            "effects": self.effects.summary(also=self.rounds.cut_short),
            "cut_short": list(self.rounds.cut_short),
            "unset": list(self.unset.items()),
            "erased_at": self._erased_at,
            "remains": list(self._remains.items()),
            "backtracks": self.backtracks,
            "abandoned_children": list(self.abandoned_children),
            "told_of_children": self.told_of_children,
        }
        return data, self._past.keys_with([*self.effects.keys(), *map(_call_key, self._calls)])

    def restore(self, length: int, data: Mapping[str, Any], keys: bytes, earlier: Earlier) -> None:
        """Start from the summary of the first `length` events."""
        self.entries = Entries(length, earlier)
        self.tree, self.head = Tree(self.entries, data["forks"]), data["head"]
        self._may_be_cut, self._notes = data["may_be_cut"], None
        self.profile = Profile.from_json(data["profile"])
        self.families = self.profile.families(self.run)
        offsets = [offset for each, *_ in data["effects"]["held"] for offset in each]
        self.effects.restore(data["effects"], {each.offset: each for each in earlier.pick(offsets)})
        self.rounds.cut_short = dict.fromkeys(data["cut_short"])
        self.unset, self.backtracks = dict(data["unset"]), data["backtracks"]
        self._erased_at, self._remains = data["erased_at"], dict(data["remains"])
        self.abandoned_children = dict.fromkeys(data["abandoned_children"])
        self.told_of_children = {id: tuple(each) for id, each in data["told_of_children"].items()}
        self._past.leave_out(keys, self._fill_in)

    @property
    def is_whole(self) -> bool:
        return not self._past.is_left_out

    def _fill_in(self) -> None:
        with self.entries.lock:
            if self._past.is_left_out:
                (whole := Replay(self.run)).load(self.entries)
                self.effects.fill_in(whole.effects)
                self._labels, self._calls = whole._labels, whole._calls
                self._past.forget()

    # Folding.

    def load(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.apply(entry, None if entry.kind == c.APPENDED else c.decode(entry))

    def apply(self, entry: Entry, content: c.Content | None, record: Record | None = None) -> None:
        """Fold in the next event. A writer passes the `record` that it worked out already."""
        offset, parent = entry.offset, entry.parent
        if offset != len(self.entries) or (parent is not None and parent >= offset):
            raise damaged(f"at offset {len(self.entries)} of run {self.name!r}")
        # If it is about an effect that a snapshot left out, the log must be folded without it.
        before = self.effects.by_id.get(entry.effect) if entry.effect is not None else None
        for id in content.effects if isinstance(content, c.Notified) else ():
            self.effects.by_id.get(id)
        self.entries.append(entry)
        if entry.on_branch:
            self._extend(entry, content)

        if isinstance(content, c.Called | c.Answered):
            self.rounds.call(entry, content)
        elif isinstance(content, c.Told) and entry.effect:
            self.rounds.told(entry.effect)

        if entry.kind == c.APPENDED:
            self.unfollowed.clear()
            self.rounds.message()
        elif entry.effect is not None:
            self.effects.offsets[entry.effect].append(offset)
            self.effects.put(record or evolve(before, entry, content))
            if isinstance(content, c.EffectContent) and content.heard:
                self.unfollowed.add(entry.effect)
            elif isinstance(content, c.Told):
                self.unfollowed.discard(entry.effect)
        else:
            self._apply_to_run(entry, content)

    def _extend(self, entry: Entry, content: c.Content | None) -> None:
        if entry.parent != self.head:
            self._context = None
            if self._branch:
                self._fork(self._branch, entry.parent or 0)
        if branch := self._branch or self._context:
            branch.extend(entry, content)
        self.tree.grow(entry, self.head)
        self.head = entry.offset
        if content is None:
            self._has_unreadable |= is_unreadable(entry)
        elif isinstance(content, c.Called | c.Answered | c.Kept):
            if content.call_id is not None:
                self._calls.setdefault(content.call_id, []).append(entry.offset)
        elif entry.kind in CUTTING_KINDS:
            self._may_be_cut = True
        elif isinstance(content, c.Notified) and entry.content:
            self._may_be_cut = False

    def _apply_to_run(self, entry: Entry, content: c.Content | None) -> None:
        if (profile := self.profile.after(entry, content)) is not self.profile:
            self.profile, self.families = profile, profile.families(self.run)
        match content:
            case c.Opened():
                self._writer_left(cleanly=self.writer is None)
                self.writer = WriterClaim(content.holder, entry.offset)
            case c.Closed():
                self._writer_left(cleanly=content.exception is None)
            case c.Noted() if entry.content and self._notes is not None:
                self._notes[entry.offset] = content.text
            case c.Checkpointed(label=str(label)):
                self._labels[label] = entry.offset
            case c.Backtracked():
                self.backtracks.append(entry.offset)
            case c.Erased():
                keys = ((offset, key_of(self.entries[other])) for offset, other in content.unset)
                self.unset |= {offset: key for offset, key in keys if key is not None}
                self._branch = self._context = None
                self._erased_at, self._may_be_cut = entry.offset, True
            case c.RewriteRemains():
                self._remains[entry.parent or 0] = entry.offset
            case c.ValueUnset(key=str(key)) if not entry.on_branch:
                self.unset[entry.parent or 0] = key
            case c.Tied():
                self.progress, self._branch, self._context = AlternativeProgress(), None, None
            case c.Began():
                self.progress = AlternativeProgress(began=True)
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
            self._branch, self._context = self.branch_at(self.head), None
        return self._branch

    @property
    def message_log(self) -> rewrites.MessageLog:
        return rewrites.MessageLog(self.entries, self._remains)

    def key_at(self, entry: Entry) -> str | None:
        """`key_of`, also for an erased value that keeps its key unset."""
        return self.unset.get(entry.offset, key_of(entry))

    @property
    def cut_by(self) -> set[type[c.Content]]:
        """An erasure may shorten a rewritten context, and so counts as another rewrite."""
        if not self._may_be_cut:
            return set()
        branch = self.branch
        is_shortened = branch.rewritten_at and self._erased_at > branch.notified_at
        return branch.cut_by | {c.Rewritten} if is_shortened else branch.cut_by

    def with_context(self, last: int | None = None) -> Branch:
        """A fold that has the context, or at least its `last` messages. Ask it for nothing else."""
        if self._branch or self._has_unreadable or self.profile.fork_at is not None:
            return self.branch
        if self._context:
            return self._context
        found, messages = [], 0
        for entry in self.tree.backwards(self.head, rewrites.KINDS, min(last or 16, 500)):
            found.append(entry)
            messages += entry.kind == c.APPENDED and entry.content is not None
            if entry.kind == c.Rewritten.kind:
                break
            if messages == last:
                return Branch(reversed(found), {}, self.message_log)
        self._context = Branch(reversed(found), {}, self.message_log)
        return self._context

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
        self._past.fold_for(_call_key(call_id))
        named = reversed(self._calls.get(call_id, ()))
        return next((self.entries[at] for at in named if self.tree.leads_to(at, self.head)), None)

    def branch_at(self, offset: int) -> Branch:
        base = self._base_branch if self._read_run and self.profile.fork_at is not None else None
        path = [self.entries[0], *self.tree.only_on(offset, 0)]
        return Branch(path, self.unset, self.message_log, base)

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

    def origins(
        self, texts: Collection[str], context: Iterable[rewrites.Placed]
    ) -> list[tuple[int, int]]:
        """The (run, offset) of each event that a rewrite would copy one of these texts from.

        It looks in what a fork began with, then in the `context`, and then further back.
        """
        missing, found = set(texts), list[tuple[int, int]]()
        for run, held in self._holders(missing, context) if missing else ():
            matches = [each for each in held if each.text in missing]
            found += dict.fromkeys((run, offset) for (offset, _), _ in matches)
            missing -= {each.text for each in matches}
            if not missing:
                break
        return found

    def _holders(
        self, texts: Collection[str], context: Iterable[rewrites.Placed]
    ) -> Iterator[tuple[int, Iterable[rewrites.Placed]]]:
        bases, replay = [], self
        while origin := replay.forked_from():
            bases.append((origin[0].run, replay._base_branch()))
            replay = origin[0]
        yield from ((run, branch.placed_context) for run, branch in bases)
        yield self.run, context
        for run, branch in [(self.run, self.branch), *bases]:
            yield run, branch.last_appended(texts)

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
            known = self.branch.checkpoints if where in self.branch.checkpoints else self.labels
            if where in known:
                return known[where]
        elif type(where) is int and 0 <= where < len(self.entries):
            while not self.entries[where].on_branch:  # Where the head was at the time.
                where -= 1
            return where
        labels = [quote(label) for label in {**self.branch.checkpoints, **self.labels}]
        listed = ", ".join(labels if len(labels) <= 50 else [labels[0], "…", *labels[-48:]])
        raise UnknownCheckpoint(
            f"Run {self.name!r} has no checkpoint {where!r}. Use one of {listed}, "
            f"or an offset from 0 to {len(self.entries) - 1}."
        )
