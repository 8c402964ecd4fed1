"""Whether an action may be made: the budget, constraints, plan, reconsideration and loops."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ledger import Status, quote
from ledger.agent.briefing import RECONSIDER, constraint_line
from ledger.agent.conditions import Subgoal
from ledger.agent.drafts import StepDraft, StepRequest, refusal
from ledger.agent.job import Job
from ledger.agent.memory import Memory
from ledger.agent.progress import SUBGOAL, TOOL


def screen(job: Job, request: StepRequest) -> StepDraft | None:
    """The first reason to refuse the action, if there is one."""
    rules = (constraints, _plan, _reconsideration, _loops, _approvals, _grounding, _tries)
    return next((found for rule in rules for found in rule(job, request)), None)


class Tries(NamedTuple):
    """A cap on tries. They are counted under `key`, and `name` is for the model."""

    of: Literal["tool", "subgoal"]
    key: str
    name: str
    cap: int | None


def tries_of(memory: Memory, request: StepRequest) -> Iterator[Tries]:
    """A subgoal's tries are counted by milestone, so a new name or plan does not restart them."""
    yield Tries("tool", TOOL + request.tool, request.tool, memory.spending.budget.tries_per_tool)
    if (subgoal := _subgoal_of(memory, request)) and not memory.meets(subgoal.milestone):
        key, name = SUBGOAL + subgoal.milestone._key, f"the subgoal {quote(subgoal.name)}"
        yield Tries("subgoal", key, name, memory.spending.budget.tries_per_subgoal)


def _subgoal_of(memory: Memory, request: StepRequest) -> Subgoal | None:
    """The subgoal that allows this write: the first that is still open, if there is one."""
    subgoals = memory.plan.subgoals if memory.plan and request.writes else []
    fitting = [each for each in subgoals if any(map(request.fits, each.actions))]
    return min(fitting, key=lambda each: memory.meets(each.milestone), default=None)


def constraints(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    for each in job.memory.in_force():
        if request.fits(each.forbid, wide=True):
            yield refusal(f"Not made: a constraint forbids it.\n{constraint_line(each)}")


def _plan(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    if not request.writes:
        return
    if job.memory.plan is None:
        if job.needs_plan:
            yield refusal("Not made: a plan is required before any write. Call plan first.")
    elif not request.is_helper and _subgoal_of(job.memory, request) is None:
        fix = "The plan is fixed." if job.setup.plan else "Keep to the plan, or replace it."
        touches = f" It touches {quote(request.targets)}." if request.targets else ""
        yield refusal(f"Not made: it fits no action of the plan.{touches} {fix}")


def _reconsideration(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    beliefs = job.memory.beliefs
    if not (job.policy.reconsider and request.writes):
        return
    if beliefs.trigger:
        yield refusal(f"Not made, because of step {beliefs.trigger.number}. {RECONSIDER}")
    if beliefs.barred == request.call:
        yield refusal("Not made: after reconsidering, the next action must differ.", "amnesia")
    if beliefs.must_act and beliefs.action_due and not request.fits(beliefs.action_due):
        yield refusal("Not made: exploring is over. Act on the strongest evidence, or finish.")


def _loops(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    memory = job.memory
    if job.policy.loops and (
        found := memory.detector.screen(request, memory.branch, may_trigger=job.may_trigger)
    ):
        yield found


def _approvals(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    """A user who writes again while a person decides must not get a second request made."""
    is_later_task = job.memory.task.first_step > 1
    if is_later_task and request.writes and not job.memory.detector.was_held(request):
        for each in job.run.view.effects("undelivered"):
            is_same = (each.tool, each.args) == (request.tool, job.run.redact(request.args))
            if is_same and each.status == Status.AWAITING_APPROVAL:
                why = "Not made: this same call awaits approval. Call again only if you want two."
                yield refusal(why, held=True)


def ungrounded(job: Job, request: StepRequest) -> str | None:
    if job.policy.loops and (found := job.id_checker.invented(request.args)):
        return f"Neither the task nor any result gave {found[0]}={quote(found[1])}."
    return None


def _grounding(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    detector = job.memory.detector
    if (request.writes or job.policy.grounded) and (why := ungrounded(job, request)):
        if job.policy.grounded:
            yield refusal(f"Not made. {why} Look it up.", "ungrounded")
        elif detector.binds_to_known_ids(request) and not detector.was_held(request):
            fix = "Look it up, or call again if you mean to make a new id."
            yield refusal(f"Not made. {why} {fix}", "ungrounded", held=True)


def _tries(job: Job, request: StepRequest) -> Iterator[StepDraft]:
    for each in tries_of(job.memory, request):
        if each.cap is not None and job.memory.spending.tries(each.key) >= each.cap:
            name = f"tries for {each.name}"
            yield refusal(f"Not made: there are no {name} left.", ran_out=name)
