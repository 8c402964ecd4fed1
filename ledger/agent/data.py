"""Reading, showing and comparing the JSON data that models and tools exchange."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from ledger import Tool, quote

compact = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode

_ANY_ARGUMENTS = Tool.from_schema("any", {"type": "object"})


def as_json(arguments: Any) -> dict[str, Any]:
    """A call's arguments as an object that can be logged. Raises `BadArguments` if they are not."""
    return _ANY_ARGUMENTS.validate(arguments).values


def as_text(result: Any) -> str:
    return result if isinstance(result, str) else quote(result, None)


def digest_of(value: Any) -> str:
    """The agent's events hold these digests, so the way that they are made must not change."""
    return sha256(compact(value).encode()).hexdigest()[:32]


def words_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for each in value:
            yield from words_in(each)
    elif value is not None:
        yield from re.findall(r"[^\W_]+", str(value).casefold())


def abridged(text: str, most: int) -> str:
    """Mostly its end, which is where a command says what went wrong."""
    head = most // 4
    return text if len(text) <= most else f"{text[:head]} … {text[head - most :]}"
