"""How a call is sent after its turn: from the outbox, after an approval, or again by its key.

A framework's tool works with its turn's deps, configuration and closure, none of which the log
can hold. So each call leaves a sender in memory, for its own effect and for no other.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from cachetools import LRUCache

from ledger import Effect, NotApplied
from ledger.flow import ENCLOSING, is_async
from ledger.log.lifecycle import MAY_HAVE_FAILED, MAY_LAND

MAX_UNSENT = 1000
MAX_UNSETTLED = 100
"""For each tool. Another process may send an effect, and then nothing here lets its sender go."""

Send = Callable[[Effect], Any]
"""Runs a tool on `effect.args`, and returns JSON data. It is plain, or a coroutine function."""


class ContextGone(NotApplied):
    """A `Send` raises this, before it enters its tool, if what the tool needs has been closed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} Declare the tool with send=, or discard this call.", retry=True)


class Sender:
    """A `Send`, with the context variables of its call, in which a tenant is often kept."""

    def __init__(self, send: Send) -> None:
        self._send, self._variables = send, copy_context()
        self.offset = 0
        """That of its effect, once it is kept."""

    async def run(self, effect: Effect, around: AbstractContextManager[None]) -> Any:
        variables = self._variables.copy()
        variables.run(ENCLOSING.set, ENCLOSING.get())

        async def send() -> Any:
            with around:
                return await run_off_loop(partial(self._send, effect))

        return await asyncio.create_task(send(), context=variables)


class Senders:
    """One tool's senders. The oldest give way to new ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsent = LRUCache[tuple[str, str], Sender](MAX_UNSENT)
        # These are kept apart, so that a burst of errors cannot crowd out a waiting approval.
        self._unsettled = LRUCache[tuple[str, str], Sender](MAX_UNSETTLED)
        self._calling: dict[tuple[str, str | None], Sender] = {}

    def __len__(self) -> int:
        return len(self._unsent) + len(self._unsettled)

    @contextmanager
    def during(self, run: str, call_id: str | None, sender: Sender) -> Iterator[None]:
        """Surrounds a call, whose effect may be sent before the caller has learnt its id."""
        if call_id is not None:
            self._calling[run, call_id] = sender
        try:
            yield
        finally:
            self._calling.pop((run, call_id), None)

    def keep(self, effect: Effect, sender: Sender) -> None:
        """Keep it if the effect may yet be sent, unless the effect has one already."""
        key = effect.run, effect.id
        with self._lock:
            earlier = self._unsent.pop(key, None) or self._unsettled.pop(key, None)
            sender = sender if earlier is None else earlier
            sender.offset = effect.offset
            if effect.status.is_unsent:
                self._unsent[key] = sender
            elif may_be_sent(effect):
                self._unsettled[key] = sender

    def find(self, effect: Effect) -> Sender | None:
        key = effect.run, effect.id
        with self._lock:
            kept = self._unsent.get(key) or self._unsettled.get(key)
        # A new branch uses the call ids of an abandoned one again.
        return kept or (None if effect.abandoned else self._calling.get((key[0], effect.call_id)))

    def of_run(self, run: str) -> list[tuple[str, int, bool]]:
        """The id and offset of each effect of the run that has one, and whether it was unsent."""
        with self._lock:
            return [
                (id, kept[name, id].offset, kept is self._unsent)
                for kept in (self._unsent, self._unsettled)
                for name, id in list(kept)
                if name == run
            ]

    def drop(self, effect: Effect) -> None:
        with self._lock:
            self._unsent.pop((effect.run, effect.id), None)
            self._unsettled.pop((effect.run, effect.id), None)


async def run_off_loop(function: Callable[[], Any]) -> Any:
    """Await a coroutine function, or run a plain one in a thread and await what it may return."""
    value = function() if is_async(function) else await asyncio.to_thread(function)
    return await value if inspect.isawaitable(value) else value


def may_be_sent(effect: Effect) -> bool:
    """A person can retry what has failed, and a doubt may turn out to have failed."""
    return effect.status.is_unsent or effect.status in MAY_LAND | MAY_HAVE_FAILED
