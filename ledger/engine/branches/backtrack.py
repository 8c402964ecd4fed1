"""A backtrack: one transaction moves the head and abandons effects, and then undos follow."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ledger.engine.attempts.settle import stall
from ledger.engine.branches import notices
from ledger.engine.branches.order import in_undo_order, overtaken
from ledger.engine.branches.undo import unwind
from ledger.engine.calls.guard import Objection
from ledger.engine.destinations import NoTool, find_tool, is_undoable
from ledger.engine.session import Session
from ledger.engine.telemetry import Attributes
from ledger.errors import BehindBarrier, NotAllowed
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.events import Entry
from ledger.log.lifecycle import LANDED, UNSENT, Status
from ledger.log.records import Record
from ledger.store.journal import Batch, Journal, Rehearsal

logger = logging.getLogger("ledger")

_CAN_REJOIN = LANDED | {Status.RUNNING, Status.IN_DOUBT, Status.FAILED, Status.UNDO_FAILED}


@dataclass(frozen=True)
class Report:
    """What a backtrack did.

    Attributes:
        target: The offset that the run went back to.
        undone: What this backtrack undid, last sent first.
        discarded: What it stopped from ever being sent.
        flagged: All that is flagged in the run and its abandoned children, by any backtrack.
        notice: What the model will be told by the next `run.context()`.
    """

    target: int
    undone: list[Effect]
    discarded: list[Effect]
    flagged: list[Effect]
    notice: str

    @property
    def clean(self) -> bool:
        return not self.flagged


class Fork:
    """Drafts the transaction of one backtrack, and remembers what it abandoned."""

    def __init__(
        self, batch: Batch, where: str | int, reason: str, keep: Sequence[str] = ()
    ) -> None:
        replay = batch.replay
        self.where, self.reason, self.target = where, reason, replay.locate(where)
        self.abandoned: list[tuple[Journal, Record]] = []
        leaving = replay.tree.landmarks_only_on(replay.head, self.target)
        _check_barriers(batch, leaving)
        # Only these can change sides. Each effect in `new` is on the path to the target.
        left = dict.fromkeys(entry.effect for entry in leaving if entry.effect)
        abandoned = [record.id for record in replay.effects.changed if record.abandoned]
        new = replay.effects_at(self.target, {*left, *abandoned, *keep})

        label = where if isinstance(where, str) else None
        copied = ((replay.run, self.target),) if label else ()
        moved = c.Backtracked(left=replay.head, label=label, reason=reason, sources=copied)
        batch.add(moved, parent=self.target)
        for id in left:
            if id not in new and id not in keep:
                self._abandon(batch, id)
        # Going back onto an abandoned branch, what still stands there belongs to it again.
        for record in map(batch.record, dict.fromkeys([*new, *keep])):
            joins = record.id not in new or record.abandoned
            if joins and record.status in _CAN_REJOIN | UNSENT and not record.maybe_undone:
                batch.add_to(record.id, c.Kept(call_id=record.call.call_id))
            elif joins and record.id in keep:
                raise NotAllowed(f"Effect {record.id} is {record.status}, so it cannot be kept.")
        self._abandon_children(batch, leaving)

    def _abandon(self, batch: Batch, id: str) -> None:
        if not (record := batch.record(id)).abandoned:
            batch.add_to(id, c.Abandoned())
            self.abandoned.append((batch.journal, record))

    def _abandon_children(self, batch: Batch, leaving: Sequence[Entry]) -> None:
        for entry in leaving:
            if entry.kind != c.ChildStarted.kind or not isinstance(
                tie := c.decode(entry), c.ChildStarted
            ):
                continue
            journal = batch.journal.relative(tie.run)
            profile = journal.replay.profile
            if profile.abandoned or profile.parent != (batch.replay.run, entry.offset):
                continue
            child = batch.join(journal)
            path = child.replay.tree.landmarks_only_on(child.replay.head, 0)
            _check_barriers(child, path)
            batch.add(c.ChildAbandoned(run=tie.run))
            child.add(c.RunAbandoned())
            for id in child.replay.branch.effects:
                self._abandon(child, id)
            self._abandon_children(child, path)


def _check_barriers(batch: Batch, leaving: Sequence[Entry]) -> None:
    for entry in reversed(leaving):
        if entry.kind == c.BarrierSet.kind and isinstance(barrier := c.decode(entry), c.BarrierSet):
            label = "that was erased" if barrier.label is None else repr(barrier.label)
            raise BehindBarrier(
                f"That would cross the barrier {label}, at offset {entry.offset} of run "
                f"{batch.replay.name!r}. Choose a checkpoint that keeps it on the branch."
            )


def backtrack(
    session: Session,
    where: str | int,
    reason: str,
    keep: Sequence[str],
    first: Callable[[Batch], object],
) -> Flow[Report]:
    """`first` drafts the caller's own events, which are stored together with the fork."""

    def decide(batch: Batch) -> Fork:
        first(batch)
        return Fork(batch, where, reason, keep)

    session.reap()
    fork = session.write(decide)
    yield from follow_through(session, fork)
    return _report(session, fork)


def follow_through(session: Session, fork: Fork) -> Flow[None]:
    """A kill from here on leaves abandoned effects that the next writer or a worker undoes."""
    redactor = session.services.store.redactor
    reason = redactor.text(fork.reason) if redactor else fork.reason
    said = (session.replay.name, fork.where, fork.target, reason)
    logger.info("Run %r backtracked to %r (offset %d): %r", *said)

    def count_flags(_: None) -> Attributes:
        return {"flagged": sum(len(e.replay.effects.flagged.records) for e in session.family())}

    about = {"target": fork.target, "abandoned": len(fork.abandoned)}
    yield from session.traced("backtrack", unwind(session), about, count_flags)


def preview(session: Session, where: str | int, reason: str, keep: Sequence[str]) -> Flow[Report]:
    """Play the backtrack on a copy of the log, with every undo that may start succeeding."""
    session = replace(session, journal=Rehearsal(session.services.store, session.journal.run))
    session.journal.refresh()
    session.reap()
    fork = session.write(lambda batch: Fork(batch, where, reason, keep))
    abandoned = {record.id for _, record in fork.abandoned}
    for member, record, held in in_undo_order(session):
        on_hold = session.replay.profile.on_hold or member.replay.profile.on_hold
        if record.status not in LANDED or not is_undoable(member, record) or on_hold:
            continue
        if obstacle := held or (yield from _obstacle(member, record, abandoned)):
            stall(member, record.id, obstacle)
        else:
            member.write_evidence(partial(_pretend_undone, record))
    return _report(session, fork)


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


def _report(session: Session, fork: Fork) -> Report:
    changed = [
        journal.effect(now)
        for journal, before in fork.abandoned
        if (now := journal.replay.effects.by_id[before.id]).status != before.status
    ]
    undone = [each for each in changed if each.status == Status.UNDONE]
    undone.sort(key=lambda each: each.history[-1].at)
    notice = session.look(lambda _: notices.compose(session))
    return Report(
        target=fork.target,
        undone=undone,
        discarded=[each for each in changed if each.status == Status.DISCARDED],
        flagged=[
            member.journal.effect(record)
            for member in session.family()
            for record in member.look(lambda replay: list(replay.effects.flagged))
        ],
        notice=notice.text if notice else "",
    )
