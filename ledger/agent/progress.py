"""Whether the work is moving. Progress refills tries, and a stalled model is stopped."""

from collections.abc import Sequence

from ledger.agent.drafts import StepDraft, StepRequest
from ledger.agent.events import Step

TOOL = "tool "
SUBGOAL = "subgoal "
"""Tries are counted under these prefixes, with a tool's name or the key of a milestone."""

_FRESH_STARTS = ("wait", "backtrack", "plan")


def refills(step: Step, key: str) -> bool:
    """Whether the step gives back the tries that are counted under this key."""
    return step.trace.progress and (key == TOOL + step.tool or key.startswith(SUBGOAL))


def _is_refused(step: Step) -> bool:
    return step.outcome == "failure" and (step.trace.guarded or not step.attempted)


def _is_work(step: Step) -> bool:
    """A call that is only made again, because the model insisted, does not count."""
    return step.attempted and not (_is_refused(step) or "repeat" in step.trace.advised)


class Progress:
    def __init__(self) -> None:
        self.refused_turns = 0
        """The turns that only repeated refused calls, since a call was last made."""
        self._refusals: set[str] = set()
        self._failing: dict[str, Step] = {}
        """For each tool whose last call failed, that step."""
        self._last_write = 0

    def is_made_by(self, request: StepRequest, draft: StepDraft) -> bool:
        """It reaches a milestone, or a failing tool works, or fails otherwise after a write."""
        failed = self._failing.get(request.tool)
        if draft.fields.get("reached") or (failed and draft.outcome == "success"):
            return True
        if not (failed and draft.fields["new_evidence"]):
            return False
        is_another_write = draft.is_applied and request.call != failed.trace.call
        return is_another_write or self._last_write > failed.number

    def add(self, step: Step) -> None:
        if _is_refused(step):
            return
        if _is_work(step) or step.tool in _FRESH_STARTS:
            self.forget_refusals()
        if step.attempted and step.outcome == "failure":
            self._failing[step.tool] = step
        elif step.attempted:
            self._failing.pop(step.tool, None)
            self._last_write = step.number if step.trace.writes else self._last_write

    def end_turn(self, steps: Sequence[Step]) -> None:
        if any(map(_is_work, steps)):
            return
        refused = [each for each in steps if _is_refused(each)]
        # Another answer may fail its check in the same words, and is a new try all the same.
        reasons = (e.blocker or "" for e in refused if e.attempted or not e.trace.observed)
        refusals = {*(each.trace.call for each in refused), *reasons}
        self.refused_turns += not refusals.isdisjoint(self._refusals)
        self._refusals |= refusals

    def forget_refusals(self) -> None:
        self.refused_turns = 0
        self._refusals.clear()
