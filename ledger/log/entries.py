"""A run's events by offset. Those from before its snapshot are read when they are asked for."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, overload

from ledger.log.events import Entry

MAX_PICKS = 8
"""Whoever asks for more early events than this, one at a time, is likely to want them all."""


class Earlier(Protocol):
    """Reads the events from before a snapshot."""

    @property
    def lock(self) -> AbstractContextManager[object]:
        """While it is held, no event is added."""

    def span(self, start: int, stop: int) -> list[Entry]: ...

    def pick(self, offsets: Collection[int]) -> list[Entry]: ...

    def backwards(
        self, start: int, stop: int, kinds: Collection[str], page: int
    ) -> Iterator[Entry]:
        """Those of these kinds, newest first, read `page` at a time."""


class Entries(Sequence[Entry]):
    def __init__(self, first: int = 0, earlier: Earlier | None = None) -> None:
        self._earlier, self._length = earlier, first
        self._held: tuple[int, list[Entry]] = (first, [])
        """The events from an offset on. It is one value, since readers take no lock."""
        self._picked: dict[int, Entry] = {}

    @property
    def lock(self) -> AbstractContextManager[object]:
        return self._earlier.lock if self._earlier else nullcontext()

    def append(self, entry: Entry) -> None:
        self._held[1].append(entry)
        self._length += 1

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, at: int) -> Entry: ...
    @overload
    def __getitem__(self, at: slice) -> list[Entry]: ...
    def __getitem__(self, at: int | slice) -> Entry | list[Entry]:
        if isinstance(at, slice):
            start, stop, _ = at.indices(self._length)
            first, held = self._since(start) if start < stop else (0, [])
            return held[start - first : stop - first]
        at, (first, held) = range(self._length)[at], self._held
        if at < first and self._earlier:
            if at not in self._picked and len(self._picked) < MAX_PICKS:
                (self._picked[at],) = self._earlier.pick([at])
            if at in self._picked:
                return self._picked[at]
            first, held = self._since(at)
        return held[at - first]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._since(0)[1])

    def __reversed__(self) -> Iterator[Entry]:
        return reversed(self._since(0)[1])

    def _since(self, start: int) -> tuple[int, list[Entry]]:
        if start < self._held[0] and self._earlier:
            with self.lock:
                first, held = self._held
                if start < first:
                    # At least as many again, so that going back step by step takes few reads.
                    start = max(0, min(start, first - len(held)))
                    self._held = (start, self._earlier.span(start, first) + held)
        return self._held

    def backwards(
        self, start: int, stop: int, kinds: Collection[str], page: int = 500
    ) -> Iterator[Entry]:
        """The events of these kinds in a span, newest first. No others are read for it."""
        first, held = self._held
        for at in range(stop - 1, max(start, first) - 1, -1):
            if held[at - first].kind in kinds:
                yield held[at - first]
        if start < min(first, stop) and kinds and self._earlier:
            yield from self._earlier.backwards(start, min(first, stop), kinds, page)
