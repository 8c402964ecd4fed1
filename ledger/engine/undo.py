"""Undoing unwanted effects: last sent first, and never from under a later one."""

import heapq
import time
from collections.abc import Iterator

from ledger.engine.flow import ENCLOSING, Flow
from ledger.engine.pursue import resume, stall
from ledger.engine.session import Session
from ledger.errors import NotAllowed
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.lifecycle import LANDED, UNSENT, VOID, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.targets import overlap
from ledger.store.journal import Batch


def is_undoable(session: Session, record: Record) -> bool:
    """By today's tool, or failing that by the tool as it was."""
    tool = session.services.tools.get(record.call.tool)
    return not record.incomplete and (tool.undoable if tool else record.call.undoable)


def _position(record: Record) -> int:
    return record.sent.offset if record.sent else record.offset


def in_undo_order(session: Session) -> Iterator[tuple[Session, Record, str | None]]:
    """Each effect to undo in the run and its abandoned children, with what holds it back.

    Whether one holds back the next depends on how it stands when the loop comes round again,
    so the caller acts on each in turn.
    """

    def newest_first(member: Session) -> list[tuple[int, Session, str]]:
        records = member.look(lambda replay: sorted(replay.effects.to_undo, key=_position))
        return [(member.replay.entries[_position(r)].at, member, r.id) for r in reversed(records)]

    left: list[Record] = []
    # Offsets order one run's effects. Between runs, only the clock can.
    for _, member, id in heapq.merge(*map(newest_first, session.family()), key=lambda e: -e[0]):
        if (record := member.record(id)).to_undo:
            yield member, record, _held_by(member, record, left)
        record = member.record(id)
        has_undo = is_undoable(member, record) or (record.erased and record.call.undoable)
        if record.to_undo and (record.status not in LANDED or has_undo):
            left.append(record)


def _covers(later: Record, record: Record) -> bool:
    return bool(later.anywhere and record.targets) or overlap(later.targets, record.targets)


def _held_by(session: Session, record: Record, left: list[Record]) -> str | None:
    for later in left:
        if _covers(later, record):
            return f"Its undo waits for effect {later.id}, which came later on the same target."
    if not record.undo_requested:
        for kept in session.look(lambda replay: list(replay.effects.kept)):
            later_on_target = _position(kept) > _position(record) and _covers(kept, record)
            if later_on_target and kept.status not in VOID:
                return f"It was left, because effect {kept.id} on the same target was kept."
    return None


def unwind(session: Session, *, insist: bool = False, only: str | None = None) -> Flow[None]:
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

    for member, record, held in in_undo_order(session):
        id = record.id
        if only not in (None, id):
            continue
        if record.status == Status.IN_DOUBT:
            yield from resume(member, id, send=not held)
        record = member.record(id)
        if record.live or record.status == Status.IN_DOUBT or not record.to_undo:
            pass
        elif record.status in LANDED and not is_undoable(member, record):
            continue
        elif held and record.status in LANDED:
            stall(member, id, held)
        else:
            yield from resume(member, id, undoing=True, insist=insist, send=not held)

        # Someone else is undoing it. Going on beside them would break the order.
        if member.record(id).status == Status.UNDOING:
            ended = yield from member.wait_for_attempt(id)
            if not ended and not member.patience:
                return


def undo(session: Session, id: str, reason: str) -> Flow[Effect]:
    def request(batch: Batch) -> None:
        record = batch.record(id)
        if record.status in UNSENT:
            batch.add_to(id, c.Discarded(reason=reason))
        elif record.status not in VOID and record.status != Status.PARTLY_UNDONE:
            if not is_undoable(session, record):
                why = record.incomplete or f"The tool {record.call.tool} has no undo."
                raise NotAllowed(f"Effect {id} cannot be undone. {why} Reverse it by hand.")
            batch.add_to(id, c.UndoRequested(reason=reason))

    session.journal.refresh()
    session.write(request)
    yield from unwind(session, only=id)
    return session.journal.effect(session.record(id))
