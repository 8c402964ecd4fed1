"""A thread's values, each stored once.

LangGraph hands over the whole state at each step. Here a list or a dict is taken apart, an item
that is known already costs nothing, and the collection is logged as a change to an earlier one.
Items are compared by content, never by identity, since nodes do edit messages in place.

One text still comes in several wrappings: as a node's write, as a message with an id, and as the
arguments of a task. So each long text inside a serialised item is shared too.
"""

import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from cachetools import FIFOCache
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger.adapters.langgraph.events import Items, Ref, Value
from ledger.adapters.langgraph.packing import Blob, pack, unpack

ERASED: Any = object()
"""What is loaded in place of a value whose event was erased. A collection leaves it out."""

_SHORT = 8
"""A collection of at most this many plain items is not worth an event of its own."""
_RECENT = 32
_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})


class Values:
    """The fold of `Value` and `Items` events."""

    def __init__(self) -> None:
        self.count = 0
        self._recent_lock = threading.Lock()
        self.numbers: dict[Blob, int] = {}
        self.places: dict[str, tuple[int, int]] = {}
        self._texts: dict[int, list[str]] = {}
        self._blobs: dict[int, Blob] = {}
        self._collections: dict[int, Items] = {}
        self._recent = FIFOCache[int, list[int]](_RECENT)
        self._messages: dict[str, tuple[object, Blob]] = {}

    def serialise(self, value: Any, serde: SerializerProtocol) -> Blob:
        """A message is dumped again only if it differs from a copy, which is quicker to check."""
        if type(value) not in _MESSAGES or value.id is None:
            return serde.dumps_typed(value)
        fields = [type(value), vars(value), value.__pydantic_extra__]
        known = self._messages.get(value.id)
        with suppress(ValueError):  # An array that was put in it since cannot be compared.
            if known and known[0] == fields:
                return known[1]
        copy = [type(value), *map(_snapshot, fields[1:])]
        self._messages[value.id] = copy, (blob := serde.dumps_typed(value))
        return blob

    def add(self, event: Value | Items) -> None:
        self.count = max(self.count, event.number + 1)
        if isinstance(event, Items):
            self._collections[event.number] = event
            return
        self._texts[event.number] = event.texts
        self.places |= {text: (event.number, index) for index, text in enumerate(event.texts)}
        # It is as good as erased if it shares a text that was, or if its base64 was redacted.
        with suppress(KeyError, ValueError):
            data = pack(event.tree, lambda number, index: self._texts[number][index])
            self._blobs[event.number] = event.type, data
            self.numbers[event.type, data] = event.number

    def load(self, ref: Ref, serde: SerializerProtocol, *, keep_places: bool = False) -> Any:
        """With `keep_places`, a list has None for each erased item."""
        if ref is None:
            return None
        if isinstance(ref, int) and ref not in self._collections:
            return serde.loads_typed(self._blobs[ref]) if ref in self._blobs else ERASED
        items = [self.load(each, serde) for each in self.members(ref)]
        if isinstance(ref, int) and self._collections[ref].is_dict:
            pairs = zip(items[::2], items[1::2], strict=True)
            return {key: item for key, item in pairs if key is not ERASED and item is not ERASED}
        return [None if e is ERASED else e for e in items if keep_places or e is not ERASED]

    def erased_in(self, ref: Ref) -> list[int]:
        if ref is None:
            return []
        numbers = self.members(ref) if isinstance(ref, list) or ref in self._collections else [ref]
        return [each for each in numbers if each not in self._blobs]

    def members(self, ref: int | list[int]) -> list[int]:
        """The numbers in a collection. -1 stands for each that came from an erased one."""
        if isinstance(ref, list):
            return ref
        with self._recent_lock:  # Readers and the writer all keep this cache.
            changes, at = list[Items](), ref
            while at not in self._recent and at in self._collections:
                changes.append(change := self._collections[at])
                at = -1 if change.base is None else change.base
            members = self._recent.get(at, []).copy()
            for change in reversed(changes):
                members = _apply(change.items, members)
            self._recent.pop(ref, None)  # So that `base_for` finds it as the newest.
            self._recent[ref] = members
            return members

    def base_for(self, members: list[int], was: Ref) -> Items | None:
        """What the channel held before, or else a recent collection that began alike."""
        if isinstance(was, int) and was in self._collections:
            return self._collections[was]
        with self._recent_lock:
            alike = [n for n, each in self._recent.items() if each[:1] == members[:1]]
            return self._collections.get(alike[-1]) if alike else None


class ValueBatch:
    """The events that would add some values. `Values` learns of them once they are logged."""

    def __init__(self, values: Values, serde: SerializerProtocol) -> None:
        self.events: list[Value | Items] = []
        self._values, self._serde = values, serde
        self._numbers: dict[Blob, int] = {}
        self._places: dict[str, tuple[int, int]] = {}

    @property
    def count(self) -> int:
        return self._values.count + len(self.events)

    def store(self, value: Any, was: Ref = None) -> Ref:
        if value is None:
            return None
        if _is_list_of_things(value) and len(value) <= _SHORT:
            return [self._whole(each) for each in value]
        return self._number(value, was)

    def messages_in(self, value: Any) -> Iterator[tuple[int, str]]:
        """The number and id of each message in a value that was stored."""
        for item in value if type(value) is list else [value]:
            if (id := message_id(item)) and not (item is value and _is_large(item)):
                yield self._whole(item), id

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
        items, since = list(_difference(before, members)), base.number if base else None
        self.events.append(Items(number=self.count, is_dict=is_dict, base=since, items=items))
        return self.count - 1

    def _whole(self, value: Any) -> int:
        blob = self._values.serialise(value, self._serde)
        if type(blob[1]) is not bytes:  # A bytearray comes back as it is.
            blob = blob[0], bytes(blob[1])
        number = self._values.numbers.get(blob)
        if number is None and (number := self._numbers.get(blob)) is None:
            number = self._numbers[blob] = self.count
            self.events.append(self._value(number, blob))
        return number

    def _value(self, number: int, blob: Blob) -> Value:
        texts: list[str] = []

        def place(text: str) -> tuple[int, int]:
            if text not in self._values.places and text not in self._places:
                self._places[text] = number, len(texts)
                texts.append(text)
            return self._values.places.get(text) or self._places[text]

        tree = unpack(blob, place)
        return Value(number=number, type=blob[0], tree=tree, texts=texts)


def message_id(item: Any) -> str | None:
    if isinstance(item, dict):
        is_message = "content" in item and isinstance(item.get("id"), str)
        return item["id"] if is_message else None
    return item.id if isinstance(item, BaseMessage) else None


def _snapshot(value: Any) -> object:
    """A copy of plain data. Anything else could change unseen, so its copy equals nothing."""
    if type(value) is dict:
        return {key: _snapshot(each) for key, each in value.items()}
    if type(value) is list:
        return [_snapshot(each) for each in value]
    return value if value is None or type(value) in (str, int, float, bool, bytes) else object()


def _is_large(value: Any) -> bool:
    if type(value) is dict:
        is_large = len(value) > _SHORT or any(map(_is_large, value.values()))
        return is_large and all(type(key) is str for key in value)
    return _is_list_of_things(value) and len(value) > _SHORT


def _is_list_of_things(value: Any) -> bool:
    """Whether to store the list item by item. A list of numbers is smaller in one piece."""
    return type(value) is list and not (value and isinstance(value[0], int | float))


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
