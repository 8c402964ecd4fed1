"""`run.discard`: the writer drops a staged effect of its run, or of a descendant."""

from ledger.engine.session import Session
from ledger.engine.view import descends
from ledger.errors import NotAllowed, UnknownEffect
from ledger.log import contents as c
from ledger.log.effect import Effect
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.store.journal import Batch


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
