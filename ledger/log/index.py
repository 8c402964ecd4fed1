"""A run's effects, with the few that matter to each decision kept ready.

No decision on the path of a call scans all effects, so a call costs the same however long
the run has been going.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, takewhile

from ledger.log.contents import Called
from ledger.log.lifecycle import DOUBTFUL, FELL_SHORT, LANDED, UNDER_WAY, UNSENT, VOID
from ledger.log.records import Record
from ledger.log.targets import bare, folders_of, may_be_one, meet


class View:
    """The records that meet a condition, in log order."""

    def __init__(self, condition: Callable[[Record], bool]) -> None:
        self.condition = condition
        self.records: dict[int, Record] = {}
        self._order: list[int] = []

    def add(self, record: Record) -> None:
        if record.offset not in self.records:
            insort(self._order, record.offset)
        self.records[record.offset] = record

    def remove(self, record: Record) -> None:
        del self.records[record.offset], self._order[bisect_left(self._order, record.offset)]

    def __iter__(self) -> Iterator[Record]:
        return iter([self.records[offset] for offset in self._order])

    def __bool__(self) -> bool:
        return bool(self._order)

    def before(self, offset: int) -> Iterator[Record]:
        """Read as they are asked for, so the view must not change meanwhile."""
        return (self.records[each] for each in takewhile(offset.__gt__, self._order))


class ByTarget:
    """Records filed under their targets, so that overlapping ones are found without a search."""

    def __init__(self) -> None:
        self._on: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._within: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._anywhere: dict[str, Record] = {}

    def _places(self, record: Record) -> Iterator[dict[str, Record]]:
        names = bare(record.targets)
        yield from (self._on[name] for name in names)
        yield from (self._within[name] for name in folders_of(names))
        if record.anywhere:
            yield self._anywhere

    def add(self, record: Record) -> None:
        for place in self._places(record):
            place[record.id] = record

    def remove(self, record: Record) -> None:
        for place in self._places(record):
            place.pop(record.id, None)

    def over(self, record: Record) -> list[Record]:
        """The records that may have touched one of this one's targets. Some may come twice."""
        if not (names := bare(record.targets)):
            return []
        places = [*map(self._within.get, names), *map(self._on.get, [*names, *folders_of(names)])]
        here = record.call.destination
        named = chain(*(place.values() for place in places if place))
        return [
            *(e for e in named if meet(here, record.targets, e.call.destination, e.targets)),
            *(e for e in self._anywhere.values() if may_be_one(here, e.call.destination)),
        ]


class TargetView(View):
    def __init__(self, condition: Callable[[Record], bool]) -> None:
        super().__init__(condition)
        self.by_target = ByTarget()

    def add(self, record: Record) -> None:
        if before := self.records.get(record.offset):
            self.by_target.remove(before)
        self.by_target.add(record)
        super().add(record)

    def remove(self, record: Record) -> None:
        self.by_target.remove(self.records[record.offset])
        super().remove(record)


class Effects:
    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        self.last_turn = 0
        self._by_tool_and_target: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

        self._setbacks: list[tuple[int, str]] = []
        """Each time that an effect fell short, by offset."""
        self.warned_at = 0
        """The last call of a delivery that took account of every failure before it."""

        self.live = View(lambda record: record.live)
        self.doubtful = View(lambda record: record.status in DOUBTFUL)
        self.unheard = View(lambda record: record.unheard and is_known_to_count(record))
        self.settled = View(lambda record: record.was_doubted and record.status in LANDED)
        self.flagged = View(lambda record: record.flagged)
        self.staged = View(lambda record: record.is_staged)
        self.blocked = View(lambda e: e.blocked and (e.in_outbox or e.is_staged))
        self.open = View(lambda record: record.is_open)
        self.outbox = View(lambda record: record.in_outbox)
        self.to_undo = TargetView(lambda record: record.to_undo)
        self.kept = TargetView(lambda record: record.kept)
        self.redos = View(lambda record: record.call.redoes is not None)
        self.call_erased = View(lambda record: record.call_erased)
        self.unalerted = View(
            lambda record: record.needs_a_person and record.status not in record.alerted
        )
        self.news = View(is_news)
        self.changed = View(has_changed)
        self._views = [view for view in vars(self).values() if isinstance(view, View)]

    def put(self, record: Record) -> None:
        before, self.by_id[record.id] = self.by_id.get(record.id), record
        if record.attempts:
            self.last_turn = max(self.last_turn, record.attempts[-1].turn)
        if before is None and record.delivery and record.call.order == "unknown":
            self.warned_at = record.offset
        if (record.status in FELL_SHORT or record.withdrawn) and (
            before is None or before.status != record.status
        ):
            self._setbacks.append((record.revision, record.id))
        for view in self._views:
            if view.condition(record):
                view.add(record)
            elif record.offset in view.records:
                view.remove(record)
        if before is None or before.targets != record.targets or before.call is not record.call:
            for target in record.guarded_targets:
                self._by_tool_and_target[record.call.tool, target][record.id] = None

    def setbacks_after(self, offset: int) -> Iterator[Record]:
        start = bisect_left(self._setbacks, (offset + 1, ""))
        return (self.by_id[self._setbacks[at][1]] for at in range(start, len(self._setbacks)))

    def made_by(self, call: Called, target: str) -> Iterator[Record]:
        """The effects of the call's tool on this target, unless failed, discarded or undone."""
        for id in self._by_tool_and_target.get((call.tool, target), ()):
            record = self.by_id[id]
            if record.status not in VOID and may_be_one(record.call.destination, call.destination):
                yield record


def is_known_to_count(record: Record) -> bool:
    """Whether the effect is known to stand, or is waiting to be delivered."""
    return record.status in UNSENT or not (
        record.status in VOID or record.status in DOUBTFUL or record.live
    )


def is_news(record: Record) -> bool:
    """Whether what the model last heard is out of date. A running attempt does not count yet."""
    if record.status in UNDER_WAY and not record.flagged:
        return False
    return record.unheard or record.told != record.standing


def has_changed(record: Record) -> bool:
    """It has changed since its call returned. A backtrack may rewind the notice of that."""
    return (
        record.abandoned
        or record.kept
        or record.acknowledged
        or record.standing != (record.answer, False)
    )
