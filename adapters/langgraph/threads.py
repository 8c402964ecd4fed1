"""Being the writer of each thread's run, for as long as a graph is at work on it.

A run is opened by an invocation or a write, and closed once it has been idle for a while, which
spares a quick next turn from reading the log again. Reading opens nothing, and so sends nothing.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakSet

from langchain_core.tools import BaseTool

from ledger import (
    Effect,
    Ledger,
    LedgerError,
    Run,
    RunClosed,
    StoreError,
    TypedEvent,
    UnknownRun,
)
from ledger.adapters.bridge import release
from ledger.adapters.bridge.senders import may_be_sent
from ledger.adapters.langgraph.events import KINDS, decode
from ledger.adapters.langgraph.history import ThreadHistory
from ledger.adapters.langgraph.offload import on_callers_loop
from ledger.adapters.langgraph.serialising import Loaded
from ledger.adapters.langgraph.turns import Turns
from ledger.cached_fold import CachedFold

T = TypeVar("T")

TAGS = {"ledger.framework": "langgraph"}

_SNAPSHOT = "langgraph-1"
"""Raise the number whenever a change could change what `ThreadHistory.summary` gives."""
_LONG_STAY = 200
"""In events."""

logger = logging.getLogger("ledger")


def history_of(ledger: Ledger, name: str, loaded: Loaded, *, is_writer: bool) -> ThreadHistory:
    """The fold of a thread's log, from its snapshot on. A writer leaves a new one if that is due.

    A snapshot is never made from a fold that was kept up in memory, which nothing has redacted.
    """
    try:
        log = CachedFold(ledger, name, _SNAPSHOT, KINDS)
    except UnknownRun:
        return ThreadHistory()
    history = ThreadHistory(loaded)
    if log.snapshot:
        history.restore(log.snapshot, lambda: map(decode, log.earlier()))
    history = history.after_all(map(decode, log.later()))
    if is_writer and log.is_due:
        log.save(history.summary())
    return history


class Thread:
    """One thread in use. Whoever writes holds `lock`, which is notified of each checkpoint."""

    def __init__(self, ledger: Ledger, name: str, wait: float, loaded: Loaded) -> None:
        self.ledger, self.name, self.wait, self._loaded = ledger, name, wait, loaded
        self.lock = threading.Condition()
        self.users, self.used_at = 0, time.monotonic()
        self.history = ThreadHistory()
        self.adopted: dict[str, BaseTool] = {}
        self.answered: dict[str, list[Effect]] = {}
        """By checkpoint: outcomes that the graph has been given, and the next one will hold."""
        self.told: dict[str, int] = {}
        """By checkpoint: how many notices the next one will have heard."""
        self.made: dict[str, tuple[str | None, str]] = {}
        """By effect: its call id and its tool. This saves reading every effect at each step."""
        self.inherited: list[Effect] = []
        """What was still to be sent when the run was opened, until its turn resumes or ends."""
        self.turns = Turns()
        self.unsaved: dict[str, Exception] = {}
        """By namespace: why a save of this turn failed. LangGraph saves nothing after it."""
        self.asked_at = ""
        """The checkpoint under which it last asked a person something."""
        self.questions: dict[str, str] = {}
        """What each task asked then."""
        self.blocked: dict[str, str] = {}
        """By checkpoint that is still to be saved: the guardrail that blocked the turn there."""
        self._run: Run | None = None
        self._opened_at = self._logged = 0
        self._has_read_effects = False

    @property
    def is_open(self) -> bool:
        return self._run is not None

    @property
    def run(self) -> Run:
        return self.open(self.wait)

    def open(self, wait: float) -> Run:
        with self.lock:
            if self._run is None:
                run = self.ledger.arun(self.name, tags=TAGS, wait=wait)
                on_callers_loop(run.__enter__, run.__aenter__)
                try:
                    self.history = history_of(self.ledger, self.name, self._loaded, is_writer=True)
                except BaseException:
                    run.close()
                    raise
                self._run, self._opened_at, self._has_read_effects = run, run.head, False
                self._logged = 0
            return self._run

    def read_effects(self) -> None:
        """Fill `made` and `inherited`, which only the middleware needs, before its first call."""
        if not self._has_read_effects:
            effects = self.ledger.effects(self.name)
            self.made = {each.id: (each.call_id, each.tool) for each in effects}
            earlier = (each for each in effects if each.offset <= self._opened_at)
            self.inherited = [each for each in earlier if may_be_sent(each) and not each.abandoned]
            self._has_read_effects = True

    @property
    def may_have_inherited(self) -> bool:
        return bool(self.inherited) or not self._has_read_effects

    def log(self, *events: TypedEvent) -> None:
        with self.lock:
            self.run.log(*events)
            self._logged += len(events)
            with self.history.lock:
                self.history = self.history.after_all(events)
            self.lock.notify_all()

    def close(self) -> None:
        with self.lock:
            run, self._run = self._run, None
            if run is None:
                return
            self.answered.clear()
            self.told.clear()
            self.adopted.clear()
            try:
                release(run, self._opened_at)
                if self._logged >= _LONG_STAY:  # So that readers need not wait for the next turn.
                    history_of(self.ledger, self.name, self._loaded, is_writer=True)
            except LedgerError:
                logger.info("Thread %r could not be read on closing.", self.name, exc_info=True)
            finally:
                try:
                    run.close()
                except StoreError:
                    logger.warning("Thread %r was not closed cleanly.", self.name, exc_info=True)


class Threads:
    def __init__(self, ledger: Ledger, idle: float, wait: float) -> None:
        self.ledger, self._idle, self._wait = ledger, idle, wait
        self._loaded = Loaded()
        self.start_afresh()
        _ALL.add(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._threads: dict[str, Thread] = {}
        self._is_sweeping = False

    @contextmanager
    def using(self, name: str) -> Iterator[Thread]:
        """Keep a thread from being closed. This does no I/O, so async code may use it too."""
        with self._lock:
            if name not in self._threads:
                self._threads[name] = Thread(self.ledger, name, self._wait, self._loaded)
            thread = self._threads[name]
            thread.users += 1
            if not self._is_sweeping:
                self._is_sweeping = True
                threading.Thread(target=self._sweep, name="ledger-idle", daemon=True).start()
        try:
            yield thread
        finally:
            with self._lock:
                thread.users, thread.used_at = thread.users - 1, time.monotonic()

    @contextmanager
    def writing(self, name: str) -> Iterator[Thread]:
        """A thread that is open, and locked."""
        with self.using(name) as thread, thread.lock:
            try:
                thread.run  # noqa: B018
                yield thread
            except (RunClosed, StoreError):
                thread.close()  # What it remembers may be stale. The next use reads the log.
                raise

    def read(self, name: str, look: Callable[[ThreadHistory], T]) -> T:
        if (thread := self._threads.get(name)) and thread.is_open:
            with (history := thread.history).lock:
                return look(history)
        return look(history_of(self.ledger, name, self._loaded, is_writer=False))

    def events(self, name: str) -> Iterator[TypedEvent]:
        """A thread's events from the store. One that was never written to has none."""
        with suppress(UnknownRun):
            yield from map(decode, self.ledger.iter_events(name, kinds=KINDS))

    def names(self) -> list[str]:
        return [each.name for each in self.ledger.runs(tags=TAGS)]

    def release(self, name: str, idle: float = 0) -> None:
        """Close a thread, unless it is in use or was used in the last `idle` seconds."""

        def is_idle(thread: Thread) -> bool:
            used_at = max(thread.used_at, thread.turns.ended_at)
            is_used = thread.users or thread.turns.is_taken
            return not is_used and time.monotonic() - used_at >= idle

        if (thread := self._threads.get(name)) and is_idle(thread):
            # It stays listed until it is closed, so a newcomer waits on its lock and reopens it.
            with thread.lock:
                if is_idle(thread):
                    thread.close()
                with self._lock:
                    is_used = thread.users or thread.is_open or thread.turns.is_taken
                    if self._threads.get(name) is thread and not is_used:
                        del self._threads[name]

    def _sweep(self) -> None:
        while True:
            time.sleep(min(max(self._idle / 4, 0.01), 1))
            with self._lock:
                if not (names := list(self._threads)):
                    self._is_sweeping = False
                    return
            for name in names:
                self.release(name, self._idle)


_ALL = WeakSet[Threads]()


def _leave_to_the_parent() -> None:
    """The runs that were open at a fork stay the parent's, and so does the sweeper."""
    for each in _ALL:
        each.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
