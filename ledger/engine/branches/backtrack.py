"""`run.backtrack`: rewind the branch, undo what that abandons, and report."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ledger.engine.attention import alert
from ledger.engine.branches import notices
from ledger.engine.branches.missing import missing
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.session import Session
from ledger.engine.telemetry import Attributes
from ledger.errors import BehindBarrier, NotAllowed
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.changes import UndoChange, net
from ledger.log.effect import Effect
from ledger.log.events import Entry, is_an_applications
from ledger.log.lifecycle import CAN_BE_KEPT, Status
from ledger.log.records import Record
from ledger.store.journal import Batch, Journal

logger = logging.getLogger("ledger")


Abandoned = tuple[Journal, Record]
"""An effect as it stood before the backtrack, and the run that it is in."""


class Rewind(NamedTuple):
    target: int
    abandoned: list[Abandoned]


@dataclass(frozen=True)
class Report:
    """What a backtrack did, or the adoption or dropping of forks.

    Attributes:
        target: The offset that the run went back to.
        undone: What this backtrack undid, last sent first.
        discarded: What it stopped from ever being sent.
        flagged: All that is flagged in the run and its abandoned children, by any backtrack.
        notice: What the model will be told by the next `run.context()`.
        changes: What the undos restored, removed or left, as far as they say.
        assumed: In a preview, the undone effects whose tool had no `.preview_undo` to ask.
        missing: What the branch counts on, though it was undone or discarded.
        redone: The new effects that make those again. The last may have failed.
        adopted: The effects that came from a fork.
        conflicts: Why a fork was not adopted, or why a redo could not be tried.
    """

    target: int
    undone: list[Effect]
    discarded: list[Effect]
    flagged: list[Effect]
    notice: str
    changes: list[UndoChange] = field(default_factory=list)
    assumed: list[Effect] = field(default_factory=list)
    missing: list[Effect] = field(default_factory=list)
    redone: list[Effect] = field(default_factory=list)
    adopted: list[Effect] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    @property
    def clean(self) -> bool:
        return not (self.flagged or self.missing or self.conflicts)


class Route(NamedTuple):
    """Where a backtrack goes, why, and what it is to leave as it is."""

    to: str | int
    reason: str
    keep: Sequence[str] = ()
    keep_files: tuple[str, ...] = ()


def backtrack(session: Session, route: Route, first: Callable[[Batch], object]) -> Flow[Report]:
    """`first` drafts the caller's own events, which are stored together with the rewind."""

    def decide(batch: Batch) -> Rewind:
        first(batch)
        return rewind(route, batch)

    # Log a doubt for each attempt whose process has died, so that none is waited for.
    session.doubt_orphans()
    # Move the head, and abandon what is left behind, in one transaction.
    rewound = session.write(decide)
    said = (session.replay.name, route.to, rewound.target, session.redact(route.reason))
    logger.info("Run %r backtracked to %r (offset %d): %r", *said)

    def count_flags(_: None) -> Attributes:
        return {"flagged": sum(len(e.replay.effects.flagged.records) for e in session.family())}

    # Undo it, last sent first. After a kill here, the next writer or a worker finishes that.
    about = {"target": rewound.target, "abandoned": len(rewound.abandoned)}
    yield from session.traced("backtrack", undo_unwanted(session), about, count_flags)
    report = report_of(session, rewound)
    yield from alert(session)
    return report


def report_of(session: Session, rewound: Rewind) -> Report:
    changed = [
        journal.effect(now)
        for journal, before in rewound.abandoned
        if (now := journal.replay.effects.by_id[before.id]).status != before.status
        or now.attempts != before.attempts
    ]
    in_order = sorted(changed, key=lambda each: (each.history[-1].at, each.history[-1].offset))
    notice = session.look(lambda _: notices.compose(session))
    return Report(
        target=rewound.target,
        undone=[each for each in in_order if each.status == Status.UNDONE],
        discarded=[each for each in changed if each.status == Status.DISCARDED],
        flagged=[
            member.journal.effect(record)
            for member in session.family()
            for record in member.look(lambda replay: list(replay.effects.flagged))
        ],
        notice=notice.text if notice else "",
        changes=net(change for each in in_order for change in each.undo_changes),
        missing=[journal.effect(record) for journal, record in missing(session)],
    )


def rewind(route: Route, batch: Batch) -> Rewind:
    """Draft the first half of a backtrack. Nothing is undone yet."""
    replay, (where, reason, keep, keep_files) = batch.replay, route
    target = replay.locate(where)
    leaving = replay.tree.landmarks_only_on(replay.head, target)
    _check_barriers(batch, leaving)

    # Only the effects that are being left, were left before or are to be kept can change branch.
    left = dict.fromkeys(entry.effect for entry in leaving if entry.effect)
    left_before = [record.id for record in replay.effects.changed if record.abandoned]
    on_new_path = replay.effects_at(target, {*left, *left_before, *keep})

    label = where if isinstance(where, str) else None
    copied = ((replay.run, target),) if label else ()
    moved = c.Backtracked(left=replay.head, label=label, reason=reason, sources=copied)
    batch.add(moved, parent=target)

    abandoned = _abandon(batch, [id for id in left if id not in on_new_path and id not in keep])
    for record in map(batch.record, dict.fromkeys([*on_new_path, *keep])):
        if record.abandoned or record.id not in on_new_path:
            _keep(batch, record, must=record.id in keep)
    abandoned += _abandon_children(batch, leaving)
    for member in batch.family if keep_files else ():
        earlier = [(member.journal, each) for each in member.replay.effects.to_undo]
        abandoned += earlier  # An undo that such a file has stopped may now go through.
        for journal, record in abandoned:
            if journal is member.journal and record.call.undoable:
                member.add_to(record.id, c.FilesKept(names=keep_files))
    return Rewind(target, abandoned)


def _check_barriers(batch: Batch, leaving: Sequence[Entry]) -> None:
    for entry in reversed(leaving):
        if entry.kind == c.BarrierSet.kind and isinstance(barrier := c.decode(entry), c.BarrierSet):
            label = "that was erased" if barrier.label is None else repr(barrier.label)
            raise BehindBarrier(
                f"That would cross the barrier {label}, at offset {entry.offset} of run "
                f"{batch.replay.name!r}. Choose a checkpoint that keeps it on the branch."
            )


def _abandon(batch: Batch, ids: Sequence[str]) -> list[Abandoned]:
    """What is unsent is discarded by this very event. The rest becomes due for its undo."""
    records = [
        record
        for record in map(batch.record, ids)
        if not (record.abandoned or record.status == Status.ADOPTED)
    ]
    for record in records:
        batch.add_to(record.id, c.Abandoned())
    return [(batch.journal, record) for record in records]


def _keep(batch: Batch, record: Record, *, must: bool) -> None:
    """An effect joins the new branch if it is in `keep`, or if that branch made it."""
    if record.status in CAN_BE_KEPT and not record.maybe_undone:
        batch.add_to(record.id, c.Kept(call_id=record.call.call_id))
    elif must:
        raise NotAllowed(f"Effect {record.id} is {record.status}, so it cannot be kept.")


def _abandon_children(batch: Batch, leaving: Sequence[Entry]) -> Iterator[Abandoned]:
    for entry in leaving:
        start = c.decode(entry) if entry.kind == c.ChildStarted.kind else None
        if not isinstance(start, c.ChildStarted):
            continue
        journal = batch.journal.relative(start.run)
        profile = journal.replay.profile
        if profile.abandoned or profile.parent != (batch.replay.run, entry.offset):
            continue
        yield from abandon_child(batch, batch.join(journal))


def abandon_child(batch: Batch, child: Batch) -> Iterator[Abandoned]:
    path = child.replay.tree.landmarks_only_on(child.replay.head, 0)
    _check_barriers(child, path)
    batch.add(c.ChildAbandoned(run=child.replay.run))
    child.add(c.AbandonedByParent())
    yield from _abandon(child, list(child.replay.branch.effects))
    yield from _abandon_children(child, path)
    if child.replay.profile.fork_at is not None:
        _pass_up_what_was_learnt(batch, child)


def _pass_up_what_was_learnt(batch: Batch, fork: Batch) -> None:
    """Notes, and an application's events that do not rewind, such as spending, outlive a fork."""
    entries, copied = [*fork.replay.entries, *(each for each, _, _ in fork.drafts)], []
    for entry in entries[max(each.offset for each in entries if each.kind == c.Tied.kind) :]:
        is_learnt = entry.kind == c.Noted.kind or is_an_applications(entry)
        if is_learnt and entry.content and not entry.on_branch:
            if note := c.decode(entry):
                at = batch.add(note)
            else:
                at = batch.add_text(entry.kind, entry.version, entry.content, on_branch=False)
            copied.append((fork.replay.run, entry.offset, at))
    if copied:
        batch.add(c.Copied(events=tuple(copied)))
