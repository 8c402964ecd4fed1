"""Telling that an agent is running inside a tool of another agent's conversation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ledger import Outcome


@dataclass
class Delegation:
    """A conversation's tool is running, and any agent inside it works for that conversation."""

    conversation: object
    outcomes: list[Outcome] = field(default_factory=list)
    """Of the calls that such agents have made, in whichever run."""
    is_over: bool = False


_DELEGATIONS = ContextVar[tuple[Delegation, ...]]("ledger_delegations", default=())


def delegations() -> list[Delegation]:
    """Those that the current code is inside, innermost first. A task may outlive one."""
    return [each for each in _DELEGATIONS.get() if not each.is_over]


@contextmanager
def delegating(conversation: object) -> Iterator[None]:
    """Surrounds the application's code, which may run another agent."""
    token = _DELEGATIONS.set((ours := Delegation(conversation), *delegations()))
    try:
        yield
    finally:
        ours.is_over = True
        _DELEGATIONS.reset(token)
