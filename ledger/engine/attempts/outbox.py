"""The outbox: releasing or discarding staged effects, and delivering them in order."""

import math

from ledger.engine.attempts.settle import settle
from ledger.engine.branches.undo import undo_unwanted
from ledger.engine.session import Session
from ledger.engine.view import descends
from ledger.errors import NotAllowed, UnknownEffect
from ledger.flow import Flow
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.lifecycle import CAN_BE_DELIVERED, Status
from ledger.log.records import Record
from ledger.store.journal import Batch


def commit(
    session: Session, *, wait: bool, before: float = math.inf, reason: str = ""
) -> Flow[list[Effect]]:
    def release(batch: Batch) -> list[str]:
        effects = batch.replay.effects
        # A backtrack discards what it abandons, so whatever is staged is on this branch.
        due = [record for record in effects.staged if record.offset < before]
        released = [batch.add_to(record.id, c.Committed(reason=reason)) for record in due]
        return [each.id for each in sorted([*effects.outbox, *released], key=lambda r: r.offset)]

    deliveries = session.write(release)
    if wait:
        yield from deliver(session)
    return [session.effect(id) for id in deliveries]


def deliver(session: Session) -> Flow[None]:
    """Work down the outbox until it is empty, or its first delivery holds the rest back."""
    while head := session.look(lambda replay: replay.effects.outbox.first()):
        id = head.id
        if not (yield from session.wait_for_attempt(id)):  # A worker may have got to it first.
            return
        if session.record(id).status in CAN_BE_DELIVERED:
            yield from settle(session, id)
        record = session.record(id)
        if record.to_undo:  # A backtrack passed it by while it was being sent.
            yield from undo_unwanted(session)
        if record.in_outbox:
            return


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
        if record.status == Status.STAGED:
            return batch.add_to(record.id, c.Discarded(reason=reason))
        if record.status != Status.DISCARDED:
            raise NotAllowed(
                f"Effect {record.id} ({record.call.tool}) is {record.status}, and only a staged "
                "one can be discarded here. Use undo() instead."
            )
        return record

    return journal.effect(journal.write(session.actor, decide))
