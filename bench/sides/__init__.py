"""What each side's process is asked to do. Every job returns seconds for one operation.

A side is a module here with a class `Store`. Whatever it reads back is compared with what it
was given, outside the timing.
"""

import gc
import itertools
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from bench.measure import Message, make_messages


class Side(ABC):
    """One conversation in one library's store."""

    def __init__(self, url: str) -> None:
        self.url, self.closing = url, ExitStack()
        self.file = url.removeprefix("sqlite:///") if url.startswith("sqlite") else None

    @abstractmethod
    def open(self) -> None:
        """Connect, and put whatever must be closed on `self.closing`."""

    def create(self) -> None:
        """Set up a new store, once it is open."""
        return

    @abstractmethod
    def append(self, messages: Sequence[Message]) -> float:
        """Store each durably before taking the next, and return the seconds that one took."""

    @abstractmethod
    def read(self) -> list[Any]: ...

    def resume(self) -> list[Any]:
        with self.closing:
            self.open()
            return self.read()

    def end(self) -> None:
        self.closing.close()

    fork: Callable[[int], list[Any]] | None = None
    """Start a durable branch that keeps that many messages, and return them."""

    def unfork(self) -> None:
        """Go back to the whole conversation, if the fork left it."""
        return

    call: Callable[[Sequence[dict[str, Any]]], float] | None = None
    """Make a durable call of an instant tool for each of these arguments."""


def each(operation: Callable[[Any], object], items: Sequence[Any]) -> float:
    start = time.perf_counter()
    for item in items:
        operation(item)
    return (time.perf_counter() - start) / len(items)


_side: Side
_turns: list[tuple[int, int]] = []


def _sync_every_commit() -> None:
    """No peer chooses a SQLite durability, so each gets the ledger's, whatever the build's is."""
    connect = sqlite3.connect

    def durably(*args: Any, **kwargs: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(*args, **kwargs)
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;")
        return connection

    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = durably


def start(name: str, url: str) -> None:
    global _side
    _sync_every_commit()
    _side = import_module(f"bench.sides.{name}").Store(url)
    _side.open()
    _side.create()


def close(turn: int) -> None:
    _side.closing.close()


def end() -> None:
    _side.end()


def reopen(turn: int) -> None:
    _side.open()


def append(turn: int, count: int) -> float:
    _turns.append((count, turn))
    return _side.append(make_messages(count, turn))


def call(turn: int, count: int) -> float | None:
    orders = [{"order": f"{turn}-{number}", "cents": 500} for number in range(count)]
    return _side.call(orders) if _side.call else None


def with_and_without_a_destination(count: int) -> tuple[float, float]:
    from bench.sides.ours import Store

    assert isinstance(_side, Store)
    orders = [{"order": f"{next(_orders)}", "cents": 500} for _ in range(2 * count)]
    return _side.call_at_a_destination(orders[:count]), _side.call(orders[count:])


_orders = itertools.count()


def resume(turn: int) -> float:
    return _timed_reading(_side.resume, sum(count for count, _ in _turns))


def fork(turn: int) -> float | None:
    if (branch := _side.fork) is None:
        return None
    middle = sum(count for count, _ in _turns) // 2
    seconds = _timed_reading(lambda: branch(middle), middle)
    _side.unfork()
    return seconds


def _timed_reading(read: Callable[[], list[Any]], count: int) -> float:
    gc.collect()
    start = time.perf_counter()
    messages = read()
    seconds = time.perf_counter() - start
    texts = [each["content"] if isinstance(each, dict) else each.content for each in messages]
    given = [message["content"] for turn in _turns for message in make_messages(*turn)]
    assert texts == given[:count], f"{type(_side).__module__} read back something else"
    return seconds
