"""What is logged again after an erasure, which must not make the ledger more willing to act.

Contents hold facts that decisions rest on, such as that a key is spent or that a caller never
heard. Those are restated. Where a target has to go, the effect counts as being on every target.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ledger.log import contents as c
from ledger.log.events import Entry
from ledger.log.lifecycle import DOUBTFUL, UNSENT, VOID, Evidence, Status
from ledger.log.profile import Profile
from ledger.log.records import Record
from ledger.log.replay import Replay, key_of
from ledger.log.search import Search

_DIGEST_IN_ID = re.compile(r"[^/]+/[0-9a-f]{12}:")
"""In format 1, LangGraph's call ids hold a digest of the arguments."""

_HOOKS_WORK_FROM = {
    each.kind for each in (c.Called, c.Attempted, c.UndoAttempted, c.Happened, c.PartlyHappened)
} | {c.FilesKept.kind, c.Resaved.kind}


def loses_hook_input(record: Record, offsets: Collection[int]) -> bool:
    """Whether the effect loses something that its hooks work from."""
    lost = (each.kind for each in record.history if each.offset in offsets)
    return not record.erased and not _HOOKS_WORK_FROM.isdisjoint(lost)


def is_needed(record: Record) -> bool:
    """Whether a delivery, check or undo of it is still to come."""
    if record.status in UNSENT or (record.status == Status.FAILED and record.in_outbox):
        return True
    doubtful = record.live or (record.status in DOUBTFUL and not record.acknowledged)
    return doubtful or (record.to_undo and record.call.undoable and not record.expired)


class Sparing(NamedTuple):
    """What may be logged again: whatever lacks the text to erase, or little if a whole run goes."""

    search: Search | None
    said: Collection[str] | None
    """The texts of the event to erase, if just one event was asked for."""

    def text(self, text: str) -> bool:
        return self.search is not None and not self.search.is_in(text)

    def call_id(self, id: str) -> bool:
        return self.said is not None or self.text(id)

    def name(self, name: str) -> bool:
        return self.text(name) if self.said is None else name not in self.said

    def destination(self, destination: str) -> bool:
        return self.search is None or self.text(destination)


def of_effect(
    before: Replay, blank: Record, offsets: Collection[int], spares: Sparing, keeps_claim: bool
) -> c.EffectErased:
    """`blank` is the record as the log reads once those offsets are erased.

    With `keeps_claim` its targets stay in any case, because `once="ledger"` rests on them.
    """
    record = before.effects.by_id[blank.id]
    call, loses_input = record.call, loses_hook_input(record, offsets)
    stranded = loses_input and is_needed(record)
    gone = (each for each in record.targets if each not in blank.targets)
    spared = tuple(each for each in gone if keeps_claim or spares.text(each))
    turns = tuple(each.terms.turn for each in record.attempts)
    # If its writer has died, the next one would have learnt from these events that it is unheard.
    lost_with_writer = record.id in before.unfollowed
    # Without its call id, a replay would pass for a new call.
    loses_call, loses_id = record.call_erased or record.offset in offsets, False
    if loses_call and (id := call.call_id) is not None:
        is_digest = before.entries[record.offset].version == 1 and _DIGEST_IN_ID.match(id)
        loses_id = bool(is_digest) or not spares.call_id(id)
    # A digest of the arguments goes with them, unless a `once` rests on it and is to be kept.
    keeps_scope = call.scope == f"tool {call.tool}" or keeps_claim
    outline = c.Called(
        tool=call.tool,
        destination=call.destination if spares.destination(call.destination or "") else None,
        call_id=None if loses_id else call.call_id,
        scope=call.scope if keeps_scope else None,
        outbox=call.outbox,
        approval=call.approval,
        undoable=call.undoable,
        once=call.once,
        redoes=call.redoes,
        origin=call.origin,
        forked_in=call.forked_in,
        is_private=call.is_private,
        order=call.order,
        after=call.after,
        inside=call.inside,
        undo_seconds=call.undo_seconds,
    )
    return c.EffectErased(
        call=outline if loses_call else None,
        targets=spared,
        anywhere=record.anywhere or not {*record.targets} <= {*blank.targets, *spared},
        erased=record.erased or loses_input,
        stranded=record.stranded or stranded,
        acknowledged=record.acknowledged and not stranded,
        delivery=record.delivery,
        transient=record.transient and not loses_input,
        not_before=record.not_before,
        key_spent=record.key_spent,
        unheard=record.unheard or ((lost_with_writer or loses_id) and record.status not in VOID),
        doubts=tuple(each.number for each in record.attempts if each.evidence == Evidence.UNKNOWN),
        closed=tuple(each.number for each in record.attempts if each.closed),
        accepted=tuple(each.number for each in record.attempts if each.accepted),
        turns=turns if any(turns) else (),
    )


def of_run(before: Profile, blank: Profile, spares: Sparing) -> c.Tagged | None:
    """What became of the run's name and tags.

    Those that went only because they shared an event with what was erased are said again.
    """
    if before == blank:
        return None
    name = before.name if before.name != blank.name and spares.name(before.name or "") else None
    taken = {key: value for key, value in before.tags.items() if blank.tags.get(key) != value}
    tags = {key: value for key, value in taken.items() if spares.name(key) and spares.name(value)}
    missing = (taken.keys() - tags.keys()) | (before.lost - blank.lost)
    lost = {key for key in missing if key in blank.tags or spares.name(key)}
    stripped = before.stripped or lost != missing or before.name != (name or blank.name)
    return c.Tagged(name=name, tags=tags, lost=tuple(sorted(lost)), stripped=stripped)


def of_inherited_values(
    before: Replay, going: Collection[tuple[int, int]]
) -> Iterator[tuple[int, c.ValueUnset]]:
    """For each of a fork's values that goes, where the one that it began with would show through.

    `going` has the (run, offset) of all that its family loses.
    """
    inherited: dict[str | None, tuple[int, Entry]] = {}
    replay = before
    while origin := replay.forked_from():
        replay, at = origin
        for entry in reversed(replay.tree.only_on(at, 0)):
            inherited.setdefault(replay.key_at(entry), (replay.run, entry))
    for offset in sorted(offset for run, offset in going if run == before.run):
        entry = before.entries[offset]
        if entry.on_branch and (key := key_of(entry)) is not None and key in inherited:
            run, older = inherited[key]
            if older.content and (run, older.offset) not in going:
                yield offset, c.ValueUnset(key=key, sources=((run, older.offset),))


def of_values(before: Replay, offsets: Collection[int]) -> tuple[tuple[int, int], ...]:
    """Pairs each erased value with an earlier one for its key, which must not take its place."""
    first: dict[str, int] = {}
    unset = []
    for entry in before.entries:
        if not entry.on_branch or (key := before.key_at(entry)) is None:
            continue
        if entry.content is not None and entry.offset not in offsets:
            first.setdefault(key, entry.offset)
        elif key in first:
            unset.append((entry.offset, first[key]))
    return tuple(unset)
