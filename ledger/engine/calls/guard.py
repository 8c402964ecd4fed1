"""The repeat guard: it objects when a new effect would blindly repeat an earlier one.

`screen` has the rules, in order. `Admission.guard` turns an objection into a refusal.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ledger.engine.destinations import LocatedTool
from ledger.log.index import is_known_to_count
from ledger.log.lifecycle import DOUBTFUL, LANDED, VOID
from ledger.log.records import Record
from ledger.log.sharing import TargetKeys
from ledger.log.targets import may_be_one, meet
from ledger.store import claims, neighbours
from ledger.store.journal import Batch, Journal
from ledger.tool.declare import Tool


class Objection(NamedTuple):
    run: int
    effect: str
    reason: str
    may_settle: bool = False
    """It is a doubt that nobody else may come back to, such as another run's."""


def applies(record: Record, tool: Tool) -> bool:
    return not (record.call.again or tool.repeatable)


def screen(
    batch: Batch, record: Record, located: LocatedTool, *, again: bool = False
) -> Objection | None:
    """The reason to refuse this effect, if there is one."""
    tool, destination = located
    if objection := redone_already(batch, record):
        return objection
    if again or not applies(record, tool):
        return None
    return (
        _may_be_unknown(batch, record)
        or doubt_elsewhere(batch, record, destination)
        or claim(batch, record)
        or _is_flagged(batch, record)
        or _left_by_child(batch.journal, record)
    )


def redone_already(batch: Batch, record: Record) -> Objection | None:
    """Of an effect and all its redos, only one may stand."""
    if record.call.redoes is None:
        return None
    effects = batch.replay.effects.by_id

    def first_of(each: Record) -> str:
        redoes = each.call.redoes  # It may be of a subagent's effect.
        return first_of(effects[redoes]) if redoes in effects and redoes else redoes or each.id

    for other in map(batch.record, effects):
        counts = other.id != record.id and not (other.status in VOID or other.was_undone)
        if counts and first_of(other) == first_of(record):
            return _object(batch, other, f"has redone it already, and is {other.status}.")
    return None


def found_done(record: Record, settled: Iterable[tuple[int, Record]]) -> Objection | None:
    """Settling another run's doubt may have shown that it did just what this effect would."""
    for run, other in settled:
        if other.status in LANDED and is_same_call(record, other):
            reason = (
                f"Effect {other.id} ({other.call.tool}) of another run had the same arguments, "
                "and did happen. Call again if you want another."
            )
            return Objection(run, other.id, reason)
    return None


def _on_target(record: Record, other: Record) -> bool:
    may_be = other.anywhere or (
        not other.guarded_targets and other.call_erased and is_same_call(record, other)
    )
    here, there = record.call.destination, other.call.destination
    meets = (may_be and may_be_one(here, there)) or meet(
        here, record.guarded_targets, there, other.guarded_targets
    )
    return other.id != record.id and meets


def is_same_call(record: Record, other: Record) -> bool:
    same_args = other.call_erased or other.call.args == record.call.args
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
    settled = (other for other in effects.settled if other.id in batch.replay.unfollowed)
    cut_short = filter(is_known_to_count, map(batch.record, batch.replay.rounds.cut_short))
    repeats = [other for other in (*settled, *cut_short) if is_same_call(record, other)]
    for other in (*effects.unheard, *repeats):
        if _on_target(record, other):
            fate = "did happen" if other.status in LANDED else f"is {other.status}"
            reason = (
                f"on the same target {fate}, and you may not know. Call again if you want another."
            )
            return _object(batch, other, reason)
    return None


def doubt_elsewhere(batch: Batch, record: Record, destination: str | None) -> Objection | None:
    """The reason is for this run's model, so it does not name the other run."""
    if not (destination or batch.replay.families):
        return None
    keys = TargetKeys(record, destination, batch.replay.families)
    for run, other in neighbours.in_doubt(batch.journal.store, batch.replay.run, keys):
        reason = (
            f"Effect {other.id} ({other.call.tool}) of another run is on the same target, and is "
            f"{other.status}. A check or a person must settle it first."
        )
        return Objection(run, other.id, reason, may_settle=True)
    return None


def doubt_in_run(batch: Batch, record: Record, tool: Tool) -> Objection | None:
    """For a delivery: a doubt that came after its call, if either works from what it has read."""
    here, prepares = record.call.destination, "prepare" in tool._hooks
    for other in batch.replay.effects.doubtful:
        is_behind = other.backed_up_as and other.offset > record.offset  # It waits for this one.
        may_clash = (prepares or other.saved is not None) and not (other.acknowledged or is_behind)
        if may_clash and meet(here, record.targets, other.call.destination, other.targets):
            reason = (
                f"on the same target is {other.status}. A check or a person must settle it first."
            )
            return _object(batch, other, reason)._replace(may_settle=True)
    return None


def claim(batch: Batch, record: Record) -> Objection | None:
    """Apply `once`. For "ledger", the store looks again inside the transaction."""
    call, store, run = record.call, batch.journal.store, batch.replay.run
    if objection := claim_in_run(batch, record):
        return objection
    if call.again or not (call.once == "ledger" or (call.once and call.forked_in)):
        return None
    above = _forked_from(batch)
    rivals = claims.find_rivals(store, run, record)
    for other, id in rivals:
        if other in above or (call.once == "ledger" and not _is_in_a_sibling(batch, other)):
            reason = "of another run has this target, and this tool acts only once on each."
            return Objection(other, id, f"Effect {id} ({call.tool}) {reason}")
    if call.once == "ledger":
        batch.premises.append(claims.no_rival(run, record, {id for _, id in rivals}))
    return None


def _is_in_a_sibling(batch: Batch, run: int) -> bool:
    """Whether the two runs are in open forks of one parent, of which at most one can be adopted."""
    store, mine = batch.journal.store, batch.replay.profile.forks
    theirs = Journal.loaded(store, run).replay.profile if mine and run != claims.PURGED else None
    if theirs is None or theirs.abandoned:
        return False
    parting = next(
        ((a, b) for (a, _), (b, _) in zip(mine, theirs.forks, strict=False) if a != b), None
    )
    return parting is not None and store.parent_of(parting[0]) == store.parent_of(parting[1])


def is_on_hold(batch: Batch) -> bool:
    """Holding a run holds its forks, which work for it."""
    store = batch.journal.store
    return batch.replay.profile.on_hold or any(map(store.is_on_hold, _forked_from(batch)))


def _forked_from(batch: Batch) -> list[int]:
    """The runs above this one, up to the one that its outermost fork came from."""
    profile, runs = batch.replay.profile, [batch.replay.run]
    while profile.forks and profile.forks[0][0] not in runs[:-1]:
        if (parent := batch.journal.store.parent_of(runs[-1])) is None:
            break
        runs.append(parent)
    return runs[1:]


def claim_in_run(batch: Batch, record: Record) -> Objection | None:
    call = record.call
    if not call.once or call.again:
        return None
    for target in record.guarded_targets:
        for other in batch.made_by(call, target):
            if other.id != record.id:
                reason = f"is {other.status}, and this tool acts only once on each target."
                return _object(batch, other, reason)
    for other in batch.replay.effects.call_erased:
        if other.status not in VOID and is_same_call(record, other) and _on_target(record, other):
            reason = "was erased and may have had this target. This tool acts only once on each."
            return _object(batch, other, reason)
    return None


def _is_flagged(batch: Batch, record: Record) -> Objection | None:
    for other in batch.replay.effects.flagged:
        if is_same_call(record, other) and _on_target(record, other):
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
            repeats = counts or other.status in DOUBTFUL or is_same_call(record, other)
            if repeats and _on_target(record, other):
                reason = f"of an abandoned subagent is on the same target, and is {other.status}."
                return Objection(run, other.id, f"Effect {other.id} ({other.call.tool}) {reason}")
        if objection := _left_by_child(child, record):
            return objection
    return None
