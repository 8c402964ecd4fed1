"""How a run ends: `finish`, the commit that follows it, and the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import partial

from ledger.agent import advisers, briefing
from ledger.agent.desk import Desk
from ledger.agent.events import Step
from ledger.agent.inquiry import Fact, Hypothesis
from ledger.agent.memory import Memory
from ledger.agent.model import invoke
from ledger.agent.moves import Draft, Move, Pause, awaiting, refusal
from ledger.agent.policy import Spent
from ledger.engine.attempts import outbox
from ledger.engine.session import Session
from ledger.errors import InvalidValue
from ledger.flow import Flow, Sleep
from ledger.log import contents as c
from ledger.log.codec import digest_of, quote
from ledger.log.effect import Effect
from ledger.log.lifecycle import UNSENT, Status
from ledger.log.records import Record
from ledger.run import Run
from ledger.store.journal import Batch, Journal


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
    if desk.session.look(lambda replay: bool(replay.effects.news)):
        return refusal("Not finished: something has changed. Read the notice that follows.")
    if dropped := _drop_forbidden(desk):
        return refusal(f"Not finished: a constraint forbids {dropped}, which is now discarded.")
    if desk.crew.verify is None:
        if stopped := _doubt_completion(desk, move):
            return stopped
    elif (objection := (yield from _verify(desk, answer))) is not None:
        added = yield from advisers.criticise(desk, memory.plan, objection)
        objection = desk.as_logged(objection)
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
    for journal, record in records_of(desk.session.journal) if banned else ():
        tool, args = record.call.tool, record.call.args
        is_banned = any(each._selects(tool, args, record.targets, wide=True) for each in banned)
        if is_banned and record.status == Status.STAGED:
            journal.write(desk.session.actor, partial(_discard, record.id))
            dropped.append(f"the staged {tool}({quote(args)})")
    return " and ".join(dropped)


def _discard(id: str, batch: Batch) -> None:
    if batch.record(id).status == Status.STAGED:
        batch.add_to(id, c.Discarded(reason="A constraint forbids it."))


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
    for journal, record in records_of(desk.session.journal):
        if record.status == Status.IN_DOUBT and not (record.abandoned or record.acknowledged):
            return Pause(
                f"Effect {record.id} ({record.call.tool}) of run {journal.replay.name!r} is in "
                "doubt. Find out whether it happened, and resolve it."
            )
        if record.status == Status.STAGED and move.id is None:  # The reply may be a question.
            return refusal("Not finished: that would send what is staged. To do so, call finish.")
    if memory.plan and not desk.setup.inherited and not memory.meets(memory.plan.stop):
        stop = briefing.data(memory.plan.stop)
        return refusal(f"Not finished: the plan's stopping condition does not hold yet: {stop}")
    return None


@contextmanager
def closing(child: Run) -> Iterator[Run]:
    try:
        yield child
    except BaseException as error:
        child._writer.close(error)
        raise
    child.close()


def open_run(run: Run) -> Flow[Session]:
    session = yield from run._open()
    yield Sleep(0)  # Opening ends on the event loop, and what follows does I/O.
    return session


def deliver(run: Run, memory: Memory) -> Flow[bool]:
    """Commit in the order of staging, through the helpers that finished. Say if all went out."""
    session = run._session
    for step in memory.trail.steps:
        if step.trace.ends == "done" or (step.trace.child and step.outcome == "success"):
            yield from outbox.commit(session, wait=True, before=memory.entries[step.number].offset)
            if session.look(lambda replay: bool(replay.effects.outbox)):
                return False
            if step.trace.child:
                with closing(run.achild(step.trace.child)) as child:
                    journal = (yield from open_run(child)).journal
                    if not (yield from deliver(child, Memory(journal))):
                        return False
    return True


def result_of(
    desk: Desk, status: Ending, answer: str | None, reason: str | None, question: str | None = None
) -> Result:
    memory, undelivered, unresolved = desk.memory, [], []
    desk.session.journal.refresh()
    for journal, record in records_of(desk.session.journal):
        if record.status in UNSENT or record.in_outbox:
            undelivered.append(journal.effect(record))
        if record.unresolved:
            unresolved.append(journal.effect(record))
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


def family_of(journal: Journal) -> Iterator[Journal]:
    """A run and all its descendants."""
    yield journal
    with journal.lock:
        children = [*journal.replay.branch.children | journal.replay.abandoned_children]
    for run in children:
        yield from family_of(journal.relative(run))


def records_of(journal: Journal) -> Iterator[tuple[Journal, Record]]:
    for each in family_of(journal):
        with each.lock:
            records = list(each.replay.effects.by_id.values())
        yield from ((each, record) for record in records)
