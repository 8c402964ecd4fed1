"""One invocation at a time on a thread. The others wait, in the order in which they came.

A turn begins before the invocation reads its checkpoint, so it sees all that the last one said.
This orders the invocations of one saver. Between savers and processes, the run's one writer does.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from langgraph.config import get_config

from ledger import RunBusy
from ledger.adapters.langgraph.internals import Invocation

_POLL_SECONDS = 0.01
_UNREAD_SECONDS = 0.5
"""A stream that its reader has left for this long, to invoke the thread again, loses its turn."""


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting = deque[Invocation]()
        self._current: Invocation | None = None
        self._writes = 0

    @property
    def is_taken(self) -> bool:
        return self._current is not None and not self._current.is_over

    @property
    def ended_at(self) -> float:
        return (self._current and self._current.ended_at) or 0

    def is_held_by(self, invocation: Invocation) -> bool:
        return invocation.is_same_as(self._current)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds a write. One that outlives its invocation holds the next back, so that the
        model learns its result."""
        with self._lock:
            self._writes += 1
        try:
            yield
        finally:
            with self._lock:
                self._writes -= 1

    def take(self, invocation: Invocation, deadline: float) -> Iterator[float]:
        """Yields seconds to sleep until the turn is this invocation's, or the deadline passes."""
        with self._lock:
            self._waiting.append(invocation)
        try:
            read_at = time.monotonic()
            while True:
                with self._lock:
                    now, current = time.monotonic(), self._current
                    if not (current and current.is_left_unread_for(invocation)):
                        read_at = now
                    is_free = not self.is_taken or now - read_at >= _UNREAD_SECONDS
                    # A stray write that hangs must not close the thread for good.
                    is_quiet = not self._writes or now >= deadline
                    is_next = self._waiting[0] is invocation or now - read_at >= _UNREAD_SECONDS
                    if is_free and is_quiet and is_next:
                        self._current = invocation
                        return
                if now >= deadline:
                    return
                yield _POLL_SECONDS
        finally:
            with self._lock:
                self._waiting.remove(invocation)


def busy(thread: str, seconds: float) -> RunBusy:
    if _calling_thread() == thread:
        return RunBusy(
            f"Thread {thread!r} was invoked from one of its own steps, and cannot wait for itself. "
            "To delegate to another agent, give it no thread_id, or one of its own."
        )
    return RunBusy(
        f"Thread {thread!r} is still busy after {seconds:g} seconds, so this input was not taken. "
        "Send it again later, or raise wait= of the LedgerSaver. An unfinished invocation, a "
        "stream that was left open, or a saver.run() block elsewhere has the thread."
    )


def _calling_thread() -> str | None:
    try:
        return str(get_config()["configurable"]["thread_id"])
    except (RuntimeError, KeyError):
        return None
