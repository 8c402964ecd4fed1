"""The steps on the branch, and the conditions that they meet. Everything here rewinds."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from ledger import Effect, RunView, Status
from ledger.agent.conditions import Condition
from ledger.agent.events import Step
from ledger.log.lifecycle import NOT_MADE, TAKEN_BACK


def observation(view: RunView, step: Step) -> Any:
    """A step's whole result, or failing that its error, from the event that holds it."""
    if step.trace.said is None and step.event is not None and (outcome := view.outcome(step.event)):
        return outcome.error if outcome.result is None else outcome.result
    return step.trace.said


def _was_left(helper: RunView) -> bool:
    return bool(helper.events(kinds=["run_abandoned"]))


class BranchSteps:
    def __init__(self, view: RunView, steps: Iterable[Step] = (), compacted: int = 0) -> None:
        self._view = view
        self.steps: list[Step] = []
        self.numbers: set[int] = set()
        self.compacted = compacted
        """The number of the last step that a rewrite took out of the context."""
        self.world = ""
        self.finish: Step | None = None
        self._doubted: list[Step] = []
        self._scanned: dict[str, int] = {}
        self._met: set[str] = set()
        for step in steps:
            self.add(step)
        self._regained = set(self.numbers)
        """A backtrack brought these along. If it came from another branch, some were undone."""

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.numbers.add(step.number)
        if step.trace.changed:
            self.world = step.trace.world
        if step.trace.ends == "done":
            self.finish = step
        if step.effect and step.outcome == "partial":
            self._doubted.append(step)

    def begin_task(self) -> None:
        self.finish = None
        self._scanned.clear()
        self._met.clear()

    def is_in_context(self, step: Step) -> bool:
        return step.number in self.numbers and step.number > self.compacted

    def meets(self, condition: Condition, since: int, task_since: int) -> bool:
        """A write counts after step `task_since`, and any other step only after step `since`."""
        key = condition._key
        if key not in self._met:
            fresh, self._scanned[key] = self.steps[self._scanned.get(key, 0) :], len(self.steps)
            candidates = (e for e in (*fresh, *self._doubted) if e.number > task_since)
            counted = (e for e in candidates if e.number > since or e.trace.changed)
            meeting = chain(
                (each for each in fresh if key in each.trace.met and each.number > task_since),
                (each for each in counted if each.attempted and self._is_met_by(condition, each)),
            )
            if not all(map(self.is_missing, meeting)):
                self._met.add(key)
        return key in self._met

    def is_missing(self, step: Step) -> bool:
        """Whether a backtrack took back what it did, and that has not been redone."""
        if step.number not in self._regained or not step.trace.changed:
            return False
        own = self._view.effects()
        made = [each for each in own if each.id == step.effect]
        if step.trace.child:
            helpers = (each for each in self._view.family() if each.name == step.trace.child)
            made = [effect for each in helpers if _was_left(each) for effect in each.effects()]
        redos = {
            each.redoes: each
            for each in own
            if not (each.redoes is None or each.status in NOT_MADE)
        }

        def is_gone(effect: Effect) -> bool:
            if effect.id in redos:
                return is_gone(redos[effect.id])
            return effect.abandoned and effect.status in TAKEN_BACK

        return any(map(is_gone, made))

    def _is_met_by(self, condition: Condition, step: Step) -> bool:
        if not condition._selects(step.tool, step.args, step.trace.targets):
            return False
        outcome = step.outcome
        if step.effect and step.event is not None and outcome == "partial":
            now = self._view.outcome(step.event)  # An effect in doubt may have been settled since.
            outcome = "success" if now and now.status == Status.APPLIED else "partial"
        return condition._expects(outcome, lambda: observation(self._view, step))
