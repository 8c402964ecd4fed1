"""`run.targets`: what a call would touch, worked out without making it."""

from ledger.engine.calls.writes import new_record
from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.tool.arguments import Json
from ledger.tool.declare import Tool


def targets_of(session: Session, tool: Tool, args: Json, call_id: str | None) -> tuple[str, ...]:
    """`args` are validated already. A target function that asks for the effect gets a draft."""
    called = c.Called(tool=tool.name, args=args, call_id=call_id)
    return tool._targets(args, lambda: session.journal.effect(new_record(session, called)))
