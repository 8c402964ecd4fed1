"""Call ids: asking again gives the earlier outcome, or tries again if that was a failure."""

from contextlib import suppress
from dataclasses import replace

from ledger.engine.calls.caller import Caller
from ledger.engine.calls.validate import Call
from ledger.engine.calls.writes import Write
from ledger.engine.destinations import NoTool, find_tool, locate
from ledger.engine.session import Session
from ledger.errors import CallMismatch
from ledger.flow import Flow
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.effect import Outcome
from ledger.log.events import Entry
from ledger.log.lifecycle import LANDED, Status
from ledger.log.records import Record


def replay(
    session: Session, call: Call, caller: Caller, earlier: Entry | None
) -> Flow[Outcome | Write | None]:
    """The outcome of the `earlier` call, or its effect to retry, or None to make a new call."""
    if earlier and earlier.effect:
        return (yield from _replay_effect(session, call, caller, session.record(earlier.effect)))
    if earlier and isinstance(answer := c.decode(earlier), c.Answered):
        _check_same(session, call, answer, earlier.offset)
        if answer.status == Status.APPLIED or (answer.status == Status.REFUSED and not call.again):
            return caller.outcome_of(answer)
    return None


def _replay_effect(
    session: Session, call: Call, caller: Caller, record: Record
) -> Flow[Outcome | Write]:
    if not (record.call_erased and record.call.tool == call.name):
        _check_same(session, call, record.call, record.offset)
    caller.awaits(id := record.id)
    session.journal.refresh()
    yield from session.wait_for_attempt(id)

    problem = yield from _made_elsewhere(session, call, record.call.destination)
    record = session.record(id)
    if (
        record.status == Status.FAILED
        and call.tool
        and not (problem or call.problem or record.erased)
    ):
        try:
            return Write((yield from find_tool(session, record)), record, is_retry=True)
        except NoTool as error:
            return replace(caller.tell(id, replayed=True), error=str(error), transient=False)
    outcome = caller.tell(id, replayed=True)
    if problem and outcome.status in LANDED:
        raise CallMismatch(problem)
    return replace(outcome, error=problem, transient=False) if problem else outcome


def _made_elsewhere(session: Session, call: Call, there: str | None) -> Flow[str | None]:
    """What was done in staging must not pass for done in production."""
    with suppress(NoTool):
        if call.tool and there and (here := (yield from locate(session, call.tool))[1]) != there:
            return (
                f"Call id {call.call_id!r} names a call at {there!r}, but here {call.name} acts on "
                f"{here!r}. Use another run. If that system has moved, give the tool its old name "
                "as destination=."
            )
    return None


def _check_same(session: Session, call: Call, earlier: c.Called | c.Answered, offset: int) -> None:
    same = earlier.args in (call.logged, call.given) or earlier.asked == codec.digest_of(call.given)
    if earlier.tool != call.name or not same:
        raise CallMismatch(
            f"Call id {call.call_id!r} already names {earlier.tool}({codec.quote(earlier.args)}) "
            f"at offset {offset} of run {session.replay.name!r}, so it cannot name "
            f"{call.name}({codec.quote(call.logged)}). Give each call its own id. If a model "
            "provider reuses its ids, add the turn."
        )
