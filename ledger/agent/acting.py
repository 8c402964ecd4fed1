"""An action: screen it, call the tool, and assess what came back."""

from collections.abc import Iterator
from typing import Any

from ledger import BadArguments, InvalidTool, Outcome, Status, Tool, quote
from ledger.agent import rules
from ledger.agent.conditions import Condition, StepOutcome
from ledger.agent.data import as_text, digest_of, words_in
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
_FEW_TRIES = 5
_TOOK_EFFECT = "The call reached its destination, and may have taken effect. Look before a repeat."


def call_tool(job: Job, request: StepRequest, tool: Tool) -> Flow[StepDraft | Pause]:
    run = job.run
    try:
        args = tool.validate(request.args)
    except BadArguments as error:
        return refusal(f"Bad arguments for {tool.name}. {error}")
    request.args = args.values
    request.writes, request.polls = not tool.read_only, tool.poll is not None
    request.is_repeatable = tool.read_only or tool.repeatable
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

    asked_in = job.sources([request.turn.offset])
    outcome = yield from nested(run.call)(
        tool, args, call_id=request.call_id, sources=asked_in, decided_at=request.turn.offset
    )
    if outcome.status == Status.AWAITING_APPROVAL and outcome.effect and not job.is_interrupted:
        return Pause(awaiting(outcome.effect), for_approval=True)
    result = outcome.error if outcome.result is None else outcome.result
    return assess(job, request, _draft_of(job, request, tool, outcome), result)


def _wait_for_poll(job: Job, request: StepRequest, tool: Tool) -> Flow[None]:
    if tool.poll and (last := job.memory.detector.last_made(request)):
        since = (job.run.now() - job.memory.step_events[last.number].at).total_seconds()
        left = job.memory.spending.left.seconds
        yield Sleep(max(0, min(tool.poll - since, tool.poll if left is None else left)))


def _draft_of(job: Job, request: StepRequest, tool: Tool, outcome: Outcome) -> StepDraft:
    draft = StepDraft(str(outcome), _OUTCOMES.get(outcome.status, "partial"))
    if draft.outcome != "success":
        draft.blocker = outcome.error or MEANINGS[outcome.status]
    elif outcome.result is not None and _is_failure(tool, outcome.result):
        draft.outcome, draft.blocker = "failure", draft.text
        if job.policy.loops and outcome.effect and not tool.repeatable:
            draft.advise("repeat", _TOOK_EFFECT)  # After a second payment, advice comes too late.
    # The repeat guard may lift its refusal, so that is no sign of how the call would end.
    draft.trace["guarded"] = outcome.status == Status.REFUSED
    draft.trace["transient"] = outcome.transient or draft.trace["guarded"]
    if (effect := outcome.effect) and outcome.status != Status.REFUSED:
        draft.fields = {"effect": effect.id, "event": effect.history[-1].offset}
        draft.events = [each.offset for each in effect.history]  # Any of them may hold its result.
        has_target = bool(effect.targets or not tool.repeatable)
        draft.is_applied = not effect.status.is_void
        draft.trace["changed"] = has_target and draft.is_applied
    else:
        draft.fields = {"event": job.run.view.find_call(request.call_id)}
    return draft


def _is_failure(tool: Tool, result: Any) -> bool:
    try:
        return bool(tool.failure and tool.failure(result))
    except Exception as error:
        raise InvalidTool(
            f"The failure= function of {tool.name} raised {error!r}. Mend it, and resume the run."
        ) from error


def assess(job: Job, request: StepRequest, draft: StepDraft, result: Any) -> StepDraft:
    """Add what the result of a tool, a helper or a person means for the loop's rules."""
    memory, world = job.memory, job.memory.branch.world
    # Two different calls that fail silently, like searches with no match, are different failures.
    is_silent = draft.outcome == "failure" and set(_texts_in(result)).isdisjoint(
        words_in(draft.text)
    )
    observed = request.call if is_silent else job.run.redact(result)
    draft.trace |= {
        "call": request.call,
        "observed": digest_of({draft.outcome: observed})[:16],
        "world": world_after(world, request.call) if draft.trace.get("changed") else world,
        "targets": list(request.targets),
        "writes": request.writes,
    }
    is_new = memory.detector.is_new(request.tool, draft.outcome, Trace(**draft.trace))
    draft.fields |= {"attempted": True, "new_evidence": is_new}
    if result is not None:
        name = f"step-{memory.next_number}"
        draft.fields["artifacts"] = [name]
        is_artifact = draft.text == as_text(result)
        draft.text = page(draft.text, 0, job.policy.result_chars, name, resume=is_artifact)
    if why := rules.ungrounded(job, request):
        draft.loop = "ungrounded"
        draft.remarks.append(why)
        if draft.outcome == "failure":  # An id that works was known, or was meant to be new.
            draft.advise("grounding")
    if job.policy.loops:
        memory.detector.label_loop(request, draft, memory.branch)
    _test_hypothesis(job, request, draft, result)
    _mark_milestones(job, request, draft, result)
    draft.trace["progress"] = memory.progress.is_made_by(request, draft)
    _charge_budget(job, request, draft)
    return draft


def _texts_in(value: Any) -> Iterator[str]:
    """The words in a result's strings, without its keys and numbers."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
    elif isinstance(value, str):
        yield from words_in(value)


def page(text: str, start: int, most: int, name: str, *, resume: bool = True) -> str:
    """At most `most` characters of an artifact from `start` on, and how to read the rest."""
    if len(text) <= (end := start + most):
        return text[start:]
    how = f'read_artifact(name="{name}", start={end if resume else 0})'
    return f"{text[start:end]}\n[Cut: {len(text) - end} more characters. Read on with {how}.]"


def _test_hypothesis(job: Job, request: StepRequest, draft: StepDraft, result: Any) -> None:
    beliefs = job.memory.beliefs
    if not (job.policy.reconsider and (current := beliefs.current)):
        return
    is_due = beliefs.action_due is None or request.fits(beliefs.action_due)
    if not (is_due and request.fits(current.prediction)):
        return
    if current.prediction._expects(draft.outcome, lambda: result):
        draft.trace["verdict"] = "supported"
        draft.remarks.append("This supports your hypothesis.")
    elif not (draft.trace.get("transient") or draft.outcome == "partial" or request.polls):
        draft.trace["verdict"] = "refuted"
        earlier = job.memory.by_number[current.refuted_by[-1]] if current.refuted_by else None
        said = "This refutes your hypothesis."
        job.memory.detector.flag(request, draft, "contradiction", earlier, said)


def _mark_milestones(job: Job, request: StepRequest, draft: StepDraft, result: Any) -> None:
    memory = job.memory
    if (plan := memory.plan) is None:
        return

    def is_newly_met(condition: Condition) -> bool:
        is_met = request.fits(condition) and condition._expects(draft.outcome, lambda: result)
        by_helper = condition._key in draft.trace.get("met", ())
        return not memory.meets(condition) and (is_met or by_helper)

    draft.fields["reached"] = [each.name for each in plan.subgoals if is_newly_met(each.milestone)]
    draft.remarks += [f"Milestone reached: {quote(each)}." for each in draft.fields["reached"]]
    if is_newly_met(plan.stop):
        draft.remarks.append("The plan's stopping condition holds.")


def _charge_budget(job: Job, request: StepRequest, draft: StepDraft) -> None:
    memory, failed = job.memory, draft.outcome == "failure" and not request.polls
    # Looking in a new place and finding nothing is how a search goes.
    is_search = not (request.writes or memory.detector.last_made(request))
    failed &= not (is_search and job.policy.enforce == "on_recurrence")
    tries = [each for each in rules.tries_of(memory, request) if failed or each.of == "subgoal"]
    for each in tries:
        used = 1 if draft.trace["progress"] else memory.spending.tries(each.key) + 1
        if each.cap is not None and each.cap - used <= _FEW_TRIES:
            draft.remarks.append(f"Tries left for this {each.of}: {max(0, each.cap - used)}.")
    if draft.trace.get("transient") and draft.outcome == "failure":
        draft.remarks.append("This may pass, so it can be tried again.")
    explores = memory.beliefs.is_exploring and not (request.polls or draft.fields.get("reached"))
    draft.cost = Spent(exploring=int(explores), tries={each.key: 1 for each in tries})
    if explores and (left := memory.spending.left.exploring) is not None:
        draft.remarks.append(f"Steps of exploring left: {max(0, left - 1)}.")
