"""An action: screen it, call the tool, and assess what came back."""

from dataclasses import dataclass, field
from typing import Any

from ledger import BadArguments, InvalidTool, Outcome, Status, Tool, quote
from ledger.agent import rules
from ledger.agent.conditions import Action, Condition, StepOutcome
from ledger.agent.data import as_text, digest_of
from ledger.agent.drafts import Pause, StepDraft, StepRequest, awaiting, refusal, world_after
from ledger.agent.events import Trace
from ledger.agent.job import Job
from ledger.agent.policy import Spent
from ledger.flow import Flow, Sleep, nested
from ledger.log.lifecycle import MEANINGS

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


def call_tool(job: Job, request: StepRequest, tool: Tool) -> Flow[StepDraft | Pause]:
    run = job.run
    asked_in = job.sources([job.memory.turn.offset] if job.memory.turn else [])
    try:
        args = tool.validate(request.args)
    except BadArguments as error:
        return refusal(f"Bad arguments for {tool.name}. {error}")
    request.args, request.writes, request.polls = (
        args.values,
        not tool.read_only,
        tool.poll is not None,
    )
    # A call that was made before a kill or a pause needs its outcome, whatever the rules say now.
    was_made = run.view.find_call(request.call_id) is not None
    try:
        request.targets = run.targets(args, call_id=request.call_id)
    except BadArguments as error:
        if not was_made:
            return refusal(f"Bad arguments for {tool.name}. {error}")
    if request.writes and not (request.targets or tool.repeatable):
        request.targets = (f"tool:{tool.name}",)  # The repeat guard also takes it for one target.
    if not was_made:
        if refused := rules.screen(job, request):
            return refused
        yield from _wait_for_poll(job, request, tool)

    outcome = yield from nested(run.call)(tool, args, call_id=request.call_id, sources=asked_in)
    if outcome.status == Status.AWAITING_APPROVAL and outcome.effect:
        return Pause(awaiting(outcome.effect), for_approval=True)
    return assess(job, request, _observe(job, request, tool, outcome))


def _wait_for_poll(job: Job, request: StepRequest, tool: Tool) -> Flow[None]:
    if tool.poll and (last := job.memory.detector.last_made(request)):
        since = (job.run.now() - job.memory.step_events[last.number].at).total_seconds()
        left = job.memory.left.seconds
        yield Sleep(max(0, min(tool.poll - since, tool.poll if left is None else left)))


def _observe(job: Job, request: StepRequest, tool: Tool, outcome: Outcome) -> Observation:
    seen = Observation(_OUTCOMES.get(outcome.status, "partial"), outcome.result, str(outcome))
    if seen.outcome != "success":
        seen.blocker = outcome.error or MEANINGS[outcome.status]
    elif outcome.result is not None and _is_failure(tool, outcome.result):
        seen.outcome, seen.blocker = "failure", seen.text
    if outcome.result is None:
        seen.result = outcome.error
    # The repeat guard may lift its refusal, so that is no sign of how the call would end.
    seen.trace["transient"] = outcome.transient or outcome.status == Status.REFUSED
    if (effect := outcome.effect) and outcome.status != Status.REFUSED:
        seen.fields = {"effect": effect.id, "event": effect.history[-1].offset}
        seen.events = [each.offset for each in effect.history]  # Any of them may hold its result.
        seen.changed = not effect.status.is_void and bool(effect.targets or not tool.repeatable)
    elif (offset := job.run.view.find_call(request.call_id)) is not None:
        seen.fields = {"event": offset}
    return seen


def _is_failure(tool: Tool, result: Any) -> bool:
    try:
        return bool(tool.failure and tool.failure(result))
    except Exception as error:
        raise InvalidTool(
            f"The failure= function of {tool.name} raised {error!r}. Mend it, and resume the run."
        ) from error


def assess(job: Job, request: StepRequest, seen: Observation) -> StepDraft:
    """Work out what an observation means for the loops, the hypothesis, the plan and the budget."""
    memory = job.memory
    draft = StepDraft(seen.text, seen.outcome, seen.blocker, events=seen.events)
    world = memory.branch.world
    # Two different calls that fail silently, like searches with no match, are different failures.
    is_silent = seen.outcome == "failure" and not _has_words(seen.result)
    observed = request.call if is_silent else job.run.redact(seen.result)
    draft.trace = seen.trace | {
        "call": request.call,
        "observed": digest_of({seen.outcome: observed})[:16],
        "world": world_after(world, request.call) if seen.changed else world,
        "targets": list(request.targets),
        "writes": request.writes,
        "changed": seen.changed,
    }
    is_new = memory.detector.is_new(request.tool, seen.outcome, Trace(**draft.trace))
    draft.fields = seen.fields | {"attempted": True, "new_evidence": is_new}
    if seen.result is not None:
        _keep_as_artifact(job, seen, draft)
    if why := rules.ungrounded(job, request):
        draft.loop = "ungrounded"
        draft.remarks.append(why)
    if job.policy.loops:
        memory.detector.label_loop(request, draft, memory.branch)
    _test_hypothesis(job, request, seen, draft)
    _mark_progress(job, request, seen, draft)
    _charge_budget(job, request, draft)
    return draft


def _has_words(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_words, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())


def page(text: str, start: int, most: int, name: str, *, resume: bool = True) -> str:
    """At most `most` characters of an artifact from `start` on, and how to read the rest."""
    if len(text) <= (end := start + most):
        return text[start:]
    how = f'read_artifact(name="{name}", start={end if resume else 0})'
    return f"{text[start:end]}\n[Cut: {len(text) - end} more characters. Read on with {how}.]"


def _keep_as_artifact(job: Job, seen: Observation, draft: StepDraft) -> None:
    name, most = f"step-{job.memory.next_number}", job.policy.result_chars
    draft.fields["artifacts"] = [name]
    if len(seen.text) > most:
        draft.text = page(seen.text, 0, most, name, resume=seen.text == as_text(seen.result))


def _selects(action: Action, request: StepRequest) -> bool:
    return action._selects(request.tool, request.args, request.targets)


def _test_hypothesis(job: Job, request: StepRequest, seen: Observation, draft: StepDraft) -> None:
    beliefs = job.memory.beliefs
    if not (job.policy.reconsider and (current := beliefs.current)):
        return
    is_due = beliefs.action_due is None or _selects(beliefs.action_due, request)
    if not (is_due and _selects(current.prediction, request)):
        return
    if current.prediction._expects(seen.outcome, lambda: seen.result):
        draft.trace["verdict"] = "supported"
        draft.remarks.append("This supports your hypothesis.")
    elif not (seen.trace.get("transient") or seen.outcome == "partial" or request.polls):
        draft.trace["verdict"], draft.trigger = "refuted", "contradiction"
        draft.remarks.append("This refutes your hypothesis.")


def _mark_progress(job: Job, request: StepRequest, seen: Observation, draft: StepDraft) -> None:
    memory = job.memory
    if (plan := memory.plan) is None:
        return

    def is_newly_met(condition: Condition) -> bool:
        return not memory.meets(condition) and (
            condition._key in seen.trace.get("met", ())
            or (
                _selects(condition, request)
                and condition._expects(seen.outcome, lambda: seen.result)
            )
        )

    draft.fields["reached"] = [each.name for each in plan.subgoals if is_newly_met(each.milestone)]
    draft.remarks += [f"Milestone reached: {quote(each)}." for each in draft.fields["reached"]]
    if is_newly_met(plan.stop):
        draft.remarks.append("The plan's stopping condition holds.")


def _charge_budget(job: Job, request: StepRequest, draft: StepDraft) -> None:
    memory, tries = job.memory, {}
    if draft.outcome == "failure" and not request.polls:
        tries[rules.tool_key(request)] = ("this tool", memory.budget.tries_per_tool)
    if (subgoal := rules.subgoal_of(memory, request)) and not memory.meets(subgoal.milestone):
        tries[rules.subgoal_key(subgoal)] = ("this subgoal", memory.budget.tries_per_subgoal)
    for key, (name, cap) in tries.items():
        if cap is not None:
            draft.remarks.append(f"Tries left for {name}: {max(0, cap - memory.tries(key) - 1)}.")
    if draft.trace.get("transient") and draft.outcome == "failure":
        draft.remarks.append("This may pass, so it can be tried again.")
    explores = memory.beliefs.is_exploring and not (request.polls or draft.fields.get("reached"))
    draft.cost = Spent(exploring=int(explores), tries=dict.fromkeys(tries, 1))
    if explores and (left := memory.left.exploring) is not None:
        draft.remarks.append(f"Steps of exploring left: {max(0, left - 1)}.")
