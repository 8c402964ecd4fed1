"""A run as it is drawn: a window on its tree, with *rails* that join the lines."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ledger import Event, Ledger, UnknownCheckpoint
from ledger.adapters.views import tree
from ledger.adapters.views.conversation import History
from ledger.adapters.views.tree import Line, matches
from ledger.adapters.views.words import status_words

BLOCK = 100
"""A window holds the block of the chosen line and one each side, so it seldom has to move."""
LANE, HEIGHT, DEEPEST = 16, 26, 8


class DrawnLine(NamedTuple):
    """`trunk` and `side` are SVG paths: the live branch's rail, and the abandoned ones'."""

    line: Line
    x: int
    trunk: str
    side: str


class Window(NamedTuple):
    """`earlier` and `later` are the lines beyond it."""

    rows: list[DrawnLine]
    earlier: list[Line]
    later: list[Line]


class Drawing(History):
    def __init__(self, ledger: Ledger, run: str) -> None:
        super().__init__(ledger, run)
        self.lines = list(tree.lines(ledger, run, self.events, self.effects, self.secrets))
        self._by_offset = {line.event.offset: line for line in self.lines}
        self.tally = Counter(word for each in self.effects.values() for word in status_words(each))

    def event(self, offset: int | None, words: Sequence[str]) -> Event:
        """By default the first that has the words, or else the last that is drawn."""
        if offset is None:
            found = (each for each in self.lines if words and matches(each, words))
            return next(found, self.lines[-1]).event
        if not 0 <= offset < len(self.events):
            last = len(self.events) - 1
            raise UnknownCheckpoint(f"This run has no offset {offset}. It has 0 to {last}.")
        return self.events[offset]

    def line_of(self, event: Event) -> Line:
        """The line that stands for an event: its own, its effect's, or the last before it."""
        drawn, offset = self._by_offset, event.offset
        if offset not in drawn and event.effect in self.effects:
            offset = self.effects[event.effect].offset
        path = self.events[offset].walk_back(self.events)
        return next(drawn[each.offset] for each in path if each.offset in drawn)

    def window(self, chosen: Line, words: Sequence[str]) -> Window:
        """With `words`, it holds only the lines that match, and has no rails between them."""
        lines = [each for each in self.lines if matches(each, words)] if words else self.lines
        index = next((index for index, each in enumerate(lines) if each is chosen), 0)
        start = max(index // BLOCK - 1, 0) * BLOCK
        stop = start + 3 * BLOCK
        following = [*lines[start + 1 : stop + 1], None]
        rows = [
            DrawnLine(line, _x(0), "", "") if words else _row(line, after)
            for line, after in zip(lines[start:stop], following, strict=False)
        ]
        return Window(rows, lines[:start], lines[stop:])


def _x(depth: int) -> int:
    return LANE * min(depth, DEEPEST) + LANE // 2


def _row(line: Line, following: Line | None) -> DrawnLine:
    """A side branch is listed before the one that it left, so every outer rail runs on past it."""
    x, middle = _x(line.depth), HEIGHT // 2
    rails = [f"M{_x(depth)} 0V{HEIGHT}" for depth in range(min(line.depth, DEEPEST))]
    if line.opens_branch:
        own = f"M{x - LANE} 0Q{x - LANE} {middle} {x} {middle}"
    else:
        own = f"M{x} {0 if line.event.offset else middle}V{middle}"
    if following and following.depth - following.opens_branch >= line.depth:
        own += f"V{HEIGHT}"
    trunk, *side = [*rails, own]
    return DrawnLine(line, x, trunk, "".join(side))
