"""Logging a step, in one transaction with the message that tells the model of it."""

from typing import Any

from ledger import Transaction, quote
from ledger.agent import briefing
from ledger.agent.data import abridged
from ledger.agent.drafts import StepDraft, StepRequest
from ledger.agent.events import MAX_BLOCKER_CHARS, MAX_SUMMARY_CHARS, Step, Trace
from ledger.agent.job import Job
from ledger.agent.model import invoke
from ledger.flow import Flow


def step_of(job: Job, request: StepRequest, draft: StepDraft) -> Step:
    memory = job.memory
    blocker = draft.blocker and abridged(draft.blocker, MAX_BLOCKER_CHARS)
    if draft.outcome == "failure" and job.policy.loops and not draft.fields.get("attempted"):
        was_told = memory.detector.was_just_refused(request, blocker)
        draft.loop = draft.loop or ("amnesia" if was_told else None)
    trace: dict[str, Any] = {"call": request.call, "world": memory.branch.world, **draft.trace}
    if draft.trigger and job.may_trigger:
        trace.setdefault("bars", request.call)
    if bars := trace.get("bars"):
        alike = (each.number for each in reversed(memory.steps) if each.trace.call == bars)
        trace["bars_step"] = next(alike, memory.next_number)
    copied = [request.turn.offset, draft.fields.get("event"), *draft.events]
    keys = [*draft.cost.tries, *trace.get("met", ())]
    foreign = [*draft.sources, *memory.requirements.origins(keys)]
    return Step(
        number=memory.next_number,
        turn=request.turn.number,
        tool=request.tool,
        args=request.args,
        outcome=draft.outcome,
        summary="" if draft.blocker == draft.text else _cut(draft.text, MAX_SUMMARY_CHARS),
        blocker=blocker,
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
        # Only the message holds what a failed check said in full.
        if not step.attempted and (step.trace.observed or step.blocker != draft.blocker):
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
    spending = job.memory.spending
    left = spending.budget._less(spending.spent + step.cost)
    outcome = step.outcome if step.outcome == "success" else step.outcome.upper()
    head = [
        f"Step {step.number}: {outcome}.",
        f"Loop: {step.loop}." if step.loop else "",
        *draft.remarks,
        briefing.demand(step.trigger) if step.trigger else "",
        f"Left: {briefing.remaining(left, backtracks='backtrack' in job.controls)}.",
    ]
    label = request.turn.reply.checkpoint
    if request.index == 0 and label and job.policy.checkpoints is not None:
        head.insert(-1, f"Checkpoint {quote(label)} is just before this turn.")
    content = f"[{' '.join(filter(None, head))}]\n{draft.text}"
    message: dict[str, Any] = {"role": "user", "content": content}
    if request.id is not None:
        message |= {"role": "tool", "tool_call_id": request.id}
        message |= {"failed": True} if step.outcome == "failure" else {}
    sources = job.sources([request.turn.offset, step.event])
    return message | {"sources": [*sources, *map(list, draft.sources)]}


def _cut(text: str, most: int) -> str:
    return f"{text[:most]}…" if len(text) > most else text
