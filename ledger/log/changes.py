"""What an undo says that it changed, piece by piece, and what it could not."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

Action = Literal[
    "restored", "recreated", "removed", "stopped", "kept", "left", "outside", "unknown"
]
ACTIONS: tuple[Action, ...] = get_args(Action)
UNSETTLING = frozenset({"left", "outside", "unknown"})
"""A person should hear of these."""


class UndoChange(NamedTuple):
    """One thing that an undo did, or did not do.

    Attributes:
        name: A file, a row, a program or the like.
        action: It was `restored`, `recreated`, `removed` or `stopped`. Or it stays as it is: `kept`
            on request or because it does not matter, and `left` if it could not be put back.
            `outside` is something that the effect did beyond the undo's reach, and `unknown` is
            something that it ran whose doings cannot be known.
    """

    name: str
    action: Action
    why: str = ""


def net(changes: Iterable[UndoChange]) -> list[UndoChange]:
    """What several undos come to. For each name, the last one decides.

    What one recreates counts as restored, and is left out if a later one removes it again.
    """
    first: dict[tuple[str, bool], Action] = {}
    last = {}
    for each in changes:
        first.setdefault(key := (each.name, each.action == "unknown"), each.action)
        last[key] = each._replace(action="restored") if each.action == "recreated" else each
    return [
        each for key, each in last.items() if (first[key], each.action) != ("recreated", "removed")
    ]


def unsettling(changes: Iterable[UndoChange]) -> set[Action]:
    return {each.action for each in changes if each.action in UNSETTLING}
