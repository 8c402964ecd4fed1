"""How a run ends: `finish`, the commit that follows it, and the result."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Literal

from ledger import Effect, InvalidValue, NotAllowed, Run, RunView, Status, quote
from ledger.agent import advisers, briefing
from ledger.agent.beliefs import Fact, Hypothesis
from ledger.agent.data import abridged, digest_of
from ledger.agent.drafts import Pause, StepDraft, StepRequest, awaiting, refusal
from ledger.agent.events import Step
from ledger.agent.job import Job
from ledger.agent.memory import Memory
from ledger.agent.model import invoke
from ledger.agent.policy import Spent
from ledger.agent.rounds import Attempt
from ledger.flow import Flow, nested

MAX_OBJECTION_CHARS = 4000


class Ending(StrEnum):
    DONE = auto()
    WAITING = auto()
    BLOCKED = auto()
    EXHAUSTED = auto()


@dataclass(frozen=True)
class Result:
    """Where a run has got to. Running the agent again takes up whatever can be.

    Attributes:
        status: `done`, `waiting` for an approval, `blocked` on a person, or `exhausted`.
        answer: The model's, if it has given one that stands.
        reason: Unless it is done: the effect, question or cap that stopped it.
        question: If a question stopped it, the id by which an answer can name that.
        undelivered: What was staged, here or by helpers, and is not known to have gone out.
        unresolved: What needs a person: flagged, in doubt, waiting or stuck.
        spent: With `steps`, since the user's last message.
        steps: Those of all branches, in order. With `best_of`, those of the attempt that won.
        attempts: With `best_of`, how each went.
    """

    status: Ending
    answer: str | None
    reason: str | None
    question: str | None
    undelivered: list[Effect]
    unresolved: list[Effect]
    spent: Spent
    steps: list[Step] = field(repr=False)
    facts: list[Fact] = field(repr=False)
    hypotheses: list[Hypothesis] = field(repr=False)
    attempts: list[Attempt] = field(default_factory=list, repr=False)


def finish(job: Job, request: StepRequest, answer: str) -> Flow[StepDraft | Pause]:
    memory = job.memory
    for step in request.turn.steps:
        if step.outcome != "success":
            return refusal(f"Not finished: you had not seen step {step.number}.", "ungrounded")
    if job.run.view.effects("untold"):
        return refusal("Not finished: something has changed. Read the notice that follows.")
    if dropped := drop_forbidden(job):
        return refusal(f"Not finished: a constraint forbids {dropped}, which is now discarded.")
    if job.config.verify is None:
        if stopped := _check_against_log(job, request):
            return stopped
    elif (objection := (yield from _verify(job, answer))) is not None:
        added = yield from advisers.criticise(job, memory.plan, objection)
        said = _failed_check(job, objection)
        draft = refusal("\n".join([*map(briefing.constraint_line, added), said]))
        # The digest covers only what the message quotes, so an erasure can find all of its text.
        draft.trace["observed"] = digest_of({"objection": said})[:16]
        if job.policy.loops:
            memory.detector.label_failed_check(request, draft)
        return draft
    return StepDraft("Finished.", trace={"ends": "done", "said": answer})


def give_last_answer(job: Job, answer: str) -> Flow[StepDraft]:
    """The budget has run out, but the work may be done all the same."""
    over = f"The budget of {job.memory.spending.must_answer} ran out."
    # The model has no turn left in which to hear of a change, so any change leaves it unfinished.
    is_checked = job.config.verify and not (job.is_interrupted or job.run.view.effects("untold"))
    if is_checked and not drop_forbidden(job):
        if (objection := (yield from _verify(job, answer))) is None:
            return StepDraft("Finished.", trace={"ends": "done", "said": answer})
        over += f" {_failed_check(job, objection)}"
    return StepDraft(over, "partial", over, trace={"ends": "exhausted", "said": answer or None})


def _failed_check(job: Job, objection: str) -> str:
    said = abridged(job.run.redact(objection), MAX_OBJECTION_CHARS)
    return f"The work did not pass its check: {said}"


def drop_forbidden(job: Job) -> str:
    """Discard the staged effects that a later constraint forbids, and describe them."""
    banned, dropped = [each.forbid for each in job.memory.in_force()], []
    for effect in effects_of(job.run.view.family(), "undelivered") if banned else ():
        tool, args = effect.tool, effect.args
        is_banned = any(each._selects(tool, args, effect.targets, wide=True) for each in banned)
        if is_banned and effect.status == Status.STAGED:
            discard_staged(job.run, [effect], "A constraint forbids it.")
            dropped.append(f"the staged {tool}({quote(args)})")
    return " and ".join(dropped)


def discard_staged(run: Run, effects: Iterable[Effect], reason: str) -> None:
    for effect in (each for each in effects if each.status == Status.STAGED):
        with suppress(NotAllowed):  # Someone else has decided meanwhile.
            run.discard(effect, reason=reason)


def first_approval(view: RunView, steps: Iterable[Step]) -> Effect | None:
    """The first of these steps' effects that was put to a person."""
    outcomes = (view.outcome(each.event) for each in steps if each.effect and each.event)
    effects = (each.effect for each in outcomes if each and each.effect)
    return next((each for each in effects if was_put_to_a_person(each)), None)


def was_put_to_a_person(effect: Effect) -> bool:
    return any(each.status == Status.AWAITING_APPROVAL for each in effect.history)


def unfinished(view: RunView, steps: Iterable[Step], *, are_all: bool = False) -> Iterator[RunView]:
    """The helpers of these steps that did not finish, or all of them, with their own helpers."""
    delegations = [each for each in steps if each.trace.child]
    family = {each.name: each for each in view.family()} if delegations else {}
    for step in delegations:
        if child := family.get(step.trace.child or ""):
            is_finished = step.outcome == "success" and not are_all
            yield from (
                unfinished(child, Memory(child).branch.steps) if is_finished else child.family()
            )


def _verify(job: Job, answer: str) -> Flow[str | None]:
    """Why `verify` refuses the answer, or None if it accepts it."""
    try:
        verdict = yield from invoke(job.config.verify, answer, job.run)
    except AssertionError as error:
        verdict = str(error)
    if verdict is True:
        return None
    if verdict is False or isinstance(verdict, str):
        return verdict or "The task is not complete."
    raise InvalidValue(f"verify must return True, or False or a reason. It returned {verdict!r}.")


def _check_against_log(job: Job, request: StepRequest) -> StepDraft | Pause | None:
    """With no `verify`, the model's word is taken unless the log says otherwise."""
    memory = job.memory
    for view in job.run.view.family():
        effects = [*view.effects("doubtful"), *view.effects("undelivered")]
        for effect in sorted(effects, key=lambda each: each.offset):
            if effect.status == Status.IN_DOUBT and not (effect.abandoned or effect.acknowledged):
                return Pause(
                    f"Effect {effect.id} ({effect.tool}) of run {effect.run!r} is in doubt. "
                    "Find out whether it happened, and resolve it."
                )
            # A reply without calls may be a question to the user, and not an answer.
            if effect.status == Status.STAGED and request.id is None:
                return refusal(
                    "Not finished: that would send what is staged. To do so, call finish."
                )
    if memory.plan and not job.setup.inherited and not memory.meets(memory.plan.stop):
        stop = briefing.data(memory.plan.stop)
        return refusal(f"Not finished: the plan's stopping condition does not hold yet: {stop}")
    return None


@contextmanager
def child_of(run: Run, name: str) -> Iterator[Run]:
    """A child run that is closed afterwards. Unlike `with run.child()`, this does not open it.

    Opening may run tools, so a flow must do that with `ensure_open`.
    """
    with ExitStack() as stack:
        yield stack.push(run.achild(name))


def deliver(run: Run, memory: Memory) -> Flow[bool]:
    """Commit in the order of staging, through the helpers that finished. Say if all went out."""
    if run.view.in_fork:  # That is for the run that adopts it.
        return True
    for step in memory.branch.steps:
        if step is memory.branch.finish or (step.trace.child and step.outcome == "success"):
            yield from nested(run.commit)(before=memory.step_events[step.number].offset)
            if run.view.effects("outbox"):
                return False
            if step.trace.child:
                with child_of(run, step.trace.child) as child:
                    yield from nested(child.ensure_open)()
                    if not (yield from deliver(child, Memory(child.view))):
                        return False
    return True


def result_of(
    job: Job, status: Ending, answer: str | None, reason: str | None, question: str | None = None
) -> Result:
    memory, family = job.memory, job.run.view.family()
    undelivered, unresolved = effects_of(family, "undelivered"), effects_of(family, "unresolved")
    waiting = [each for each in undelivered if each.status == Status.AWAITING_APPROVAL]
    if status == Ending.DONE and waiting and not job.setup.inherited:
        status, reason = Ending.WAITING, awaiting(waiting[0])
    known = memory.beliefs
    return Result(
        status,
        answer,
        reason,
        question,
        undelivered,
        unresolved,
        memory.spent_in_all(),
        memory.task_steps,
        list(known.facts),
        list(known.hypotheses.values()),
    )


def effects_of(
    family: list[RunView], group: Literal["all", "undelivered", "unresolved"]
) -> list[Effect]:
    return [effect for view in family for effect in view.effects(group)]
