"""Failing the deliveries that counted on a write which fell short, and reviving them with it."""

from ledger.engine.calls import guard
from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.waiting import let_down_by
from ledger.store.journal import Batch


def block(batch: Batch, delivery: Record, cause: Record, *, heard: bool = False) -> None:
    fate = "failed" if cause.status == Status.FAILED else f"is {cause.status}"
    fate = "was rejected" if cause.rejected else fate
    reason = f"It was not sent, because effect {cause.id} ({cause.call.tool}) before it {fate}."
    batch.add_to(delivery.id, c.Blocked(by=cause.id, reason=reason, heard=heard))


def supersede(batch: Batch, delivery: Record) -> None:
    """Its caller has made the same call again, so nobody need decide on the unsent one."""
    effects = batch.replay.effects
    for each in (e for e in effects.blocked if guard.is_same_call(delivery, e) and not e.erased):
        if each.call.destination == delivery.call.destination and each.told == each.standing:
            reason = f"Effect {delivery.id} takes its place."
            batch.add_to(each.id, c.Discarded(reason=reason, heard=True))


def block_let_down(session: Session) -> None:
    """It goes round again, since what it fails may let others down."""

    def let_down(replay: Replay) -> list[tuple[Record, Record]]:
        effects, calling = replay.effects, session.calling.copy()
        unsent = (each for each in effects.open if each.status.is_unsent)
        return [(each, cause) for each in unsent if (cause := let_down_by(effects, each, calling))]

    def decide(batch: Batch) -> None:
        for delivery, cause in let_down(batch.replay):
            block(batch, delivery, cause)

    while session.look(let_down):
        session.write_evidence(decide)


def revive(session: Session) -> list[str]:
    """Queue again what failed only for a write that has since been retried, and has happened."""

    def blocked(replay: Replay) -> list[Record]:
        return [each for each in replay.effects.blocked if each.blocked_by and not each.erased]

    def decide(batch: Batch) -> list[str]:
        effects, revived = batch.replay.effects, dict[str, None]()
        for each in blocked(batch.replay):
            cause = effects.by_id[each.blocked_by]
            is_mended = (
                cause.status == Status.APPLIED and cause.last(c.Retried.kind) > each.status_since
            )
            is_free = (is_mended or cause.id in revived) and not let_down_by(effects, each, revived)
            if is_free and not _was_made_again(batch, each):
                batch.add_to(each.id, c.Retried(reason=f"Effect {cause.id} was retried."))
                revived[each.id] = None
        return list(revived)

    return session.write_evidence(decide) if session.look(blocked) else []


def _was_made_again(batch: Batch, delivery: Record) -> bool:
    """Its caller heard that it had failed."""
    others = (e for each in delivery.guarded_targets for e in batch.made_by(delivery.call, each))
    is_repeated = any(
        e.offset > delivery.offset and guard.is_same_call(delivery, e) for e in others
    )
    return is_repeated or bool(
        guard.redone_already(batch, delivery) or guard.claim(batch, delivery)
    )
