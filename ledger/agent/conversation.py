"""`Agent.send`: what a message means, wherever the run has got to."""

from collections.abc import Sequence
from contextlib import suppress

from ledger import NotAllowed, Status
from ledger.agent import attempting, ending, loop, setting_up
from ledger.agent.briefing import HEADING
from ledger.agent.conditions import Constraint, Plan
from ledger.agent.drafts import HumanAnswer
from ledger.agent.job import Job
from ledger.flow import Flow, nested

_HELPERS_WORK_LOST = (
    f"{HEADING}\nThat task was not finished, so what its helpers staged is discarded."
)


def receive(
    job: Job, message: str, plan: Plan | None, constraints: Sequence[Constraint]
) -> Flow[None]:
    """Log the message as a task, or hand it to the question that waits for it."""
    memory = job.memory
    if memory.setup is None:
        return setting_up.set_up(job, message, plan, constraints)
    setting_up.check(job, plan, constraints)
    if job.run.view.on_hold:
        raise NotAllowed(
            f"Run {job.run.name!r} is on hold. Release it, and send the message again."
        )
    if attempting.is_asking(job):
        job.answer = HumanAnswer(message, question=None, is_repeat=False)
        return setting_up.set_up(job, None, plan, constraints)
    is_over = memory.is_done or memory.exhausted_step or memory.deciding_round
    if not is_over and setting_up.is_last_said(job, message):  # It is sent again after a crash.
        return setting_up.set_up(job, None, plan, constraints)
    news = yield from _end_task(job)
    return setting_up.begin_next(job, message, plan, constraints, news)


def _end_task(job: Job) -> Flow[str | None]:
    """Returns what the model must be told that no notice will tell it."""
    memory = job.memory
    if memory.helper_run is not None or memory.open_round:
        raise NotAllowed(
            f"Run {job.run.name!r} has {'attempts' if memory.open_round else 'a helper'} at work. "
            "Resume it without a message first, or backtrack it."
        )
    if memory.is_done:  # A kill may have come before its commit.
        yield from attempting.work(job, None)
        return None
    job.is_interrupted = True
    yield from loop.work_until(job, lambda: memory.turn is None)
    job.is_interrupted = False

    # Nothing has checked what it staged, and the next task's commit would send it.
    own = {each.effect for each in memory.task_steps}
    children = {each.trace.child for each in memory.task_steps}
    helpers = [e for view in job.run.view.family() if view.name in children for e in view.family()]
    staged = [each for each in job.run.view.effects("undelivered") if each.id in own]
    of_helpers = ending.effects_of(helpers, "all")
    for effect in (*staged, *of_helpers):
        if effect.status == Status.STAGED:
            with suppress(NotAllowed):  # Someone else has decided meanwhile.
                yield from nested(job.run.discard)(effect, reason="Its task was not finished.")
    is_lost = any(each.status in (Status.STAGED, Status.DISCARDED) for each in of_helpers)
    return _HELPERS_WORK_LOST if is_lost else None
