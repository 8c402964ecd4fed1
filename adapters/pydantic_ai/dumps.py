"""Messages as JSON, without serialising the whole history again at each step."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_core import PydanticSerializationError

from ledger.adapters.bridge.text import mended

_RECENT = 3
"""Hooks still work on the last messages, and may edit any object in them."""


def dump(messages: Sequence[ModelMessage]) -> list[Any]:
    # What a tool's metadata holds is up to the tool, and must not stop the step being logged.
    adapter = ModelMessagesTypeAdapter
    try:
        dumped: list[Any] = json.loads(adapter.dump_json(list(messages), fallback=repr))
    except PydanticSerializationError:  # Pydantic neither writes nor reads half a character.
        dumped = mended(adapter.dump_python(list(messages), mode="json", fallback=repr), "replace")
    return dumped


def parse(text: bytes) -> ModelMessage:
    return ModelMessagesTypeAdapter.validate_json(b"[%b]" % text)[0]


class Dump:
    """A message, with its JSON as of one moment. Dumps are equal if their JSON says the same.

    Messages can be edited in place. To tell cheaply, this keeps each dict and list inside the
    message beside a shallow copy, so that one comparison covers every depth.
    """

    __slots__ = ("_copies", "_inside", "_is_read", "kind", "message", "text")

    def __init__(self, message: ModelMessage, read_from: bytes | None = None) -> None:
        self.message, self.kind, self._is_read = message, message.kind, read_from is not None
        self.text = read_from or json.dumps(dump([message])[0]).encode()
        self._inside = _containers(message)
        self._copies = [each.copy() for each in self._inside]

    @property
    def data(self) -> Any:
        return json.loads(self.text)

    def is_current(self) -> bool:
        try:
            return self._inside == self._copies
        except ValueError:  # An array that was put in it since cannot be compared.
            return False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dump) or self.kind != other.kind:
            return False
        return self.text == other.text or self._as_dumped_now() == other._as_dumped_now()

    def _as_dumped_now(self) -> Any:
        """What is read from the log may lack fields that the framework has gained since."""
        return dump([parse(self.text)])[0] if self._is_read else self.data


_PLAIN = frozenset({str, type(None), int, bool, float, datetime})


def _containers(message: ModelMessage) -> list[Any]:
    found: list[Any] = [vars(message)]
    seen: set[int] = set()
    for container in found:
        for each in container.values() if isinstance(container, dict) else container:
            if type(each) in _PLAIN or id(each) in seen:
                continue
            seen.add(id(each))
            if isinstance(each, dict | list):
                found.append(each)
            elif is_dataclass(each) and hasattr(each, "__dict__") and not isinstance(each, type):
                found.append(vars(each))
    return found


class DumpCache:
    """An older message is dumped again only if it has been edited."""

    def __init__(self, known: Iterable[Dump] = ()) -> None:
        self._known = {id(each.message): each for each in known}

    def of(self, history: Sequence[ModelMessage], *, with_edits: bool = True) -> list[Dump]:
        """Without `with_edits`, what was edited in place in an older message is left for later."""
        find = self._known.get
        older = [
            known
            if (known := find(id(each))) and (not with_edits or known.is_current())
            else self._new(each)
            for each in history[:-_RECENT]
        ]
        return older + [self._new(each) for each in history[-_RECENT:]]

    def _new(self, message: ModelMessage) -> Dump:
        made = self._known[id(message)] = Dump(message)
        return made
