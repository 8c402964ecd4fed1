"""The calls that a model asked for together. Frameworks start them in any order, all at once.

The model knew none of their outcomes, so a delivery among them lets the writes before it end first.
The ledger then makes it wait for those, or fails it with them.
"""

import difflib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from ledger import Outcome, Run, Status, Tool
from ledger.log.lifecycle import NOT_MADE

ARRIVAL_SECONDS = 2
"""A framework says nothing of a call that it drops, as for bad arguments, or keeps for approval."""


class Asked(NamedTuple):
    call_id: str
    tool: str


@dataclass
class _Reply:
    decided_at: int
    outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    """By call id. It is None while the call is under way."""


_REPLIES = WeakKeyDictionary[Run, LRUCache[str, _Reply]]()
_LOCK = threading.Lock()


class PlaceInReply:
    """One call's place. `earlier` are the calls before it, and `reply` is the same for them all."""

    def __init__(self, run: Run, reply: str, call_id: str, earlier: Sequence[Asked]) -> None:
        self._run, self._call_id, self._earlier = run, call_id, earlier
        with _LOCK:
            replies = _REPLIES.setdefault(run, LRUCache(100))
            if reply not in replies:
                replies[reply] = _Reply(run.view.events(run.head)[-1].offset)
            self._reply = replies[reply]
        self.decided_at = self._reply.decided_at

    @contextmanager
    def making(self) -> Iterator[list[Outcome]]:
        """Put the call's outcome in the list."""
        ended = [Outcome(Status.FAILED)]
        self._reply.outcomes[self._call_id] = None
        try:
            yield ended
        finally:
            self._reply.outcomes[self._call_id] = ended[-1]

    def pauses(self) -> Iterator[float]:
        """The seconds to sleep, again and again, until the writes before it have ended."""
        outcomes, deadline = self._reply.outcomes, time.monotonic() + ARRIVAL_SECONDS
        for each in self._writes_before():
            while outcomes.get(each.call_id) is None:
                is_coming = time.monotonic() < deadline and not self._was_made(each)
                if not (each.call_id in outcomes or is_coming):
                    break
                yield 0.005

    def refusal(self) -> Outcome | None:
        """If a write before it has no effect to wait for, the model has to decide again."""
        for each in self._writes_before():
            outcome = self._reply.outcomes.get(each.call_id)
            has_effect = outcome and outcome.effect and outcome.status != Status.REFUSED
            if not (has_effect or self._was_made(each)):
                why = (
                    f"{each.tool} before it had not been made. Once that is done, call this again."
                )
                return Outcome(Status.FAILED, error=why)
        return None

    def _writes_before(self) -> list[Asked]:
        if self._run.view.find_call(self._call_id) is not None:  # It is being replayed.
            return []
        tools = self._run.tools
        return [each for each in self._earlier if _is_a_write(each.tool, dict(tools))]

    def _was_made(self, call: Asked) -> bool:
        """Before a pause or a kill."""
        offset = self._run.view.find_call(call.call_id)
        outcome = None if offset is None else self._run.view.outcome(offset)
        return outcome is not None and outcome.status not in NOT_MADE


def _is_a_write(name: str, tools: dict[str, Tool]) -> bool:
    """A name that the ledger lacks is a framework's own tool, unless it is a misspelling."""
    meant = [name] if name in tools else difflib.get_close_matches(name, tools, 1, cutoff=0.8)
    return any(not tools[each].read_only for each in meant)
