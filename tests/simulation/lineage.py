"""What each run and fork holds, in a schedule with forks. It uses none of the core's code.

Branches are kept by copying, and so is what a fork begins with. An adoption is worked out from the
fork's own branch: the events that the core logs again in the parent are passed over.
"""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from greenlet import getcurrent

from tests.simulation.model import Step

BEYOND_RECALL = {"discarded", "undoing", "undone", "partly_undone", "undo_in_doubt"}


class Say(NamedTuple):
    """A message, or with a key a value."""

    key: str | None
    text: str


class Fork(NamedTuple):
    at: int | None


class Rewind(NamedTuple):
    run: str
    to: int


class Settle(NamedTuple):
    kind: str
    fork: str


class Explore(NamedTuple):
    name: str
    scores: dict
    """By the name of each alternative's fork."""


@dataclass(eq=False)
class Work:
    """One effect. It shares its `ticket` with its redos, and with no other."""

    id: str
    home: "Line"
    spec: object
    order: str
    ticket: str
    in_fork: bool
    status: str | None = None
    abandoned: bool = False
    on_purpose: bool = False
    """A program has asked for its undo."""
    displaced: bool = False
    """An adoption has asked for its undo, to get at a loser's write under it."""
    has_yielded: bool = False
    """It was displaced, but still stood when a backtrack returned to it, so it is kept."""
    undone_by: object = None
    """The task that logged that."""
    lost_to: list = field(default_factory=list)
    """What the winner of its exploration had applied."""

    def __str__(self):
        return f"{self.id} ({self.ticket} of {self.home.name}, {self.status})"

    @property
    def is_held(self):
        spec = self.spec
        return spec.outbox or (self.in_fork and (spec.approval or not spec.undo))


@dataclass(eq=False)
class Line:
    """One run: the root, a fork, or a subagent's within a fork."""

    name: str
    parent: "Line | None" = None
    base: tuple = ()
    path: tuple = ()
    paths: dict = field(default_factory=lambda: {0: ()})
    tie: Step | None = None
    writer: object = None
    """The process that opened it last."""
    is_over: bool = False
    is_scored: bool = False

    def on_path(self, kind):
        return [step.what for step in self.path if step.kind == kind]

    def extend(self, offset, *steps):
        self.path = self.paths[offset] = (*self.path, *(Step(*each, offset) for each in steps))

    def state(self):
        said = [step.what for step in (*self.base, *self.path) if step.kind == "said"]
        return [text for key, text in said if not key], {key: text for key, text in said if key}

    def open_forks(self):
        return [each for each in dict.fromkeys(self.on_path("fork")) if not each.is_over]

    def counts_on(self):
        """The effects of its branch, and of the subagents there that are still at work."""
        own = [each for each in self.on_path("work") if each.home is self]
        subagents = (each for each in self.on_path("subagent") if not each.is_over)
        return own + [work for each in subagents for work in each.counts_on()]


class Lineage:
    def __init__(self, name_of):
        self._name_of = name_of
        self.lines, self.works = {}, {}
        self.is_adopting = False
        """The events that are being committed repeat a fork's."""

    def line(self, name):
        return self.lines.setdefault(name, Line(name))

    def child_in(self, row):
        return self.line(self._name_of(json.loads(row.content)["run"]))

    def twins(self, work):
        return [each for each in self.works.values() if each.ticket == work.ticket]

    def learn_of_effect(self, row, specs):
        if row.kind == "called" and row.effect in self.works:
            self.is_adopting = True
        elif row.kind == "called":
            line, call = self.line(row.run), json.loads(row.content)
            work = Work(row.effect, line, specs[call["tool"]], **call["args"], in_fork=False)
            self.works[work.id], work.in_fork = work, line.parent is not None
            line.extend(row.offset, ("work", work))
        if (row.kind, row.status) == ("happened", "undone") and not self.is_adopting:
            self.works[row.effect].undone_by = getcurrent()
        if row.kind == "kept" and not self.is_adopting:  # It is on the branch, so a head too.
            self.line(row.run).extend(row.offset)
        if row.status != "adopted":  # A late verdict may still reach the fork that it has left.
            self.works[row.effect].status = row.status

    def learn_of_run(self, row):
        line, intent = self.line(row.run), getcurrent().intent
        match row.kind:
            case "appended" | "value_set" if isinstance(intent, Say):
                line.extend(row.offset, ("said", intent))
            case "child_started" if intent == "subagent":
                line.extend(row.offset, ("subagent", child := self.child_in(row)))
                child.parent, child.tie = line, line.path[-1]
            case "child_started":
                fork, at = self.child_in(row), intent.at if isinstance(intent, Fork) else None
                fork.base = line.base + (line.path if at is None else line.paths[at])
                line.extend(row.offset, ("fork", fork))
                fork.parent, fork.tie, fork.is_over = line, line.path[-1], False
            case "backtracked":  # With any other intent, it is a fork that starts over.
                is_asked = isinstance(intent, Rewind) and intent.run == row.run
                self._rewind(line, intent.to if is_asked else 0)
                line.extend(row.offset)
            case "answered":
                line.extend(row.offset)
            case "opened":
                line.writer = getcurrent().process
            case "judged":
                line.is_scored = json.loads(row.content).get("score") is not None
            case "adopted":
                self._adopt(line, self.child_in(row), row.offset, intent)
            case "dropped":
                self._end(fork := self.child_in(row))
                line.extend(row.offset, ("dropped", fork))

    def _rewind(self, line, to):
        old, line.path, line.is_scored = line.path, line.paths[to], False
        self._abandon(line, [step for step in old if step not in line.path])
        for work in line.on_path("work"):
            if work.home is line and work.abandoned and work.status not in BEYOND_RECALL:
                work.has_yielded |= work.displaced
                work.abandoned = work.on_purpose = work.displaced = False

    def _abandon(self, line, steps):
        for step in steps:
            if step.kind == "work" and step.what.home is line:
                step.what.abandoned = True
            elif step.kind in ("fork", "subagent") and step.what.tie == step:
                self._end(step.what)

    def _end(self, fork):
        fork.is_over = True
        self._abandon(fork, fork.path)

    def _adopt(self, parent, fork, offset, intent):
        self.is_adopting = False
        for work in (won := fork.counts_on()):
            work.home = parent
        said = [("said", each) for each in fork.on_path("said")]
        parent.extend(offset, *said, *(("work", each) for each in won), ("adopted", fork))
        self._end(fork)
        for loser in (self.lines[e] for e in intent.scores) if isinstance(intent, Explore) else ():
            for work in loser.counts_on() if not loser.is_over else ():
                if work.status == "applied":
                    work.lost_to = [each for each in won if each.status == "applied"]
