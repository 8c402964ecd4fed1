"""How a run differs between two positions, which may be on different branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ledger import Effect, Event, Ledger


@dataclass(frozen=True)
class Side:
    """What one position has that the other lacks. Effects are as they stand now."""

    offset: int
    messages: list[Any]
    values: dict[str, Any]
    effects: list[Effect]


@dataclass(frozen=True)
class Diff:
    """`fork` is the last offset that the two have in common."""

    fork: int
    old: Side
    new: Side


def between(ledger: Ledger, run: str, old: int | str, new: int | str | None) -> Diff:
    states = ledger.state(run, old), ledger.state(run, new)
    events = ledger.events(run)
    paths = [_path(events, state.offset) for state in states]
    common = set(paths[0]) & set(paths[1])
    called = [dict.fromkeys(events[offset].effect for offset in path) for path in paths]
    effects = {each.id: each for each in ledger.effects(run)}

    def side(this: int, that: int) -> Side:
        own = [events[offset] for offset in paths[this] if offset not in common]
        values, others = states[this].values, states[that].values
        return Side(
            states[this].offset,
            [each.content for each in own if each.kind == "appended" and not each.erased],
            {key: each for key, each in values.items() if key not in others or others[key] != each},
            [effects[id] for id in called[this] if id and id not in called[that]],
        )

    return Diff(max(common), side(0, 1), side(1, 0))


def _path(events: Sequence[Event], offset: int) -> list[int]:
    path = [offset]
    while (parent := events[path[-1]].parent) is not None:
        path.append(parent)
    return path[::-1]
