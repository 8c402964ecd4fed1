"""What is logged again after an erasure, which must not make the ledger more willing to act.

Contents hold facts that decisions rest on, such as that a key is spent or that a caller never
heard. Those are restated. Where a target has to go, the effect counts as being on every target.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ledger.log import contents as c
from ledger.log import rewrites
from ledger.log.codec import dumps, loads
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
    asked: Collection[tuple[int, int]] = ()
    """With no `search`: the run and offset of each event that goes for its own sake."""
    stays: Callable[[str], bool] = lambda message: False
    """Whether a message is in an event that stays."""

    def text(self, text: str) -> bool:
        return self.search is not None and not self.search.is_in(text)

    def message(self, text: str) -> bool:
        """A rewrite's own messages go with its sources. Those that it only copied need not."""
        return self.text(text) if self.search else self.stays(text)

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


def of_rewrites(
    before: Replay, offsets: Collection[int], spares: Sparing
) -> Iterator[tuple[int, c.RewriteErased]]:
    """What is left of each rewrite that goes, on any branch, after that rewrite's offset."""
    log, gone = before.message_log, {at: c.decode(before.entries[at]) for at in sorted(offsets)}
    # A notice may hold only part of the text, where it has cut a quotation short.
    notices = {dumps(e.text)[1:-1] for e in gone.values() if isinstance(e, c.Notified) and e.text}

    def is_spared(text: str) -> bool:
        return spares.message(text) and not any(notice in text for notice in notices)

    for offset, rewrite in gone.items():
        if not isinstance(rewrite, c.Rewritten):
            continue
        is_remains = isinstance(rewrite, c.RewriteErased)
        first = (before.entries[offset].parent or 0) if is_remains else offset
        if (before.run, first) not in spares.asked:
            held = log.logged_by(before.entries[first])
            left = {index: loads(text) for (_, index), text in held if is_spared(text)}
            lost = {*rewrite.lost, *(index for (_, index), _ in held)} - left.keys()
            rest = rewrite.but(messages=[*left.values()], lost=tuple(sorted(lost)))
            yield first, c.RewriteErased(**vars(rest))


def of_context(before: Replay, after: rewrites.MessageLog) -> c.Rewritten | None:
    """The context again, if it has lost something that its last rewrite left in it.

    As after any rewrite, a notice then says what was done, so the model repeats no call that has
    gone.
    """
    start = before.branch.rewritten_at
    if not start or after.as_left(after.entries[start]).content is None:
        return None
    had, has = before.branch.placed_context, after.context_after(after.entries[start])
    later = [each for each in had if each.place[0] > start]
    if len(has) + len(later) == len(had):
        return None
    has += [each for each in later if after.entries[each.place[0]].content is not None]
    return after.draft([(each.place, None) for each in has], ())


def of_values(before: Replay, offsets: Collection[int]) -> tuple[tuple[int, int], ...]:
    """Pairs each erased value with an earlier one for its key, which must not take its place."""
    first: dict[str, int] = {}
    unset = []
    for entry in before.entries:
        if (key := before.unset.get(entry.offset, key_of(entry))) is None:
            continue
        if entry.content is not None and entry.offset not in offsets:
            first.setdefault(key, entry.offset)
        elif key in first:
            unset.append((entry.offset, first[key]))
    return tuple(unset)
