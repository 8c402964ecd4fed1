"""A tool's options, and what each may be."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from ledger.errors import InvalidTool
from ledger.flow import is_async
from ledger.settings import is_seconds
from ledger.tool.copies import PrivateCopies
from ledger.tool.snapshot import Snapshot

if TYPE_CHECKING:
    import pydantic

MAX_DESTINATION_CHARS = 5000
_PASSWORD = re.compile(r"://[^/:@\s]*:[^/\s]+@|(?:^|[\s?&;])password=", re.IGNORECASE)

_Flag = Annotated[bool, "True or False"]


def _is_positive(value: Any) -> bool:
    zero = timedelta() if isinstance(value, timedelta) else 0
    return value is None or isinstance(value, bool) or value > zero


def _is_pause(value: Any) -> bool:
    return value is None or (is_seconds(value) and value > 0)


Errors = type[Exception] | Sequence[type[Exception]] | Callable[[Exception], object]
ERRORS_ARE = "an exception type, several, or a plain function of the exception"


class ToolOptions(TypedDict, total=False):
    """A value must be of its type, and pass any test that follows that.

    The text ends the sentence "It must be ..." in an error.
    """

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
    idempotent: Annotated[bool | timedelta, _is_positive, "True, False or a positive timedelta"]
    # Even a strict float lets a Decimal through, which the log could not hold.
    lag: Annotated[float, is_seconds, "a number of seconds, 0 or more"]
    attempts: Annotated[int, _is_positive, "a whole number, 1 or more"]
    approval: Annotated[bool | Callable[..., bool], "True, False or a function"]
    not_applied: Annotated[Errors | None, ERRORS_ARE]
    not_applied_if: Annotated[Callable[[Any], object] | None, "a plain function of the result"]
    snapshot: Annotated[Snapshot | None, "a Snapshot(read=..., write=...)"]
    undo_within: Annotated[timedelta | None, _is_positive, "a positive timedelta"]
    copies: Annotated[PrivateCopies | None, "a PrivateCopies"]
    decision: _Flag
    poll: Annotated[float | None, _is_pause, "seconds, above 0"]
    as_text: Annotated[Callable[[Any], str] | None, "a plain function of the result"]
    failure: Annotated[Callable[[Any], object] | None, "a plain function of the result"]


_TYPES = ToolOptions.__annotations__
_INCOMPATIBLE = [
    ("once", "repeatable"),
    *(("read_only", other) for other in ("outbox", "once", "approval", "snapshot")),
]


@cache
def _validator(option: str) -> "pydantic.TypeAdapter[Any]":
    import pydantic

    return pydantic.TypeAdapter(_TYPES[option].__origin__, config={"arbitrary_types_allowed": True})


def _fits(option: str, value: object) -> bool:
    import pydantic

    try:
        _validator(option).validate_python(value, strict=True)
    except pydantic.ValidationError:
        return False
    return all(test(value) for test in _TYPES[option].__metadata__[:-1])


def check_options(name: str, options: Mapping[str, Any]) -> None:
    is_name = isinstance(name, str) and 0 < len(name.strip()) == len(name) <= 128
    if not (is_name and name.isprintable()) or name == "<lambda>":
        raise InvalidTool(
            f"{name!r} cannot name a tool. Give a name= of up to 128 printable characters."
        )
    for option, value in options.items():
        if option not in _TYPES:
            raise InvalidTool(f"{name} has no option {option!r}. Use: {', '.join(_TYPES)}.")
        if not _fits(option, value):
            expected = _TYPES[option].__metadata__[-1]
            given = type(value).__name__ if option == "destination" else repr(value)
            raise InvalidTool(f"{option}= of {name} must be {expected}, not {given}.")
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
