"""A step before it is logged: what the model asked for, and what came of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ledger import Effect
from ledger.agent.conditions import Action, StepOutcome
from ledger.agent.data import digest_of
from ledger.agent.events import Loop, ModelReplied, Rule, Step, Trigger
from ledger.agent.policy import Spent


def call_of(tool: str, args: Any) -> str:
    return digest_of({tool: args})[:16]


def world_after(world: str, call: str) -> str:
    return digest_of({world: call})[:16]


def with_digests(step: Step, world: str, earlier: Mapping[int, Step]) -> Step:
    """A logged step with the digests that the log leaves out. `world` is the one before it."""
    trace = step.trace
    if trace.call:
        return step
    call, barred = call_of(step.tool, step.args), earlier.get(trace.bars_step or 0)
    digests = {
        "call": call,
        "world": world_after(world, call) if trace.changed else world,
        "bars": barred.trace.call if barred else call if trace.bars_step else None,
    }
    return step.model_copy(update={"trace": trace.model_copy(update=digests)})


@dataclass
class OpenTurn:
    """A reply whose calls do not all have their steps yet. `offset` is that of its message."""

    number: int
    offset: int
    reply: ModelReplied
    message: dict[str, Any]
    steps: list[Step] = field(default_factory=list)

    @property
    def last(self) -> int | None:
        """The index of the first backtrack or finish. Nothing can follow it, so it is made last."""
        names = (call["name"] for call in self.message.get("tool_calls", ()))
        return next((i for i, name in enumerate(names) if name in ("backtrack", "finish")), None)


@dataclass
class StepRequest:
    """One call that the model asked for. A reply without calls counts as one, with no `id`."""

    turn: OpenTurn
    redact: Callable[[Any], Any]
    index: int
    id: str | None
    tool: str
    args: Any
    targets: tuple[str, ...] = ()
    writes: bool = False
    polls: bool = False
    is_repeatable: bool = False
    is_helper: bool = False

    @cached_property
    def call(self) -> str:
        """A digest of the tool and arguments. It is cached, so validate the arguments first."""
        return call_of(self.tool, self.redact(self.args))

    @property
    def call_id(self) -> str:
        return f"turn-{self.turn.number}-{self.index + 1}"

    def fits(self, action: Action, *, wide: bool = False) -> bool:
        return action._selects(self.tool, self.args, self.targets, wide=wide)

    def follows(self, step: Step) -> bool:
        """Whether the model had seen that step when it asked for this."""
        return step.turn < self.turn.number


@dataclass
class StepDraft:
    """What came of a request, before it is logged as a step.

    Attributes:
        text: With `remarks`, what the model is told.
        is_applied: It is a write that took place, whatever its outcome.
        fields: More fields of the `Step`, as `trace` has those of its `Trace`.
        note: With `checkpoint`, what to log together with the step.
        events: The offsets of events that it copies from. `sources` are those of other runs.
    """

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
    is_applied: bool = False

    def advise(self, rule: Rule, *remarks: str) -> None:
        self.trace.setdefault("advised", []).append(rule)
        self.remarks += remarks


def refusal(
    why: str, loop: Loop | None = None, trigger: Trigger | None = None, **trace: Any
) -> StepDraft:
    return StepDraft(why, "failure", why, loop=loop, trigger=trigger, trace=trace)


@dataclass(frozen=True)
class Pause:
    """The run stops without a step, and takes the request up again when it is resumed."""

    reason: str
    for_approval: bool = False
    question: str | None = None


@dataclass(frozen=True)
class HumanAnswer:
    """A person's answer. If it repeats an earlier one, it counts only if it names its question."""

    text: str
    question: str | None
    is_repeat: bool


def awaiting(effect: Effect) -> str:
    return f"Effect {effect.id} ({effect.tool}) awaits approval."
