"""`run.redo`: making an undone or discarded effect again, as a new call with its arguments."""

from dataclasses import replace
from functools import partial

from ledger.engine.attempts.settle import stall
from ledger.engine.branches.backtrack import Report, Rewind, report_of
from ledger.engine.branches.missing import is_displaced, missing, redos_on_branch
from ledger.engine.calls.call import make_call
from ledger.engine.calls.validate import Call
from ledger.engine.destinations import find_tool
from ledger.engine.session import Session
from ledger.errors import InvalidTool, NotAllowed
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.effect import Outcome
from ledger.log.lifecycle import GOING_WELL, TAKEN_BACK, Status
from ledger.store.journal import Batch, Journal


def redo(session: Session, id: str, journal: Journal | None = None) -> Flow[Outcome]:
    """The effect is the run's own, or that of a subagent with this `journal`."""
    journal = journal or session.journal
    record = journal.read(lambda replay: replay.effects.by_id[id])
    called, what = record.call, f"Effect {id} ({record.call.tool})"
    if record.incomplete:
        raise NotAllowed(f"{what} cannot be redone. {record.incomplete}")
    tool, _ = yield from find_tool(session, record)
    # Calling the tool again would repeat the part that still stands.
    can_redo_part = record.status == Status.PARTLY_UNDONE and "redo" in tool._hooks
    if not (record.status in TAKEN_BACK or can_redo_part):
        raise NotAllowed(
            f"{what} is {record.status}. Only one that was undone or discarded can be redone."
        )
    if (hook := tool._hook_to_send(is_redo=record.was_undone)) is None:
        raise InvalidTool(f"{tool.name} has no handler of its own. Call it again instead.")
    args, sources = called.args, ((journal.run, record.offset),)
    origin = None if journal is session.journal else journal.run
    call = Call(
        tool.name, tool, hook, None, args, args, args, None, None, False, sources, id, origin
    )
    return (yield from make_call(session, call))


def redo_missing(session: Session, report: Report) -> Flow[Report]:
    """In order, stopping at the first that fails."""
    redone = []
    for journal, record in missing(session):
        try:
            outcome = yield from redo(session, record.id, journal)
        except (NotAllowed, InvalidTool) as error:
            report = replace(report, conflicts=[str(error)])
            break
        if outcome.effect and outcome.effect.redoes == record.id:
            redone.append(outcome.effect)
        if outcome.status not in GOING_WELL:
            break
    now = report_of(session, Rewind(report.target, []))
    return replace(
        report, redone=redone, missing=now.missing, flagged=now.flagged, notice=now.notice
    )


def redo_displaced(session: Session, *, is_writer: bool = True) -> Flow[None]:
    """Put back a winner's writes that came off for a loser's undo. Only a writer can call."""
    if not session.replay.abandoned_children or session.replay.profile.abandoned:
        return
    tried = session.look(redos_on_branch)
    for _, record in missing(session):
        is_owed = session.look(partial(is_displaced, record=record)) and record.id not in tried
        if not (is_owed and record.status == Status.UNDONE) or record.acknowledged:
            continue
        try:
            if not is_writer:
                raise NotAllowed("It is redone when its run is next opened or recovered.")
            outcome = yield from redo(session, record.id)
        except (NotAllowed, InvalidTool) as error:
            stall(session, record.id, f"It was undone only to get at a loser's write. {error}")
        else:
            if session.record(record.id).stalled and outcome.status in GOING_WELL:
                done = c.Acknowledged(reason="It was redone.")
                session.write(partial(Batch.add_to, effect=record.id, content=done))
