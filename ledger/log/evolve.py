"""How each event changes an effect's record."""

from collections.abc import Iterable

from ledger.errors import NotAllowed
from ledger.log import contents as c
from ledger.log import lifecycle
from ledger.log.changes import UndoChange
from ledger.log.events import MICROS, Entry, to_datetime, to_micros, unknown
from ledger.log.lifecycle import Evidence, Status
from ledger.log.records import Attempt, Change, Record
from ledger.log.thinning import first_like, thinned

_STATUSES = {status.value: status for status in Status}
_RESTATED = (
    *("anywhere", "erased", "stranded", "acknowledged", "delivery"),
    *("transient", "not_before", "key_spent", "unheard"),
)
_SUCCESS = (Evidence.HAPPENED, Evidence.PARTLY)


def evolve(before: Record | None, entry: Entry, content: c.Content | None) -> Record:
    """Return the record as it stands after `entry`.

    A stored entry has its status in the header, where erasure cannot reach it, and that is
    believed. For an entry being written, the status is worked out here and checked.
    """
    assert entry.effect is not None
    record = before.copy() if before else Record(entry.effect, entry.offset, c.Called())
    if isinstance(content, c.Told):
        _hear(record, is_outcome=content.heard)
        return record
    if isinstance(content, c.Alerted):
        record.alerted |= {record.status}
        return record
    if isinstance(content, c.Missed):
        record.told, record.unheard, record.answer = None, True, None
        return record
    if not isinstance(content, c.EffectContent):
        record.unreadable, record.stalled, record.error = entry, True, str(unknown(entry))
        content = c.EffectContent()

    status = _absorb(record, entry, content)
    old = before.status if before else None
    if entry.status is not None:
        status = _STATUSES.get(entry.status, Status.IN_DOUBT)
    elif not lifecycle.is_legal(entry.kind, old, status):
        raise NotAllowed(f"Effect {record.id} is {old}, so it cannot be {entry.kind}.")

    record.status = status
    if status != Status.IN_DOUBT:
        record.backed_up_as = None
    if before and record.error != before.error and not isinstance(content, c.Stalled):
        record.in_the_way = None
    if status != old:
        record.acknowledged = False
        record.stalled = record.unreadable is not None
        if isinstance(content, c.Verdict) and record.was_doubted:
            record.unheard |= status in lifecycle.LANDED or status == Status.QUEUED
        if isinstance(content, c.Retried):  # Its caller heard that it failed, and may call again.
            record.unheard = True
    if record.alerted and _starts_afresh(record, content):
        record.alerted, record.episode = frozenset(), entry.offset
    if content.heard:
        _hear(record, is_outcome=True)
    at = to_datetime(entry.at)
    change = Change(
        entry.offset, entry.kind, status, at, entry.actor, entry.attempt, content.detail
    )
    record.history += (change,)
    return record


def _starts_afresh(record: Record, content: c.EffectContent) -> bool:
    is_a_persons = isinstance(content, c.Verdict) and content.source == "person"
    is_at_rest = not (record.unresolved or record.pending)
    return is_a_persons or is_at_rest or isinstance(content, c.Retried | c.UndoRequested)


def _hear(record: Record, *, is_outcome: bool) -> None:
    """An outcome or a refusal gives the status, but only a notice tells of a flag."""
    record.unheard = False
    if record.call.redoes:  # Its outcome went to whoever asked for the redo, and not to the model.
        return
    if is_outcome:
        record.answer = record.status
    if not record.flagged:
        record.told = record.standing


def _absorb(record: Record, entry: Entry, content: c.EffectContent) -> Status:
    """Write the event's facts into the record, and return the status that they lead to."""
    match content:
        case c.Called():
            record.call, record.targets = content, content.targets
            record.key, record.undo_key = content.key, content.undo_key
            record.delivery = content.outbox or content.approval or record.is_carried
            if record.is_carried:  # In the fork, the model saw it happen.
                record.answer = Status.PARTIAL if content.in_part else Status.APPLIED
                record.told = record.answer, False
            if entry.attempt:
                return _absorb_attempt(record, entry, content.first or c.Attempted())
            return Status.STAGED if content.outbox else _released(record)
        case c.Attempted():
            return _absorb_attempt(record, entry, content)
        case c.Verdict():
            return _absorb_verdict(record, entry, content)
        case c.Restored() if entry.attempt:
            return _absorb_restore(record, entry, content)
        case c.Restored():
            _renew_doubt(record, entry)
        case c.Overtaken():
            record.overtaken = True
        case c.Committed():
            record.committed, record.in_line = True, content.in_line
            if record.backed_up_as:
                record.backed_up_as = _released(record)
            elif record.status != Status.FAILED:
                return _released(record)
        case c.Approved():
            record.approved = True
            if record.status == Status.AWAITING_APPROVAL:
                return Status.QUEUED
        case c.Rejected():
            record.error, record.rejected = "A person rejected it.", True
            return Status.FAILED
        case c.Relayed():
            record.tell, record.told = content.reason or None, None
        case c.Blocked():
            record.blocked_by = content.by
            record.error, record.blocked, record.transient = content.reason or None, True, False
            return Status.FAILED
        case c.Resaved():
            record.saved = content.saved
        case c.UndoExpired():
            record.expired = True
            record.error = "The time in which it could be undone is over."
        case c.PrepareFailed():
            record.error, record.transient = content.reason, False
            return Status.FAILED
        case c.Retried() if record.status == Status.UNDO_FAILED:
            record.transient = True
        case c.Retried():
            record.delivery, record.error, record.transient = True, None, False
            is_staged, record.blocked_by = record.is_staged, ""
            record.undo_requested = record.acknowledged = record.rejected = record.blocked = False
            return Status.STAGED if is_staged else _released(record)
        case c.HandedUp():
            record.duplicate, record.stranded, record.undo_requested = None, False, False
            record.answer, record.told = Status.ADOPTED, (Status.ADOPTED, False)
            record.unheard = False
            return Status.ADOPTED
        case c.Discarded():
            record.withdrawn = record.status == Status.AWAITING_APPROVAL
            return Status.DISCARDED
        case c.Abandoned():
            record.abandoned = True
            record.kept = record.acknowledged = record.approved = False
            if record.status in lifecycle.UNSENT:
                return Status.DISCARDED
        case c.Kept():
            record.abandoned, record.undo_requested, record.kept = False, False, True
            record.forced, record.kept_files, record.undo_changes = False, (), ()
            if record.stalled or record.status == Status.UNDO_FAILED:
                record.stalled, record.error = False, None
            if record.status == Status.UNDO_FAILED:
                return _reading(record, undoing=False) or Status.APPLIED
        case c.UndoRequested():
            record.undo_requested, record.acknowledged, record.transient = True, False, True
            record.forced = content.force
        case c.FilesKept():
            record.kept_files = tuple(dict.fromkeys(record.kept_files + content.names))
            record.transient |= record.status == Status.UNDO_FAILED
        case c.ChangesListed():
            record.undo_changes = tuple(map(UndoChange._make, content.changes))
        case c.Acknowledged():
            record.acknowledged = True
        case c.Stalled():
            record.stalled, record.error, record.in_the_way = True, content.reason, content.other
        case c.EffectErased():
            return _absorb_erasure(record, content)
        case c.Duplicated():
            record.duplicate, record.error, record.acknowledged = content, content.reason, False
    return record.status


def _absorb_erasure(record: Record, restated: c.EffectErased) -> Status:
    if restated.call is not None:
        record.call, record.call_erased = restated.call, True
    record.targets = tuple(dict.fromkeys(record.targets + restated.targets))
    for name in _RESTATED:
        setattr(record, name, getattr(restated, name))
    _revise(record, (_restate(each, restated) for each in record.attempts))
    if record.stranded:
        record.error = "What it needed was erased, so it is left to a person."
    return Status.FAILED if record.erased and record.status in lifecycle.UNSENT else record.status


def _restate(attempt: Attempt, restated: c.EffectErased) -> Attempt:
    if attempt.evidence == Evidence.UNKNOWN and attempt.number not in restated.doubts:
        attempt = attempt._replace(evidence=Evidence.NOTHING)
    if turns := restated.turns[attempt.number - 1 :]:
        attempt = attempt._replace(terms=attempt.terms.but(turn=turns[0]))
    return attempt._replace(
        closed=attempt.number in restated.closed, accepted=attempt.number in restated.accepted
    )


def _released(record: Record) -> Status:
    return Status.AWAITING_APPROVAL if record.needs_approval else Status.QUEUED


def _reading(record: Record, *, undoing: bool) -> Status | None:
    return lifecycle.status_from(
        [each.evidence for each in record.tries(undoing=undoing)], undoing=undoing
    )


def _revise(record: Record, attempts: Iterable[Attempt], since: int = 1) -> None:
    """Put these in place of its attempts from that number on."""
    record.attempts = record.attempts[: since - 1] + tuple(attempts)
    record.telling = thinned(record, since)


def _absorb_attempt(record: Record, entry: Entry, terms: c.Attempted) -> Status:
    undoing = isinstance(terms, c.UndoAttempted)
    number = len(record.attempts) + 1
    _revise(record, [Attempt(number, entry.offset, entry.at, undoing, terms)], since=number)
    record.error, record.transient, record.key_spent, record.not_before = None, False, False, 0
    if undoing:
        record.undo_key, record.undo_changes = terms.key, ()
        return Status.UNDOING
    record.key, record.saved = terms.key or record.key, terms.saved or record.saved
    return Status.RUNNING


def _absorb_restore(record: Record, entry: Entry, restore: c.Restored) -> Status:
    undoing = record.status in lifecycle.STANDING
    due_as = record.status
    if restore.cancellations and due_as == Status.QUEUED:
        due_as = Status.FAILED  # If it turns out unsent, a person says whether it is still wanted.
    # Its key can settle it only if it was certain to be sent, and to be sent under that key.
    keyed = (undoing or due_as == Status.QUEUED) and not record.key_spent
    terms = c.Attempted(key=record.undo_key if undoing else record.key, keyed=keyed)
    earliest = to_micros(record.history[-1].at) if record.history else entry.at
    attempt = Attempt(len(record.attempts) + 1, entry.offset, earliest, undoing, terms)
    doubt = attempt._replace(
        evidence=Evidence.UNKNOWN, doubted_at=entry.at, live=False, presumed=True
    )
    _revise(record, [doubt], since=doubt.number)
    record.error = "The store was restored from a backup, and this may have been done since."
    if undoing:
        record.maybe_undone = False
        return Status.UNDO_IN_DOUBT
    record.was_doubted, record.backed_up_as = True, due_as
    return Status.IN_DOUBT


def _renew_doubt(record: Record, entry: Entry) -> None:
    """Since the backup it may have been sent again, so its `lag` starts over, or been undone."""

    def renewed(attempt: Attempt) -> Attempt:
        if attempt.evidence == Evidence.UNKNOWN:
            return attempt._replace(doubted_at=entry.at, backed_up=True)
        return attempt._replace(backed_up=attempt.evidence == Evidence.AWAITED)

    _revise(record, map(renewed, record.attempts))
    if record.status not in (Status.UNDOING, Status.UNDO_IN_DOUBT):
        record.maybe_undone |= record.to_undo and record.call.undoable


def _absorb_verdict(record: Record, entry: Entry, verdict: c.Verdict) -> Status:
    if not 0 < (entry.attempt or 0) <= len(record.attempts):  # It names an unreadable attempt.
        return record.status
    assert entry.attempt is not None
    judged = record.attempts[entry.attempt - 1]
    undoing = judged.undoing
    was_known = any(each.evidence in _SUCCESS for each in record.tries(undoing=undoing))
    since = _first_affected(record, judged, verdict, entry.at)
    weighed = [_weigh(each, judged, verdict, entry.at) for each in record.attempts[since - 1 :]]
    _revise(record, weighed, since)
    record.was_doubted |= isinstance(verdict, c.Doubted) and not undoing
    if verdict.targets:
        record.targets = tuple(dict.fromkeys(record.targets + verdict.targets))

    if isinstance(verdict, c.Happened) and not undoing and not (was_known and record.result):
        # An undo must work from the key and saved value of the attempt that landed.
        record.result, record.key = verdict.result, judged.terms.key or record.key
        record.saved = judged.terms.saved or record.saved
    if record.status == Status.ADOPTED or (not undoing and record.attempts[-1].undoing):
        # A late verdict: it has moved on, or its undo has begun.
        return record.status
    if not was_known:
        record.error = verdict.error
    is_latest = verdict.source != "tool" or judged.number == len(record.attempts)
    if verdict.after:
        record.not_before = entry.at + round(verdict.after * MICROS)
    if isinstance(verdict, c.NothingHappened) and is_latest:
        # A check's "not applied" requeues a delivery and retries an undo, but fails a call.
        record.transient = verdict.retry or (
            verdict.source == "check" and (record.delivery or undoing)
        )
        record.key_spent |= verdict.final
        if judged.presumed:  # Nothing was tried, so nothing failed.
            record.transient, record.error = undoing, None
            if record.backed_up_as == Status.FAILED:
                record.error = "It was not sent, and may have been discarded since the backup."
    return _reading(record, undoing=undoing) or _after_nothing(record)


def _first_affected(record: Record, judged: Attempt, verdict: c.Verdict, at: int) -> int:
    """Weighing all the attempts at each verdict would make each slower than the last."""
    if len(record.attempts) < 3 or judged.closed or judged not in record.telling:
        return 1
    changed = (each for each in record.telling if _weigh(each, judged, verdict, at) != each)
    return first_like(record, [judged, *changed])


def _weigh(attempt: Attempt, judged: Attempt, verdict: c.Verdict, at: int) -> Attempt:
    """What a verdict on the attempt `judged` means for this attempt."""
    if isinstance(verdict, c.NothingHappened) and verdict.final:
        same_key = attempt.terms.key == judged.terms.key and attempt.undoing == judged.undoing
        attempt = attempt._replace(closed=attempt.closed or same_key)
    if attempt.number != judged.number:
        # A tool speaks of its own attempt only. A check, a person or a final refusal speaks
        # of all that went before.
        if (
            isinstance(verdict, c.NothingHappened)
            and (verdict.final or verdict.source != "tool")
            and attempt.evidence == Evidence.UNKNOWN
            and attempt.undoing == judged.undoing
            and attempt.number < judged.number
        ):
            return attempt._replace(evidence=Evidence.NOTHING)
        return attempt

    evidence, doubted_at, live = attempt.evidence, attempt.doubted_at, attempt.live
    if verdict.source in ("tool", "takeover"):
        live = isinstance(verdict, c.Doubted) and verdict.lingering
    if isinstance(verdict, c.PartlyHappened):
        evidence = evidence if evidence == Evidence.HAPPENED else Evidence.PARTLY
    elif isinstance(verdict, c.Happened):
        evidence = Evidence.HAPPENED
    elif evidence in _SUCCESS:
        pass
    elif isinstance(verdict, c.Doubted) and not (attempt.closed and evidence == Evidence.NOTHING):
        evidence, doubted_at = Evidence.UNKNOWN, at
    elif attempt.backed_up and verdict.source == "tool" and not attempt.closed:
        # It cannot speak for the attempts that were lost.
        evidence, doubted_at = Evidence.UNKNOWN, doubted_at or at
    else:
        evidence = Evidence.NOTHING
    accepted = attempt.accepted or (isinstance(verdict, c.Doubted) and verdict.accepted)
    rest = (attempt.closed, accepted, attempt.presumed, attempt.backed_up)
    return Attempt(*attempt[:5], evidence, doubted_at, live, *rest)


def _after_nothing(record: Record) -> Status:
    """Where an effect rests once all its attempts are known to have done nothing."""
    if record.status in lifecycle.MAY_BE_UNDONE:
        return Status.UNDO_FAILED
    if record.status not in lifecycle.MAY_LAND:
        return record.status
    if record.backed_up_as:
        return Status.DISCARDED if record.unwanted else record.backed_up_as
    if record.delivery and record.transient:
        return Status.DISCARDED if record.unwanted else Status.QUEUED
    return Status.FAILED
