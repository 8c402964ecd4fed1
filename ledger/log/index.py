"""A run's effects, with the few that matter to each decision kept ready.

No decision on the path of a call scans all effects, so a call costs the same however long
the run has been going.

A run that was opened from a snapshot holds only the effects that those decisions need. Whatever
asks for another makes the `Past` fold the whole log, and finds everything in place afterwards.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from itertools import chain, takewhile
from operator import attrgetter, itemgetter
from typing import Any

from ledger.log.contents import Called, decode
from ledger.log.events import Entry
from ledger.log.evolve import evolve
from ledger.log.lifecycle import DOUBTFUL, FELL_SHORT, IN_THE_WAY, LANDED, UNDER_WAY, UNSENT, VOID
from ledger.log.past import Past
from ledger.log.records import Record
from ledger.log.targets import bare, folders_of, may_be_one, meet


class View:
    """The records that meet a condition, in log order."""

    def __init__(self, condition: Callable[[Record], bool], most_held: float = math.inf) -> None:
        """A snapshot leaves out the records that only this view needs, if there are more."""
        self.condition, self.most_held = condition, most_held
        self.records: dict[int, Record] = {}
        self._order: list[int] = []
        self.past: Past | None = None
        """It is set while some of the records are left out."""

    def add(self, record: Record) -> None:
        if record.offset not in self.records:
            insort(self._order, record.offset)
        self.records[record.offset] = record

    def remove(self, record: Record) -> None:
        del self.records[record.offset], self._order[bisect_left(self._order, record.offset)]

    def __iter__(self) -> Iterator[Record]:
        if self.past:
            self.past.fold()
        return iter(list(map(self.records.__getitem__, self._order)))

    def __bool__(self) -> bool:
        return bool(self._order or self.past)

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

    def over(self, record: Record, among: Callable[[Record], bool] | None = None) -> list[Record]:
        """The records that may have touched one of this one's targets. Some may come twice."""
        if not (names := bare(record.targets)):
            return []
        places = [*map(self._within.get, names), *map(self._on.get, [*names, *folders_of(names)])]
        here = record.call.destination
        named = filter(among, chain(*(place.values() for place in places if place)))
        anywhere = filter(among, self._anywhere.values())
        return [
            *(e for e in named if meet(here, record.targets, e.call.destination, e.targets)),
            *(e for e in anywhere if may_be_one(here, e.call.destination)),
        ]


class TargetView(View):
    """Most runs never undo anything, so it files the records only once it has been searched."""

    def __init__(self, condition: Callable[[Record], bool], most_held: float = math.inf) -> None:
        super().__init__(condition, most_held)
        self._by_target: ByTarget | None = None

    def over(self, record: Record, among: Callable[[Record], bool] | None = None) -> list[Record]:
        if self.past:
            self.past.fold()
        if self._by_target is None:
            by_target = ByTarget()
            for each in self:
                by_target.add(each)
            self._by_target = by_target
        return self._by_target.over(record, among)

    def add(self, record: Record) -> None:
        if self._by_target:
            if before := self.records.get(record.offset):
                self._by_target.remove(before)
            self._by_target.add(record)
        super().add(record)

    def remove(self, record: Record) -> None:
        if self._by_target:
            self._by_target.remove(self.records[record.offset])
        super().remove(record)


class Records(Mapping[str, Record]):
    """Every effect by its id, in log order."""

    def __init__(self, past: Past) -> None:
        self.held: dict[str, Record] = {}
        self._past = past

    def get(self, id: str, default: None = None) -> Record | None:  # type: ignore[override]
        if id not in self.held and self._past.keys:
            self._past.fold_for(effect_key(id))
        return self.held.get(id)

    def __getitem__(self, id: str) -> Record:
        if record := self.held.get(id) or self.get(id):
            return record
        raise KeyError(id)

    def __contains__(self, id: object) -> bool:
        return id in self.held or (bool(self._past.keys) and self.get(str(id)) is not None)

    def _all(self) -> dict[str, Record]:
        self._past.fold()
        return self.held

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def values(self) -> ValuesView[Record]:
        return self._all().values()

    def items(self) -> ItemsView[str, Record]:
        return self._all().items()


def effect_key(id: str) -> str:
    return f"effect {id}"


def _target_key(tool: str, target: str) -> str:
    return f"target {tool} {target}"


class Effects:
    def __init__(self, past: Past) -> None:
        self._past, self.by_id = past, Records(past)
        self.offsets: defaultdict[str, list[int]] = defaultdict(list)
        """Those of each held effect's events."""
        self.last_turn = 0
        self._by_tool_and_target: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

        self._setbacks: list[tuple[int, str]] = []
        """Each time that an effect fell short, by offset."""
        self._last_early_setback = 0
        """The offset of the last one that a snapshot has left out."""
        self.warned_at = 0
        """The last call of a delivery that took account of every failure before it."""

        self.live = View(attrgetter("live"))
        self.doubtful = View(lambda record: record.status in DOUBTFUL)
        self.unheard = View(lambda record: record.unheard and is_known_to_count(record))
        self.settled = View(lambda record: record.was_doubted and record.status in LANDED)
        self.flagged = View(attrgetter("flagged"))
        self.staged = View(attrgetter("is_staged"))
        self.blocked = View(lambda e: e.blocked and (e.in_outbox or e.is_staged))
        self.open = View(attrgetter("is_open"))
        self.outbox = View(attrgetter("in_outbox"))
        self.to_undo = TargetView(attrgetter("to_undo"))
        self.kept = TargetView(attrgetter("kept"))
        self.wanted = TargetView(_stands_and_is_wanted, most_held=0)
        self.redos = View(lambda record: record.call.redoes is not None, most_held=0)
        self.call_erased = View(attrgetter("call_erased"))
        self.unalerted = View(
            lambda record: record.needs_a_person and record.status not in record.alerted
        )
        self.news = View(is_news, most_held=20)  # They pile up if nobody takes notices.
        self.changed = View(has_changed, most_held=0)
        self.views = {name: each for name, each in vars(self).items() if isinstance(each, View)}

    def put(self, record: Record) -> None:
        held = self.by_id.held
        before, held[record.id] = held.get(record.id), record
        if record.attempts:
            self.last_turn = max(self.last_turn, record.attempts[-1].turn)
        if before is None and record.delivery and record.call.order == "unknown":
            self.warned_at = record.offset
        if (record.status in FELL_SHORT or record.withdrawn) and (
            before is None or before.status != record.status
        ):
            self._setbacks.append((record.revision, record.id))
        for view in self.views.values():
            if view.condition(record):
                view.add(record)
            elif record.offset in view.records:
                view.remove(record)
        if before is None or before.targets != record.targets or before.call is not record.call:
            for target in record.guarded_targets:
                self._by_tool_and_target[record.call.tool, target][record.id] = None

    def setbacks_after(self, offset: int) -> Iterator[Record]:
        if offset < self._last_early_setback:
            self._past.fold()
        start = bisect_left(self._setbacks, (offset + 1, ""))
        return (self.by_id[self._setbacks[at][1]] for at in range(start, len(self._setbacks)))

    def aimed_at(self, call: Called, target: str) -> Iterator[Record]:
        """The effects of the call's tool on this target, whatever came of them."""
        self._past.fold_for(_target_key(call.tool, target))
        for id in self._by_tool_and_target.get((call.tool, target), ()):
            if may_be_one((record := self.by_id[id]).call.destination, call.destination):
                yield record

    def unsettled(self) -> list[Record]:
        """Those that are still to be sent or undone, or that need a person."""
        held = (each for each in self.by_id.held.values() if _is_unsettled(each))
        return sorted(held, key=lambda each: each.offset)

    # Snapshots.

    def keys(self) -> Iterator[str]:
        """What the held effects can be looked up by."""
        yield from map(effect_key, self.by_id.held)
        yield from (_target_key(*each) for each in self._by_tool_and_target)

    def summary(self, also: Iterable[str]) -> dict[str, Any]:
        """The effects that a snapshot holds, these among them, and what it says of the others."""
        setbacks, last_left_out = self._setbacks_to_hold()
        needed = {*also, *(each.id for each in self.unsettled())}
        for view in (each for each in self.views.values() if each.most_held == math.inf):
            needed.update(each.id for each in view.records.values())
        needed.update(id for _, id in setbacks)
        held = set(needed)
        for view in self.views.values():
            others = {each.id for each in view.records.values()} - needed
            held |= set() if view.past or len(others) > view.most_held else others
        records = sorted((self.by_id.held[id] for id in held), key=lambda each: each.offset)
        return {
            "held": [[self.offsets[each.id], each.told, each.unheard] for each in records],
            "partial": [
                name
                for name, view in self.views.items()
                if view.past or not held.issuperset(each.id for each in view.records.values())
            ],
            "setbacks": setbacks,
            "marks": [self.last_turn, self.warned_at, last_left_out],
        }

    def _setbacks_to_hold(self) -> tuple[list[tuple[int, str]], int]:
        """Those that a waiting delivery asks about, and a few for the next one to be called."""
        waiting = min((each.offset for each in self.unsettled() if each.delivery), default=math.inf)
        if waiting <= self._last_early_setback:  # It was not waiting at the last snapshot.
            self._past.fold()
        setbacks = self._setbacks
        recent = max(bisect_left(setbacks, (self.warned_at + 1, "")), len(setbacks) - 8)
        start = min(recent, bisect_left(setbacks, waiting, key=itemgetter(0)))
        return setbacks[start:], setbacks[start - 1][0] if start else self._last_early_setback

    def restore(self, summary: Mapping[str, Any], entries: Mapping[int, Entry]) -> None:
        """`entries` has the events of the held effects."""
        for offsets, told, unheard in summary["held"]:
            record = None
            for entry in map(entries.__getitem__, offsets):
                record = evolve(record, entry, decode(entry))
            assert record is not None
            record.told, record.unheard = tuple(told) if told else None, unheard
            self.offsets[record.id] = offsets
            self.put(record)
        for name in summary["partial"]:
            self.views[name].past = self._past
        self.last_turn, self.warned_at, self._last_early_setback = summary["marks"]
        self._setbacks = [(offset, id) for offset, id in summary["setbacks"]]

    def fill_in(self, whole: "Effects") -> None:
        """Take over the fold of the whole log. Whoever has one of the views can go on using it."""
        self.by_id.held, self.offsets = whole.by_id.held, whole.offsets
        self._by_tool_and_target = whole._by_tool_and_target
        self._setbacks, self._last_early_setback = whole._setbacks, 0
        for name, view in self.views.items():
            vars(view).update(vars(whole.views[name]))


def _is_unsettled(record: Record) -> bool:
    return record.status in UNSENT or record.in_outbox or record.unresolved or record.pending


def _stands_and_is_wanted(record: Record) -> bool:
    return record.status in IN_THE_WAY and not record.unwanted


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
