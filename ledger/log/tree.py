"""Finding paths in a run's tree, without walking them event by event.

Between one fork and the next, each event on the branch follows the one before. So a path is a few
*stretches* of offsets, one for each fork that it passes.
"""

from bisect import bisect_left, bisect_right

from ledger.log.contents import APPENDED
from ledger.log.events import Entry


class Tree:
    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._forks = [0]
        self._landmarks: list[int] = []
        """The events on any branch that are not messages."""

    def grow(self, entry: Entry, head: int) -> None:
        """Take note of the event that replaces `head`."""
        if entry.offset and entry.parent != head:
            self._forks.append(entry.offset)
        if entry.kind != APPENDED:
            self._landmarks.append(entry.offset)

    def only_on(self, this: int, that: int) -> list[Entry]:
        """The events on the path to `this` that are not on the path to `that`, oldest first."""
        return [
            entry
            for start, stop in self._stretches(this, that)
            for entry in self._entries[start:stop]
            if entry.on_branch
        ]

    def landmarks_only_on(self, this: int, that: int) -> list[Entry]:
        """Like `only_on`, but it leaves out the messages and spends no time on them."""
        landmarks = self._landmarks
        return [
            self._entries[offset]
            for start, stop in self._stretches(this, that)
            for offset in landmarks[bisect_left(landmarks, start) : bisect_left(landmarks, stop)]
        ]

    def _stretches(self, this: int, that: int) -> list[tuple[int, int]]:
        found = []
        while (mine := self._fork_before(this)) != (theirs := self._fork_before(that)):
            if mine > theirs:  # A parent precedes its child, so step back from the later fork.
                found.append((mine, this + 1))
                this = self._entries[mine].parent or 0
            else:
                that = self._entries[theirs].parent or 0
        found.append((that + 1, this + 1))
        return found[::-1]

    def _fork_before(self, offset: int) -> int:
        return self._forks[bisect_right(self._forks, offset) - 1]
