"""The order of undos: last sent first, and never from under a later effect."""

import heapq
from collections.abc import Container, Iterator

from ledger.engine.calls.guard import Objection
from ledger.engine.destinations import is_undoable
from ledger.engine.session import Session
from ledger.log.index import ByTarget
from ledger.log.lifecycle import DOUBTFUL, LANDED, VOID
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.sharing import TargetKeys
from ledger.store import neighbours
from ledger.store.claims import PURGED
from ledger.store.journal import PreviewJournal


def _position(record: Record) -> int:
    return record.sent.offset if record.sent else record.offset


def in_undo_order(session: Session) -> Iterator[tuple[Session, Record, str | None]]:
    """Each effect to undo in the run and its abandoned children, with what holds it back.

    Whether one holds back the next depends on how it stands when the loop comes round again,
    so the caller acts on each in turn.
    """

    def newest_first(member: Session) -> list[tuple[int, Session, str]]:
        records = member.look(lambda replay: sorted(replay.effects.to_undo, key=_position))
        return [(r.sent.turn if r.sent else 0, member, r.id) for r in reversed(records)]

    left = ByTarget()
    # Offsets order one run's effects. Between runs, their turns do.
    for _, member, id in heapq.merge(*map(newest_first, session.family()), key=lambda e: -e[0]):
        if (record := member.record(id)).to_undo:
            yield member, record, _held_by(member, record, left.over(record))
        record = member.record(id)
        if _holds_back(member, record):
            left.add(record)


def _held_by(session: Session, record: Record, over: list[Record]) -> str | None:
    """`over` are the later effects on its targets that have yet to be undone."""
    if over:
        return f"Its undo waits for effect {over[0].id}, which came later on the same target."
    if not record.undo_requested:
        for kept in session.look(lambda replay: replay.effects.kept.by_target.over(record)):
            if _position(kept) > _position(record) and kept.status not in VOID:
                return f"It was left, because effect {kept.id} on the same target was kept."
    return None


def _holds_back(session: Session, record: Record) -> bool:
    has_undo = is_undoable(session, record) or (record.erased and record.call.undoable)
    return record.to_undo and (record.status not in LANDED or has_undo)


def is_held_back(session: Session, replay: Replay, record: Record) -> bool:
    """Each attempt asks again, since a late verdict can revive a later effect at any time."""
    position = _position(record)
    later = [
        each
        for each in session.look(lambda _: replay.effects.to_undo.by_target.over(record))
        if each.attempts and each.attempts[-1].offset > position
        if _position(each) > position and _holds_back(session, each)
    ]
    return _held_by(session, record, later) is not None


def _goes_first(session: Session, later: Record, record: Record) -> bool:
    """Whether an abandoned relative's effect must be undone before this one. A preview assumes
    that it was."""
    if isinstance(session.journal, PreviewJournal) or not (later.sent and record.sent):
        return False
    return later.sent.turn > record.sent.turn and _holds_back(session, later)


def overtaken(
    session: Session, record: Record, destination: str | None, ignoring: Container[str] = ()
) -> Objection | None:
    """Why another run's work stops this undo. Equal contents do not prove that none came."""
    if record.forced:
        return None
    if record.overtaken:
        reason = (
            "It was not undone, because an effect of another run came later on the same target. "
            "That one has since been erased or purged."
        )
        return Objection(PURGED, "", reason)
    keys, journal = TargetKeys(record, destination, session.replay.families), session.journal
    since = min(record.landings, default=0)
    for run, later in neighbours.standing_after(journal.store, journal.run, keys, since):
        is_relative = later.unwanted and run in session.undone_with
        if record.is_apart_from(later):
            continue
        if not (later.id in ignoring or (is_relative and not _goes_first(session, later, record))):
            came = "came later" if later.targets else "may have come later"
            reason = (
                f"It was not undone, because effect {later.id} ({later.call.tool}) of another run "
                f"{came} on the same target."
            )
            return Objection(run, later.id, reason, may_settle=later.status in DOUBTFUL)
    return None
