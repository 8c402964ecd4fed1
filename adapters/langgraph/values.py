"""A thread's values, each stored once.

LangGraph hands over the whole state at each step. Here a list or a dict is taken apart, an item
that is known already costs nothing, and the collection is logged as a change to an earlier one.
Items are compared as serialised, never by identity, since nodes do edit messages in place.

One text still comes in several wrappings: as a node's write, as a message with an id, and as the
arguments of a task. So each long text inside a serialised item is shared too.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import chain
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger.adapters.langgraph.events import Items, Ref, Value

Blob = tuple[str, bytes]

ERASED: Any = object()
"""What is loaded in place of a value whose event was erased. A collection leaves it out."""

_SHORT = 8
"""A collection of at most this many plain items is not worth an event of its own."""
_RECENT = 32
_LONG_TEXT = re.compile("([^\x00-\x08\x0e-\x1f\udc80-\udcff]{64,})")


class Values:
    """The fold of `Value` and `Items` events."""

    def __init__(self) -> None:
        self.count = 0
        self.numbers: dict[Blob, int] = {}
        self.texts: dict[bytes, tuple[int, int]] = {}
        self._literals: dict[tuple[int, int], bytes] = {}
        self._blobs: dict[int, Blob] = {}
        self._collections: dict[int, Items] = {}
        self._recent: dict[int, list[int]] = {}

    def add(self, event: Value | Items) -> None:
        self.count = max(self.count, event.number + 1)
        if isinstance(event, Items):
            self._collections[event.number] = event
            return
        parts = [_read(p) if isinstance(p, str) else self._literals.get(p) for p in event.parts]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return  # It shares a text that was erased.
        for index in range(1, len(known), 2):
            if isinstance(event.parts[index], str):
                self._literals[event.number, index] = known[index]
                self.texts[known[index]] = event.number, index
        blob = self._blobs[event.number] = event.type, b"".join(known)
        self.numbers[blob] = event.number

    def load(self, ref: Ref, serde: SerializerProtocol) -> Any:
        if ref is None:
            return None
        if isinstance(ref, int) and ref not in self._collections:
            return serde.loads_typed(self._blobs[ref]) if ref in self._blobs else ERASED
        items = [self.load(each, serde) for each in self.members(ref)]
        if isinstance(ref, int) and self._collections[ref].is_dict:
            pairs = zip(items[::2], items[1::2], strict=True)
            return {key: item for key, item in pairs if key is not ERASED and item is not ERASED}
        return [each for each in items if each is not ERASED]

    def members(self, ref: int | list[int]) -> list[int]:
        """The numbers in a collection. -1 stands for each that came from an erased one."""
        if isinstance(ref, list):
            return ref
        changes, at = list[Items](), ref
        while at not in self._recent and at in self._collections:
            changes.append(change := self._collections[at])
            at = -1 if change.base is None else change.base
        members = self._recent.get(at, []).copy()
        for change in reversed(changes):
            members = _apply(change.items, members)
        self._recent.pop(ref, None)
        self._recent[ref] = members
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return members

    def base_for(self, members: list[int], was: Ref) -> Items | None:
        """What the channel held before, or else a recent collection that began alike."""
        if isinstance(was, int) and was in self._collections:
            return self._collections[was]
        alike = (n for n, each in reversed(self._recent.items()) if each[:1] == members[:1])
        return self._collections.get(next(alike, -1))


class Draft:
    """The events that would add some values. `Values` learns of them once they are logged."""

    def __init__(self, values: Values, serde: SerializerProtocol) -> None:
        self.events: list[Value | Items] = []
        self._values, self._serde = values, serde
        self._numbers: dict[Blob, int] = {}
        self._texts: dict[bytes, tuple[int, int]] = {}

    @property
    def count(self) -> int:
        return self._values.count + len(self.events)

    def store(self, value: Any, was: Ref = None) -> Ref:
        if value is None:
            return None
        if type(value) is list and len(value) <= _SHORT:
            return [self._whole(each) for each in value]
        return self._number(value, was)

    def _number(self, value: Any, was: Ref = None) -> int:
        if not _is_large(value):
            return self._whole(value)
        if is_dict := type(value) is dict:
            members = [*chain(*((self._whole(k), self._number(v)) for k, v in value.items()))]
        else:
            members = [self._whole(each) for each in value]
        base = self._values.base_for(members, was)
        before = self._values.members(base.number) if base else []
        if base and base.is_dict == is_dict and before == members:
            return base.number
        items = list(_difference(before, members))
        self.events.append(
            Items(
                number=self.count, is_dict=is_dict, base=base.number if base else None, items=items
            )
        )
        return self.count - 1

    def _whole(self, value: Any) -> int:
        blob = self._serde.dumps_typed(value)
        if type(blob[1]) is not bytes:  # A bytearray comes back as it is.
            blob = blob[0], bytes(blob[1])
        number = self._values.numbers.get(blob)
        if number is None and (number := self._numbers.get(blob)) is None:
            number = self._numbers[blob] = self.count
            self.events.append(Value(number=number, type=blob[0], parts=[*self._parts(blob[1])]))
        return number

    def _parts(self, data: bytes) -> Iterator[str | tuple[int, int]]:
        """What lies between long texts, and those texts, by turns."""
        for index, text in enumerate(_LONG_TEXT.split(data.decode(errors="surrogateescape"))):
            part = text.encode(errors="surrogateescape")
            if index % 2 == 0:
                yield _as_base64(part)
            elif earlier := self._values.texts.get(part) or self._texts.get(part):
                yield earlier
            else:
                self._texts[part] = self.count, index
                is_compact = len(json.dumps(text)) * 3 <= len(part) * 4
                yield f"'{text}" if is_compact else _as_base64(part)


def _is_large(value: Any) -> bool:
    if type(value) is dict:
        return len(value) > _SHORT or any(map(_is_large, value.values()))
    return type(value) is list and len(value) > _SHORT


def _as_base64(part: bytes) -> str:
    return f"={b64encode(part).decode()}"


def _read(literal: str) -> bytes:
    return b64decode(literal[1:]) if literal[0] == "=" else literal[1:].encode()


def _difference(before: list[int], after: list[int]) -> Iterator[int | tuple[int, int]]:
    if before and after[: len(before)] == before:
        yield 0, len(before)
        yield from after[len(before) :]
        return
    places = {number: index for index, number in reversed(list(enumerate(before)))}
    index = 0
    while index < len(after):
        start = stop = places.get(after[index], len(before))
        while stop < len(before) and index < len(after) and before[stop] == after[index]:
            stop, index = stop + 1, index + 1
        if stop > start:
            yield start, stop
        else:
            yield after[index]
            index += 1


def _apply(items: list[int | tuple[int, int]], before: list[int]) -> list[int]:
    """Uses `before` up, so that a long chain of appends is replayed in linear time."""
    grows = items[0] == (0, len(before))
    after = before if grows else []
    for item in items[grows:]:
        if isinstance(item, int):
            after.append(item)
        else:
            taken = before[item[0] : item[1]]
            after += taken + [-1] * (item[1] - item[0] - len(taken))
    return after
