"""A run at one offset as a person reads it: what was said and done, and its values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

from ledger import Effect, Event, Ledger
from ledger.adapters.views import messages
from ledger.adapters.views.forks import effects_in
from ledger.adapters.views.graphs import Graph
from ledger.adapters.views.messages import ShownTurn
from ledger.adapters.views.secrets import Secrets
from ledger.messages import parts_of
from ledger.overview import Overview

_REPLIED = "ledger.conversation.replied"


class History:
    """A run's whole log, with what secret files hold taken out."""

    def __init__(self, ledger: Ledger, run: str) -> None:
        self._ledger, self._run = ledger, run
        logged = ledger.events(run)  # First, so that none of it is later than what is learnt.
        self.secrets = Secrets(ledger, run)
        self.events = [self.secrets.hide_in(each) for each in logged]

    @cached_property
    def graph(self) -> Graph:
        """It is empty unless the run is a LangGraph thread."""
        return Graph(self.events)

    @cached_property
    def effects(self) -> dict[str, Effect]:
        return effects_in(self._ledger, self._run)

    def position(self, offset: int) -> int:
        """Where the head was when that event was logged."""
        while not self.events[offset].on_branch:
            offset -= 1
        return offset

    def path_to(self, offset: int) -> list[Event]:
        return list(self.events[self.position(offset)].walk_back(self.events))[::-1]

    def values(self, offset: int) -> dict[str, Any]:
        own = self.secrets.hide(self._ledger.state(self._run, self.position(offset)).values)
        return {**own, **self.graph.values(offset)}

    def turns(self, offset: int) -> list[ShownTurn]:
        """The messages, notices and writes of the branch that ends there."""
        path = self.path_to(offset)
        own = list(_Reader(self.events, self.effects).read(path))
        if not self.graph:
            return [*self._inherited(offset), *own]
        # The graph's messages have each notice already.
        rest, merged = [each for each in own[::-1] if each.role != "notice"], []
        for at, _, message in self.graph.messages(offset):
            while rest and (rest[-1].offset or 0) < (at or 0):
                merged.append(rest.pop())
            erased = [ShownTurn(at, "erased", [])]
            merged += erased if message is None else messages.turns_of(at, message)
        return merged + rest[::-1]

    def _inherited(self, offset: int) -> list[ShownTurn]:
        """A fork goes on from its parent's conversation."""
        ties = [e for e in self.events if e.kind == "tied" and e.content]
        tie = next((e for e in reversed(ties) if e.offset <= offset), ties[0] if ties else None)
        match tie and tie.content:
            case {"parent": [int(id), _], "fork_at": int(at)}:
                if parent := Overview(self._ledger).name_of(id):
                    return [
                        e._replace(offset=None) for e in History(self._ledger, parent).turns(at)
                    ]
        return []


class _Reader:
    def __init__(self, events: Sequence[Event], effects: Mapping[str, Effect]) -> None:
        self._events, self._effects = events, effects
        self._instructions: str | None = None
        self._ahead: dict[int, int] = {}
        """For a message whose first turns have been shown ahead of it: how many."""

    def read(self, path: Sequence[Event]) -> Iterator[ShownTurn]:
        setups = {e.parent: e for e in self._events if e.kind == "ledger.agent.configured"}
        remains = {e.parent: e for e in self._events if e.kind == "rewrite_remains"}
        amended = _amended(path)
        for event in path:
            if (setup := setups.get(event.offset)) and setup.content:
                yield from self._instructed(setup, setup.content.get("instructions"))
            if event.effect and event.effect in self._effects:
                yield ShownTurn(event.offset, "effect", [], self._effects[event.effect])
            elif event.kind == _REPLIED and event.content:
                yield from self._reply(event)
            elif left := remains.get(event.offset):
                yield from messages.turns(replace(event, content=left.content, erased=left.erased))
            elif _is_spoken(event) and event.offset not in amended:
                yield from self._instructed(event, messages.instructions_in(event.content))
                for each in messages.turns(event)[self._ahead.get(event.offset, 0) :]:
                    yield each._replace(role=each.role.removesuffix(", amended"))

    def _instructed(self, event: Event, text: str | None) -> Iterator[ShownTurn]:
        if text and text != self._instructions:
            self._instructions = text
            yield ShownTurn(event.offset, "instructions", [text])

    def _reply(self, replied: Event) -> list[ShownTurn]:
        """OpenAI Agents logs a reply after its calls are made. A reader needs it before them."""
        ids = {id for id, _ in replied.content.get("calls", ())}
        later = (self._events[at] for at in range(replied.offset + 1, len(self._events)))
        of_turn = takewhile(lambda each: each.kind not in (_REPLIED, "backtracked"), later)
        for event in islice((each for each in of_turn if each.kind == "appended"), 1):
            if any(isinstance(e.asks, str) and e.asks in ids for e in parts_of(event.content)):
                said = list(takewhile(lambda each: each.role != "tool", messages.turns(event)))
                self._ahead[event.offset] = len(said)
                return said
        return []


def _is_spoken(event: Event) -> bool:
    is_silent = event.kind == "notified" and not (event.erased or event.content.get("text"))
    return event.kind in messages.KINDS and not is_silent


def _amended(path: Sequence[Event]) -> set[int]:
    """The requests of pydantic-ai's that a later form of them has replaced."""
    replaced, since_reply = set[int](), list[int]()
    for event in (each for each in path if each.kind == "appended"):
        match event.content:
            case {"amended": [_, *_]}:
                replaced.update(since_reply)
                since_reply = [event.offset]
            case {"kind": "request"}:
                since_reply.append(event.offset)
            case _:
                since_reply = []
    return replaced
