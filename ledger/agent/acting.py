"""An action: screen it, make it, and weigh what came back."""

from dataclasses import dataclass, field
from typing import Any

from ledger import (
    BadArguments,
    InvalidTool,
    Outcome,
    Status,
    Tool,
    quote,
)
from ledger.agent import rules
from ledger.agent.conditions import Action, Condition, StepOutcome
from ledger.agent.data import as_text, digest_of
from ledger.agent.desk import Desk
from ledger.agent.events import Trace
from ledger.agent.moves import Draft, Move, Pause, awaiting, refusal, world_after
from ledger.agent.policy import Spent
from ledger.flow import Flow, Sleep, nested

_OUTCOMES: dict[Status, StepOutcome] = {
    Status.APPLIED: "success",
    Status.STAGED: "success",
    Status.FAILED: "failure",
    Status.REFUSED: "failure",
    Status.DISCARDED: "failure",
}


@dataclass
class Observation:
    """What came back from a tool, a helper or a person."""

    outcome: StepOutcome
    result: Any
    text: str
    blocker: str | None = None
    changed: bool = False
    fields: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, Any] = field(default_factory=dict)
    events: list[int] = field(default_factory=list)


def call_tool(desk: Desk, move: Move, tool: Tool) -> Flow[Draft | Pause]:
    run = desk.run
    asked_in = desk.sources([desk.memory.turn.offset] if desk.memory.turn else [])
    try:
        args = tool.validate(move.args)
    except BadArguments as error:
        return refusal(f"Bad arguments for {tool.name}. {error}")
    move.args, move.writes, move.polls = args.values, not tool.read_only, tool.poll is not None
    # A call that was made before a kill or a pause needs its outcome, whatever the rules say now.
    was_made = run.view.find_call(move.call_id) is not None
    try:
        move.targets = run.targets(tool, args, call_id=move.call_id)
    except BadArguments as error:
        if not was_made:
            return refusal(f"Bad arguments for {tool.name}. {error}")
    if move.writes and not (move.targets or tool.repeatable):
        move.targets = (f"tool:{tool.name}",)  # As for the repeat guard, it is all one target.
    if not was_made:
        if refused := rules.screen(desk, move):
            return refused
        yield from _pace(desk, move, tool)

    outcome = yield from nested(run.call)(tool, args, call_id=move.call_id, sources=asked_in)
    if outcome.status == Status.AWAITING_APPROVAL and outcome.effect:
        return Pause(awaiting(outcome.effect), for_approval=True)
    return weigh(desk, move, _observe(desk, move, tool, outcome))


def _pace(desk: Desk, move: Move, tool: Tool) -> Flow[None]:
    if tool.poll and (last := desk.memory.habits.last_made(move)):
        since = (desk.run.now() - desk.memory.entries[last.number].at).total_seconds()
        left = desk.memory.left.seconds
        yield Sleep(max(0, min(tool.poll - since, tool.poll if left is None else left)))


def _observe(desk: Desk, move: Move, tool: Tool, outcome: Outcome) -> Observation:
    seen = Observation(_OUTCOMES.get(outcome.status, "partial"), outcome.result, str(outcome))
    if seen.outcome != "success":
        seen.blocker = outcome.error or outcome.meaning
    elif outcome.result is not None and _is_failure(tool, outcome.result):
        seen.outcome, seen.blocker = "failure", seen.text
    if outcome.result is None:
        seen.result = outcome.error
    # The repeat guard may lift its refusal, so that is no sign of how the call would end.
    seen.trace["transient"] = outcome.transient or outcome.status == Status.REFUSED
    if (made := outcome.effect) and outcome.status != Status.REFUSED:
        seen.fields = {"effect": made.id, "event": made.history[-1].offset}
        seen.events = [each.offset for each in made.history]  # Any of them may hold its result.
        seen.changed = not made.status.is_void and bool(made.targets or not tool.repeatable)
    elif (offset := desk.run.view.find_call(move.call_id)) is not None:
        seen.fields = {"event": offset}
    return seen


def _is_failure(tool: Tool, result: Any) -> bool:
    try:
        return bool(tool.failure and tool.failure(result))
    except Exception as error:
        raise InvalidTool(
            f"The failure= function of {tool.name} raised {error!r}. Mend it, and resume the run."
        ) from error


def weigh(desk: Desk, move: Move, seen: Observation) -> Draft:
    """Work out what an observation means for the loops, the hypothesis, the plan and the budget."""
    memory = desk.memory
    made = Draft(seen.text, seen.outcome, seen.blocker, events=seen.events)
    world = memory.trail.world
    # Two commands that fail without a word, like searches with no match, do not fail alike.
    is_mute = seen.outcome == "failure" and not _has_words(seen.result)
    observed = move.call if is_mute else desk.run.redact(seen.result)
    made.trace = seen.trace | {
        "call": move.call,
        "observed": digest_of({seen.outcome: observed})[:16],
        "world": world_after(world, move.call) if seen.changed else world,
        "targets": list(move.targets),
        "writes": move.writes,
        "changed": seen.changed,
    }
    is_new = memory.habits.is_new(move.tool, seen.outcome, Trace(**made.trace))
    made.fields = seen.fields | {"attempted": True, "new_evidence": is_new}
    if seen.result is not None:
        _keep_as_artifact(desk, seen, made)
    if why := rules.ungrounded(desk, move):
        made.loop = "ungrounded"
        made.remarks.append(why)
    if desk.policy.loops:
        memory.habits.judge(move, made, memory.trail)
    _test_hypothesis(desk, move, seen, made)
    _mark_progress(desk, move, seen, made)
    _charge(desk, move, made)
    return made


def _has_words(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_words, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())


def page(text: str, start: int, most: int, name: str, *, resume: bool = True) -> str:
    """Python cuts between characters, so no character is split, however many bytes it takes."""
    if len(text) <= (end := start + most):
        return text[start:]
    how = f'read_artifact(name="{name}", start={end if resume else 0})'
    return f"{text[start:end]}\n[Cut: {len(text) - end} more characters. Read on with {how}.]"


def _keep_as_artifact(desk: Desk, seen: Observation, made: Draft) -> None:
    name, most = f"step-{desk.memory.next_number}", desk.policy.result_chars
    made.fields["artifacts"] = [name]
    if len(seen.text) > most:
        made.text = page(seen.text, 0, most, name, resume=seen.text == as_text(seen.result))


def _selects(action: Action, move: Move) -> bool:
    return action._selects(move.tool, move.args, move.targets)


def _test_hypothesis(desk: Desk, move: Move, seen: Observation, made: Draft) -> None:
    inquiry = desk.memory.inquiry
    if not (desk.policy.reconsider and (current := inquiry.current)):
        return
    is_due = inquiry.action_due is None or _selects(inquiry.action_due, move)
    if not (is_due and _selects(current.prediction, move)):
        return
    if current.prediction._expects(seen.outcome, lambda: seen.result):
        made.trace["verdict"] = "supported"
        made.remarks.append("This supports your hypothesis.")
    elif not (seen.trace.get("transient") or seen.outcome == "partial" or move.polls):
        made.trace["verdict"], made.trigger = "refuted", "contradiction"
        made.remarks.append("This refutes your hypothesis.")


def _mark_progress(desk: Desk, move: Move, seen: Observation, made: Draft) -> None:
    memory = desk.memory
    if (plan := memory.plan) is None:
        return

    def is_newly_met(condition: Condition) -> bool:
        return not memory.meets(condition) and (
            condition._key in seen.trace.get("met", ())
            or (_selects(condition, move) and condition._expects(seen.outcome, lambda: seen.result))
        )

    made.fields["reached"] = [each.name for each in plan.subgoals if is_newly_met(each.milestone)]
    made.remarks += [f"Milestone reached: {quote(each)}." for each in made.fields["reached"]]
    if is_newly_met(plan.stop):
        made.remarks.append("The plan's stopping condition holds.")


def _charge(desk: Desk, move: Move, made: Draft) -> None:
    memory, tries = desk.memory, {}
    if made.outcome == "failure" and not move.polls:
        tries[rules.tool_key(move)] = ("this tool", memory.budget.tries_per_tool)
    if (subgoal := rules.subgoal_of(memory, move)) and not memory.meets(subgoal.milestone):
        tries[rules.subgoal_key(subgoal)] = ("this subgoal", memory.budget.tries_per_subgoal)
    for key, (name, cap) in tries.items():
        if cap is not None:
            made.remarks.append(f"Tries left for {name}: {max(0, cap - memory.tries(key) - 1)}.")
    if made.trace.get("transient") and made.outcome == "failure":
        made.remarks.append("This may pass, so it can be tried again.")
    explores = memory.inquiry.is_exploring and not (move.polls or made.fields.get("reached"))
    made.cost = Spent(exploring=int(explores), tries=dict.fromkeys(tries, 1))
    if explores and (left := memory.left.exploring) is not None:
        made.remarks.append(f"Steps of exploring left: {max(0, left - 1)}.")
