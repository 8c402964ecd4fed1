"""Ending forks: one may be adopted, and the others are taken back as a backtrack would."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ledger.engine.attempts.outbox import deliver
from ledger.engine.attention import alert
from ledger.engine.branches import copies
from ledger.engine.branches.adoption import (
    Adoption,
    Private,
    came_after,
    on_branch,
    with_subagents,
)
from ledger.engine.branches.backtrack import Abandoned, Report, Rewind, abandon_child, report_of
from ledger.engine.branches.missing import is_displaced, redos_on_branch
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.calls.redo import redo_displaced
from ledger.engine.destinations import locate
from ledger.engine.session import Session, check_not_abandoned
from ledger.errors import NotAllowed, RunBusy
from ledger.flow import Flow, Invoke, Returned
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.index import ByTarget
from ledger.log.lifecycle import DOUBTFUL, MAY_STAND, STANDING, UNSENT
from ledger.log.records import Record
from ledger.store.journal import Batch, Journal
from ledger.tool.copies import PrivateCopies

_DISPLACED = "Another fork's write lies under it. It is redone once that is undone."


class _HasGrown(Exception):
    """Someone has logged something in the fork since it was read."""


def settle_forks(session: Session, winner: int | None, losers: Mapping[int, str]) -> Flow[Report]:
    """All in one transaction, or nothing if the winner has a conflict. `losers` have reasons."""
    while True:
        session.journal.read(lambda _: _check_open(session.journal, winner, losers))
        adoption, conflicts = (yield from _prepare(session, winner)) if winner else (None, [])
        try:
            if not conflicts:
                conflicts, abandoned = session.write(partial(_draft, adoption, losers))
        except _HasGrown:
            continue
        if conflicts:
            report = report_of(session, Rewind(session.replay.head, []))
            return replace(report, conflicts=conflicts)
        return (yield from finish(session, winner, abandoned))


def finish(session: Session, winner: int | None, abandoned: list[Abandoned]) -> Flow[Report]:
    """What follows that transaction. It may be repeated, as it is after a kill."""
    copies.remove_copies(session)  # This ends a loser's command, which the undos would wait for.
    yield from undo_unwanted(session)
    adopted = session.look(lambda replay: replay.adoption_of(winner)) if winner else c.Adopted()
    if any(session.record(id).status not in STANDING for id in adopted.effects):
        yield from deliver(session)
    yield from redo_displaced(session)

    redos = session.look(redos_on_branch)
    records = [session.record(id) for id in adopted.effects]
    carried = [each for each in records if each.is_carried]
    partial_ones = [each for each in carried if copies.is_incomplete(session, each)]
    for each in (e for e in partial_ones if e.answer):  # Its result says what did not arrive.
        session.write(partial(Batch.add_to, effect=each.id, content=c.Missed()))
    lost = [e for e in carried if e in partial_ones or redos.get(e.id, e).status not in STANDING]
    # A redo that finds other rows is what the call does without the losers, and not what it did.
    displaced = (each for each in records if each.id in adopted.displaced and each.targets)
    lost += [each for each in displaced if {*redos.get(each.id, each).targets} != {*each.targets}]
    report = report_of(session, Rewind(session.replay.head, abandoned))
    yield from alert(session)
    effects = session.journal.effect
    return replace(
        report,
        adopted=list(map(effects, records)),
        missing=[*{e.id: e for e in (*report.missing, *map(effects, lost))}.values()],
        redone=[effects(redos[id]) for id in adopted.displaced if id in redos],
    )


def _check_open(journal: Journal, winner: int | None, losers: Mapping[int, str]) -> None:
    check_not_abandoned(parent := journal.replay)
    for run in (*losers, *filter(None, [winner])):
        fork = journal.relative(run).replay
        profile = fork.profile
        if profile.fork_at is None or not profile.parent or profile.parent[0] != parent.run:
            raise NotAllowed(f"Run {fork.name!r} is not a fork of {parent.name!r}.")
        if profile.abandoned:
            ended = parent.branch.settled_forks.get(run)
            fate = f"was {ended.kind} already" if ended else "was left behind by a backtrack"
            raise NotAllowed(f"Fork {fork.name!r} {fate}. Nothing was changed.")
        if parent.profile.on_hold:
            raise NotAllowed(f"Run {parent.name!r} is on hold. Release it first.")


def _prepare(session: Session, fork: int) -> Flow[tuple[Adoption, list[str]]]:
    """Read the fork, and have each kit compare its copy with the parent's."""
    members = list(with_subagents(Journal(session.store, fork, lean=False)))
    for member in (replace(session, journal=each) for each in members):
        if session.services.leases.has_writer(member.replay):
            raise RunBusy(f"Run {member.replay.name!r} is still open. Close it, then adopt it.")
        if not (yield from member.wait_until(lambda now: not now.effects.live, session.patience)):
            raise RunBusy(f"A call of run {member.replay.name!r} is under way. Adopt it later.")

    private, conflicts = dict[str, Private](), list[str]()
    by_kit = defaultdict[PrivateCopies, list[Effect]](list)
    for record in (each for each in on_branch(members) if each.call.is_private):
        what = f"Effect {record.id} ({record.call.tool})"
        kit, tool = copies.of_record(session, record), session.tool(record.call.tool)
        if kit is None or tool is None:
            raise NotAllowed(f"{what} acted on a private copy. Give its kit to Ledger(tools=...).")
        effect = next(e.effect(record) for e in members if record.id in e.replay.effects.by_id)
        is_carried = record.status in STANDING and not record.was_undone and kit.carries(effect)
        located = yield from locate(session, tool)
        private[record.id] = Private(is_carried or record.status in UNSENT, located.destination)
        by_kit[kit] += [effect] * is_carried
        if record.status in DOUBTFUL:
            conflicts.append(f"{what} is {record.status} in the fork's copy. Settle it first.")

    key, into = members[0].replay.profile.fork_keys[-1], session.replay.profile.fork_keys[-1:]
    for kit, effects in by_kit.items():
        compare = partial(kit.conflicts, key, into[0] if into else None, effects)
        returned: Returned = yield Invoke(compare, is_async=False)
        if returned.error:
            raise returned.error
        conflicts += returned.value
    return Adoption(members, private), conflicts


def _draft(
    adoption: Adoption | None, losers: Mapping[int, str], batch: Batch
) -> tuple[list[str], list[Abandoned]]:
    abandoned: list[Abandoned] = []
    _check_open(batch.journal, adoption.fork.run if adoption else None, losers)
    if adoption and (conflicts := adoption.conflicts(batch)):
        return conflicts, []
    for run, reason in losers.items():
        fork = batch.join(batch.journal.relative(run))
        if reason:
            fork.add(c.Judged(error=reason))
        abandoned += abandon_child(batch, fork)
    if adoption:
        abandoned += _adopt(batch, adoption, [record for _, record in abandoned])
    for run in losers:
        batch.add(c.Dropped(run=run))
    return [], abandoned


def _adopt(batch: Batch, adoption: Adoption, lost: list[Record]) -> list[Abandoned]:
    joined: dict[int, Batch] = {}
    for member in adoption.members:
        parent = joined.get((member.replay.profile.parent or (0,))[0], batch)
        joined[member.run] = own = batch.join(parent.journal.relative(member.run))
        if len(own.replay.entries) != len(member.replay.entries):
            raise _HasGrown
        if own.replay.profile.on_hold:
            raise NotAllowed(f"Run {own.replay.name!r} is on hold. Release it, then adopt it.")
        for id in adoption.moving.keys() & own.replay.effects.by_id.keys():
            own.add_to(id, c.HandedUp())
    adoption.copied.clear()
    adoption.copy_into(batch)
    shared = [batch.record(id) for id in adoption.moving if id not in adoption.private]
    displaced = _over(
        [each for each in shared if not each.unwanted], lost, batch.journal.store.stamp()
    )
    for id in displaced:
        batch.add_to(id, c.UndoRequested(reason=_DISPLACED))
    displaced += tuple(  # The fork's own explorations may still owe a redo.
        id
        for member in adoption.members
        for id, record in member.replay.effects.by_id.items()
        if id in adoption.moving and is_displaced(member.replay, record)
    )
    left = list(abandon_child(batch, joined[adoption.fork.run]))
    batch.add(c.Copied(events=tuple(adoption.copied)))
    batch.add(c.Adopted(run=adoption.fork.run, effects=tuple(adoption.moving), displaced=displaced))
    return left


def _over(won: list[Record], lost: list[Record], now: int) -> tuple[str, ...]:
    """The winner's writes that must come off, so that a loser's under them can be undone."""
    under, locking, found = ByTarget(), list[Record](), list[Record]()
    for each in lost:
        is_in_time = each.undo_until is None or now < each.undo_until
        if each.status in MAY_STAND and each.undoable and is_in_time and not each.call.is_private:
            under.add(each)
            locking.append(each)
    for record in sorted(won, key=lambda each: each.landings):
        # One that touched nothing, such as a delete, may have found a loser's work done for it.
        # And what shares a lock with one that comes off must be redone after it again.
        beside = [e for e in (found if record.targets else locking) if _share_a_lock(e, record)]
        below = (
            each
            for each in (*under.over(record), *beside)
            if came_after(record, each)
            or (record.status in STANDING and record.is_undone_with(each))
        )
        if record.undoable and any(not record.is_apart_from(each) for each in below):
            under.add(record)
            locking.append(record)
            found.append(record)
    return tuple(each.id for each in found)


def _share_a_lock(this: Record, that: Record) -> bool:
    is_there = this.call.destination == that.call.destination
    return is_there and not set(this.call.locks).isdisjoint(that.call.locks)
