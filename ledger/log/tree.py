"""Finding paths in a run's tree, without walking them event by event.

Between one fork and the next, each event on the branch follows the one before. So a path is a few
*stretches* of offsets, one for each fork that it passes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence

from ledger.log.contents import APPENDED
from ledger.log.entries import Entries
from ledger.log.events import Entry


class Tree:
    def __init__(self, entries: Entries, forks: Sequence[Sequence[int]] = ((0, 0),)) -> None:
        self._entries = entries
        self._forks = [offset for offset, _ in forks]
        self.forks = {offset: parent for offset, parent in forks}  # noqa: C416
        """The parent of the first event of each stretch."""
        self._landmarks: list[int] = []
        """The events on any branch that are not messages, from `_marked_from` on."""
        self._marked_from = len(entries)

    def grow(self, entry: Entry, head: int) -> None:
        """Take note of the event that replaces `head`."""
        if entry.offset and entry.parent != head:
            self.forks[entry.offset] = entry.parent or 0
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
        return [each for span in self._stretches(this, that) for each in self._landmarks_in(*span)]

    def _landmarks_in(self, start: int, stop: int) -> list[Entry]:
        marks, early = self._landmarks, self._entries[start : min(stop, self._marked_from)]
        marked = marks[bisect_left(marks, start) : bisect_left(marks, stop)]
        return [
            *(each for each in early if each.on_branch and each.kind != APPENDED),
            *map(self._entries.__getitem__, marked),
        ]

    def backwards(self, at: int, kinds: Collection[str], page: int) -> Iterator[Entry]:
        """The events of these kinds on the path to `at`, newest first."""
        for start, stop in reversed(self._stretches(at, 0)):
            yield from (e for e in self._entries.backwards(start, stop, kinds, page) if e.on_branch)

    def leads_to(self, offset: int, at: int) -> bool:
        """Whether an event on some branch is on the path to `at`."""
        while (fork := self._fork_before(at)) > offset:
            at = self.forks[fork]
        return offset <= at

    def _stretches(self, this: int, that: int) -> list[tuple[int, int]]:
        found = []
        while (mine := self._fork_before(this)) != (theirs := self._fork_before(that)):
            if mine > theirs:  # A parent precedes its child, so step back from the later fork.
                found.append((mine, this + 1))
                this = self.forks[mine]
            else:
                that = self.forks[theirs]
        found.append((that + 1, this + 1))
        return found[::-1]

    def _fork_before(self, offset: int) -> int:
        return self._forks[bisect_right(self._forks, offset) - 1]
