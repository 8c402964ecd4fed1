"""What is true, kept with none of the core's code.

The model learns from three sides: what programs ask for, what destinations see, and the headers of
events as they are committed. It keeps branches by copying, and works out for itself which effects
each backtrack abandons. A status is only ever the ledger's *claim*, for `promises` to judge.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from greenlet import getcurrent

UNSENT = {"staged", "awaiting_approval", "queued"}
VOID = {"failed", "discarded", "undone"}
LANDED = {"applied", "partial"}
DOUBTS = {"in_doubt", "undo_in_doubt"}
UNDER_WAY = {"running", "undoing"}
MAY_STAND = LANDED | DOUBTS | UNDER_WAY | {"undo_failed", "partly_undone"}
VERDICTS = {"happened", "partly_happened", "nothing_happened", "doubted"}


class Call(NamedTuple):
    spec: object
    order: str
    ticket: str
    call_id: str | None = None
    again: bool = False
    run: str | None = None
    site: str | None = None
    since: int = 0
    """The tick at which it was asked for."""

    @property
    def job(self):
        return self.spec, self.order, self.site

    def equals(self, other):
        return (self.job, self.ticket) == (other.job, other.ticket)


class Backtrack(NamedTuple):
    to: str | int
    keep: tuple = ()
    run: str | None = None
    since: int = 0
    """The tick at which it was asked for."""


class Step(NamedTuple):
    """One thing on a branch: a message, checkpoint, barrier, effect or child."""

    kind: str
    what: object
    offset: int


@dataclass(eq=False)
class Attempt:
    undoing: bool
    task: object
    row: object
    """Its event. `row.at`, like `doubted_at`, is by the ledger's clock, which may be set."""
    repeats: list
    """The earlier attempts that, for all that was known when it was logged, might have landed."""
    tick: int
    logged_at: float
    resend: bool
    """The log had it as a doubt."""
    entered: bool = False
    left: bool = False
    """Its tool has returned or raised."""
    ended: bool = False
    denied: bool = False
    """The log's last word on it is that it did nothing."""
    doubted_at: float | None = None
    given_up_at: float | None = None
    """When it was first doubted. A freeze may come between that and the commit."""
    overruled: bool = False
    """A person has said that it did nothing, before or after it landed."""
    cleared_by: str | None = None
    """Who has given evidence that it did nothing."""
    landed_at: float | None = None
    in_turn: bool = False
    """It landed before anyone gave up on it."""
    whole: bool = True
    returned: bool = False
    """Its tool has reported success to the core."""
    succeeded: bool = False
    """That report is in the log."""
    confirmed: bool = False
    """Anyone's report of its success is."""

    @cached_property
    def key(self):
        content = json.loads(self.row.content)
        return content.get("first", content)["key"]


@dataclass(eq=False)
class Fact:
    """All that is known of one effect."""

    id: str
    run: "Story"
    call: Call
    offset: int
    writer: int | None
    """The last writer that has asked for it, and so knows of it. A surprise resets this."""
    status: str | None = None
    attempts: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    """The tick and the task of each of its events."""
    delivery: bool = False
    committed: bool = False
    approved: bool = False
    abandoned: bool = False
    undo_requested: bool = False
    kept: bool = False
    acknowledged: bool = False
    maybe_known: bool = False
    """Something has been logged by which its caller could know of it after a crash."""
    inconclusive: bool = False
    """The last check could not tell."""
    counts_on: list = field(default_factory=list)
    """For a delivery: the earlier effects that were unsettled when it was called."""
    rejected: bool = False
    looks: int = 0
    replaced_by: "Fact | None" = None
    """An equal call that was standing when this one, which had been written off, turned up."""

    def __str__(self):
        return f"{self.id} ({self.call.ticket}, {self.status})"

    @property
    def spec(self):
        return self.call.spec

    @property
    def unwanted(self):
        return self.abandoned or self.undo_requested

    @property
    def left_standing(self):
        return self.abandoned and self.status in MAY_STAND and not self.acknowledged

    @property
    def to_undo(self):
        open_ended = self.status in MAY_STAND - {"partly_undone"}
        return self.unwanted and open_ended and not self.acknowledged

    @property
    def is_undelivered(self):
        if not self.delivery or self.abandoned or self.acknowledged:
            return False
        if self.status == "failed":
            is_staged = self.spec.outbox and not self.committed
            return not (self.undo_requested or self.rejected or is_staged)
        return self.status in ("awaiting_approval", "queued", "running", "in_doubt", "partial")

    @property
    def is_open(self):
        is_open = self.status in UNSENT | {"running", "in_doubt"}
        return is_open and not (self.abandoned or self.acknowledged)

    @property
    def fell_short(self):
        return self.status in ("failed", "partial") and not (self.unwanted or self.acknowledged)

    @property
    def sent(self):
        """The offset of the attempt that the log credits with it, or else of the last."""
        tries = self.tries(undoing=False)
        return next((each for each in tries if each.confirmed), tries[-1]).row.offset

    @property
    def sent_tick(self):
        return next(each.tick for each in self.attempts if each.row.offset == self.sent)

    def tries(self, undoing):
        return [each for each in self.attempts if each.undoing == undoing]

    def landings(self, undoing):
        return [each for each in self.tries(undoing) if each.landed_at is not None]

    def overlaps(self, other):
        mine, theirs = f"{self.call.order}/", f"{other.call.order}/"
        nested = mine.startswith(theirs) or theirs.startswith(mine)
        return nested and other is not self and self.call.site == other.call.site

    def shares_with(self, other):
        """Whether the two must take turns: they overlap at a destination, or within a family."""
        related = self.run.name.split("/")[0] == other.run.name.split("/")[0]
        return self.overlaps(other) and (related or self.call.site is not None)

    def disturbed_since(self, tick):
        """Whether another task has logged something of it, which the current one may not know."""
        return any(when > tick and who is not getcurrent() for when, who in self.changes)


@dataclass(eq=False)
class Story:
    """All that is known of one run."""

    name: str
    path: tuple = ()
    paths: dict = field(default_factory=lambda: {0: ()})
    labels: dict = field(default_factory=lambda: {"start": 0})
    facts: list = field(default_factory=list)
    writer: int = 0
    writer_process: object = None
    on_hold: bool = False
    tie: Step | None = None
    dropped: bool = False
    dropped_children: list = field(default_factory=list)

    def on_path(self, kind):
        return [step.what for step in self.path if step.kind == kind]

    def family(self):
        return [self, *(each for child in self.dropped_children for each in child.family())]

    def extend(self, kind, what, offset):
        self.path = self.paths[offset] = (*self.path, Step(kind, what, offset))


class Model:
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.runs, self.facts = {}, {}
        self.tick = self.latest = 0
        self.claims = []
        self.barrier_crossed = False

    def neighbours(self, fact):
        """The effects of other runs that share its target."""
        return [e for e in self.facts.values() if e.run is not fact.run and e.shares_with(fact)]

    def kin(self, run):
        """The runs whose abandoned effects are undone in one order with this one's."""
        return next(family for top in self.runs.values() if run in (family := top.family()))

    def dropped_with(self, run):
        """Those that a worker sees to along with it. A child that started over is on its own."""
        while run.dropped:
            run = self.runs[run.name.rpartition("/")[0]]
        return run.family()

    def learn(self, row):
        """Take in an event that the current task has just committed."""
        self.tick += 1
        self.latest = max(self.latest, row.at)
        intent = getcurrent().intent
        if row.run not in self.runs:
            self.runs[row.run] = Story(row.run)
        if row.effect:
            self._learn_of_effect(self.runs[row.run], row, intent)
        else:
            self._learn_of_run(self.runs[row.run], row, intent)

    def _learn_of_run(self, run, row, intent):
        match row.kind:
            case "appended":
                run.extend("message", intent, row.offset)
                self._may_know(fact for fact in run.facts if fact.writer == run.writer)
            case "notified":
                self._may_know(run.facts)
            case "closed" if intent == "close":
                self._may_know(fact for fact in run.facts if fact.writer == run.writer)
            case "checkpointed" | "barrier_set":
                run.extend("checkpoint", intent, row.offset)
                run.labels[intent] = row.offset
                if row.kind == "barrier_set":
                    run.extend("barrier", intent, row.offset)
            case "opened":
                run.writer, run.writer_process = row.offset, getcurrent().process
            case "held" | "released":
                run.on_hold = row.kind == "held"
            case "child_started":
                child = self.runs.setdefault(intent, Story(intent))
                run.extend("child", child, row.offset)
                child.tie, child.dropped = run.path[-1], False
            case "backtracked":  # With any other intent, it is a dropped child starting over.
                self._backtrack(run, intent if isinstance(intent, Backtrack) else Backtrack(0), row)

    def _may_know(self, facts):
        for fact in facts:
            fact.maybe_known = True

    def _backtrack(self, run, backtrack, row):
        to = backtrack.to
        if isinstance(to, str):
            here = [step.offset for step in run.path if step[:2] == ("checkpoint", to)]
            to = here[-1] if here else run.labels[to]
        old, run.path = run.path, run.paths[to]
        leaving = [step for step in old if step not in run.path]
        for fact in backtrack.keep:
            if fact not in run.on_path("effect"):
                run.path += (Step("effect", fact, row.offset),)
                fact.kept, fact.undo_requested = True, False
        staying = run.on_path("effect")
        self._abandon(run, [step for step in leaving if step.what not in staying])
        beyond_recall = ("discarded", "undoing", "undone", "partly_undone", "undo_in_doubt")
        for fact in staying:
            if fact.abandoned and fact.status not in beyond_recall:
                fact.abandoned, fact.undo_requested, fact.kept = False, False, True

    def _abandon(self, run, steps):
        for step in steps:
            if step.kind == "barrier":
                self.barrier_crossed = True
            elif step.kind == "effect" and not (fact := step.what).abandoned:
                fact.abandoned = True
                fact.kept = fact.acknowledged = fact.approved = False
            elif step.kind == "child" and (child := step.what).tie == step and not child.dropped:
                child.dropped = True
                if child not in run.dropped_children:
                    run.dropped_children.append(child)
                self._abandon(child, child.path)
                for fact in (fact for each in child.family() for fact in each.facts):
                    fact.changes.append((self.tick, getcurrent()))  # It is now the parent's too.

    def _learn_of_effect(self, run, row, intent):
        if row.kind == "called":
            fact = self.facts[row.effect] = Fact(row.effect, run, intent, row.offset, run.writer)
            fact.delivery = intent.spec.outbox or intent.spec.approval
            unsettled = UNSENT | {"running", "in_doubt"}
            fact.counts_on = [e for e in run.facts if fact.delivery and e.status in unsettled]
            run.facts.append(fact)
            run.extend("effect", fact, row.offset)
        fact = self.facts[row.effect]
        fact.changes.append((self.tick, getcurrent()))
        if row.status != fact.status or row.kind in ("duplicated", "undo_requested"):
            fact.acknowledged = False

        fact.rejected |= row.kind == "rejected"
        if row.kind == "retried":  # The person has seen what failed.
            fact.counts_on = [each for each in fact.counts_on if not each.fell_short]

        match row.kind:
            case "called" | "attempted" | "undo_attempted" if row.attempt:
                undoing = row.kind == "undo_attempted"
                doubts = [each for each in fact.tries(undoing) if not each.cleared_by]
                when = (self.tick, self.scheduler.now)
                resend = fact.status in DOUBTS
                fact.attempts.append(Attempt(undoing, getcurrent(), row, doubts, *when, resend))
            case kind if kind in VERDICTS:
                self._learn_verdict(fact, fact.attempts[row.attempt - 1], row, intent)
            case "committed":
                fact.committed = intent == "commit"
            case "approved":
                fact.approved = True
            case "retried" if fact.status == "failed":
                fact.delivery, fact.undo_requested = True, False
            case "undo_requested":
                fact.undo_requested = True
            case "acknowledged":
                fact.acknowledged = True
            case "told":
                fact.maybe_known = True
        if isinstance(intent, Call) and intent[:4] == fact.call[:4] and intent.run == run.name:
            fact.writer = run.writer
        elif row.status in LANDED | UNSENT and fact.status in ("failed", "discarded", "in_doubt"):
            fact.writer, fact.maybe_known = None, False
        if row.status in LANDED and fact.status in ("failed", "discarded"):
            later = (each for each in run.facts if each.offset > fact.offset)
            twins = (e for e in later if e.call.equals(fact.call) and e.status not in VOID)
            fact.replaced_by = next(twins, None)
        fact.status = row.status
        self.claims.append(row.status)

    def _learn_verdict(self, fact, attempt, row, intent):
        by_person = row.actor == "person"
        its_own = attempt.task is getcurrent() and '"source":"check"' not in row.content
        attempt.ended |= its_own or row.kind == "doubted"
        attempt.denied = row.kind == "nothing_happened" and not attempt.confirmed
        if row.kind == "doubted":
            attempt.doubted_at = row.at
            attempt.given_up_at = attempt.given_up_at or row.at
            if attempt.cleared_by in ("check", "person"):  # It was still going when they looked.
                attempt.cleared_by = None
        elif row.kind != "nothing_happened":
            attempt.confirmed = True
            attempt.succeeded |= its_own
        elif by_person:
            for each in intent:  # The attempts that there were when the person looked.
                each.cleared_by, each.overruled = each.cleared_by or "person", True
