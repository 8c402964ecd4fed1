"""How a run differs between two positions, which may be on different branches."""

from dataclasses import dataclass
from typing import Any

from ledger import Effect, Ledger
from ledger.adapters.views.forks import effects_in
from ledger.adapters.views.graphs import Graph
from ledger.adapters.views.secrets import Secrets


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
    paths = [list(events[state.offset].walk_back(events))[::-1] for state in states]
    common = {each.offset for each in paths[0]} & {each.offset for each in paths[1]}
    called = [dict.fromkeys(each.effect for each in path) for path in paths]
    effects = effects_in(ledger, run)

    secrets, graph = Secrets(ledger, run), Graph(events)
    hide = secrets.hide
    ends = [
        len(events) - 1 if given is None else given if isinstance(given, int) else state.offset
        for given, state in zip((old, new), states, strict=True)
    ]
    said = [graph.messages(each) for each in ends]
    held = [state.values | graph.values(end) for state, end in zip(states, ends, strict=True)]

    def side(this: int, that: int) -> Side:
        own = [each for each in paths[this] if each.offset not in common]
        values, others, theirs = held[this], held[that], {(e.id, e.offset) for e in said[that]}
        messages = [each.content for each in own if each.kind == "appended" and not each.erased]
        messages += [e.data for e in said[this] if e.data and (e.id, e.offset) not in theirs]
        return Side(
            states[this].offset,
            hide(messages),
            {
                key: hide(each)
                for key, each in values.items()
                if key not in others or others[key] != each
            },
            [
                secrets.hide_in_effect(effects[id])
                for id in called[this]
                if id and id not in called[that]
            ],
        )

    return Diff(max(common), side(0, 1), side(1, 0))
