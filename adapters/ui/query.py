"""Reading a page's query, and making the address of the same page with another."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from flask import request, url_for

from ledger import InvalidValue

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int


def required(name: str) -> str:
    if not (given := request.args.get(name)):
        raise InvalidValue(f"The address needs `?{name}=`, to say which one to show.")
    return given


def number(name: str) -> int | None:
    if not (given := request.args.get(name)):
        return None
    if not re.fullmatch("[0-9]{1,15}", given):
        raise InvalidValue(f"`{name}` in the address must be a whole number, not {given!r}.")
    return int(given)


def one_of(name: str, known: Collection[str]) -> str:
    """The first is the default."""
    given = request.args.get(name) or next(iter(known))
    if given not in known:
        raise InvalidValue(f"`{name}` in the address must be one of: {', '.join(known)}.")
    return given


def words() -> list[str]:
    return request.args.get("q", "").casefold().split()


def page_of(items: Sequence[T], size: int) -> Page[T]:
    """A page past the end is the last one, since a list may shrink as it is worked through."""
    last = max(math.ceil(len(items) / size), 1)
    at = min(number("page") or 1, last)
    return Page(items[(at - 1) * size : at * size], at, last, len(items))


def here(**changes: Any) -> str:
    """This page's address with changes. It drops what is None, or not in `_KEPT`."""
    kept: dict[str, Any] = {name: request.args.get(name) or None for name in _KEPT}
    return url_for(request.endpoint or "runs", **kept | changes)


_KEPT = ("name", "at", "view", "q", "tag", "run", "need", "group-by", "since")
