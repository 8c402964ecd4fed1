"""What a `fork()` does to the things that a process holds.

A child gets copies of its parent's descriptors and locks, but only one of its threads. So a fork
waits until no other thread is inside a `lock()`, and tells each `Participant` before and after.
Nothing that the child inherits is used there: a `Ledger` opens the store again.
"""

import os
import threading
import time
from contextlib import ExitStack
from typing import TypeVar
from weakref import WeakSet

_TRY_SECONDS = 0.1


class Participant:
    """Its methods run in the forking thread, which has every `lock()`."""

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


P = TypeVar("P", bound=Participant)

no_fork = threading.RLock()
"""For a few lines that no fork may come between, such as opening a file and keeping it."""

_locks: "WeakSet[threading.RLock]" = WeakSet()
_participants = WeakSet[Participant]()


class _Fork(threading.local):
    def __init__(self) -> None:
        self.held = ExitStack()


_fork = _Fork()


def lock() -> "threading.RLock":
    """A lock that a fork waits for, so that no child finds it held by a thread that is gone."""
    with no_fork:
        _locks.add(made := threading.RLock())
    return made


def join(participant: Participant) -> None:
    with no_fork:
        _participants.add(participant)


def participants(kind: type[P]) -> list[P]:
    with no_fork:
        return [each for each in _participants if isinstance(each, kind)]


def _take_locks() -> bool:
    _fork.held.enter_context(no_fork)
    for each in list(_locks):
        if not each.acquire(timeout=_TRY_SECONDS):
            return False
        _fork.held.callback(each.release)
    return True


def _before() -> None:
    # A thread that has one of the locks may be waiting for another, so give all up and try again.
    while not _take_locks():
        _fork.held.close()
        time.sleep(0.001)
    with ExitStack() as calls:  # Each is told, even if another fails.
        for each in list(_participants):
            calls.callback(each.before_fork)


def _after_in_parent() -> None:
    with _fork.held as calls:
        for each in participants(Participant):
            calls.callback(each.after_fork_in_parent)


def _after_in_child() -> None:
    with _fork.held as calls:
        for each in list(_participants):
            calls.callback(each.after_fork_in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )
