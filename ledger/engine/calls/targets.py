"""`run.targets`: what a call would touch, worked out without making it."""

from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.records import Record
from ledger.tool.arguments import Json
from ledger.tool.declare import Tool


def targets_of(session: Session, tool: Tool, args: Json, call_id: str | None) -> tuple[str, ...]:
    """`args` are validated already."""

    def provisional() -> Effect:
        """For a target function that asks for the effect. It is never logged."""
        called = c.Called(tool=tool.name, args=args, call_id=call_id)
        id, offset = session.services.store.mint(6), len(session.replay.entries)
        return session.journal.effect(Record(id, offset, called))

    return tool._targets(args, provisional)
