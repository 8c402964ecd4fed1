"""Whether a worker can leave a run alone until something is logged about its unsettled effects.

A wrong yes would leave work undone. So whatever may depend on the time, on a destination or on
another run counts as work.
"""

from functools import partial

from ledger.engine.attempts.settle import key_holds
from ledger.engine.destinations import lacks_saved
from ledger.engine.session import Session
from ledger.log.lifecycle import DOUBTFUL, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.waiting import awaited


def is_dormant(session: Session) -> bool:
    """With the tools that are registered now."""

    def look(replay: Replay) -> bool:
        pending = (each for each in replay.effects.unsettled() if each.pending)
        return all(map(partial(_is_out_of_reach, session, replay), pending))

    return session.look(look)


def _is_out_of_reach(session: Session, replay: Replay, record: Record) -> bool:
    if record.live:
        return False
    tool = session.services.tools.get(record.call.tool)
    if tool is None or record.unreadable or record.incomplete or lacks_saved(tool, record):
        return True
    if record.status in DOUBTFUL:
        undoing = record.status == Status.UNDO_IN_DOUBT
        has_check = ("check_undo" if undoing else "check") in tool._hooks
        return not (has_check or key_holds(session, tool, record, undoing=undoing))
    first = awaited(replay.effects, record) if record.status == Status.QUEUED else None
    # No worker would hear of it if what it waits for were merely staged, and then discarded.
    return first is not None and (first.unresolved or first.pending)
