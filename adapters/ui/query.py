"""Reading a page's query, and making the address of the same page with another."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from flask import request, url_for

from ledger import Effect, InvalidValue
from ledger.overview import Listing

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int
    has_more: bool
    """Counting stopped at `total`."""
    name: str
    """The parameter that chooses it."""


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


def span(size: int, name: str = "page") -> slice:
    start = ((number(name) or 1) - 1) * size
    return slice(start, start + size)


def page_from(find: Callable[[slice], Listing[T]], size: int, name: str = "page") -> Page[T]:
    """A page past the end is the last one, since a list may shrink as it is worked through."""
    found = find(span(size, name))
    last = max(math.ceil(found.total / size), 1)
    if (at := number(name) or 1) > last:
        at, found = last, find(slice((last - 1) * size, last * size))
    return Page(found.items, at, last, found.total, found.has_more, name)


def page_of(items: Sequence[T], size: int, name: str = "page") -> Page[T]:
    return page_from(lambda part: Listing(items[part], len(items)), size, name)


def here(endpoint: str | None = None, /, **changes: Any) -> str:
    """This page's address with changes. It drops what is None, or not in `_KEPT`."""
    kept: dict[str, Any] = {name: [*filter(None, request.args.getlist(name))] for name in _KEPT}
    return url_for(endpoint or request.endpoint or "runs", **kept | changes)


def turned(page: Page[Any], by: int) -> str:
    """The address of another page of one list. Any other list stays where it is."""
    others = {name: given for name, given in request.args.items() if name.endswith("page")}
    return here(**others | {page.name: str(page.number + by)})


def address_of(effect: Effect, **more: Any) -> str:
    return url_for("run", name=effect.run, at=effect.offset, **more)


_KEPT = (
    *("name", "at", "view", "q", "tag", "run", "need", "group-by", "sort"),
    *("tool", "status", "destination", "since", "until"),
)
