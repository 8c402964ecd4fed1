"""Noticing that the agent is going in circles. The rules look for new evidence, and count no tries.

A step is *new evidence* if it fails in a way that its tool has not before, returns something that
this call has not before, or leaves the branch with a set of writes that no branch has had.
"""

from collections import deque
from typing import NamedTuple

from ledger import quote
from ledger.agent.branch_steps import BranchSteps
from ledger.agent.conditions import StepOutcome
from ledger.agent.drafts import StepDraft, StepRequest, refusal
from ledger.agent.events import Step, Trace, Trigger

_OR_WAIT = "If it watches a process, call wait first."


class _PastStep(NamedTuple):
    step: Step
    evidence: int
    """How much new evidence the run had gathered by the end of that step."""


class LoopDetector:
    def __init__(self) -> None:
        self.evidence = 0
        self.previous: Step | None = None
        """The last action, unless a backtrack came after it."""
        self._was_reconsidered = False
        self._known: set[tuple[str, str]] = set()
        self._made: dict[str, _PastStep] = {}
        self._refused: dict[str, _PastStep] = {}
        self._failures: dict[tuple[str, str], _PastStep] = {}
        self._positions = deque[tuple[str, str]](maxlen=3)
        self._dropped: dict[str, str] = {}

    # Folding.

    def add(self, step: Step) -> None:
        trace = step.trace
        if waited := (step.tool, step.outcome) == ("wait", "success"):
            # Time has passed, so whatever changed nothing may now end otherwise.
            self._made = {call: e for call, e in self._made.items() if e.step.trace.changed}
            self.previous = None
        self.evidence += step.new_evidence or waited
        seen = _PastStep(step, self.evidence)
        if position := _position(step.tool, trace):
            self._positions.append(position)
        if step.attempted:
            self._known.add(_evidence_key(step.tool, step.outcome, trace))
            self._made[trace.call] = seen
            self._refused.pop(trace.call, None)
            self.previous, self._was_reconsidered = step, False
            if step.outcome == "failure":
                self._failures[step.tool, trace.observed] = seen
        elif step.outcome == "failure":
            self._refused[trace.call] = self._failures[step.tool, trace.observed] = seen
        elif step.tool == "reconsider":
            self._was_reconsidered = True

    def drop(self, world: str, reason: str) -> None:
        """Remember why a branch was left. `world` is the digest of its writes."""
        self._dropped.pop(world, None)
        self._dropped[world] = reason

    def rewind(self) -> None:
        self.previous = None
        self._positions.clear()

    # Before a call.

    def is_new(self, tool: str, outcome: StepOutcome, trace: Trace) -> bool:
        return _evidence_key(tool, outcome, trace) not in self._known

    def was_held(self, request: StepRequest) -> bool:
        """The model was told to look again, has had the chance, and still wants this."""
        seen = self._refused.get(request.call)
        return seen is not None and seen.step.trace.held and request.follows(seen.step)

    def was_just_refused(self, request: StepRequest, why: str | None) -> bool:
        seen = self._refused.get(request.call)
        return seen is not None and (seen.evidence, seen.step.blocker) == (self.evidence, why)

    def last_made(self, request: StepRequest) -> Step | None:
        seen = self._made.get(request.call)
        return seen.step if seen else None

    def screen(
        self, request: StepRequest, branch: BranchSteps, *, may_trigger: bool
    ) -> StepDraft | None:
        if request.polls:
            return None
        seen = self._made.get(request.call)
        if seen and seen.evidence == self.evidence and seen.step.trace.world == branch.world:
            return self._screen_repeat(request, seen.step, branch)
        if may_trigger and not self._was_reconsidered and (failed := self._failed_variant(request)):
            why = f"Not made: it is a variant of step {failed.number}, which failed."
            return refusal(why, "optimism", "variant", bars=failed.trace.call)
        return None

    def _screen_repeat(
        self, request: StepRequest, last: Step, branch: BranchSteps
    ) -> StepDraft | None:
        if branch.is_missing(last):
            return None
        same = f"Not made: step {last.number} was this same call, and nothing is new since."
        if last.outcome == "failure":
            if last.trace.transient:
                return None
            trigger: Trigger | None = "same_failure" if request.follows(last) else None
            return refusal(f"{same} {_OR_WAIT}", "amnesia", trigger, bars=request.call)
        if last.trace.changed and request.follows(last) and not self.was_held(request):
            return refusal(f"{same} Call again only if you want it twice.", "amnesia", held=True)
        if last.loop == "amnesia" and not last.trace.changed and branch.is_in_context(last):
            return refusal(f"{same} Use its result. {_OR_WAIT}", "amnesia")
        return None

    def _failed_variant(self, request: StepRequest) -> Step | None:
        """The last action, if it failed and this is the same tool on the same target."""
        last = self.previous
        if last is None or last.outcome != "failure" or last.trace.transient:
            return None
        is_alike = last.tool == request.tool and last.trace.targets == list(request.targets)
        is_later = request.follows(last) and last.trace.call != request.call
        return last if request.targets and is_alike and is_later else None

    # After a call.

    def label_loop(self, request: StepRequest, draft: StepDraft, branch: BranchSteps) -> None:
        """Name the loop that this step is part of, and what it triggers."""
        trace = Trace(**draft.trace)
        if request.polls or trace.transient:
            return
        if draft.outcome == "failure":
            earlier = self._failures.get((request.tool, trace.observed))
            if earlier and earlier.evidence == self.evidence and request.follows(earlier.step):
                draft.trigger = "same_failure"
                draft.remarks.append(f"Step {earlier.step.number} failed in just this way.")
            if self._failed_variant(request) or (draft.trigger and request.call not in self._made):
                draft.loop = "optimism"
        last = self.last_made(request)
        if (
            last
            and (last.trace.observed, last.trace.world) == (trace.observed, trace.world)
            and (draft.outcome == "failure" or branch.is_in_context(last))
        ):
            draft.loop = "amnesia"
            draft.remarks.append(f"Step {last.number} was this call, with this result.")
        if trace.changed and trace.world in self._dropped:
            reason = quote(self._dropped[trace.world])
            draft.remarks.append(f"You have rebuilt a branch that you dropped because: {reason}")
            draft.loop = "amnesia"
            if trace.world != next(reversed(self._dropped)):
                draft.loop, draft.trigger = "disagreement", "alternation"
        self.label_alternation(request, draft)

    def label_failed_check(self, draft: StepDraft) -> None:
        """A `finish` that fails its check in the same way again is a loop, whatever its answer."""
        earlier = self._failures.get(("finish", draft.trace["observed"]))
        if earlier and earlier.evidence == self.evidence:
            draft.loop, draft.trigger = "amnesia", "same_failure"

    def label_alternation(self, request: StepRequest, draft: StepDraft) -> None:
        draft.trace["call"] = request.call
        turns = [*self._positions, _position(request.tool, Trace(**draft.trace))]
        if len(turns) == 4 and turns[:2] == turns[2:] and turns[0] != turns[1]:
            draft.loop, draft.trigger = "disagreement", "alternation"
            draft.remarks.append("You are going back and forth between the same two positions.")


def _evidence_key(tool: str, outcome: StepOutcome, trace: Trace) -> tuple[str, str]:
    if trace.changed:
        return "", trace.world
    return tool if outcome == "failure" else trace.call, trace.observed


def _position(tool: str, trace: Trace) -> tuple[str, str] | None:
    """What a step commits the agent to, if anything: a helper's answer, a write or a plan."""
    if trace.child:
        return tool, trace.observed
    return (trace.call, trace.observed) if trace.changed or tool == "plan" else None
