"""What the agent knows, what it only supposes, and whether it must reconsider."""

from dataclasses import dataclass, replace
from typing import Literal

from ledger.agent.conditions import Action, Condition
from ledger.agent.controls import RecordFact, Suppose
from ledger.agent.events import Step


@dataclass(frozen=True)
class Fact:
    """Something that a step showed. `event` is the offset of the event that holds the result."""

    text: str
    step: int
    event: int | None


@dataclass(frozen=True)
class Hypothesis:
    """A provisional explanation. Two with the same action and prediction are the same one.

    `adopted`, `support` and `refuted_by` are the numbers of steps.
    """

    claim: str
    action: Action | None
    prediction: Condition
    adopted: int
    status: Literal["current", "set_aside", "refuted"] = "current"
    support: tuple[int, ...] = ()
    refuted_by: tuple[int, ...] = ()


class Beliefs:
    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self.hypotheses: dict[str, Hypothesis] = {}
        self.evidence_at_refutation: dict[str, int] = {}
        self._current: str | None = None
        self.action_due: Action | None = None
        """The current hypothesis's action. Until it is taken, the prediction is not tested."""
        self.trigger: Step | None = None
        self.barred: str | None = None
        self.is_exploring = False
        self._stuck_on: str | None = None
        self.must_act = False

    @property
    def current(self) -> Hypothesis | None:
        return self.hypotheses[self._current] if self._current else None

    def add(self, step: Step, steps: dict[int, Step], evidence: int) -> None:
        if step.attempted:
            self._add_action(step, evidence)
        elif step.outcome == "success" and step.tool == "fact":
            fact = RecordFact(**step.args)
            event = steps[fact.step].event if fact.step in steps else None
            self.facts.append(Fact(fact.text, fact.step, event))
        elif step.outcome == "success" and step.tool == "hypothesis":
            new = Suppose(**step.args)
            known = self.hypotheses.get(new.key) or Hypothesis("", new.action, new.prediction, 0)
            self.hypotheses[new.key] = replace(known, claim=new.claim, adopted=step.number)
            self._adopt(new.key)
        elif step.outcome == "success" and step.tool == "reconsider":
            self._stuck_on = self.trigger.tool if self.trigger else None
            self.barred = step.trace.bars
            self.trigger, self.is_exploring = None, True
        elif (step.tool, step.outcome) == ("wait", "success") and self.trigger:
            # A refused repeat says that waiting is the other way on.
            is_repeat = self.trigger.loop == "amnesia" and self.trigger.tool != "finish"
            self.trigger = None if is_repeat else self.trigger
        if step.trigger:
            self.trigger = step

    def _add_action(self, step: Step, evidence: int) -> None:
        self.barred = None if step.trace.writes or step.new_evidence else self.barred
        self.must_act &= not step.trace.writes
        due = self.action_due if step.outcome != "failure" else None
        if due and due._selects(step.tool, step.args, step.trace.targets):
            self.action_due = None
        if (key := self._current) and (known := self.current) and step.trace.verdict:
            if step.trace.verdict == "supported":
                self.hypotheses[key] = replace(known, support=(*known.support, step.number))
            else:
                refuted_by = (*known.refuted_by, step.number)
                self.hypotheses[key] = replace(known, status="refuted", refuted_by=refuted_by)
                self.evidence_at_refutation[key] = evidence
                self._current = self.action_due = None
        has_moved = step.outcome == "success" or step.trace.progress
        if step.reached or (step.tool == self._stuck_on and has_moved and step.new_evidence):
            self.is_exploring = False

    def _adopt(self, key: str | None) -> None:
        if self._current and self.current:
            self.hypotheses[self._current] = replace(self.current, status="set_aside")
        self._current, self.action_due = key, None
        if key:
            self.hypotheses[key] = replace(self.hypotheses[key], status="current")
            self.action_due = self.hypotheses[key].action

    def rewind(self, steps_left: set[int], *, is_strict: bool) -> None:
        """A backtrack sets aside a hypothesis of the dropped branch. Its evidence stays."""
        # Going back is a change of course, unless going back and forth is the trouble.
        if (step := self.trigger) and step.number not in steps_left and not is_strict:
            self.trigger = step if step.trigger == "alternation" else None
        if current := self.current:
            self._adopt(self._current if current.adopted in steps_left else None)

    def begin_task(self) -> None:
        """What is known stays. What was demanded was about the task before."""
        self.trigger = self.barred = None
        self.is_exploring = self.must_act = False

    def conclude(self) -> None:
        """Exploring is over. Adopt the hypothesis with most support. In a tie, the latest wins."""
        weights = {
            key: (len(each.support), each.adopted)
            for key, each in self.hypotheses.items()
            if each.status != "refuted"
        }
        if (strongest := max(weights, key=weights.__getitem__, default=None)) != self._current:
            self._adopt(strongest)
        self.trigger, self.is_exploring, self.must_act = None, False, True
