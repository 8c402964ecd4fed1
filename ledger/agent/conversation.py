"""What the user's words mean, wherever the run has got to: a task, an answer or a retry."""

from collections.abc import Sequence

from ledger import InvalidValue, NotAllowed, Status
from ledger.agent import attempting, ending, loop, setting_up
from ledger.agent.briefing import HEADING
from ledger.agent.conditions import Constraint, Plan
from ledger.agent.drafts import HumanAnswer
from ledger.agent.ending import Result
from ledger.agent.events import Briefed, Reported
from ledger.agent.job import Job
from ledger.agent.memory import Memory
from ledger.flow import Flow, nested

_HELPERS_WORK_LOST = f"{HEADING}\nWhat helpers staged for work that was not finished is discarded."


def answer_of(job: Job, text: str, question: str | None) -> HumanAnswer:
    """An answer that is logged already is no error, so a command can be repeated after a crash."""
    is_repeat = _was_answered_so(job, text)
    waits_in = job.memory.turn and loop.next_request(job, job.memory.turn).tool
    if not (is_repeat or waits_in in job.config.helpers or attempting.is_asking(job)):
        raise NotAllowed(f"Run {job.run.name!r} is not waiting for an answer. Leave it out.")
    return HumanAnswer(text, question, is_repeat)


def _was_answered_so(job: Job, text: str) -> bool:
    """In this task, by the run itself, a helper or an attempt."""
    view, logged = job.run.view, job.run.redact(text)
    began = view.event(job.memory.task.at).at
    own = job.memory.task_steps
    others = (
        Memory(each) for each in view.family()[1:] if each.events(kinds=["tied"])[-1].at >= began
    )
    steps = [*own, *(step for each in others for step in each.steps)]
    return any(each.tool == "ask_human" and each.trace.said == logged for each in steps)


def receive(
    job: Job,
    message: str,
    id: str | None,
    plan: Plan | None,
    constraints: Sequence[Constraint],
    best_of: int | None,
) -> Flow[None]:
    """Log the message as a task, or hand it to the question that waits for it."""
    memory = job.memory
    if memory.setup is None:
        return setting_up.set_up(job, message, plan, constraints)
    setting_up.check(job, plan, constraints)
    is_retry = id in memory.message_ids or (
        not memory.is_reported
        and (setting_up.is_last_said(memory, job.run, message) or _was_answered_so(job, message))
    )
    if is_retry:
        return setting_up.set_up(job, None, plan, constraints)
    if job.run.view.on_hold:
        raise NotAllowed(f"Run {job.run.name!r} is on hold. Release it, and send that again.")
    if attempting.is_asking(job) and memory.task.goal:
        setting_up.set_up(job, None, plan, constraints)
        job.answer = HumanAnswer(message, question=None, is_repeat=False)
        return (yield from nested(job.run.set_question)(None))
    if (best_of or 1) > 1 and job.config.verify is None:
        raise InvalidValue(attempting.NEEDS_VERIFY)
    news = yield from _end_task(job)
    return setting_up.begin_next(job, message, plan, constraints, news)


def reopen_for_decisions(job: Job) -> None:
    """If the agent answered while a person was deciding, that answer is out of date."""
    memory = job.memory
    if memory.branch.finish is None or memory.has_gaps:
        return
    left_open = {each.effect for each in memory.branch.steps if each.outcome == "partial"}
    news = (each for each in job.run.view.effects("untold") if each.id in left_open)
    if any(map(ending.was_put_to_a_person, news)):
        job.log(Briefed(reopens=True))


def work(job: Job, best_of: int | None, id: str | None = None) -> Flow[Result]:
    result = yield from attempting.work(job, best_of)
    if not job.memory.is_reported or not (id is None or id in job.memory.message_ids):
        job.log(Reported(message_id=id))
    return result


def _end_task(job: Job) -> Flow[str | None]:
    """Returns what the model must be told that no notice will tell it."""
    memory, view = job.memory, job.run.view
    if memory.helper_run is not None or memory.rounds.open:
        raise NotAllowed(
            f"Run {job.run.name!r} has {'attempts' if memory.rounds.open else 'a helper'} at work. "
            "Resume it without a message first, or backtrack it."
        )
    approval = None
    if memory.is_done:  # A kill may have come before its commit.
        yield from attempting.work(job, None)
    else:
        setting_up.check_same_checks(job)
        job.is_interrupted, open_steps = True, memory.turn.steps if memory.turn else []
        yield from loop.work_until(job, lambda: memory.turn is None)
        job.is_interrupted, approval = False, ending.first_approval(view, open_steps)

    # Nothing has checked what unfinished work staged, and the next task's commit could send it.
    steps = [] if memory.is_done else memory.task_steps
    asked_for = {each.effect for each in steps}
    own = [e for e in view.effects("undelivered") if e.id in asked_for or (steps and e.redoes)]
    # What it staged after a request for approval depends on that, and goes out only with it.
    own = [each for each in own if approval is None or each.offset < approval.offset]
    helpers = ending.unfinished(view, memory.task_steps, are_all=not memory.is_done)
    theirs = ending.effects_of(list(helpers), "all")
    ending.discard_staged(job.run, [*own, *theirs], "The work that staged it was not finished.")
    is_lost = any(each.status in (Status.STAGED, Status.DISCARDED) for each in theirs)
    return _HELPERS_WORK_LOST if is_lost else None
