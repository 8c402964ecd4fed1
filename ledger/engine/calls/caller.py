"""Giving a call's outcome to its caller, and logging what the caller then knows."""

from __future__ import annotations  # Or each call would evaluate its inner functions' types.

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ledger.engine.calls.validate import Call
from ledger.engine.session import Session
from ledger.errors import RunClosed, StoreError, UnknownEffect
from ledger.log import codec
from ledger.log import contents as c
from ledger.log.effect import Outcome
from ledger.log.lifecycle import Status
from ledger.log.records import Record
from ledger.log.replay import Replay
from ledger.store import audit
from ledger.store.journal import Batch


class Caller:
    def __init__(self, session: Session, call: Call) -> None:
        self._session, self._call = session, call
        self._head, self._backtracks = session.look(lambda now: (now.head, len(now.backtracks)))
        self._effect: str | None = None

    def has_backtracked(self, replay: Replay) -> bool:
        """Whether the run has left the branch on which the call was made."""
        return len(replay.backtracks) != self._backtracks

    # A call that makes no effect has an answer: a read's result, a failure or a refusal.

    def answer(
        self, status: Status, error: str | None, blobs: Mapping[str, bytes] = {}, **fields: Any
    ) -> Outcome:
        """Log an answer, and return it as an outcome."""

        def decide(batch: Batch) -> c.Answered:
            return self.draft(batch, status, error, blobs=batch.add_blobs(blobs), **fields)

        return self.outcome_of(self._session.write(decide))

    def answer_busy(self, other: Record) -> Outcome:
        error = (
            f"Effect {other.id} ({other.call.tool}) of another run holds the same target, and may "
            "be waiting for this call. Call it afterwards."
        )
        return self.answer(Status.FAILED, error, under_call_id=False, transient=True)

    def draft(
        self,
        batch: Batch,
        status: Status,
        error: str | None,
        *,
        under_call_id: bool = True,
        **fields: Any,
    ) -> c.Answered:
        """Unless the answer is logged `under_call_id`, that id stays as it was, for another try."""
        call = self._call
        answer = c.Answered(
            tool=call.name,
            args=call.logged,
            sources=call.sources,
            call_id=call.call_id if under_call_id else None,
            asked=call.asked,
            status=status.value,
            error=error,
            **fields,
        )
        if redactor := batch.journal.store.redactor:  # The caller gets what a replay would.
            answer = redactor.content(answer)
        if self.has_backtracked(batch.replay):  # It belongs to the branch on which it was made.
            batch.add(answer, parent=self._head, aside=True)
        else:
            batch.add(answer)
        return answer

    def outcome_of(self, answer: c.Answered) -> Outcome:
        session, earlier = self._session, None
        if answer.earlier:
            run, id = answer.earlier
            if run == session.journal.run:
                earlier = session.effect(id)
            else:
                with suppress(UnknownEffect):  # Its run may have been purged.
                    earlier = audit.effect(session.store, session.services.leases, id, run)
        result = session.journal.resources().load(answer.result)
        return Outcome(Status(answer.status), result, answer.error, earlier, answer.transient)

    # A call that makes an effect is told how that stands.

    def awaits(self, effect: str) -> None:
        """From here on, an exception may leave the caller unaware of this effect."""
        self.leave()
        self._effect = effect
        self._session.calling.add(effect)

    def leave(self) -> None:
        self._session.calling.discard(self._effect or "")

    def tell(self, id: str, *, replayed: bool = False) -> Outcome:
        """The effect's outcome. If it is news to the caller, this logs that it was told."""
        session = self._session

        def is_news(replay: Replay) -> bool:
            record = replay.effects.by_id[id]
            unsure = record.unheard or (replayed and id in replay.unfollowed)
            return unsure or record.told != record.standing

        def decide(batch: Batch) -> Record:
            if is_news(batch.replay):
                batch.add_to(id, c.Told(heard=not replayed))
            return batch.record(id)

        record = session.record(id)
        if session.look(is_news):
            with suppress(RunClosed):
                record = session.write(decide)
        effect = session.journal.effect(record)
        transient = record.status == Status.FAILED and record.transient
        return Outcome(effect.status, codec.clone(effect.result), effect.error, effect, transient)

    def missed(self) -> None:
        """The caller gets an exception and no outcome, so it must not be taken to know."""
        if (id := self._effect) and id in self._session.replay.effects.by_id:
            with suppress(StoreError):
                self._session.write_evidence(lambda batch: batch.add_to(id, c.Missed()))
