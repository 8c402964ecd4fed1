"""Noticing that the agent is going in circles. The rules look for new evidence, and count no tries.

A step is *new evidence* if it fails in a way that its tool has not before, returns something that
this call has not before, or leaves the branch with a set of writes that no branch has had.

Each rule sees a step as the return of an earlier one. The first time, it advises. It binds if the
model had been given its advice at that earlier step, or if the policy enforces at once.
"""

from collections import deque
from typing import NamedTuple

from ledger import quote
from ledger.agent.branch_steps import BranchSteps
from ledger.agent.conditions import StepOutcome
from ledger.agent.data import abridged, words_in
from ledger.agent.drafts import StepDraft, StepRequest, refusal
from ledger.agent.events import MAX_BLOCKER_CHARS, Rule, Step, Trace, Trigger

_OR_WAIT = "If it is flaky or watches a process, call wait first."
_LOOK_FURTHER = "The cause may be an earlier choice. Look for it before you try again."


class _PastStep(NamedTuple):
    step: Step
    evidence: int
    """How much new evidence the run had gathered by the end of that step."""


class LoopDetector:
    def __init__(self) -> None:
        self.enforces_at_once = False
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
        self._last_position: Step | None = None
        self._last_rebuilt: Step | None = None
        """The last step that went back to the earlier of two dropped branches."""
        self._ungrounded: dict[str, Step] = {}
        self._flaky: set[str] = set()
        """Calls that have both failed and worked, one after the other. Repeating one is no loop."""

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
            self._last_position = step
        if step.loop == "disagreement" and trace.world in self._dropped:
            self._last_rebuilt = step
        if "grounding" in trace.advised:
            self._ungrounded[step.tool] = step
        elif step.attempted and step.outcome == "success":
            self._ungrounded.pop(step.tool, None)
        if step.attempted:
            last = self.previous
            if last and last.trace.call == trace.call and not self.enforces_at_once:
                self._flaky.update([trace.call] * (last.outcome != step.outcome))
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

    def afresh(self) -> "LoopDetector":
        fresh = LoopDetector()
        fresh.enforces_at_once, fresh.evidence = self.enforces_at_once, self.evidence + 1
        return fresh

    # Before a call.

    def binds(self, rule: Rule, earlier: Step | None, request: StepRequest) -> bool:
        was_advised = earlier and rule in earlier.trace.advised and request.follows(earlier)
        return self.enforces_at_once or bool(was_advised)

    def binds_to_known_ids(self, request: StepRequest) -> bool:
        return self.binds("grounding", self._ungrounded.get(request.tool), request)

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
        if request.polls or self._is_flaky(request):
            return None
        if last := self._repeated(request, branch):
            return self._screen_repeat(request, last, branch)
        may_ask = may_trigger and request.writes and not self._was_reconsidered
        failed = self._failed_variant(request) if may_ask else None
        if failed and self.binds("variant", failed, request):
            why = f"Not made: it is a variant of step {failed.number}, which failed."
            return refusal(why, "optimism", "variant", bars=failed.trace.call)
        return None

    def _is_flaky(self, request: StepRequest) -> bool:
        return request.is_repeatable and request.call in self._flaky

    def _repeated(self, request: StepRequest, branch: BranchSteps) -> Step | None:
        """The step that was this same call, if nothing is new since."""
        seen = self._made.get(request.call)
        is_same = seen and (seen.evidence, seen.step.trace.world) == (self.evidence, branch.world)
        return seen.step if seen and is_same and not branch.is_missing(seen.step) else None

    def _screen_repeat(
        self, request: StepRequest, last: Step, branch: BranchSteps
    ) -> StepDraft | None:
        same = f"Not made: step {last.number} was this same call, and nothing is new since."
        binds = self.binds("repeat", last, request)
        if last.outcome == "failure":
            if last.trace.transient or not binds:
                return None
            trigger: Trigger | None = "same_failure" if request.follows(last) else None
            return refusal(f"{same} {_OR_WAIT}", "amnesia", trigger, bars=request.call)
        if last.trace.changed and binds and request.follows(last) and not self.was_held(request):
            return refusal(f"{same} Call again only if you want it twice.", "amnesia", held=True)
        if last.loop == "amnesia" and not last.trace.changed and branch.is_in_context(last):
            return refusal(f"{same} Use its result. {_OR_WAIT}", "amnesia") if binds else None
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
        if request.polls or trace.transient or self._is_flaky(request):
            return
        if draft.outcome == "failure":
            self._label_failure(request, draft, trace)
        self._label_repeat(request, draft, trace, branch)
        if trace.changed and trace.world in self._dropped:
            reason = quote(self._dropped[trace.world])
            draft.remarks.append(f"You have rebuilt a branch that you dropped because: {reason}")
            draft.loop = "amnesia"
            if trace.world != next(reversed(self._dropped)):
                last = self._last_rebuilt
                earlier = last if last and last.number not in branch.numbers else None
                draft.loop = "disagreement"
                self.flag(request, draft, "alternation", earlier)
        self.label_alternation(request, draft)

    def flag(
        self, request: StepRequest, draft: StepDraft, why: Trigger, earlier: Step | None, *said: str
    ) -> None:
        """Advise, and call for a reconsideration if that binds."""
        draft.advise(why, *said)
        if self.binds(why, earlier, request):
            draft.trigger = why

    def _label_failure(self, request: StepRequest, draft: StepDraft, trace: Trace) -> None:
        seen = self._failures.get((request.tool, trace.observed))
        if seen and seen.evidence == self.evidence and request.follows(seen.step):
            said = f"Step {seen.step.number} failed in just this way. {_LOOK_FURTHER}"
            # Looking in several places and finding nothing is how a search goes.
            self.flag(request, draft, "same_failure", seen.step if request.writes else None, said)
            draft.loop = "optimism" if request.call not in self._made else None
        failed = self._failed_variant(request)
        if failed and (self.enforces_at_once or _fails_alike(request, draft, failed)):
            said = f"This variant of step {failed.number} fared no better. {_LOOK_FURTHER}"
            draft.advise("variant", *[said] * (not draft.remarks))
            draft.loop = "optimism"

    def _label_repeat(
        self, request: StepRequest, draft: StepDraft, trace: Trace, branch: BranchSteps
    ) -> None:
        last, is_repeat = self.last_made(request), self._repeated(request, branch) is not None
        if last is None or last.trace.transient:
            return
        if draft.outcome == "failure":
            is_same = is_repeat and last.outcome == "failure"
            is_same |= (last.trace.observed, last.trace.world) == (trace.observed, trace.world)
            said = f"Step {last.number} was this call. It is refused now until something is new."
        elif trace.changed:
            is_same = is_repeat and last.trace.changed and last.outcome == "success"
            said = f"Step {last.number} was this call, so it has been done again."
        else:
            is_same = (last.trace.observed, last.trace.world) == (trace.observed, trace.world)
            is_same &= branch.is_in_context(last)
            said = f"Step {last.number} was this call, with this result."
        if is_same and request.follows(last):
            draft.loop = "amnesia"
            draft.advise("repeat", said, *[_OR_WAIT] * (not trace.changed))

    def label_failed_check(self, request: StepRequest, draft: StepDraft) -> None:
        """A `finish` that fails its check in the same way again is a loop, whatever its answer."""
        seen = self._failures.get(("finish", draft.trace["observed"]))
        if seen and seen.evidence == self.evidence:
            said = f"Step {seen.step.number} failed the check in just this way."
            draft.loop = "amnesia"
            self.flag(request, draft, "same_failure", seen.step, said)

    def label_alternation(self, request: StepRequest, draft: StepDraft) -> None:
        draft.trace["call"] = request.call
        turns = [*self._positions, _position(request.tool, Trace(**draft.trace))]
        if len(turns) == 4 and turns[:2] == turns[2:] and turns[0] != turns[1]:
            said = "You are going back and forth between the same two positions."
            draft.loop = "disagreement"
            self.flag(request, draft, "alternation", self._last_position, said)


def _fails_alike(request: StepRequest, draft: StepDraft, failed: Step) -> bool:
    """Whether the two errors differ only in how they echo their calls' arguments."""
    error = abridged(request.redact(draft.blocker or ""), MAX_BLOCKER_CHARS)
    echoes = set(words_in([request.redact(request.args), failed.args]))
    return set(words_in(error)) - echoes == set(words_in(failed.blocker)) - echoes


def _evidence_key(tool: str, outcome: StepOutcome, trace: Trace) -> tuple[str, str]:
    if trace.changed:
        return "", trace.world
    return tool if outcome == "failure" else trace.call, trace.observed


def _position(tool: str, trace: Trace) -> tuple[str, str] | None:
    """What a step commits the agent to, if anything: a helper's answer, a write or a plan."""
    if trace.child:
        return tool, trace.observed
    return (trace.call, trace.observed) if trace.changed or tool == "plan" else None
