"""Recovery: the one pass that a resumed writer, `run.recover()` and the worker all make."""

from ledger.engine.attempts.outbox import deliver
from ledger.engine.attempts.settle import settle
from ledger.engine.attention import alert
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.calls.redo import redo_displaced
from ledger.engine.session import Session
from ledger.flow import Flow
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status

WORKER = "worker"
"""The actor of what a worker logs."""


def recover(session: Session, *, insist: bool, is_writer: bool = True) -> Flow[list[Effect]]:
    """Settle doubts, finish undos, then deliver. Returns the effects that changed."""
    session.journal.refresh()
    family = [(member, len(member.replay.entries)) for member in session.family()]
    session.doubt_orphans()

    for record in session.look(lambda replay: list(replay.effects.doubtful)):
        if not (record.unwanted or record.in_outbox):  # Those get their turn below.
            yield from settle(session, record.id, undoing=record.status == Status.UNDO_IN_DOUBT)
    yield from undo_unwanted(session, insist=insist)
    yield from redo_displaced(session, is_writer=is_writer)
    yield from deliver(session)
    yield from alert(session, again=True)
    return [effect for member, known in family for effect in member.changed_since(known)]
