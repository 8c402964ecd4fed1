"""All that the loop remembers, as a fold over the log. A resumed run has exactly the same.

`Memory` reads the events and keeps the tasks, turns and steps. It hands the rest to its parts.
"""

import re
from typing import NamedTuple

from ledger import Event, RunView
from ledger.agent import events
from ledger.agent.beliefs import Beliefs
from ledger.agent.branch_steps import BranchSteps
from ledger.agent.conditions import Condition, Constraint, Plan
from ledger.agent.drafts import OpenTurn, with_digests
from ledger.agent.events import (
    Briefed,
    Configured,
    Consulted,
    Continued,
    ModelReplied,
    Reported,
    RoundBegan,
    RoundEnded,
    Step,
)
from ledger.agent.loop_detector import LoopDetector
from ledger.agent.policy import Budget, Spent
from ledger.agent.progress import Progress
from ledger.agent.requirements import Requirements, Since
from ledger.agent.rounds import Rounds
from ledger.agent.spending import Spending

_KINDS = (*events.BY_KIND, "backtracked", "child_started", "rewritten", "question_closed")


class Task(NamedTuple):
    """A message of the user's, and where the work on it begins.

    Attributes:
        source: The offset of an event that holds the `goal`.
        at: The offset of the event that began it. Its checkpoint "start" is the next.
    """

    goal: str
    source: int
    at: int
    first_step: int


class Memory:
    def __init__(self, view: RunView) -> None:
        self._view, self._seen = view, 0
        self.setup: Configured | None = None
        self.task = Task("", 0, 0, 1)
        """The last one on the branch."""
        self._tasks: list[Task] = []
        self.turns = 0
        self.turn: OpenTurn | None = None
        self.call_ids: set[str] = set()
        self.replies: dict[int, int] = {}
        """The offset of the model's message in each turn."""
        self.thinking_from = 0
        """The offset since which the model's preamble and messages are those that it thought on."""
        self.repeated_at: int | None = None
        self.triggered_at: int | None = None
        """The offsets of the first repeat and the first trigger, which bring more controls."""

        self.steps: list[Step] = []
        self.by_number: dict[int, Step] = {}
        self.step_events: dict[int, Event] = {}
        """The event of each step, by its number."""
        self.failures: list[Step] = []
        self.consulted: list[Consulted] = []

        self.branch, self.detector, self.beliefs = BranchSteps(view), LoopDetector(), Beliefs()
        self.spending, self.progress = Spending(), Progress()
        self.requirements, self.rounds = Requirements(view.id), Rounds()

        self.is_reported = False
        """Nothing has been done since the caller last got a result."""
        self.message_ids: set[str] = set()
        self.has_gaps = False
        """An event was erased. The fold stops there, since what follows builds on it."""
        self.needs_brief = False
        self.helper_run: int | None = None
        """The id of the child run of a step that is still open."""
        self.backtracks = 0
        """How many the run has had, whoever asked for them."""
        self._rewrites: list[int] = []
        self._reopened_at = 0
        self.catch_up()

    @property
    def next_number(self) -> int:
        return self.steps[-1].number + 1 if self.steps else 1

    @property
    def plan(self) -> Plan | None:
        return self.requirements.plan

    @property
    def is_done(self) -> bool:
        return bool(self.branch.finish or self.rounds.is_won)

    @property
    def goals(self) -> list[str]:
        return [each.goal for each in self._tasks]

    @property
    def task_steps(self) -> list[Step]:
        return self.steps[self.task.first_step - 1 :]

    def step_named(self, name: str) -> Step | None:
        """By the name that the model knows it by, such as "step-4"."""
        found = re.fullmatch(r"(?:step[- ]?)?([0-9]{1,9})", name.casefold())
        return self.by_number.get(int(found[1])) if found else None

    def spent_by_helper(self) -> Spent:
        """What the helper of the open step has spent, less its time, which this run counts too."""
        if self.helper_run is None:
            return Spent()
        helper = Memory(self._view.descendant(self.helper_run))
        spent = helper.spent_in_all()
        self.requirements.take_origins(helper.requirements)  # Its tries name its conditions.
        return spent.model_copy(update={"seconds": 0})

    def spent_by_attempts(self) -> Spent:
        """What the attempts of the open round have spent. Tries are each one's own."""
        forks = self.rounds.open.forks(self._view).values() if self.rounds.open else ()
        spent = [Memory(each).spent_in_all() for each in forks]
        longest = max((each.seconds for each in spent), default=0)
        return sum(spent, Spent()).model_copy(update={"seconds": longest, "tries": {}})

    def spent_in_all(self) -> Spent:
        return self.spending.spent + self.spent_by_helper() + self.spent_by_attempts()

    def meets(self, condition: Condition) -> bool:
        return self.branch.meets(condition, *self.requirements.since(condition))

    def in_force(self) -> list[Constraint]:
        constraints = self.requirements.constraints.values()
        return [each for each in constraints if not (each.until and self.meets(each.until))]

    # Folding.

    def catch_up(self) -> None:
        for entry in self._view.events(self._seen, kinds=_KINDS):
            if entry.kind in events.BY_KIND and entry.erased:
                self.has_gaps = True
                return
            if entry.kind in events.BY_KIND:
                self._add(entry, events.BY_KIND[entry.kind].from_event(entry))
            elif entry.kind == "backtracked":
                self._rewind(entry)
            elif entry.kind == "child_started" and self.turn:
                self.helper_run = None if entry.erased else entry.content["run"]
            elif entry.kind == "child_started" and self.rounds.open and not entry.erased:
                self.rounds.open.children.append(entry.content["run"])
            elif entry.kind == "question_closed":  # The answer may go to a helper or an attempt.
                self.is_reported = False
            elif entry.kind == "rewritten":
                self._rewrites.append(entry.offset)
                self.branch.compacted, self.needs_brief = self.next_number - 1, True
            self._seen = entry.offset + 1

    def _add(self, entry: Event, event: events.AgentEvent) -> None:
        self.spending.charge(event)
        self.requirements.note_origins(entry.offset, event.cost.tries)
        self.is_reported = isinstance(event, Reported)
        match event:
            case Reported(message_id=str(id)):
                self.message_ids.add(id)
            case Step():
                self._add_step(entry, with_digests(event, self.branch.world, self.by_number))
            case ModelReplied():
                self.turns, self.rounds.best_of = self.turns + 1, 1
                self.call_ids.update(event.ids)
                said = self._view.event(entry.parent or 0)
                self.replies[self.turns] = said.offset
                turn = OpenTurn(self.turns, said.offset, event, said.content)
                self.turn = None if said.erased else turn
            case Briefed(reopens=True):
                self.branch.finish, self._reopened_at = None, self.next_number
            case Briefed():
                self.needs_brief, self.spending.must_answer = False, event.ran_out
            case Consulted():
                self.consulted.append(event)
                self.requirements.add_constraints(event.constraints, entry.offset, self._now)
            case Configured():
                self._configure(entry, event)
            case Continued():
                self._continue(entry)
            case RoundBegan():
                self.rounds.begin(event.attempts)
            case RoundEnded():
                self.rounds.end(event, entry.offset)
                self.needs_brief, self.thinking_from = True, entry.offset

    @property
    def _now(self) -> Since:
        return Since(self.next_number - 1, self.task.first_step - 1)

    def _configure(self, entry: Event, setup: Configured) -> None:
        budget = setup.policy.budget
        if setup.inherited:
            budget = budget._within(setup.inherited.budget)
            self.requirements.note_origins(entry.offset, setup.inherited.tries)
        if budget != self.spending.budget:
            self._renew(budget)
        if self.setup is None:
            self._begin(Task(setup.goal, entry.offset, entry.offset, 1))
            self.spending.inherited_tries = dict(setup.inherited.tries) if setup.inherited else {}
        if self.setup is None or self.setup.preamble != setup.preamble:
            self.thinking_from = entry.offset
        self.setup, self.needs_brief = setup, True
        self.detector.enforces_at_once = setup.policy.enforce == "at_once"
        self.requirements.add_constraints(setup.constraints, entry.offset, self._now)
        if setup.plan:
            self.requirements.adopt(setup.plan, entry.offset, self._now)

    def _renew(self, budget: Budget) -> None:
        self.spending.renew(budget)
        self.rounds.renew()
        self.beliefs.must_act = False
        self.progress.forget_refusals()

    def _begin(self, task: Task) -> None:
        self.task = task
        self._tasks.append(task)

    def _continue(self, entry: Event) -> None:
        assert self.setup is not None
        said = self._view.event(entry.parent or 0)
        goal = "" if said.erased else said.content["content"]
        self._begin(Task(goal, said.offset, entry.offset, self.next_number))
        self.turn, self.needs_brief = None, True
        # The user may well have asked for the same thing again.
        self.detector, self.progress = self.detector.afresh(), Progress()
        self.requirements.begin_task(self.setup.plan)
        self.spending.begin_task()
        self.rounds.begin_task()
        self.branch.begin_task()
        self.beliefs.begin_task()

    def _add_step(self, entry: Event, step: Step) -> None:
        self.steps.append(step)
        self.helper_run = None
        self.by_number[step.number], self.step_events[step.number] = step, entry
        self.branch.add(step)
        self.detector.add(step)
        self.progress.add(step)
        self.beliefs.add(step, self.by_number, self.detector.evidence)
        if step.outcome == "failure":
            self.failures.append(step)
        elif step.tool == "plan":
            self.requirements.adopt(Plan(**step.args), entry.offset, self._now)
        if self.turn:
            self.turn.steps.append(step)
            if step.trace.ends or len(self.turn.steps) >= len(self.turn.reply.ids):
                self.progress.end_turn(self.turn.steps)
                self.turn = None
        self.spending.check_caps(step, self.progress.refused_turns)
        if step.loop == "amnesia" and not step.trace.changed:
            self.repeated_at = self.repeated_at or entry.offset
        if step.trigger:
            self.triggered_at = self.triggered_at or entry.offset
        if (
            self.beliefs.is_exploring or self.beliefs.trigger
        ) and self.spending.left.exploring == 0:
            self.beliefs.conclude()
            self.needs_brief = True

    def _rewind(self, entry: Event) -> None:
        self.backtracks += 1
        offsets = set(self._view.path(entry.offset))
        rewrite = max(offsets.intersection(self._rewrites), default=0)
        steps = [step for step in self.steps if self.step_events[step.number].parent in offsets]
        hidden = [step.number for step in steps if self.step_events[step.number].offset < rewrite]
        left, self.branch = self.branch, BranchSteps(self._view, steps, max(hidden, default=0))
        first, *later = self._tasks or [self.task]
        self.task = next((each for each in reversed(later) if each.source in offsets), first)
        finish = self.branch.finish
        if finish and (
            finish.number < self.task.first_step or finish.number + 1 == self._reopened_at
        ):
            self.branch.finish = None
        if left.world not in ("", self.branch.world):
            self.detector.drop(left.world, (entry.content or {}).get("reason", ""))
        self.detector.rewind()
        self.beliefs.rewind(self.branch.numbers, is_strict=self.detector.enforces_at_once)
        self.spending.spent = self.spent_in_all()
        self.rounds.rewind(self._view, offsets, self.task.at)
        self.turn, self.needs_brief, self.helper_run = None, True, None
