"""The order of undos: last sent first, and never from under a later effect."""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial

from ledger.engine.branches.missing import is_displaced
from ledger.engine.calls.guard import Objection
from ledger.engine.destinations import is_undoable
from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.events import to_micros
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


def _time(record: Record) -> int:
    return record.sent.turn if record.sent else to_micros(record.history[0].at)


def _order_of(records: Iterable[Record]) -> Callable[[Record], int]:
    """Offsets order a run's effects, but an adopted one is logged after some that followed it."""
    return _time if any(each.call.forked_in for each in records) else _position


def _is_later(this: Record, that: Record) -> bool:
    order = _order_of([this, that])
    return order(this) > order(that)


def in_undo_order(session: Session) -> Iterator[tuple[Session, Record, str | None]]:
    """Each effect to undo in the run and its abandoned children, with what holds it back.

    Whether one holds back the next depends on how it stands when the loop comes round again,
    so the caller acts on each in turn.
    """

    def newest_first(member: Session) -> list[tuple[int, Session, str]]:
        records = member.look(lambda replay: list(replay.effects.to_undo))
        records.sort(key=_order_of(records))
        return [(r.sent.turn if r.sent else 0, member, r.id) for r in reversed(records)]

    left = ByTarget()
    # Between runs, turns order the effects.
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
        for kept in session.look(lambda replay: replay.effects.kept.over(record)):
            if _is_later(kept, record) and kept.status not in VOID:
                return f"It was left, because effect {kept.id} on the same target was kept."
    return None


def _holds_back(session: Session, record: Record) -> bool:
    has_undo = is_undoable(session, record) or (record.erased and record.call.undoable)
    return record.to_undo and (record.status not in LANDED or has_undo)


def is_held_back(session: Session, replay: Replay, record: Record) -> bool:
    """Each attempt asks again, since a late verdict can revive a later effect at any time."""
    later = session.look(lambda _: replay.effects.to_undo.over(record, _sent_after(record)))
    return _held_by(session, record, [e for e in later if _holds_back(session, e)]) is not None


def _sent_after(record: Record) -> Callable[[Record], bool]:
    """A target may have thousands of earlier effects, which their last attempts rule out."""
    position, time = _position(record), _time(record)

    def is_later(other: Record) -> bool:
        last = other.attempts[-1] if other.attempts else None
        may_be = last is not None and (last.offset > position or last.turn > time)
        return may_be and _is_later(other, record)

    return is_later


def _written_over(replay: Replay, record: Record) -> Record | None:
    """A later effect of its own run that is wanted, and that its undo could wipe out.

    An undo that works from what was saved puts back what was there before both, and a winner's
    write is redone only in its turn. Any other undo, such as a refund, stops just for a fork's
    effect, as it did before the fork was adopted.
    """
    if record.kept_files or (record.undo_requested and not is_displaced(replay, record)):
        return None  # Someone has looked at it, and asked for this.
    stops_for_all = record.saved is not None or record.undo_requested
    if not (stops_for_all or replay.branch.settled_forks):
        return None
    for later in replay.effects.wanted.over(record, _sent_after(record)):
        if (stops_for_all or _was_adopted(replay, later)) and not record.is_apart_from(later):
            return later
    return None


def _was_adopted(replay: Replay, record: Record) -> bool:
    won = (run for run, end in replay.branch.settled_forks.items() if end.kind == c.Adopted.kind)
    return any(record.id in replay.adoption_of(run).effects for run in won)


def _goes_first(session: Session, later: Record, record: Record) -> bool:
    """Whether an abandoned relative's effect must be undone before this one. A preview assumes
    that it was."""
    if isinstance(session.journal, PreviewJournal) or not (later.sent and record.sent):
        return False
    return later.sent.turn > record.sent.turn and _holds_back(session, later)


def overtaken(
    session: Session, record: Record, destination: str | None, ignoring: Container[str] = ()
) -> Objection | None:
    """Why later work stops this undo. Equal contents do not prove that none came."""
    if record.forced:
        return None
    if record.overtaken:
        reason = (
            "It was not undone, because an effect of another run came later on the same target. "
            "That one has since been erased or purged."
        )
        return Objection(PURGED, "", reason)
    if own := session.look(partial(_written_over, record=record)):
        reason = (
            f"It was not undone, because effect {own.id} ({own.call.tool}) came later on the same "
            "target, and is still wanted."
        )
        return Objection(session.journal.run, own.id, reason)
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
