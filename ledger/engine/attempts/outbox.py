"""The outbox: releasing or discarding staged effects, and delivering them in order."""

import math
from functools import partial

from ledger.engine.attempts.blocking import block_let_down, revive
from ledger.engine.attempts.settle import settle
from ledger.engine.attention import alert
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.session import Session
from ledger.engine.view import descends
from ledger.errors import NotAllowed, UnknownEffect
from ledger.flow import ENCLOSING, Flow
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.lifecycle import CAN_BE_DELIVERED, Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.waiting import awaited
from ledger.store.journal import Batch


def commit(
    session: Session, *, wait: bool, before: float = math.inf, reason: str = ""
) -> Flow[list[Effect]]:
    if session.replay.profile.forks:
        raise NotAllowed(
            f"Run {session.replay.name!r} is in a fork, which may yet be dropped, so it cannot "
            "commit. What it has staged can be committed by the run that adopts it."
        )

    def release(batch: Batch) -> list[str]:
        effects = batch.replay.effects
        # A backtrack discards what it abandons, so whatever is staged is on this branch.
        due = [record for record in effects.staged if record.offset < before]
        released = [batch.add_to(record.id, c.Committed(reason=reason)) for record in due]
        return [each.id for each in sorted([*effects.outbox, *released], key=lambda r: r.offset)]

    deliveries = session.write(release)
    if wait:
        yield from deliver(session)
    else:
        block_let_down(session)
    yield from alert(session)
    return [session.effect(id) for id in deliveries]


def deliver(session: Session) -> Flow[None]:
    """Work down the outbox. Each delivery waits only for earlier ones, so one pass is enough."""
    block_let_down(session)
    seen: set[str] = set()
    given_up = set(ENCLOSING.get())

    def unseen(replay: Replay) -> list[str]:
        return [each.id for each in replay.effects.outbox if each.id not in seen]

    def in_the_way(id: str, replay: Replay) -> Record | None:
        record = replay.effects.by_id[id]
        if record.status == Status.QUEUED:
            return awaited(replay.effects, record, session.calling.copy())
        return record

    def is_at_rest(id: str, replay: Replay) -> bool:
        record = replay.effects.by_id[id]
        return not (record.live or (id in session.calling and not record.delivery))

    while ids := session.look(unseen) or revive(session):
        seen.update(ids)
        for id in ids:
            # A worker may have got to it first, or a parallel call may be under way.
            while (other := session.look(partial(in_the_way, id))) and other.id not in given_up:
                if is_at_rest(other.id, session.replay):
                    break
                if not (
                    yield from session.wait_until(partial(is_at_rest, other.id), session.patience)
                ):
                    given_up.add(other.id)
            record = session.record(id)
            waits = record.live or (other and other.id != id)
            if record.status in CAN_BE_DELIVERED and not waits:
                yield from settle(session, id)
            if session.record(id).to_undo:  # A backtrack passed it by while it was being sent.
                yield from undo_unwanted(session)
    block_let_down(session)


def discard(session: Session, effect: Effect, reason: str) -> Effect:
    journal, store = session.journal, session.services.store
    if (run := store.find_run(effect.run)) and descends(store, run, journal.run):
        journal = journal.relative(run)
    if effect.id not in journal.replay.effects.by_id:
        raise UnknownEffect(
            f"Effect {effect.id} is not one of run {session.replay.name!r} or of its descendants."
        )

    def decide(batch: Batch) -> Record:
        session.authorise()
        record = batch.record(effect.id)
        if record.status == Status.STAGED or (record.blocked and record.is_staged):
            return batch.add_to(record.id, c.Discarded(reason=reason))
        if record.status != Status.DISCARDED:
            raise NotAllowed(
                f"Effect {record.id} ({record.call.tool}) is {record.status}, and only a staged "
                "one can be discarded here. Use undo() instead."
            )
        return record

    return journal.effect(journal.write(session.actor, decide))
