"""What a backtrack would do, worked out on a copy of the log."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ledger.engine.attempts.settle import stall
from ledger.engine.branches.backtrack import Report, report_of, rewind
from ledger.engine.branches.order import in_undo_order, overtaken
from ledger.engine.calls.guard import Objection
from ledger.engine.destinations import NoTool, find_tool, is_undoable
from ledger.engine.session import Session
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.lifecycle import LANDED
from ledger.log.records import Record
from ledger.store.journal import Batch, PreviewJournal


def preview(session: Session, where: str | int, reason: str, keep: Sequence[str]) -> Flow[Report]:
    """The phases of a backtrack, with each undo that could start taken to succeed."""
    session = replace(session, journal=PreviewJournal(session.services.store, session.journal.run))
    session.journal.refresh()
    session.doubt_orphans()
    rewound = session.write(lambda batch: rewind(batch, where, reason, keep))
    abandoned = {record.id for _, record in rewound.abandoned}
    for member, record, held in in_undo_order(session):
        on_hold = session.replay.profile.on_hold or member.replay.profile.on_hold
        if record.status not in LANDED or not is_undoable(member, record) or on_hold:
            continue
        if obstacle := held or (yield from _obstacle(member, record, abandoned)):
            stall(member, record.id, obstacle)
        else:
            member.write_evidence(partial(_pretend_undone, record))
    return report_of(session, rewound)


def _obstacle(
    session: Session, record: Record, abandoned: set[str]
) -> Flow[str | Objection | None]:
    destination = record.call.destination
    if record.call.tool in session.services.tools:  # A reader needs no tools.
        try:
            _, destination = yield from find_tool(session, record)
        except NoTool as error:
            return str(error)
    return overtaken(session, record, destination, ignoring=abandoned)


def _pretend_undone(record: Record, batch: Batch) -> None:
    number = len(record.attempts) + 1
    batch.add_to(record.id, c.UndoAttempted(key=record.undo_key), number)
    batch.add_to(record.id, c.Happened(), number)
