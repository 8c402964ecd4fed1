"""Whether another attempt at a logged effect, or at its undo, is wanted and safe."""

from datetime import timedelta

from ledger.engine.attempts.attempt import Sender
from ledger.engine.branches.order import is_held_back
from ledger.engine.destinations import lacks_saved
from ledger.log.events import MICROS
from ledger.log.lifecycle import LANDED, Evidence, Status
from ledger.log.records import Record
from ledger.log.replay import Replay


def is_due(sender: Sender, replay: Replay, *, insist: bool) -> bool:
    """With `insist`, a failed undo is due once more, even if its failure was not transient."""
    record = replay.effects.by_id[sender.id]
    if sender.hook is None or record.live or record.acknowledged or replay.profile.on_hold:
        return False
    if lacks_saved(sender.tool, record):  # The restore may have come since its tool was found.
        return False
    if record.to_undo and is_held_back(sender.session, replay, record):
        return False
    if sender.undoing:
        if record.status == Status.UNDO_FAILED:
            return record.to_undo and (record.transient or (insist and not sender.tries))
        if record.status == Status.UNDO_IN_DOUBT:
            return record.to_undo and _key_holds(sender, record)
        return record.to_undo and record.status in LANDED
    if record.backed_up_as and (record.unwanted or replay.effects.outbox.first() is not record):
        return False  # It may never have been sent, so it keeps its place in the outbox.
    if record.status == Status.IN_DOUBT:
        # Resending an unwanted effect makes sure that it happens, so it must be undoable.
        return _key_holds(sender, record) and (sender.tool.undoable or not record.unwanted)
    if record.status == Status.FAILED:
        return sender.for_caller and record.transient and not (record.unwanted or record.delivery)
    return record.status == Status.QUEUED and replay.effects.outbox.first() is record


def _key_holds(sender: Sender, record: Record) -> bool:
    """Whether the destination will take a resend for the request that it may have had."""
    key = record.undo_key if sender.undoing else record.key
    tries = record.tries(undoing=sender.undoing)
    terms = [each.terms for each in tries if each.evidence == Evidence.UNKNOWN]
    today = sender.tool.idempotent
    if not (today and terms and all(each.keyed and each.key == key for each in terms)):
        return False
    lifetimes = [each.key_seconds for each in terms if each.key_seconds is not None]
    if isinstance(today, timedelta):
        lifetimes.append(today.total_seconds())
    if not lifetimes:
        return True
    # The resend must arrive, and not merely leave, while the key is remembered.
    seconds = min(lifetimes) - min(sender.tool.lag, min(lifetimes) / 10)
    first_sent = min(each.at for each in tries if each.terms.key == key)
    return sender.session.store.now() < first_sent + seconds * MICROS
