"""The values of a LangGraph thread as plain data. It imports nothing that they name.

They are stored as `adapters/langgraph/packing.py` and `values.py` describe.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from enum import IntEnum
from typing import Any
from uuid import UUID

from ledger import Event

ERASED = "(erased)"
_DELTA_SNAPSHOT = 7
"""The code of LangGraph's extension that only wraps a value."""


class Tag(IntEnum):
    """What a list starts with. It is part of the stored format."""

    LIST = 0
    MAP = 1
    BYTES = 2
    EXTENSION = 3
    FLOAT = 4
    TEXT = 5
    """A long text, by the number of the value that holds it and its index there."""
    RAW = 6
    """The whole of a blob that is not msgpack."""


class Values:
    """Those of one thread until it is deleted, by their numbers."""

    def __init__(self) -> None:
        self._values: dict[int, Event] = {}
        self._collections: dict[int, dict[str, Any]] = {}

    def add(self, event: Event) -> None:
        if "tree" in event.content:
            self._values[event.content["number"]] = event
        else:
            self._collections[event.content["number"]] = event.content

    def offset_of(self, number: int) -> int | None:
        return self._values[number].offset if number in self._values else None

    def load(self, ref: int | list[int] | None) -> Any:
        if ref is None:
            return None
        if isinstance(ref, int) and ref not in self._collections:
            return self._plain(self._values[ref].content["tree"]) if ref in self._values else ERASED
        items = [self.load(each) for each in self.members(ref)]
        if isinstance(ref, int) and self._collections[ref]["is_dict"]:
            return dict(zip(map(str, items[::2]), items[1::2], strict=False))
        return items

    def members(self, ref: int | list[int]) -> list[int]:
        """The numbers in a list. A single value stands for itself, and -1 for what is erased."""
        if isinstance(ref, list) or ref not in self._collections:
            return ref if isinstance(ref, list) else [ref]
        members: list[int] = []
        for change in reversed(list(self._changes(ref, set()))):
            grows = change[:1] == [[0, len(members)]]  # Or a long thread would take square time.
            before, members = members, members if grows else []
            for item in change[grows:]:
                if isinstance(item, int):
                    members.append(item)
                else:
                    taken = before[item[0] : item[1]]
                    members += taken + [-1] * (item[1] - item[0] - len(taken))
        return members

    def new_members(self, ref: int | list[int], seen: set[int]) -> list[int]:
        """Those that are not in `seen`, which this adds to. The known ones cost no time."""
        if isinstance(ref, int) and ref in self._collections:
            changes = reversed(list(self._changes(ref, seen)))
            ref = [item for change in changes for item in change if isinstance(item, int)]
        new = [each for each in self.members(ref) if each not in seen]
        seen.update(new)
        return new

    def _changes(self, number: int | None, seen: set[int]) -> Iterator[list[Any]]:
        while number is not None and number in self._collections and number not in seen:
            seen.add(number)
            yield self._collections[number]["items"]
            number = self._collections[number]["base"]

    def _plain(self, node: Any) -> Any:
        match node:
            case dict():
                return {key: self._plain(each) for key, each in node.items()}
            case [Tag.LIST, *items]:
                return [*map(self._plain, items)]
            case [Tag.MAP, *pairs]:
                return {str(self._plain(key)): self._plain(each) for key, each in pairs}
            case [Tag.BYTES, str(text)]:
                return f"({len(text.rstrip('=')) * 3 // 4:,} bytes)"
            case [Tag.TEXT, number, index]:
                holder = self._values.get(number)
                return holder.content["texts"][index] if holder else ERASED
            case [Tag.EXTENSION, code, inner]:
                return (
                    self._plain(inner) if code == _DELTA_SNAPSHOT else _object(self._plain(inner))
                )
            case [Tag.FLOAT | Tag.RAW, inner]:
                return self._plain(inner)
        return node


def _object(described: Any) -> Any:
    """An object is stored as its module, its class, and what it would be made from."""
    with suppress(TypeError, ValueError, OverflowError):  # Then it is shown as it is stored.
        match described:
            case ["datetime", "date", [year, month, day]]:
                return date(year, month, day).isoformat()
            case ["datetime", "timedelta", [days, seconds, micros]]:
                return str(timedelta(days, seconds, micros))
            case [
                "datetime",
                "time",
                {"hour": h, "minute": m, "second": s, "tzinfo": None} as rest,
            ]:
                return time(h, m, s, rest.get("microsecond", 0)).isoformat()
            case ["uuid", "UUID", str(digits)]:
                return str(UUID(digits))
    match described:
        case [str(), "SecretStr" | "SecretBytes", *_]:
            return "(a secret)"
        case [str(), "Overwrite", {"value": value}]:
            return {"__overwrite__": value}
        case [str(), "set" | "frozenset" | "deque", items]:
            return items
        case [str(), str(name), list(args), *_]:
            return {name: args}
        case [str(), str(), made_from, *_]:
            return made_from
    return described
