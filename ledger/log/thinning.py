"""Picking the few of an effect's attempts that tell a decision as much as all of them would.

A delivery to a server that is down for a day is tried thousands of times, in much the same way.
Decisions ask whether there is an attempt of some kind, or more than one, and which was the first or
the last. So of the attempts that are alike, one that lies between two others tells nothing more.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from ledger.log.lifecycle import Evidence
from ledger.log.records import Attempt, Record


def thinned(record: Record, since: int) -> tuple[Attempt, ...]:
    """The record's `telling`, now that its attempts from this number on are new or changed."""
    if len(record.attempts) < 3:
        return record.attempts
    kinds = defaultdict[Hashable, list[Attempt]](list)
    unchanged = (each for each in record.telling if each.number < since)
    for each in (*unchanged, *record.attempts[since - 1 :]):
        alike = kinds[_kind(record, each)]
        if len(alike) > 1 and _are_in_order(alike[-2], alike[-1], each):
            alike.pop()
        alike.append(each)
    return tuple(sorted(each for alike in kinds.values() for each in alike))


def first_like(record: Record, attempts: Iterable[Attempt]) -> int:
    """The number from which to look again if these change, since they may stand for others."""
    kinds = {_kind(record, each) for each in attempts}
    return next((each.number for each in record.telling if _kind(record, each) in kinds), 1)


def _kind(record: Record, attempt: Attempt) -> Hashable:
    terms = attempt.terms
    # Each final refusal uses up a key, and nothing asks about those again.
    is_refused = attempt.closed and attempt.evidence == Evidence.NOTHING
    key = None if is_refused and terms.key not in (record.key, record.undo_key) else terms.key
    restore = (attempt.presumed, attempt.backed_up)
    state = (attempt.evidence, attempt.live, attempt.closed, attempt.accepted, restore)
    return attempt.undoing, state, key, terms.keyed, terms.key_seconds, terms.lag, terms.destination


def _are_in_order(*attempts: Attempt) -> bool:
    """By every clock. They are not if one was set back, or if a doubt was logged late."""
    times = ((each.at, each.turn, each.doubted_at or each.at) for each in attempts)
    return all(first <= middle <= last for first, middle, last in zip(*times, strict=True))
