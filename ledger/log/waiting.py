"""What a delivery waits for: the earlier writes whose outcome its caller could not know.

Most of those need no listing, since their own histories show that they were unsettled when it was
called. `Called.after` has the rest: what had failed without the caller knowing, or what it named.
"""

from collections.abc import Collection, Iterator

from ledger.log import contents as c
from ledger.log.index import Effects, is_news
from ledger.log.lifecycle import FELL_SHORT, OUTCOME_OPEN, VOID, WRITTEN_OFF, Status
from ledger.log.records import Record


def awaited(effects: Effects, delivery: Record, calling: Collection[str] = ()) -> Record | None:
    """An earlier write that has yet to settle. Those still `calling` may be tried again."""
    call = delivery.call
    for each in (effects.by_id[id] for id in (*call.after, *calling) if id in effects.by_id):
        is_open = each.is_open or (each.id in calling and each.status == Status.FAILED)
        if is_open and counts_on(delivery, each):
            return each
    earlier = effects.open.before(delivery.offset) if call.order != "named" else ()
    # Nothing says that a staged one will ever be committed, so an approval does not wait for it.
    waits = (each for each in earlier if call.outbox or not each.is_staged)
    return next((each for each in waits if counts_on(delivery, each)), None)


def let_down_by(effects: Effects, delivery: Record, calling: Collection[str] = ()) -> Record | None:
    """An earlier write that it counted on, and that fell short. A retry of it forgives that."""
    for each in _suspects(effects, delivery):
        is_named = delivery.call.order == "named"
        was_unknown = each.id in delivery.call.after and each.status in WRITTEN_OFF | FELL_SHORT
        fell_short = each.fell_short or (each.status in VOID if is_named else was_unknown)
        let_down = fell_short and each.id not in calling and counts_on(delivery, each)
        if let_down and each.status_since >= delivery.last(c.Retried.kind):
            return each
    return None


def may_go(effects: Effects, delivery: Record, calling: Collection[str] = ()) -> bool:
    return not (awaited(effects, delivery, calling) or let_down_by(effects, delivery, calling))


def untold_failures(effects: Effects, since: int | None, calling: Collection[str]) -> list[str]:
    """What has fallen short, though a call that was decided at `since` cannot have known it."""
    untold = (each for each in effects.setbacks_after(effects.warned_at) if is_news(each))
    later = effects.setbacks_after(since) if since is not None else ()
    busy = (effects.by_id[id] for id in calling if id in effects.by_id)
    found = (each for each in (*untold, *later, *busy) if each.status in WRITTEN_OFF | FELL_SHORT)
    # A program may have read the decision that cleared a failure. A model has only its notices.
    return list(
        {e.id: None for e in found if e.fell_short or (since is not None and not e.unwanted)}
    )


def _suspects(effects: Effects, delivery: Record) -> Iterator[Record]:
    yield from (effects.by_id[id] for id in delivery.call.after)
    if delivery.call.order != "named":
        yield from effects.setbacks_after(
            delivery.offset if delivery.call.order == "unknown" else 0
        )


def counts_on(delivery: Record, other: Record) -> bool:
    call = delivery.call
    if not (call.outbox or call.approval or delivery.is_carried) or other.offset >= delivery.offset:
        return False  # A call that a person has retried was not meant to wait.
    if other.id in call.after or other.id in call.inside:
        return other.id in call.after
    if call.order == "line" and other.delivery and (other.in_outbox or other.rejected):
        return True
    waits_for_all = call.order != "named" and not delivery.in_line
    return waits_for_all and other.status_at(delivery.offset) in OUTCOME_OPEN
