"""How the effects of different runs find each other: the keys that each is filed under.

A target is shared in a *space*: its destination, or without one its run's family. An effect is
filed *on* each of its targets and *in* each folder above them, so whatever overlaps a target is
found under a few keys, however long the history is.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ledger.log.lifecycle import DOUBTFUL, MAY_STAND
from ledger.log.records import Record
from ledger.log.targets import fingerprint, folders_of, is_on_disk

Place = tuple[str, str]
"""A space, and a name in it."""


class Filing(NamedTuple):
    """What other runs need to know of an effect, under one key."""

    turn: int
    """Of its latest attempt."""
    stands: int | None
    """The latest turn at which it may have changed this target, unless it was undone."""
    busy: bool
    doubt: bool


class Reach:
    """One effect's keys, were it to act on `destination`."""

    def __init__(self, record: Record, destination: str | None, family: int | None) -> None:
        self._record, self._destination, self._family = record, destination, family
        self._spaces = [] if destination is None else [f"at {destination}"]
        self._spaces += [] if family is None else [f"family {family}"]

    def __bool__(self) -> bool:
        """Whether any other run can meet it."""
        return bool(self._spaces and self._record.turf)

    # What to look under.

    def turf(self) -> set[int]:
        return _sought(self._outermost())

    def doubts(self) -> set[int]:
        anywhere = {_key("anywhere", (space, "")) for space in self._spaces if self._record.marks}
        return _sought(self._places(self._marks())) | self._tool_in_family() | anywhere

    def targets(self) -> set[int]:
        return _sought(self._places(self._record.targets))

    def locks(self) -> tuple[set[int], set[int]]:
        """The keys to hold alone, and those to share, so that overlapping effects take turns."""
        places = self._outermost()
        return {_key("on", each) for each in places}, {_key("on", e) for e in _above(places)}

    # What to file it under.

    def filings(self) -> dict[int, Filing]:
        record, own = self._record, self._spaces[:1]
        if not (own and record.attempts):
            return {}
        targets = _filed(self._places(record.targets, own))
        turf = targets | _filed(self._places([*self._marks(), *record.call.locks], own))
        marks = targets | _filed(self._places(self._marks(), own)) | self._tool_in_family()
        if record.anywhere or (record.outlined and not record.targets):
            marks.add(_key("anywhere", (own[0], "")))
        turn = max(attempt.turn for attempt in record.attempts)
        stands = max(record.landings, default=None) if record.status in MAY_STAND else None
        doubt = record.status in DOUBTFUL and not record.acknowledged
        return {
            key: Filing(
                turn,
                stands if key in targets else None,
                record.live and key in turf,
                doubt and key in marks,
            )
            for key in turf | marks
        }

    def _marks(self) -> Collection[str]:
        """With no target only equal calls meet, or one customer would hold up all the others."""
        record = self._record
        if record.call.scope is None or record.outlined:
            return record.targets
        return [f"tool {record.call.tool} {record.digest}", *record.targets]

    def _tool_in_family(self) -> set[int]:
        """A doubt with no target stops its tool in the whole family, as it does in its run."""
        if self._family is None or (scope := self._record.call.scope) is None:
            return set()
        return {_key("scope", (self._spaces[-1], f"{scope} {self._destination}"))}

    def _places(self, names: Iterable[str], spaces: list[str] | None = None) -> set[Place]:
        def space_of(space: str, name: str) -> str:
            is_at = space.startswith("at ") and is_on_disk(self._destination or "", name)
            return "disk" if is_at else space

        spaces = self._spaces if spaces is None else spaces
        return {(space_of(space, name), name.rstrip("/")) for name in names for space in spaces}

    def _outermost(self) -> set[Place]:
        places = self._places([*self._marks(), *self._record.call.locks])
        return {each for each in places if places.isdisjoint(_above([each]))}


def filings(record: Record, family: int | None) -> dict[int, Filing]:
    """An effect whose call names no destination is also filed where its attempts were made."""
    found = Reach(record, record.call.destination, family).filings()
    for destination in {attempt.terms.destination for attempt in record.attempts} - {None}:
        found |= Reach(record, destination, family).filings()
    return found


def claim_keys(mark: str, destination: str | None, *, sought: bool = False) -> list[bytes]:
    """The keys of a `once` target. Without a destination, it counts at every one."""
    at_some, at_this = f"\0{mark}", f"{destination}\0{mark}"
    if destination is None:
        return [fingerprint(each) for each in ([mark, at_some] if sought else [mark])]
    return [fingerprint(at_this), fingerprint(mark if sought else at_some)]


def _key(how: str, place: Place) -> int:
    return int.from_bytes(fingerprint("\0".join([how, *place]))[:8]) >> 1


def _above(places: Iterable[Place]) -> Iterator[Place]:
    return ((space, folder) for space, name in places for folder in folders_of([name]))


def _filed(places: Collection[Place]) -> set[int]:
    return {_key("on", e) for e in places} | {_key("in", e) for e in set(_above(places))}


def _sought(places: Collection[Place]) -> set[int]:
    return {_key("on", e) for e in {*places, *_above(places)}} | {_key("in", e) for e in places}
