"""All that the loop remembers, as a fold over the log. A resumed run has exactly the same."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ledger import Event, RunView
from ledger.agent import events
from ledger.agent.beliefs import Beliefs
from ledger.agent.branch_steps import BranchSteps
from ledger.agent.conditions import Condition, Constraint, Plan
from ledger.agent.data import digest_of
from ledger.agent.drafts import OpenTurn, call_of, world_after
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
from ledger.agent.progress import SUBGOAL, TOOL, Progress, refills
from ledger.agent.rounds import Round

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
        self.budget, self.spent = Budget(), Spent()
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
        self.progress = Progress()
        self._inherited_tries: dict[str, int] = {}

        self.plan: Plan | None = None
        self.constraints: dict[str, Constraint] = {}
        self._since: dict[str, tuple[int, int]] = {}
        """For each condition, the last steps before it came and before its task began."""
        self.sources: list[int] = []
        """The events other than steps that a brief copies from."""
        self._origins: dict[str, tuple[int, int]] = {}
        """For each condition's key, the (run, offset) of the event that brought it."""

        self.is_reported = False
        """Nothing has been done since the caller last got a result."""
        self.message_ids: set[str] = set()
        self.has_gaps = False
        """An event was erased. The fold stops there, since what follows builds on it."""
        self.needs_brief = False
        self.exceeded_cap: str | None = None
        """A cap that the model has asked to go past."""
        self.must_answer: str | None = None
        """The cap that the model was told has run out. Its next reply is taken for its answer."""
        self.exhausted_step: Step | None = None
        self.helper_run: int | None = None
        """The id of the child run of a step that is still open."""
        self.best_of = 1
        self.rounds: list[Round] = []
        self.open_round: Round | None = None
        self.deciding_round: Round | None = None
        """The round that won this branch, or that lost with this budget."""
        self.backtracks = 0
        """How many the run has had, whoever asked for them."""
        self._rewrites: list[int] = []
        self._reopened_at = 0
        self.catch_up()

    @property
    def next_number(self) -> int:
        return self.steps[-1].number + 1 if self.steps else 1

    @property
    def left(self) -> Budget:
        return self.budget._less(self.spent)

    @property
    def ran_out(self) -> str | None:
        left = self.left
        return next((e for e in ("turns", "tokens", "seconds") if getattr(left, e) == 0), None)

    @property
    def is_done(self) -> bool:
        return bool(self.branch.finish or (self.deciding_round and self.deciding_round.winner))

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
        self._origins = helper._origins | self._origins
        return spent.model_copy(update={"seconds": 0})

    def spent_by_attempts(self) -> Spent:
        """What the attempts of the open round have spent. Tries are each one's own."""
        forks = self.open_round.forks(self._view).values() if self.open_round else ()
        spent = [Memory(each).spent_in_all() for each in forks]
        longest = max((each.seconds for each in spent), default=0)
        return sum(spent, Spent()).model_copy(update={"seconds": longest, "tries": {}})

    def spent_in_all(self) -> Spent:
        return self.spent + self.spent_by_helper() + self.spent_by_attempts()

    def origins(self, keys: Iterable[str]) -> list[tuple[int, int]]:
        """The sources of an event that logs these keys, of conditions or of tries."""
        found = (self._origins.get(key.removeprefix(SUBGOAL)) for key in keys)
        return [each for each in found if each]

    def tries(self, key: str) -> int:
        return self.spent.tries.get(key, 0) + self._inherited_tries.get(key, 0)

    def meets(self, condition: Condition) -> bool:
        return self.branch.meets(condition, *self._since.get(condition._key, (0, 0)))

    def in_force(self) -> list[Constraint]:
        constraints = self.constraints.values()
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
            elif entry.kind == "child_started" and self.open_round and not entry.erased:
                self.open_round.children.append(entry.content["run"])
            elif entry.kind == "question_closed":  # The answer may go to a helper or an attempt.
                self.is_reported = False
            elif entry.kind == "rewritten":
                self._rewrites.append(entry.offset)
                self.branch.compacted, self.needs_brief = self.next_number - 1, True
            self._seen = entry.offset + 1

    def _add(self, entry: Event, event: events.AgentEvent) -> None:
        if isinstance(event, Step) and event.trace.progress:
            self._refill(event)
        self.spent += event.cost
        self._note_origins(entry, event.cost.tries)
        self.is_reported = isinstance(event, Reported)
        match event:
            case Reported(message_id=str(id)):
                self.message_ids.add(id)
            case Step():
                self._add_step(entry, self._with_digests(event))
            case ModelReplied():
                self.turns, self.best_of = self.turns + 1, 1
                self.call_ids.update(event.ids)
                said = self._view.event(entry.parent or 0)
                self.replies[self.turns] = said.offset
                turn = OpenTurn(self.turns, said.offset, event, said.content)
                self.turn = None if said.erased else turn
            case Briefed(reopens=True):
                self.branch.finish, self._reopened_at = None, self.next_number
            case Briefed():
                self.needs_brief, self.must_answer = False, event.ran_out
            case Consulted():
                self.consulted.append(event)
                self._add_constraints(entry, event.constraints)
            case Configured():
                self._configure(entry, event)
            case Continued():
                self._continue(entry)
            case RoundBegan():
                self.open_round = Round(len(self.rounds) + 1, event.attempts)
                self.rounds.append(self.open_round)
                self.best_of = event.attempts
            case RoundEnded():
                self.open_round, self.deciding_round = None, self.rounds[-1]
                self.rounds[-1].ended, self.rounds[-1].ended_at = event, entry.offset
                self.needs_brief, self.thinking_from = True, entry.offset

    def _refill(self, step: Step) -> None:
        def rest(tries: dict[str, int]) -> dict[str, int]:
            return {key: count for key, count in tries.items() if not refills(step, key)}

        self.spent = self.spent.model_copy(update={"tries": rest(self.spent.tries)})
        self._inherited_tries = rest(self._inherited_tries)

    def _note_origins(self, entry: Event, keys: Iterable[str]) -> None:
        for key in keys:
            if not key.startswith(TOOL):
                self._origins.setdefault(key.removeprefix(SUBGOAL), (self._view.id, entry.offset))

    def _with_digests(self, step: Step) -> Step:
        """The step with the digests that the log leaves out."""
        trace, world = step.trace, self.branch.world
        if trace.call:
            return step
        call, barred = call_of(step.tool, step.args), self.by_number.get(trace.bars_step or 0)
        digests = {
            "call": call,
            "world": world_after(world, call) if trace.changed else world,
            "bars": barred.trace.call if barred else call if trace.bars_step else None,
        }
        return step.model_copy(update={"trace": trace.model_copy(update=digests)})

    def _configure(self, entry: Event, setup: Configured) -> None:
        budget = setup.policy.budget
        if setup.inherited:
            budget = budget._within(setup.inherited.budget)
            self._note_origins(entry, setup.inherited.tries)
        if budget != self.budget:
            self._renew()
            if self.deciding_round and not self.deciding_round.winner:
                self.deciding_round = None
        if self.setup is None:
            self._begin(Task(setup.goal, entry.offset, entry.offset, 1))
            self._inherited_tries = dict(setup.inherited.tries) if setup.inherited else {}
        if self.setup is None or self.setup.preamble != setup.preamble:
            self.thinking_from = entry.offset
        self.setup, self.budget, self.needs_brief = setup, budget, True
        self.detector.enforces_at_once = setup.policy.enforce == "at_once"
        self._add_constraints(entry, setup.constraints)
        if setup.plan:
            self._adopt(entry, setup.plan)

    def _renew(self) -> None:
        """There is budget again."""
        self.exceeded_cap = self.must_answer = self.exhausted_step = None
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
        self._renew()
        self.spent, self.turn, self.deciding_round, self.best_of = Spent(), None, None, 1
        self.plan, self.needs_brief = self.setup.plan, True
        lasting = [each.until for each in self.constraints.values() if each.until]
        lasting += self.plan._conditions() if self.plan else []
        self._since = {each._key: self._since[each._key] for each in lasting}
        self.branch.begin_task()
        self.beliefs.begin_task()
        # The user may well have asked for the same thing again.
        self.detector, self.progress = self.detector.afresh(), Progress()

    def _add_constraints(self, entry: Event, constraints: list[Constraint]) -> None:
        self.sources.append(entry.offset)
        for each in constraints:
            self.constraints[digest_of(each.model_dump(exclude={"reason"}))] = each
            if each.until:
                self._since.setdefault(
                    each.until._key, (self.next_number - 1, self.task.first_step - 1)
                )
                self._note_origins(entry, [each.until._key])

    def _adopt(self, entry: Event, plan: Plan) -> None:
        self.plan = plan
        self._note_origins(entry, (each._key for each in plan._conditions()))
        for each in plan._conditions():
            self._since.setdefault(each._key, (self.next_number - 1, self.task.first_step - 1))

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
            self._adopt(entry, Plan(**step.args))
        if self.turn:
            self.turn.steps.append(step)
            if step.trace.ends or len(self.turn.steps) >= len(self.turn.reply.ids):
                self.progress.end_turn(self.turn.steps)
                self.turn = None
        is_stalled = self.progress.refused_turns == self.budget.refused_turns
        stalled = "turns for repeating refused calls" if is_stalled else None
        self.exceeded_cap = self.exceeded_cap or step.trace.ran_out or stalled
        if step.trace.ends == "exhausted":
            self.exhausted_step = step
        if step.loop == "amnesia" and not step.trace.changed:
            self.repeated_at = self.repeated_at or entry.offset
        if step.trigger:
            self.triggered_at = self.triggered_at or entry.offset
        if (self.beliefs.is_exploring or self.beliefs.trigger) and self.left.exploring == 0:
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
        self.spent = self.spent_in_all()
        won = (e for e in self.rounds if e.winner and e.ended_at > self.task.at)
        won = (e for e in won if self._view.event(e.ended_at).parent in offsets)
        self.open_round, self.deciding_round = None, next(won, None)
        self.turn, self.needs_brief, self.helper_run = None, True, None
