"""`run.call`: from a tool and its arguments to an outcome. `_phases` is the whole path."""

from __future__ import annotations  # Or each call would evaluate its inner functions' types.

import logging
from contextlib import suppress
from dataclasses import replace

from ledger.engine.attempts.attempt import Begun, NoAttempt, NotYet, Sender
from ledger.engine.attempts.outbox import deliver
from ledger.engine.attempts.settle import OtherRuns, follow_up
from ledger.engine.attention import alert
from ledger.engine.branches.copies import make_copies
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.calls.admission import Admission, CallIdTaken, Requeued
from ledger.engine.calls.caller import Caller
from ledger.engine.calls.guard import Objection
from ledger.engine.calls.reads import read
from ledger.engine.calls.replay import replay
from ledger.engine.calls.turns import NoTurn
from ledger.engine.calls.validate import Call
from ledger.engine.calls.writes import new_write
from ledger.engine.session import Session
from ledger.engine.telemetry import Attributes
from ledger.errors import RunClosed
from ledger.flow import Flow, HandOver
from ledger.log import contents as c
from ledger.log.effect import Outcome
from ledger.log.lifecycle import Status
from ledger.store.journal import Batch

Decided = Begun | c.Answered | Objection | CallIdTaken | Requeued | NoAttempt


def make_call(session: Session, call: Call) -> Flow[Outcome]:
    """Take a call that `validate` has checked through its other phases, inside a span."""

    def answer() -> Flow[Outcome]:
        session.authorise()
        if call.tool and call.tool.copies:
            yield from make_copies(session)
        caller = Caller(session, call)
        try:
            outcome = yield from _phases(session, call, caller, OtherRuns(session))
            yield from alert(session)
            yield HandOver()
        except GeneratorExit:
            raise
        except BaseException:
            caller.missed()
            raise
        finally:
            caller.leave()
        return _in_words(session, call, outcome)

    def describe(outcome: Outcome) -> Attributes:
        effect = outcome.effect
        return {"status": outcome.status.value, "effect": effect.id if effect else None}

    return session.traced("call", answer(), {"tool": call.name if call.tool else None}, describe)


def _phases(session: Session, call: Call, caller: Caller, elsewhere: OtherRuns) -> Flow[Outcome]:
    # Replay. A call id that was seen before gets its earlier outcome, or a retry if that failed.
    earlier = session.look(lambda now: now.find_call(call.call_id))
    replayed = yield from replay(session, call, caller, earlier)
    if isinstance(replayed, Outcome):
        return replayed

    # What cannot be called is answered at once, and so is a read. The rest is a write.
    if call.tool is None or call.problem:
        return caller.answer(Status.FAILED, call.problem)
    if call.tool.read_only:
        return (yield from read(session, call, call.tool, caller))
    write = replayed or (yield from new_write(session, call, call.tool, caller))
    if isinstance(write, Outcome):  # Its destination or its targets could not be worked out.
        return write

    admission = Admission(call, write, caller, earlier, elsewhere, session.calling)
    sender = Sender(
        session, write.located, write.record, for_caller=True, handler=call.hook, args=call.args
    )

    # Once the targets are free: guard, take the turn and log the attempt, in one transaction.
    # The first of these steps that returns something decides the matter.
    def decide(batch: Batch) -> Decided | NotYet:
        return (
            (None if write.is_requeue else sender.wait_for_turn(batch))
            or admission.still_wanted(batch)
            or admission.guard(batch)
            or admission.leave_to_outbox(batch)
            or sender.prepare(batch)
            or sender.log_attempt(batch)
        )

    with sender:
        decided = yield from sender.begin(decide)
        if isinstance(decided, Begun):
            # Enter the tool, and log what came of it.
            verdict = yield from sender.enter(decided)
            sender.finish(decided, verdict)

    match decided:
        case c.Answered():  # A refusal.
            return caller.outcome_of(decided)
        case NoTurn(behind=other) if other and not write.is_retry:
            return caller.answer_busy(other.record)
        case CallIdTaken():
            return (yield from _phases(session, call, caller, elsewhere))
        case Objection():  # Settling may change the world, so approval and targets are asked again.
            yield from elsewhere.settle(decided)
            return (yield from _phases(session, call, caller, elsewhere))
        case Requeued():
            yield from deliver(session)
        case Begun():
            yield from _follow_up(sender)
    # In every other case the effect is in the log, and its status is the outcome.
    return caller.tell(write.record.id)


def _in_words(session: Session, call: Call, outcome: Outcome) -> Outcome:
    if call.tool and call.tool.as_text and outcome.status == Status.APPLIED and not outcome.error:
        try:
            return replace(outcome, _text=str(call.tool.as_text(outcome.result)))
        except Exception as error:  # It has happened, so the caller must get its outcome.
            session.services.log_failure(logging.WARNING, f"as_text= of {call.name} raised.", error)
    return outcome


def _follow_up(sender: Sender) -> Flow[None]:
    """If another writer has taken the run meanwhile, the outcome so far is the answer."""
    with suppress(RunClosed):
        if sender.session.record(sender.id).status != Status.APPLIED:
            yield from follow_up(sender)
        if sender.session.record(sender.id).to_undo:  # A backtrack came while the tool ran.
            yield from undo_unwanted(sender.session)
