"""A thread's values, each stored once.

LangGraph hands over the whole state at each step. Here a list or a dict is taken apart, an item
that is known already costs nothing, and the collection is logged as a change to an earlier one.
Items are compared by content, never by identity, since nodes do edit messages in place.

One text still comes in several wrappings: as a node's write, as a message with an id, and as the
arguments of a task. So each long text inside a serialised item is shared too.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from struct import Struct
from typing import Any

from cachetools import FIFOCache
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ledger.adapters.langgraph.events import Items, Ref, Value
from ledger.adapters.langgraph.packing import Blob, pack, unpack
from ledger.adapters.langgraph.serialising import Serialiser

ERASED: Any = object()
"""What is loaded in place of a value whose event was erased. A collection leaves it out."""

_SHORT = 8
"""A collection of at most this many plain items is not worth an event of its own."""
_RECENT = 32

Place = tuple[int, int]
"""Where a long text is logged: the number of a value, and an index among its texts."""
_QUOTE = Struct("<4I")
"""A text's place, and where it starts and stops in the bytes of a value that has it."""


class Values:
    """The fold of `Value` and `Items` events.

    If it starts from a summary, it calls `fold_all` before it answers for a number left out.
    """

    def __init__(self, serialiser: Serialiser, fold_all: Callable[[], None]) -> None:
        self.count, self.serialiser = 0, serialiser
        self.numbers: dict[Blob, int] = {}
        self.places: dict[str, Place] = {}
        self._texts: dict[Place, str] = {}
        self._blobs: dict[int, Blob] = {}
        self._quotes: dict[int, bytes] = {}
        self._collections: dict[int, Items] = {}
        self._recent = FIFOCache[int, list[int]](_RECENT)
        self._recent_lock = threading.Lock()
        self._summarised, self._fold_all = 0, fold_all

    def add(self, event: Value | Items) -> None:
        if isinstance(event, Items):
            self._need(event.base)
            self._collections[event.number] = event
        else:
            self._add_value(event)
        self.count = max(self.count, event.number + 1)

    def _add_value(self, event: Value) -> None:
        quoted: list[tuple[Place, str]] = []

        def text_at(number: int, index: int) -> str:
            if number < self._summarised and (number, index) not in self._texts:
                self._fold_all()
            text = event.texts[index] if number == event.number else self._texts[number, index]
            quoted.append(((number, index), text))
            return text

        # It is as good as erased if it shares a text that was, or if its base64 was redacted.
        with suppress(LookupError, ValueError):
            blob = event.type, pack(event.tree, text_at)
            self._blobs[event.number], self.numbers[blob] = blob, event.number
            self._quotes[event.number] = b"".join(_quotes_in(blob[1], quoted))
        for index, text in enumerate(event.texts):
            self._texts[event.number, index], self.places[text] = text, (event.number, index)

    def _need(self, number: int | None) -> None:
        is_early = number is not None and 0 <= number < self._summarised
        if is_early and number not in self._blobs and number not in self._collections:
            self._fold_all()

    def summary(self, refs: Iterable[Ref]) -> dict[str, Any]:
        """All that these refer to. A text is given by where it is inside a value."""
        numbers = {each for ref in refs for each in self._numbers_in(ref)}
        collections, due = {}, list(numbers)
        for number in due:
            self._need(number)
            if number in self._collections:
                members = self.members(number)
                collections[number] = self._collections[number].is_dict, members
                due += set(members) - numbers
                numbers.update(members)
        held = sorted(numbers & self._blobs.keys())
        return {
            "count": self.count,
            # In columns, which spares the garbage collector thousands of lists.
            "numbers": held,
            "types": [self._blobs[each][0] for each in held],
            "data": [self._blobs[each][1] for each in held],
            "quotes": [self._quotes[each] for each in held],
            "collections": [(each, *collections[each]) for each in sorted(collections)],
        }

    @staticmethod
    def _numbers_in(ref: Ref) -> list[int]:
        return [] if ref is None else ref if isinstance(ref, list) else [ref]

    def restore(self, summary: Mapping[str, Any]) -> None:
        self.count = self._summarised = summary["count"]
        numbers, blobs = (
            summary["numbers"],
            list(zip(summary["types"], summary["data"], strict=True)),
        )
        self._blobs = dict(zip(numbers, blobs, strict=True))
        self.numbers = dict(zip(blobs, numbers, strict=True))
        self._quotes = dict(zip(numbers, summary["quotes"], strict=True))
        for data, quotes in zip(summary["data"], summary["quotes"], strict=True):
            for holder, index, start, stop in _QUOTE.iter_unpack(quotes):
                text = self._texts[place := (holder, index)] = data[start:stop].decode()
                self.places[text] = place
        for number, is_dict, members in summary["collections"]:
            flat = Items.model_construct(number=number, is_dict=is_dict, base=None, items=members)
            self._collections[number], self._recent[number] = flat, members

    def fill_in(self, whole: "Values") -> None:
        """Take over what the summary left out."""
        self.numbers, self.places, self._texts = whole.numbers, whole.places, whole._texts
        self._blobs, self._quotes = whole._blobs, whole._quotes
        self._collections, self._summarised = whole._collections, 0

    def load(self, ref: Ref, serde: SerializerProtocol, *, keep_places: bool = False) -> Any:
        """With `keep_places`, a list has None for each erased item."""
        if ref is None:
            return None
        if isinstance(ref, int):
            if blob := self._blobs.get(ref):
                return self.serialiser.load(blob, serde)
            self._need(ref)
            if ref not in self._collections:
                return self.load(ref, serde) if ref in self._blobs else ERASED
        blobs, load = self._blobs, self.serialiser.load
        items = [
            load(blobs[each], serde) if each in blobs else self.load(each, serde)
            for each in self.members(ref)
        ]
        if isinstance(ref, int) and self._collections[ref].is_dict:
            pairs = zip(items[::2], items[1::2], strict=True)
            return {key: item for key, item in pairs if key is not ERASED and item is not ERASED}
        return [None if e is ERASED else e for e in items if keep_places or e is not ERASED]

    def erased_in(self, ref: Ref) -> list[int]:
        numbers = self._numbers_in(ref)
        if isinstance(ref, int):
            self._need(ref)
            numbers = self.members(ref) if ref in self._collections else numbers
        for each in numbers:
            self._need(each)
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
        blob = self._values.serialiser.dump(value, self._serde)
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


def _quotes_in(data: bytes, quoted: Iterable[tuple[Place, str]]) -> Iterator[bytes]:
    stop = 0
    for place, text in quoted:
        if (start := data.find(encoded := text.encode(), stop)) >= 0:
            yield _QUOTE.pack(*place, start, stop := start + len(encoded))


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
