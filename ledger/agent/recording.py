"""Logging a step, in one transaction with the message that tells the model of it."""

from typing import Any

from ledger import Transaction, quote
from ledger.agent import briefing
from ledger.agent.drafts import StepDraft, StepRequest
from ledger.agent.events import Step, Trace
from ledger.agent.job import Job
from ledger.agent.model import invoke
from ledger.flow import Flow

MAX_SUMMARY_CHARS = 300
MAX_BLOCKER_CHARS = 1000


def step_of(job: Job, request: StepRequest, draft: StepDraft) -> Step:
    memory = job.memory
    if draft.outcome == "failure" and job.policy.loops and not draft.fields.get("attempted"):
        was_told = memory.detector.was_just_refused(request, _cut(draft.blocker, MAX_BLOCKER_CHARS))
        draft.loop = draft.loop or ("amnesia" if was_told else None)
    trace: dict[str, Any] = {"call": request.call, "world": memory.branch.world, **draft.trace}
    if draft.trigger and job.may_trigger:
        trace.setdefault("bars", request.call)
    if bars := trace.get("bars"):
        alike = (each.number for each in reversed(memory.steps) if each.trace.call == bars)
        trace["bars_step"] = next(alike, memory.next_number)
    copied = [request.turn.offset, draft.fields.get("event"), *draft.events]
    foreign = [*draft.sources, *memory.origins([*draft.cost.tries, *trace.get("met", ())])]
    return Step(
        number=memory.next_number,
        turn=request.turn.number,
        tool=request.tool,
        args=request.args,
        outcome=draft.outcome,
        summary="" if draft.blocker == draft.text else _cut(draft.text, MAX_SUMMARY_CHARS),
        blocker=_cut(draft.blocker, MAX_BLOCKER_CHARS),
        loop=draft.loop,
        trigger=draft.trigger if job.may_trigger else None,
        trace=Trace(**trace),
        cost=draft.cost + job.elapsed(),
        sources=[*job.sources(copied), *foreign],
        **draft.fields,
    )


def record(job: Job, request: StepRequest, draft: StepDraft) -> Flow[None]:
    step = step_of(job, request, draft)
    message = _message_of(job, request, draft, step)

    def write(tx: Transaction) -> None:
        at = tx.append(message)
        # No other event holds the answer of a person or a helper, so the step points at itself.
        is_own_result = step.attempted and step.trace.said is not None
        logged = step.model_copy(update={"event": at + 1}) if is_own_result else step
        # The digest of a failed check is of text that only the message holds in full.
        if step.trace.observed and not step.attempted:
            logged = step.model_copy(update={"sources": [*step.sources, *job.sources([at])]})
        tx.log(logged)
        if draft.note is not None:
            tx.note(draft.note, sources=job.sources([request.turn.offset]))
        if draft.checkpoint is not None:
            tx.checkpoint(draft.checkpoint)

    job.write(write)
    yield from announce(job)


def announce(job: Job) -> Flow[None]:
    """Tell `on_step` of the step that was just logged."""
    job.memory.catch_up()
    if job.config.on_step:
        step = job.memory.steps[-1]
        if job.rivalry:
            step = step.model_copy(update={"attempt": job.rivalry.attempt})
        yield from invoke(job.config.on_step, step)


def _message_of(job: Job, request: StepRequest, draft: StepDraft, step: Step) -> dict[str, Any]:
    """The loop's own words come first, so that no result can pass for them."""
    memory, brief = job.memory, briefing.Brief(job.memory)
    left = memory.budget._less(memory.spent + step.cost)
    outcome = step.outcome if step.outcome == "success" else step.outcome.upper()
    head = [
        f"Step {step.number}: {outcome}.",
        f"Loop: {step.loop}." if step.loop else "",
        *draft.remarks,
        f"Left: {briefing.remaining(left, backtracks='backtrack' in job.controls)}.",
    ]
    if request.index == 0 and (label := request.turn.reply.checkpoint):
        head.insert(-1, f"Checkpoint {quote(label)} is just before this turn.")
    parts = [f"[{' '.join(filter(None, head))}]", draft.text]
    if step.outcome == "failure" and "backtrack" in job.controls:
        lines = [*brief.steps(memory.failures[-2:]), f"- Step {step.number}, this one:"]
        parts.insert(1, briefing.section("Failed attempts", lines))
    message: dict[str, Any] = {"role": "user", "content": "\n".join(parts)}
    if request.id is not None:
        message |= {"role": "tool", "tool_call_id": request.id}
        message |= {"failed": True} if step.outcome == "failure" else {}
    sources = job.sources([request.turn.offset, step.event], brief.quoted)
    return message | {"sources": [*sources, *map(list, draft.sources)]}


def _cut(text: Any, most: int) -> Any:
    return f"{text[:most]}…" if text and len(text) > most else text
