"""Values as JSON text: what may be logged, and how it is written and quoted.

The text is ASCII, with everything else escaped. That is the one form in which PostgreSQL
keeps NUL and lone surrogates, and it is the same bytes on every database.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

from ledger.errors import InvalidValue

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 128
MAX_ITEMS = 2_000_000
MAX_NAME_CHARS = 500

_LARGEST_INT = 10**4000  # Python refuses to parse much longer ones.
_SPLIT_CHARACTER = re.compile("[\ud800-\udbff][\udc00-\udfff]")

dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class NotJson(InvalidValue):
    """The value is within the limits, but JSON would not give it back."""


@cache
def _pydantic_core() -> Any:
    """Imported when it is first needed. An import statement in `loads` would slow every event."""
    import pydantic_core

    return pydantic_core


def loads(text: str) -> Any:
    """Parse logged text. Pydantic's parser is three times as quick, but refuses lone surrogates."""
    try:
        return _pydantic_core().from_json(text)
    except ValueError:
        return json.loads(text)


def load_all(texts: Sequence[str]) -> list[Any]:
    """`loads` for each text. The quick parser is tried on all of them first."""
    try:
        return list(map(_pydantic_core().from_json, texts))
    except ValueError:
        return list(map(loads, texts))


def encode(value: Any, name: str) -> str:
    """Return the JSON for `value`, or refuse it if that would not read back equal."""
    _Inspection(name).visit(value)
    text = dumps(value)
    if len(text) > MAX_BYTES:
        raise _too_large(name)
    return text


def encode_loosely(value: Any, name: str) -> str:
    """Like `encode`, but models, dataclasses, dates and the like take their usual JSON form."""
    try:
        return encode(value, name)
    except NotJson as refusal:
        try:
            converted = sort_sets(value, _pydantic_core().to_jsonable_python(value))
        except Exception:
            raise refusal from None
        return encode(converted, name)


def canonical(value: Any) -> str:
    """One text for all JSON values that differ only in the order of their keys."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest_of(args: Any) -> str:
    return sha256(canonical(args).encode()).hexdigest()[:32]


def sort_sets(original: Any, converted: Any) -> Any:
    """Order the lists that were sets in `original`. Their own order differs between processes."""
    if not isinstance(converted, list | dict):
        return converted
    if isinstance(original, set | frozenset) and isinstance(converted, list):
        return sorted(converted, key=canonical)
    if isinstance(original, list | tuple | dict) and len(original) == len(converted):
        if isinstance(converted, list):
            return list(map(sort_sets, original, converted))
        if isinstance(original, dict):
            values = map(sort_sets, original.values(), converted.values())
            return dict(zip(converted, values, strict=True))
    return converted


def clone(value: Any) -> Any:
    """A copy of a JSON value that shares nothing mutable with it."""
    if isinstance(value, dict):
        return {key: clone(item) for key, item in value.items()}
    return [clone(item) for item in value] if isinstance(value, list) else value


def one_or_several(given: Any) -> list[Any]:
    """For an argument that takes a list, or a single item in place of one. None is no items."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def check_name(name: object, what: str) -> str:
    """Names go into plain columns and command lines, so they are short and printable."""
    if not isinstance(name, str) or not name:
        raise InvalidValue(f"{what} must be a non-empty string, not {name!r}.")
    if len(name) > MAX_NAME_CHARS:
        raise InvalidValue(f"{what} is over {MAX_NAME_CHARS} characters long. Shorten it.")
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", name):
        raise InvalidValue(f"{what} {name!r} has a control character in it. Remove that.")
    return name


def check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidValue(f"{what} must be a string, not {type(text).__name__}.")
    encode(text, what)
    return text


def quote(value: Any, limit: int | None = 300) -> str:
    """Show a value as data: JSON on one line, so that it cannot pass for the text around it."""
    text = json.dumps(value, ensure_ascii=False)
    if limit is not None and len(text) > limit:
        text = f"{text[:limit]}… ({len(text) - limit} more characters)"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else dumps(char)[1:-1] for char in text)


def _too_large(name: str) -> InvalidValue:
    return InvalidValue(
        f"{name} is over the limit of {MAX_BYTES >> 20} MiB or {MAX_ITEMS:,} items as JSON. "
        "Split it, or keep the data elsewhere and log a reference to it."
    )


class _Inspection:
    """One walk over a value. It counts as it goes, so that a huge one is refused early."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path: list[Any] = []
        self.chars = self.items = 0

    def visit(self, value: Any) -> None:
        if isinstance(value, str):
            self.visit_text(value)
        elif isinstance(value, (dict, list)):
            self.visit_container(value)
        elif isinstance(value, float):
            if not math.isfinite(value):
                raise self.refuse(f"is {value}, which JSON cannot hold. Use None or a string")
        elif isinstance(value, int):
            if abs(value) >= _LARGEST_INT:
                raise self.refuse("has more than 4,000 digits. Use a string")
        elif isinstance(value, tuple):
            raise self.refuse("is a tuple, which would come back as a list. Use a list")
        elif value is not None:
            how = ' with .model_dump(mode="json")' if hasattr(value, "model_dump") else ""
            raise self.refuse(
                f"is of type {type(value).__name__}, which JSON cannot hold. Convert it{how} first"
            )

    def visit_text(self, text: str) -> None:
        self.chars += len(text)
        if self.chars > MAX_BYTES:
            raise _too_large(self.name)
        if not text.isascii() and _SPLIT_CHARACTER.search(text):
            raise self.refuse(
                "has a surrogate pair, which would come back as one character. Join the pair"
            )

    def visit_container(self, container: dict[Any, Any] | list[Any]) -> None:
        self.items += len(container)
        if self.items > MAX_ITEMS:
            raise _too_large(self.name)
        if len(self.path) >= MAX_DEPTH:
            raise InvalidValue(
                f"{self.name} is nested more than {MAX_DEPTH} levels deep, or contains itself. "
                "Flatten it."
            )
        keyed = isinstance(container, dict)
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            if type(key) is str and key.isascii():
                self.chars += len(key)
            elif isinstance(key, str):
                self.visit_text(key)
            elif keyed:
                raise self.refuse(f"has the key {key!r}, and JSON keys are strings. Use a string")
            if type(item) is str and item.isascii():
                self.chars += len(item)  # Most of a message is this, and needs no more.
            elif not (item is None or (type(item) is int and abs(item) < _LARGEST_INT)):
                self.path.append(key)
                self.visit(item)
                self.path.pop()
        if self.chars > MAX_BYTES:
            raise _too_large(self.name)

    def refuse(self, problem: str) -> NotJson:
        return NotJson(f"{self.name}{''.join(f'[{key!r}]' for key in self.path)} {problem}.")
