"""How a run ends: `finish`, the commit that follows it, and the result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Literal

from ledger import (
    Effect,
    InvalidValue,
    NotAllowed,
    Run,
    RunView,
    Status,
    quote,
)
from ledger.agent import advisers, briefing
from ledger.agent.data import digest_of
from ledger.agent.desk import Desk
from ledger.agent.events import Step
from ledger.agent.inquiry import Fact, Hypothesis
from ledger.agent.memory import Memory
from ledger.agent.model import invoke
from ledger.agent.moves import Draft, Move, Pause, awaiting, refusal
from ledger.agent.policy import Spent
from ledger.flow import Flow, nested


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
        steps: Those of all branches, in order.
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


def finish(desk: Desk, move: Move, answer: str) -> Flow[Draft | Pause]:
    memory = desk.memory
    assert memory.turn is not None
    for step in memory.turn.steps:
        if step.outcome != "success":
            return refusal(f"Not finished: you had not seen step {step.number}.", "ungrounded")
    if desk.run.view.effects("untold"):
        return refusal("Not finished: something has changed. Read the notice that follows.")
    if dropped := _drop_forbidden(desk):
        return refusal(f"Not finished: a constraint forbids {dropped}, which is now discarded.")
    if desk.crew.verify is None:
        if stopped := _doubt_completion(desk, move):
            return stopped
    elif (objection := (yield from _verify(desk, answer))) is not None:
        added = yield from advisers.criticise(desk, memory.plan, objection)
        objection = desk.run.redact(objection)
        lines = [f"The work did not pass its check: {quote(objection, 4000)}"]
        made = refusal("\n".join([*lines, *map(briefing.constraint_line, added)]))
        # Of no more than its message quotes, so that an erasure can find all that went into it.
        made.trace["observed"] = digest_of({"objection": lines[0]})[:16]
        if desk.policy.loops:
            memory.habits.judge_objection(made)
        return made
    return Draft("Finished.", trace={"ends": "done", "said": answer})


def _drop_forbidden(desk: Desk) -> str:
    """A constraint also binds what was staged before it came."""
    banned, dropped = [each.forbid for each in desk.memory.in_force()], []
    for effect in effects_of(desk.run.view.family(), "undelivered") if banned else ():
        tool, args = effect.tool, effect.args
        is_banned = any(each._selects(tool, args, effect.targets, wide=True) for each in banned)
        if is_banned and effect.status == Status.STAGED:
            with suppress(NotAllowed):  # Someone else has committed it meanwhile.
                desk.run.discard(effect, reason="A constraint forbids it.")
            dropped.append(f"the staged {tool}({quote(args)})")
    return " and ".join(dropped)


def _verify(desk: Desk, answer: str) -> Flow[str | None]:
    """The objection, if there is one."""
    try:
        verdict = yield from invoke(desk.crew.verify, answer, desk.run)
    except AssertionError as error:
        verdict = str(error)
    if verdict is True:
        return None
    if verdict is False or isinstance(verdict, str):
        return verdict or "The task is not complete."
    raise InvalidValue(f"verify must return True, or False or a reason. It returned {verdict!r}.")


def _doubt_completion(desk: Desk, move: Move) -> Draft | Pause | None:
    """With no `verify`, the model's word is taken unless the log says otherwise."""
    memory = desk.memory
    for view in desk.run.view.family():
        effects = [*view.effects("doubtful"), *view.effects("undelivered")]
        for effect in sorted(effects, key=lambda each: each.offset):
            if effect.status == Status.IN_DOUBT and not (effect.abandoned or effect.acknowledged):
                return Pause(
                    f"Effect {effect.id} ({effect.tool}) of run {effect.run!r} is in doubt. "
                    "Find out whether it happened, and resolve it."
                )
            if effect.status == Status.STAGED and move.id is None:  # The reply may be a question.
                return refusal(
                    "Not finished: that would send what is staged. To do so, call finish."
                )
    if memory.plan and not desk.setup.inherited and not memory.meets(memory.plan.stop):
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
    for step in memory.trail.steps:
        if step.trace.ends == "done" or (step.trace.child and step.outcome == "success"):
            yield from nested(run.commit)(before=memory.entries[step.number].offset)
            if run.view.effects("outbox"):
                return False
            if step.trace.child:
                with child_of(run, step.trace.child) as child:
                    yield from nested(child.ensure_open)()
                    if not (yield from deliver(child, Memory(child.view))):
                        return False
    return True


def result_of(
    desk: Desk, status: Ending, answer: str | None, reason: str | None, question: str | None = None
) -> Result:
    memory, family = desk.memory, desk.run.view.family()
    undelivered, unresolved = effects_of(family, "undelivered"), effects_of(family, "unresolved")
    waiting = [each for each in undelivered if each.status == Status.AWAITING_APPROVAL]
    if status == Ending.DONE and waiting and not desk.setup.inherited:
        status, reason = Ending.WAITING, awaiting(waiting[0])
    known = memory.inquiry
    return Result(
        status,
        answer,
        reason,
        question,
        undelivered,
        unresolved,
        memory.spent + memory.spent_by_helper(),
        list(memory.steps),
        list(known.facts),
        list(known.hypotheses.values()),
    )


def effects_of(
    family: list[RunView], group: Literal["all", "undelivered", "unresolved"]
) -> list[Effect]:
    return [effect for view in family for effect in view.effects(group)]
