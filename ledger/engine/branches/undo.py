"""Undoing unwanted effects."""

import time
from functools import partial
from typing import NamedTuple

from ledger.engine.attempts.settle import settle, stall
from ledger.engine.attention import alert
from ledger.engine.branches.copies import remove_copies
from ledger.engine.branches.order import in_undo_order
from ledger.engine.destinations import is_too_late, is_undoable
from ledger.engine.session import Session
from ledger.errors import NotAllowed
from ledger.flow import ENCLOSING, Flow
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.lifecycle import IN_THE_WAY, LANDED, UNSENT, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store.journal import Batch


def undo_unwanted(session: Session, *, insist: bool = False, only: str | None = None) -> Flow[None]:
    """Undo what can be undone. `insist` tries failed undos again; `only` picks one effect."""
    if session.replay.profile.on_hold:
        return
    enclosing = ENCLOSING.get()

    def at_rest(replay: Replay) -> bool:
        live = (each for each in replay.effects.live if each.id not in enclosing)
        return not any(each.unwanted and only in (None, each.id) for each in live)

    deadline = time.monotonic() + session.patience
    for member in session.family():
        yield from member.wait_until(at_rest, deadline - time.monotonic())

    remove_copies(session)
    for member, record, held in in_undo_order(session):
        id = record.id
        if only not in (None, id):
            continue
        if record.status == Status.IN_DOUBT:
            yield from settle(member, id, send=not held)
        if member.record(id).status == Status.UNDOING:
            yield from member.wait_for_attempt(id)
        record = member.record(id)
        if record.to_undo and not (record.live or record.status == Status.IN_DOUBT):
            if record.status in LANDED and not is_undoable(member, record):
                continue
            if record.status in LANDED and held:
                stall(member, id, held)
            else:
                yield from settle(member, id, undoing=True, insist=insist, send=not held)
        # Someone else is still undoing it. Going on beside them would break the order.
        if member.record(id).status == Status.UNDOING and not member.patience:
            return
    if session.replay.abandoned_children:  # While it worked in those, a worker may have been here.
        session.journal.refresh()


class UndoRequest(NamedTuple):
    effect: str
    reason: str
    force: bool
    keep_files: tuple[str, ...]


def request_undo(session: Session, request: UndoRequest, batch: Batch) -> Record:
    """Draft the request. Returns the effect as it stood before."""
    record = batch.record(id := request.effect)
    if record.status in UNSENT:
        batch.add_to(id, c.Discarded(reason=request.reason))
    elif record.status in IN_THE_WAY:
        if (is_late := is_too_late(session, record)) or not is_undoable(session, record):
            why = record.incomplete or f"The tool {record.call.tool} has no undo."
            why = "The time for that is over." if is_late else why
            raise NotAllowed(f"Effect {id} cannot be undone. {why} Reverse it by hand.")
        batch.add_to(id, c.UndoRequested(reason=request.reason, force=request.force))
        if request.keep_files:
            batch.add_to(id, c.FilesKept(names=request.keep_files))
    return record


def undo(session: Session, request: UndoRequest) -> Flow[Effect]:
    session.journal.refresh()
    session.write(partial(request_undo, session, request))
    yield from undo_unwanted(session, only=request.effect)
    yield from alert(session)
    return session.effect(request.effect)
