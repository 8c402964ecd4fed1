"""From what a tool, undo or check did, to the evidence that the log keeps."""

from contextlib import suppress
from typing import Any, Literal

from ledger.errors import InDoubt, InvalidTool, InvalidValue, NotApplied, PartlyApplied
from ledger.flow import Returned
from ledger.log import contents as c
from ledger.log.changes import unsettling
from ledger.log.effect import EffectResources
from ledger.log.events import MICROS
from ledger.log.lifecycle import LANDED, WRITTEN_OFF, Evidence, Status
from ledger.log.records import Attempt, Record
from ledger.settings import is_seconds
from ledger.store.journal import Batch

MAX_ERROR_CHARS = 10_000
_NO_LANDING = (Evidence.NOTHING, Evidence.AWAITED)


def describe(error: BaseException, resources: EffectResources) -> str:
    try:
        text = str(error)
    except Exception:  # An outcome must be logged, whatever the exception's __str__ does.
        text = ""
    if not (text and isinstance(error, NotApplied | PartlyApplied | InDoubt)):
        text = ": ".join(filter(None, [type(error).__name__, text]))
    if len(text) > MAX_ERROR_CHARS and resources.redactor:
        with suppress(InvalidValue):  # The hook would not recognise a secret that was cut in two.
            text = resources.redactor.text(text)
    return text if len(text) <= MAX_ERROR_CHARS else f"{text[:MAX_ERROR_CHARS]}…"


def store_result(value: Any, resources: EffectResources) -> tuple[c.Stored | None, str | None]:
    """The stored result, or the reason why there is none."""
    try:
        return resources.store(value, "result"), None
    except InvalidValue as error:
        return None, f"Its result could not be stored: {error}"


def _targets(resources: EffectResources) -> tuple[str, ...]:
    """Those that a hook added. They are spared like its result: only if an undo rests on them."""
    if resources.redactor is None or resources.verbatim:
        return tuple(resources.targets)
    try:
        return tuple(map(resources.redactor.text, resources.targets))
    except InvalidValue:  # What happened must be logged.
        return ()


def _mistake_in(value: object) -> InDoubt | None:
    """A return means "it happened", so what was meant to be raised or sent must not count."""
    if isinstance(value, NotApplied | PartlyApplied | InDoubt):
        return InDoubt(f"It returned {type(value).__name__}. Raise it instead.")
    reason = getattr(type(value), "_never_a_result", None)
    return InDoubt(reason) if isinstance(reason, str) else None


def verdict_of(
    returned: Returned,
    resources: EffectResources,
    source: Literal["tool", "check"] = "tool",
    *,
    heard: bool = False,
) -> c.Verdict:
    error = _mistake_in(returned.value) if returned.error is None else returned.error
    common: dict[str, Any] = {"source": source, "heard": heard, "targets": _targets(resources)}
    if error is None:
        result, problem = store_result(returned.value, resources)
        return c.Happened(result=result, error=problem, blobs=tuple(resources.blobs), **common)
    if isinstance(error, PartlyApplied):
        result, problem = store_result(error.result, resources)
        problem = problem or (describe(error, resources) if str(error) else None)
        return c.PartlyHappened(
            result=result, error=problem, blobs=tuple(resources.blobs), **common
        )
    if isinstance(error, NotApplied | InDoubt) and is_seconds(error.after):
        common["after"] = min(error.after, 10**9)
    if isinstance(error, NotApplied):
        retry, final = bool(error.retry), bool(error.final)
        return c.NothingHappened(
            error=describe(error, resources), retry=retry, final=final, **common
        )
    accepted = isinstance(error, InDoubt) and bool(error.accepted)
    return c.Doubted(error=describe(error, resources), accepted=accepted, **common)


def verdict_of_check(
    returned: Returned, resources: EffectResources, *, heard: bool = False
) -> c.Verdict:
    """What a check found. One that asks to be retried has failed to look, so it is in doubt."""
    if returned.value is False:  # Taken for a result, `return key in found` would be a lie.
        returned = Returned(error=InvalidTool("It returned False. To say no, raise NotApplied."))
    verdict = verdict_of(returned, resources, "check", heard=heard)
    if isinstance(verdict, c.NothingHappened) and verdict.retry:
        return c.Doubted(source="check", error=verdict.error)
    return verdict


def conclude(
    batch: Batch,
    id: str,
    attempt: int,
    verdict: c.Verdict,
    resources: EffectResources | None = None,
) -> Record:
    """Draft a verdict, and flag the effect if that shows it may have landed twice."""
    before = batch.record(id)
    if verdict.blobs and resources:
        batch.add_blobs(resources.blobs)
    if resources and resources.changes and before.attempts[attempt - 1].undoing:
        batch.add_to(id, c.ChangesListed(changes=tuple(resources.changes)))
    is_sent = not before.attempts[attempt - 1].undoing
    if is_carried_part := is_sent and before.call.in_part and type(verdict) is c.Happened:
        verdict = c.PartlyHappened(**vars(verdict))
    record = batch.add_to(id, verdict, attempt)
    if is_carried_part:  # The fork went on from there, so what it did next must follow.
        record = batch.add_to(id, c.Acknowledged(reason="That is all that it did in its fork."))
    if resources and resources.resaved and isinstance(verdict, c.Happened):
        record = batch.add_to(id, c.Resaved(saved=resources.resaved, blobs=verdict.blobs))
    if _left_only_what_was_asked(record):
        record = batch.add_to(
            id, c.Acknowledged(reason="The files that stay were kept on request.")
        )
    if not record.duplicate and (duplicate := _duplicate(batch, before, record, attempt, verdict)):
        record = batch.add_to(id, duplicate)
    if record.maybe_undone and record.status in LANDED:
        record = batch.add_to(id, c.Restored(), len(record.attempts) + 1)
    return record


def _left_only_what_was_asked(record: Record) -> bool:
    if not (record.kept_files and record.status == Status.PARTLY_UNDONE) or record.duplicate:
        return False
    is_kept = any(each.action == "kept" for each in record.undo_changes)
    return is_kept and record.flagged and not unsettling(record.undo_changes)


def _key_has_expired(batch: Batch, record: Record, attempt: Attempt) -> bool:
    if (seconds := attempt.terms.key_seconds) is None:
        return False
    first_sent = min(each.at for each in record.attempts if each.terms.key == attempt.terms.key)
    return batch.journal.store.stamp() >= first_sent + seconds * MICROS


def _duplicate(
    batch: Batch, before: Record, record: Record, number: int, verdict: c.Verdict
) -> c.Duplicated | None:
    if before.status == Status.RUNNING and len(record.attempts) == 1:
        return None  # The usual case: a first attempt, reporting in time.
    judged = record.attempts[number - 1]
    undoing = judged.undoing
    maybe = [each for each in record.tries(undoing=undoing) if each.evidence not in _NO_LANDING]
    one_key = len({each.terms.key for each in maybe}) == 1 and all(e.terms.keyed for e in maybe)
    may_be_two = len(maybe) > 1 and any(each.evidence != Evidence.UNKNOWN for each in maybe)
    is_reported = verdict.source == "tool" and judged.evidence not in _NO_LANDING
    # It may have arrived when the destination had forgotten the others.
    if may_be_two and (not one_key or (is_reported and _key_has_expired(batch, record, judged))):
        what = "Its undo" if undoing else "It"
        return c.Duplicated(
            reason=f"{what} may have happened twice: an attempt reported after it was tried again."
        )

    if before.status in WRITTEN_OFF and record.status in LANDED:
        call = record.call
        for target in record.guarded_targets:
            for twin in batch.made_by(call, target):
                if twin.offset > record.offset and (call.once or twin.call.args == call.args):
                    reason = f"It landed late, after effect {twin.id} was made in its place."
                    return c.Duplicated(twin=twin.id, reason=reason)
    return None
