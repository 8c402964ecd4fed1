"""A step before it is logged: what the model asked for, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ledger import (
    Effect,
)
from ledger.agent.conditions import StepOutcome
from ledger.agent.data import digest_of
from ledger.agent.events import Loop, Trigger
from ledger.agent.policy import Spent


def call_of(tool: str, args: Any) -> str:
    return digest_of({tool: args})[:16]


def world_after(world: str, call: str) -> str:
    return digest_of({world: call})[:16]


@dataclass
class Move:
    """One call of a reply. A reply without calls is one move, which has no `id`."""

    turn: int
    index: int
    id: str | None
    tool: str
    args: Any
    targets: tuple[str, ...] = ()
    writes: bool = False
    polls: bool = False
    is_helper: bool = False
    as_logged: Callable[[Any], Any] | None = None

    @cached_property
    def call(self) -> str:
        """Ask for it only once the arguments are validated."""
        return call_of(self.tool, self.as_logged(self.args) if self.as_logged else self.args)

    @property
    def call_id(self) -> str:
        return f"turn-{self.turn}-{self.index + 1}"


@dataclass
class Draft:
    """The step's record, with `text` and `remarks` for the model, and events to log after it."""

    text: str
    outcome: StepOutcome = "success"
    blocker: str | None = None
    remarks: list[str] = field(default_factory=list)
    loop: Loop | None = None
    trigger: Trigger | None = None
    cost: Spent = field(default_factory=Spent)
    fields: dict[str, Any] = field(default_factory=dict)
    trace: dict[str, Any] = field(default_factory=dict)
    note: str | None = None
    checkpoint: str | None = None
    events: list[int] = field(default_factory=list)
    sources: list[tuple[int, int]] = field(default_factory=list)


def refusal(
    why: str, loop: Loop | None = None, trigger: Trigger | None = None, **trace: Any
) -> Draft:
    return Draft(why, "failure", why, loop=loop, trigger=trigger, trace=trace)


@dataclass(frozen=True)
class Pause:
    """The move stays open, and is taken up again when the run is resumed."""

    reason: str
    for_approval: bool = False
    question: str | None = None


@dataclass(frozen=True)
class Answer:
    """A person's. If it `is_repeat` of an earlier one, it counts only if it names its question."""

    text: str
    question: str | None
    is_repeat: bool


def awaiting(effect: Effect) -> str:
    return f"Effect {effect.id} ({effect.tool}) awaits approval."
