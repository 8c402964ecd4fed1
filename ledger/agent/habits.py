"""Telling a loop from work. No rule here counts to a number: each asks whether anything is new.

A step is *new evidence* if it fails in a way that its tool has not before, returns something that
this call has not before, or leaves the branch with a set of writes that no branch has had.
"""

from collections import deque
from typing import NamedTuple

from ledger import (
    quote,
)
from ledger.agent.conditions import StepOutcome
from ledger.agent.events import Step, Trace, Trigger
from ledger.agent.moves import Draft, Move, refusal
from ledger.agent.trail import Trail

_OR_WAIT = "If it watches a process, call wait first."


class _Seen(NamedTuple):
    step: Step
    evidence: int
    """How much the run had, once that step was over."""


class Habits:
    def __init__(self) -> None:
        self.evidence = 0
        self.previous: Step | None = None
        """The last action, unless a backtrack came after it."""
        self._was_weighed = False
        self._known: set[tuple[str, str]] = set()
        self._made: dict[str, _Seen] = {}
        self._refused: dict[str, _Seen] = {}
        self._failures: dict[tuple[str, str], _Seen] = {}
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
        seen = _Seen(step, self.evidence)
        if position := _position(step.tool, trace):
            self._positions.append(position)
        if step.attempted:
            self._known.add(_finding(step.tool, step.outcome, trace))
            self._made[trace.call] = seen
            self._refused.pop(trace.call, None)
            self.previous, self._was_weighed = step, False
            if step.outcome == "failure":
                self._failures[step.tool, trace.observed] = seen
        elif step.outcome == "failure":
            self._refused[trace.call] = self._failures[step.tool, trace.observed] = seen
        elif step.tool == "reconsider":
            self._was_weighed = True

    def drop(self, world: str, reason: str) -> None:
        """A backtrack has left a branch whose writes came to this."""
        self._dropped.pop(world, None)
        self._dropped[world] = reason

    def rewind(self) -> None:
        self.previous = None
        self._positions.clear()

    # Before a call.

    def is_new(self, tool: str, outcome: StepOutcome, trace: Trace) -> bool:
        return _finding(tool, outcome, trace) not in self._known

    def was_held(self, move: Move) -> bool:
        """The model was told to look again, has had the chance, and still wants this."""
        seen = self._refused.get(move.call)
        return seen is not None and seen.step.trace.held and seen.step.turn < move.turn

    def was_just_refused(self, move: Move, why: str | None) -> bool:
        seen = self._refused.get(move.call)
        return seen is not None and (seen.evidence, seen.step.blocker) == (self.evidence, why)

    def last_made(self, move: Move) -> Step | None:
        seen = self._made.get(move.call)
        return seen.step if seen else None

    def object_to(self, move: Move, trail: Trail, *, may_trigger: bool) -> Draft | None:
        if move.polls:
            return None
        seen = self._made.get(move.call)
        if seen and seen.evidence == self.evidence and seen.step.trace.world == trail.world:
            return self._object_to_repeat(move, seen.step, trail)
        if may_trigger and not self._was_weighed and (failed := self._varied(move)):
            why = f"Not made: it is a variant of step {failed.number}, which failed."
            return refusal(why, "optimism", "variant", bars=failed.trace.call)
        return None

    def _object_to_repeat(self, move: Move, last: Step, trail: Trail) -> Draft | None:
        same = f"Not made: step {last.number} was this same call, and nothing is new since."
        if last.outcome == "failure":
            if last.trace.transient:
                return None
            trigger: Trigger | None = "same_failure" if last.turn < move.turn else None
            return refusal(f"{same} {_OR_WAIT}", "amnesia", trigger, bars=move.call)
        if last.trace.changed and last.turn < move.turn and not self.was_held(move):
            return refusal(f"{same} Call again only if you want it twice.", "amnesia", held=True)
        if last.loop == "amnesia" and not last.trace.changed and trail.is_in_sight(last):
            return refusal(f"{same} Use its result. {_OR_WAIT}", "amnesia")
        return None

    def _varied(self, move: Move) -> Step | None:
        """The last action, if it failed and this is the same tool on the same target."""
        last = self.previous
        if last is None or last.outcome != "failure" or last.trace.transient:
            return None
        is_alike = last.tool == move.tool and last.trace.targets == list(move.targets)
        is_later = last.turn < move.turn and last.trace.call != move.call
        return last if move.targets and is_alike and is_later else None

    # After it.

    def judge(self, move: Move, draft: Draft, trail: Trail) -> None:
        """Name the loop that this step is part of, and what it triggers."""
        trace = Trace(**draft.trace)
        if move.polls or trace.transient:
            return
        if draft.outcome == "failure":
            earlier = self._failures.get((move.tool, trace.observed))
            if earlier and earlier.evidence == self.evidence and earlier.step.turn < move.turn:
                draft.trigger = "same_failure"
                draft.remarks.append(f"Step {earlier.step.number} failed in just this way.")
            if self._varied(move) or (draft.trigger and move.call not in self._made):
                draft.loop = "optimism"
        last = self.last_made(move)
        if (
            last
            and (last.trace.observed, last.trace.world) == (trace.observed, trace.world)
            and (draft.outcome == "failure" or trail.is_in_sight(last))
        ):
            draft.loop = "amnesia"
            draft.remarks.append(f"Step {last.number} was this call, with this result.")
        if trace.changed and trace.world in self._dropped:
            reason = quote(self._dropped[trace.world])
            draft.remarks.append(f"You have rebuilt a branch that you dropped because: {reason}")
            draft.loop = "amnesia"
            if trace.world != next(reversed(self._dropped)):
                draft.loop, draft.trigger = "disagreement", "alternation"
        self.judge_alternation(move, draft)

    def judge_objection(self, draft: Draft) -> None:
        """For a `finish` that failed its check, whatever the wording of the answer."""
        earlier = self._failures.get(("finish", draft.trace["observed"]))
        if earlier and earlier.evidence == self.evidence:
            draft.loop, draft.trigger = "amnesia", "same_failure"

    def judge_alternation(self, move: Move, draft: Draft) -> None:
        draft.trace["call"] = move.call
        turns = [*self._positions, _position(move.tool, Trace(**draft.trace))]
        if len(turns) == 4 and turns[:2] == turns[2:] and turns[0] != turns[1]:
            draft.loop, draft.trigger = "disagreement", "alternation"
            draft.remarks.append("You are going back and forth between the same two positions.")


def _finding(tool: str, outcome: StepOutcome, trace: Trace) -> tuple[str, str]:
    if trace.changed:
        return "", trace.world
    return tool if outcome == "failure" else trace.call, trace.observed


def _position(tool: str, trace: Trace) -> tuple[str, str] | None:
    """The stand that a step takes, if any: a helper's answer, a write or a plan."""
    if trace.child:
        return tool, trace.observed
    return (trace.call, trace.observed) if trace.changed or tool == "plan" else None
