"""How the effects of different runs find each other: the keys that each is filed under.

A target is shared in a *space*: its destination, or without one its run's family. An effect is
filed *on* each of its targets and *in* each folder above them, so whatever overlaps a target is
found under a few keys, however long the history is.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from ledger.log.lifecycle import DOUBTFUL, IN_THE_WAY, Status
from ledger.log.records import Record
from ledger.log.targets import fingerprint, folders_of, is_on_disk

Place = tuple[str, str]
"""A space, and a name in it."""


class Filing(NamedTuple):
    """What other runs need to know of an effect, under one key."""

    turn: int
    """The turn of its latest attempt."""
    stands: int | None
    """The latest turn at which it may have changed this target, unless it was undone."""
    busy: bool
    doubt: bool


class TargetKeys:
    """The keys of one effect at a destination: those to look under, and those to file it under."""

    def __init__(self, record: Record, destination: str | None, families: Collection[int]) -> None:
        self._record, self._destination = record, destination
        self._families = [f"family {each}" for each in families]
        self._own = self._families if destination is None else [f"at {destination}"]
        self._spaces = {*self._own, *self._families}

    def __bool__(self) -> bool:
        """Whether any other run can meet it."""
        return bool(self._spaces and self._record.locked_targets)

    # What to look under.

    def locked(self) -> set[int]:
        return _sought(self._outermost)

    def within(self) -> set[int]:
        return {_key("in", each) for each in self._outermost}

    def folders(self) -> set[int]:
        return {_key("in", each) for each in _above(self._outermost)}

    def doubts(self) -> set[int]:
        spaces = self._spaces if self._record.guarded_targets else ()
        anywhere = {_key("anywhere", (space, "")) for space in spaces}
        return _sought(self._places(self._guarded(), self._spaces)) | self._tool() | anywhere

    def targets(self) -> set[int]:
        locks = self._places(self._record.call.locks, self._spaces)
        return _sought(self._places(self._targets(), self._spaces)) | _on(locks)

    def locks(self) -> tuple[set[int], set[int]]:
        """The keys to hold alone, and those to share, so that overlapping effects take turns."""
        return _on(self._outermost), _on(_above(self._outermost))

    # What to file it under.

    def filings(self) -> dict[int, Filing]:
        record, own = self._record, self._own
        if not (own and record.attempts):
            return {}
        targets = _filed(self._places(self._targets(), own))
        locks = self._places(record.call.locks, own)
        guarded = _filed(self._places(self._guarded(), own))
        locked = guarded | _filed(locks)
        guarded |= self._tool()
        if record.anywhere or (record.call_erased and not record.targets):
            guarded |= {_key("anywhere", (space, "")) for space in own}
        doubt = record.status in DOUBTFUL and not record.acknowledged
        if record.status == Status.RUNNING or (doubt and record.status == Status.IN_DOUBT):
            targets |= _on(locks)  # It has yet to say what it touched under its lock.
        turn = max(attempt.turn for attempt in record.telling)
        stands = max(record.landings, default=None) if record.status in IN_THE_WAY else None
        return {
            key: Filing(
                turn,
                stands if key in targets else None,
                record.live and key in locked,
                doubt and key in guarded,
            )
            for key in locked | guarded
        }

    def _targets(self) -> list[str]:
        """Leaves out targets that redaction changed, which may be the same for every customer."""
        return [each for each in self._record.targets if each not in self._record.call.blurred]

    def _guarded(self) -> list[str]:
        """Calls with no target meet only if they are equal, so one customer holds up no other."""
        record = self._record
        if record.call_erased or not (record.call.scope or record.call.blurred):
            return self._targets()
        return [f"tool {record.call.tool} {record.digest}", *self._targets()]

    def _tool(self) -> set[int]:
        """A doubt with no target stops its tool in the whole family, as it does in its run."""
        name = (scope := self._record.call.scope) and f"{scope} {self._destination}"
        return {_key("scope", (space, name)) for space in self._families if name}

    def _places(self, names: Iterable[str], spaces: Collection[str]) -> set[Place]:
        def space_of(space: str, name: str) -> str:
            is_at = space.startswith("at ") and is_on_disk(self._destination or "", name)
            return "disk" if is_at else space

        return {(space_of(space, name), name.rstrip("/")) for name in names for space in spaces}

    @cached_property
    def _outermost(self) -> set[Place]:
        places = self._places([*self._guarded(), *self._record.call.locks], self._spaces)
        return {each for each in places if places.isdisjoint(_above([each]))}


def is_filed(record: Record, families: Collection[int]) -> bool:
    """Whether other runs can meet it at all. Most effects need no filing, and this is quick."""
    attempts = record.telling
    return bool(families or record.call.destination or any(e.terms.destination for e in attempts))


def filings(record: Record, families: Collection[int]) -> dict[int, Filing]:
    """An effect whose call names no destination is also filed where its attempts were made."""
    found = TargetKeys(record, record.call.destination, families).filings()
    for destination in {attempt.terms.destination for attempt in record.telling} - {None}:
        found |= TargetKeys(record, destination, families).filings()
    return found


def claim_keys(target: str, destination: str | None, *, sought: bool = False) -> list[bytes]:
    """The keys of a `once` target. Without a destination, it counts at every one."""
    at_some, at_this = f"\0{target}", f"{destination}\0{target}"
    if destination is None:
        return [fingerprint(each) for each in ([target, at_some] if sought else [target])]
    return [fingerprint(at_this), fingerprint(target if sought else at_some)]


def _key(how: str, place: Place) -> int:
    return int.from_bytes(fingerprint("\0".join([how, *place]))[:8]) >> 1


def _above(places: Iterable[Place]) -> Iterator[Place]:
    return ((space, folder) for space, name in places for folder in folders_of([name]))


def _on(places: Iterable[Place]) -> set[int]:
    return {_key("on", each) for each in places}


def _filed(places: Collection[Place]) -> set[int]:
    return _on(places) | {_key("in", each) for each in set(_above(places))}


def _sought(places: Collection[Place]) -> set[int]:
    return _on({*places, *_above(places)}) | {_key("in", each) for each in places}
