"""What an undo says that it changed, piece by piece, and what it could not."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

Action = Literal["restored", "removed", "stopped", "kept", "left", "outside", "unknown"]
ACTIONS: tuple[Action, ...] = get_args(Action)
UNSETTLING = frozenset({"left", "outside", "unknown"})
"""A person should hear of these."""


class UndoChange(NamedTuple):
    """One thing that an undo did, or did not do.

    Attributes:
        name: A file, a row, a program or the like.
        action: It was `restored`, `removed` or `stopped`. Or it stays as it is: `kept` on request
            or because it does not matter, and `left` because the undo could not put it back.
            `outside` is something that the effect did beyond the undo's reach, and `unknown` is
            something that it ran whose doings cannot be known.
    """

    name: str
    action: Action
    why: str = ""


def net(changes: Iterable[UndoChange]) -> list[UndoChange]:
    """What several undos come to. For each name, the last one decides."""
    return list({(each.name, each.action == "unknown"): each for each in changes}.values())


def unsettling(changes: Iterable[UndoChange]) -> set[Action]:
    return {each.action for each in changes if each.action in UNSETTLING}
