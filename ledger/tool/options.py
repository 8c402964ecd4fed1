"""A tool's options, and what each may be."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Annotated, Any, Literal, TypedDict

import pydantic
from pydantic import BeforeValidator, Field, InstanceOf

from ledger.errors import InvalidTool
from ledger.flow import is_async
from ledger.settings import is_seconds
from ledger.tool.copies import PrivateCopies
from ledger.tool.snapshot import Snapshot

MAX_DESTINATION_CHARS = 5000
_PASSWORD = re.compile(r"://[^/:@\s]*:[^/\s]+@|(?:^|[\s?&;])password=", re.IGNORECASE)

_Flag = Annotated[bool, "True or False"]
# Even a strict float lets a Decimal through, which the log could not hold.
_Seconds = Annotated[float, BeforeValidator(lambda value: value if is_seconds(value) else None)]


Errors = type[Exception] | Sequence[type[Exception]] | Callable[[Exception], object]
ERRORS_ARE = "an exception type, several, or a plain function of the exception"


class ToolOptions(TypedDict, total=False):
    """The text with each type ends the sentence "It must be ..." in an error."""

    description: Annotated[str, "a string"]
    read_only: _Flag
    outbox: _Flag
    ordered: _Flag
    destination: Annotated[
        str | Callable[..., str | Awaitable[str]] | None, "a string, or a function of deps"
    ]
    target: Annotated[
        str | Sequence[str] | Callable[..., str | Iterable[str]] | None,
        "an argument's name, a list of them, or a function",
    ]
    lock: Annotated[str | None, "the name of a target"]
    once: Annotated[bool | Literal["ledger"], 'True, False or "ledger"']
    repeatable: _Flag
    idempotent: Annotated[
        bool | Annotated[timedelta, Field(gt=timedelta())], "True, False or a positive timedelta"
    ]
    lag: Annotated[_Seconds, "a number of seconds, 0 or more"]
    attempts: Annotated[int, Field(gt=0), "a whole number, 1 or more"]
    approval: Annotated[bool | Callable[..., bool], "True, False or a function"]
    not_applied: Annotated[Errors | None, ERRORS_ARE]
    not_applied_if: Annotated[Callable[[Any], object] | None, "a plain function of the result"]
    snapshot: Annotated[InstanceOf[Snapshot] | None, "a Snapshot(read=..., write=...)"]
    undo_within: Annotated[
        Annotated[timedelta, Field(gt=timedelta())] | None, "a positive timedelta"
    ]
    copies: Annotated[InstanceOf[PrivateCopies] | None, "a PrivateCopies"]
    decision: _Flag
    poll: Annotated[Annotated[_Seconds, Field(gt=0)] | None, "seconds, above 0"]
    as_text: Annotated[Callable[[Any], str] | None, "a plain function of the result"]
    failure: Annotated[Callable[[Any], object] | None, "a plain function of the result"]


_TYPES = ToolOptions.__annotations__
_INCOMPATIBLE = [
    ("once", "repeatable"),
    *(("read_only", other) for other in ("outbox", "once", "approval", "snapshot")),
]


@cache
def _validator(option: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(_TYPES[option])


def check_options(name: str, options: Mapping[str, Any]) -> None:
    is_name = isinstance(name, str) and 0 < len(name.strip()) == len(name) <= 128
    if not (is_name and name.isprintable()) or name == "<lambda>":
        raise InvalidTool(
            f"{name!r} cannot name a tool. Give a name= of up to 128 printable characters."
        )
    for option, value in options.items():
        if option not in _TYPES:
            raise InvalidTool(f"{name} has no option {option!r}. Use: {', '.join(_TYPES)}.")
        try:
            _validator(option).validate_python(value, strict=True)
        except pydantic.ValidationError:
            expected = _TYPES[option].__metadata__[-1]
            given = type(value).__name__ if option == "destination" else repr(value)
            raise InvalidTool(f"{option}= of {name} must be {expected}, not {given}.") from None
    if not are_errors(errors := options.get("not_applied")):
        raise InvalidTool(f"not_applied= of {name} must be {ERRORS_ARE}, not {errors!r}.")
    for one, other in _INCOMPATIBLE:
        if options.get(one) and options.get(other):
            raise InvalidTool(f"{name} cannot have both {one}= and {other}=. Drop one.")


def are_errors(given: object) -> bool:
    if callable(given) and not isinstance(given, type):
        return not is_async(given)
    kinds = given if isinstance(given, list | tuple) else [given]
    return given is None or all(isinstance(e, type) and issubclass(e, Exception) for e in kinds)


def check_destination(destination: object, tool: str) -> str:
    """The errors do not quote it, since what is wrong may be that it holds a secret."""
    if not (isinstance(destination, str) and 0 < len(destination) <= MAX_DESTINATION_CHARS):
        raise InvalidTool(
            f"The destination of {tool} must be a string of 1 to {MAX_DESTINATION_CHARS} "
            "characters, such as 'billing-production'."
        )
    if _PASSWORD.search(destination):
        raise InvalidTool(
            f"The destination of {tool} holds a password, and a destination is logged. Leave it "
            "out, or give a name such as 'billing-production'."
        )
    return destination
