"""`run.redo`: making an undone or discarded effect again, as a new call with its arguments."""

from ledger.engine.calls.call import make_call
from ledger.engine.calls.validate import Call
from ledger.engine.destinations import find_tool
from ledger.engine.session import Session
from ledger.errors import InvalidTool, NotAllowed
from ledger.flow import Flow
from ledger.log.effect import Outcome
from ledger.log.lifecycle import TAKEN_BACK, Status


def redo(session: Session, id: str) -> Flow[Outcome]:
    session.journal.refresh()
    record = session.record(id)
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
    args, sources = called.args, ((session.journal.run, record.offset),)
    call = Call(tool.name, tool, hook, None, args, args, args, None, None, False, sources, id)
    return (yield from make_call(session, call))
