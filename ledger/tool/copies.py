"""`PrivateCopies`: how a kit gives each fork its own copy of what its tools act on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from ledger.log.effect import Effect

if TYPE_CHECKING:
    from ledger.tool.declare import Tool


class PrivateCopies(ABC):
    """Give one to each of the kit's tools, as `copies=`.

    A `fork` is a key that is safe in a file's name. Where another fork's key may stand, None means
    the original. The methods may be slow, and several threads may call them at once.
    """

    def reserve(  # noqa: B027
        self, fork: str, store: str, store_file: str | None, exists: Callable[[str], bool]
    ) -> None:
        """Comes before `make`, and names the fork's store. Its SQLite file must not be copied.

        `exists` says whether that store still has some other fork, whose copy may have been left.
        """

    @abstractmethod
    def make(self, fork: str, source: str | None, since: list[Effect]) -> None:
        """Copy `source`, unless the copy is there. Take back in it what came `since`."""

    @abstractmethod
    def tool_in(self, fork: str, name: str) -> "Tool":
        """The tool of that name for the copy. It has the same targets, and its own destination.

        The copy is removed before a fork's effects are undone. Their undos then only have to say
        what reached beyond it.
        """

    @abstractmethod
    def carries(self, effect: Effect) -> bool:
        """Whether adopting its fork repeats this effect, through its tool's `.redo` hook."""

    def left_behind(self, effect: Effect) -> list[str]:
        """What a carried effect had changed in the copy, and could not bring along."""
        return []

    @abstractmethod
    def conflicts(self, fork: str, into: str | None, effects: list[Effect]) -> list[str]:
        """Why repeating these in order would not give `into` what the copy has, a sentence each.

        If there is no reason, hand over whatever else they need, for the copy is then removed.
        """

    @abstractmethod
    def remove(self, fork: str) -> None:
        """It is called again and again for a fork that is over, so be quick if there is no copy."""
