"""The repeat guard: when a new effect would blindly repeat an earlier one."""

from typing import NamedTuple

from ledger.engine.declare import Tool
from ledger.log.lifecycle import DOUBTFUL, LANDED, VOID
from ledger.log.records import Record
from ledger.log.targets import overlap
from ledger.store.journal import Batch, Journal


class Objection(NamedTuple):
    run: int
    effect: str
    reason: str


def screen(batch: Batch, record: Record, tool: Tool, *, again: bool = False) -> Objection | None:
    """The reason to refuse this effect, if there is one."""
    if again or record.call.again or tool.repeatable:
        return None
    return (
        _may_be_unknown(batch, record)
        or claim(batch, record)
        or _is_flagged(batch, record)
        or _left_by_child(batch.journal, record)
    )


def _on_target(record: Record, other: Record) -> bool:
    may_be = other.anywhere or (not other.marks and other.outlined and _is_same_call(record, other))
    return other.id != record.id and (may_be or overlap(other.marks, record.marks))


def _is_same_call(record: Record, other: Record) -> bool:
    same_args = other.outlined or other.call.args == record.call.args
    return other.call.tool == record.call.tool and same_args


def _object(batch: Batch, other: Record, reason: str) -> Objection:
    return Objection(batch.replay.run, other.id, f"Effect {other.id} ({other.call.tool}) {reason}")


def _may_be_unknown(batch: Batch, record: Record) -> Objection | None:
    effects = batch.replay.effects
    for other in effects.doubtful:
        if _on_target(record, other):
            reason = (
                f"on the same target is {other.status}. A check or a person must settle it first."
            )
            return _object(batch, other, reason)

    # A call that settled its own doubt has told its caller, unless the caller retries blindly.
    settled = [
        other
        for other in effects.settled
        if other.id in batch.replay.unfollowed and _is_same_call(record, other)
    ]
    for other in (*effects.unheard, *settled):
        if _on_target(record, other):
            fate = "did happen" if other.status in LANDED else f"is {other.status}"
            reason = (
                f"on the same target {fate}, and you may not know. Call again if you want another."
            )
            return _object(batch, other, reason)
    return None


def claim(batch: Batch, record: Record) -> Objection | None:
    """Apply `once`. For "ledger", the store looks again inside the transaction."""
    call = record.call
    if not call.once or call.again:
        return None
    for mark in record.marks:
        for other in batch.replay.effects.made_by(call.tool, mark):
            if other.id != record.id:
                reason = f"is {other.status}, and this tool acts only once on each target."
                return _object(batch, other, reason)
    for other in batch.replay.effects.outlined:
        if other.status not in VOID and _is_same_call(record, other) and _on_target(record, other):
            reason = "was erased and may have had this target. This tool acts only once on each."
            return _object(batch, other, reason)
    if call.once == "ledger":
        if rival := batch.journal.store.find_rival(batch.replay.run, record):
            return Objection(
                *rival,
                f"Effect {rival[1]} ({call.tool}) of another run has this target, and this tool "
                "acts only once on each.",
            )
        batch.claim = (batch.replay.run, record)
    return None


def _is_flagged(batch: Batch, record: Record) -> Objection | None:
    for other in batch.replay.effects.flagged:
        if _is_same_call(record, other) and _on_target(record, other):
            return _object(batch, other, "had the same arguments, and was not undone.")
    return None


def _left_by_child(journal: Journal, record: Record) -> Objection | None:
    """What an abandoned child left standing is its parent's now, and counts as its own would."""
    for run in list(journal.replay.abandoned_children):
        child = journal.relative(run)
        with child.lock:
            flagged = list(child.replay.effects.flagged)
        for other in flagged:
            counts = record.call.once and other.call.tool == record.call.tool
            repeats = counts or other.status in DOUBTFUL or _is_same_call(record, other)
            if repeats and _on_target(record, other):
                reason = f"of an abandoned subagent is on the same target, and is {other.status}."
                return Objection(run, other.id, f"Effect {other.id} ({other.call.tool}) {reason}")
        if objection := _left_by_child(child, record):
            return objection
    return None
