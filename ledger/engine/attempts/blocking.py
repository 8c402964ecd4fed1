"""Failing the deliveries that counted on a write which fell short, so that a person decides."""

from ledger.engine.session import Session
from ledger.log import contents as c
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.log.waiting import let_down_by
from ledger.store.journal import Batch


def block(batch: Batch, delivery: Record, cause: Record, *, heard: bool = False) -> None:
    fate = "was rejected" if cause.rejected else f"is {cause.status}"
    fate = "failed" if cause.status == Status.FAILED and not cause.rejected else fate
    reason = f"It was not sent, because effect {cause.id} ({cause.call.tool}) before it {fate}."
    batch.add_to(delivery.id, c.Blocked(by=cause.id, reason=reason, heard=heard))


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
