"""What every task is made of: a world that keeps its own record, and judges by that alone.

The record is a list of the actions that stand, such as `("book", "hall-7")`. A task names those
that must stand at the end. Nothing here reads the ledger, which is the thing being measured.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import wraps
from random import Random
from typing import Any, NamedTuple, TypeVar

from ledger import NotApplied, Tool, tool

Action = tuple[Any, ...]
F = TypeVar("F", bound=Callable[..., Any])


def offered(*, final: bool = False, **options: Any) -> Callable[[F], F]:
    """Make a world's method a tool, with these options. A write has an undo unless it is final."""

    def mark(method: F) -> F:
        vars(method).update(options=options, has_undo=not (final or options.get("read_only")))
        return method

    return mark


def has_error(result: Mapping[str, Any]) -> bool:
    return "error" in result


class _Write(NamedTuple):
    """A call, and the actions that it added to the record and removed, by their numbers."""

    call: tuple[str, Mapping[str, Any]]
    added: set[int]
    removed: dict[int, Action]


class World(ABC):
    """The seed decides the names, numbers and answer, so every arm gets the same ones."""

    goal: str
    wanted: list[Action]

    def __init__(self, seed: int) -> None:
        self.calls = 0
        """How many have reached the world, apart from undos."""
        self.duplicates = 0
        """Actions that happened while an equal one stood, even if they were undone later."""
        self._standing: dict[int, Action] = {}
        self._actions = 0
        self._writes: list[_Write] = []
        self._answers: list[tuple[str, Mapping[str, Any], Any]] = []
        self._build(Random(f"{type(self).__name__} {seed}"))

    @abstractmethod
    def _build(self, random: Random) -> None: ...

    def tools(self) -> list[Tool]:
        methods = vars(type(self)).items()
        return [self._tool(name) for name, each in methods if hasattr(each, "options")]

    # Judging.

    def ghosts(self) -> list[Action]:
        """What stands and should not, which includes the second of two equal actions."""
        return list((Counter(self._standing.values()) - Counter(self.wanted)).elements())

    def missing(self) -> list[Action]:
        return [each for each in self.wanted if not self._has(*each)]

    def is_complete(self) -> bool:
        return self._distance() == 0

    def would_help(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether this call is a good one now, found by making it in a copy of the world.

        A good write leaves less missing or wrongly standing. A good read has a new answer.
        """
        copy = deepcopy(self)
        try:
            result = copy._call(name, args)
        except NotApplied:
            return False
        if getattr(self, name).options.get("read_only"):
            return (name, args, result) not in self._answers
        return copy._distance() < self._distance()

    def _distance(self) -> int:
        return len(self.missing()) + len(self.ghosts())

    # For a task's tools.

    def _do(self, *action: Any) -> None:
        self.duplicates += self._has(*action)
        self._actions += 1
        self._standing[self._actions] = action

    def _all(self, *start: Any) -> list[Action]:
        """The standing actions that begin like this."""
        return [each for each in self._standing.values() if each[: len(start)] == start]

    def _has(self, *start: Any) -> bool:
        return bool(self._all(*start))

    def _remove(self, *start: Any) -> None:
        self._standing = {at: e for at, e in self._standing.items() if e[: len(start)] != start}

    # Calls and undos.

    def _tool(self, name: str) -> Tool:
        method = getattr(self, name)

        @wraps(method)
        def call(**args: Any) -> Any:
            return self._call(name, args)

        def undo(args: dict[str, Any]) -> None:
            self._undo(name, args)

        made: Tool = tool(**method.options)(call)
        if method.has_undo:
            made.undo(undo)
        return made

    def _call(self, name: str, args: Mapping[str, Any]) -> Any:
        self.calls += 1
        before = dict(self._standing)
        result = getattr(self, name)(**args)
        removed = {at: each for at, each in before.items() if at not in self._standing}
        self._writes.append(_Write((name, args), self._standing.keys() - before.keys(), removed))
        self._answers.append((name, args, result))
        return result

    def _undo(self, name: str, args: Mapping[str, Any]) -> None:
        """Reverse the latest such call. A backtrack undoes the newest first."""
        latest = max(at for at, each in enumerate(self._writes) if each.call == (name, args))
        write = self._writes.pop(latest)
        kept = {at: each for at, each in self._standing.items() if at not in write.added}
        self._standing = kept | write.removed


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotApplied(otherwise)


def names(random: Random, prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{each}" for each in random.sample(range(100, 999), count)]
