"""The steps that can stop a call's write, inside the transaction that would log its attempt."""

from dataclasses import dataclass, replace
from typing import Any

from ledger.engine.attempts.attempt import NoAttempt
from ledger.engine.attempts.blocking import block, supersede
from ledger.engine.attempts.settle import OtherRuns
from ledger.engine.calls import guard
from ledger.engine.calls.caller import Caller
from ledger.engine.calls.guard import Objection
from ledger.engine.calls.validate import Call
from ledger.engine.calls.writes import Write
from ledger.engine.session import check_not_abandoned
from ledger.flow import ENCLOSING
from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.lifecycle import Status
from ledger.log.waiting import let_down_by, untold_failures
from ledger.store.journal import Batch


class CallIdTaken:
    """A parallel call has used the call id meanwhile, so this one is a replay of that."""


class Requeued:
    """A failed delivery is back in the outbox."""


@dataclass(frozen=True)
class Admission:
    """Each step returns None to let the write go on, and otherwise what became of it."""

    call: Call
    write: Write
    caller: Caller
    earlier: Entry | None
    """The event that the call id named when the call began."""
    elsewhere: OtherRuns
    calling: set[str]

    def still_wanted(self, batch: Batch) -> c.Answered | CallIdTaken | NoAttempt | None:
        """The run may have moved on while the call waited for its turn."""
        if self.write.is_retry:
            now = batch.record(self.write.record.id)
            is_for_a_person = now.needs_approval or now.blocked or now.unreadable
            if now.status != Status.FAILED or now.unwanted or is_for_a_person:
                return NoAttempt()
        elif self.caller.has_backtracked(batch.replay):
            error = "The run backtracked while this call was waiting its turn."
            return self.caller.draft(batch, Status.DISCARDED, error, under_call_id=False)
        elif batch.replay.find_call(self.call.call_id) != self.earlier:
            return CallIdTaken()
        return None

    def guard(self, batch: Batch) -> c.Answered | Objection | None:
        """Refuse the write if its run is on hold, or if the repeat guard objects to it.

        Returns None to let it through, or the refusal that it drafted. If only another run's
        doubt is in the way, it drafts nothing and returns the objection, so that the caller can
        settle that doubt and ask again.
        """
        check_not_abandoned(batch.replay)
        if guard.is_on_hold(batch):
            error = "The run is on hold. A person must release it before it can act."
            return self.caller.draft(batch, Status.REFUSED, error, under_call_id=False)

        write = self.write
        record = batch.record(write.record.id) if write.is_retry else write.record
        record = replace(record, targets=write.aliases) if write.aliases else record
        objection = guard.found_done(record, self.elsewhere.settled) or guard.screen(
            batch, record, write.located, again=self.call.again
        )
        if objection is None or self.elsewhere.can_settle(objection):
            return objection
        refusal = self.caller.draft(
            batch,
            Status.REFUSED,
            objection.reason,
            under_call_id=not write.is_retry,  # A retry leaves the id with the failed effect.
            earlier=(objection.run, objection.effect),
        )
        if objection.run == batch.replay.run:
            batch.add_to(objection.effect, c.Told())
        return refusal

    def leave_to_outbox(self, batch: Batch) -> NoAttempt | Requeued | None:
        """A write that is staged or needs approval is logged now, and delivered later."""
        record = self.write.record
        if self.write.is_requeue:
            batch.add_to(record.id, c.Retried(heard=True))
            return Requeued()
        if record.call.outbox or record.call.approval:
            logged = batch.add_to(record.id, record.call.but(**self._order(batch)))
            if cause := let_down_by(batch.replay.effects, logged, self.calling.copy()):
                block(batch, logged, cause, heard=True)
            supersede(batch, logged)
            return NoAttempt()
        return None

    def _order(self, batch: Batch) -> dict[str, Any]:
        """What the delivery is to wait for."""
        call, effects, inside = self.call, batch.replay.effects, ENCLOSING.get()
        if call.after is not None or not self.write.located.tool.ordered:
            return {"order": "named", "after": call.after or ()}
        failed = untold_failures(effects, call.decided_at, self.calling.copy())
        return {"after": tuple(failed), "inside": tuple(sorted(filter(batch.has, inside)))}
