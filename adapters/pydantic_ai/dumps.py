"""Messages as JSON data, without serialising the whole history again at each step."""

import json
from collections.abc import Sequence
from operator import is_
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_core import PydanticSerializationError

from ledger.adapters.bridge.text import mended

_RECENT = 3
"""Hooks still work on the last messages, and may edit them at any depth."""


def dump(messages: Sequence[ModelMessage]) -> list[Any]:
    # What a tool's metadata holds is up to the tool, and must not stop the step being logged.
    adapter = ModelMessagesTypeAdapter
    try:
        dumped: list[Any] = json.loads(adapter.dump_json(list(messages), fallback=repr))
    except PydanticSerializationError:  # Pydantic neither writes nor reads half a character.
        dumped = mended(adapter.dump_python(list(messages), mode="json", fallback=repr), "replace")
    return dumped


class DumpCache:
    """An older message is dumped again only if a field of it, or of a part, has been replaced."""

    def __init__(self) -> None:
        self._known: list[tuple[list[Any], Any]] = []

    def of(self, history: Sequence[ModelMessage]) -> list[Any]:
        fields = [_fields(each) for each in history]
        same = 0
        for now, (then, _) in zip(fields[:-_RECENT], self._known, strict=False):
            if len(now) != len(then) or not all(map(is_, now, then)):
                break
            same += 1
        self._known[same:] = zip(fields[same:], dump(history[same:]), strict=True)
        return [dumped for _, dumped in self._known]


def _fields(message: ModelMessage) -> list[Any]:
    found = list(vars(message).values())
    for part in message.parts:
        found += vars(part).values()
    return found
