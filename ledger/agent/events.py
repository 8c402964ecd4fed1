"""The agent's events. This is a stored format, and defaults are part of it.

None of them rewinds. A step belongs to the branches that hold its parent, the message before it.

Anyone can test a guess at a text against its digest. So a digest is logged only of redacted text,
and only in an event that is erased with that text: one that holds it or has it in its `sources`.
"""

from typing import Any, Literal

from pydantic import Field

from ledger import TypedEvent
from ledger.agent.conditions import Constraint, Plan, StepOutcome
from ledger.agent.model import Stop
from ledger.agent.policy import Budget, Frozen, Policy, Spent

Loop = Literal["amnesia", "disagreement", "optimism", "ungrounded"]
Trigger = Literal["same_failure", "contradiction", "variant", "alternation"]
Rule = Literal["repeat", "grounding", "same_failure", "contradiction", "variant", "alternation"]
Check = Literal["verify", "critic"]
Role = Literal["critic", "reader"]

MAX_SUMMARY_CHARS = 300
MAX_BLOCKER_CHARS = 1000


class AgentEvent(TypedEvent):
    cost: Spent = Spent()
    sources: list[tuple[int, int]] = Field(default_factory=list)
    """The (run, offset) of each event this one copies from, for erasure to follow."""

    def to_content(self) -> dict[str, Any]:
        # A policy is logged whole, so that it means the same when a release changes the defaults.
        is_whole = isinstance(self, Configured)
        data = self.model_dump(exclude={"sources"}, exclude_defaults=not is_whole)
        return data | {"sources": [list(each) for each in self.sources]} if self.sources else data


class Inheritance(Frozen):
    """What is left of a parent's budget, and the tries that it has used."""

    budget: Budget
    tries: dict[str, int]


class Configured(AgentEvent, kind="ledger.agent.configured", version=2, rewinds=False):
    """Logged whole, at the start and whenever a resumed run is set up differently."""

    goal: str
    """The first task."""
    policy: Policy
    preamble: str
    """A digest of the system prompt and the tools. A model's thinking is valid only with those."""
    instructions: str = ""
    """They are part of the preamble, so an erasure must be able to find them here."""
    plan: Plan | None = None
    constraints: list[Constraint] = Field(default_factory=list)
    inherited: Inheritance | None = None
    checks: list[Check] = Field(default_factory=list)
    """Functions and models cannot be logged, so a resumed run must be given these again."""

    @classmethod
    def upcast(cls, version: int, data: dict[str, Any]) -> dict[str, Any]:
        budget = data["policy"]["budget"] | {"refused_turns": None}
        return data | {"policy": data["policy"] | {"enforce": "at_once", "budget": budget}}


class Continued(AgentEvent, kind="ledger.agent.continued", rewinds=False):
    """Its parent is a further message of the user's, which is the task from here on."""


class Reported(AgentEvent, kind="ledger.agent.reported", rewinds=False):
    """The caller is about to get its result. Until then, the same words again are a retry."""

    message_id: str | None = None
    """A digest, since a redactor could make two ids one."""


class Briefed(AgentEvent, kind="ledger.agent.briefed", rewinds=False):
    ran_out: str | None = None
    """The model was told that this cap has run out, and that its next reply must answer."""
    reopens: bool = False
    """The task had finished, and goes on because there is news for the user."""


class ModelReplied(AgentEvent, kind="ledger.agent.replied", rewinds=False):
    """Logged just after the model's message, which is its parent."""

    ids: list[str] = Field(default_factory=list)
    stop: Stop = "end"
    checkpoint: str | None = None


class Consulted(AgentEvent, kind="ledger.agent.consulted", rewinds=False):
    role: Role
    step: int
    text: str = ""
    constraints: list[Constraint] = Field(default_factory=list)


class RoundBegan(AgentEvent, kind="ledger.agent.round_began", rewinds=False):
    """The forks that follow are attempts at the task. Each has its own agent events."""

    attempts: int


class RoundEnded(AgentEvent, kind="ledger.agent.round_ended", rewinds=False):
    """The attempts' forks are settled. Its cost is what all of them spent."""

    winner: str | None = None


class Trace(Frozen):
    """The loop's own bookkeeping for a step.

    `call`, `world` and `bars` are digests that would survive the erasure of their texts. So they
    are logged only in version 1 of a step, and for later versions `Memory` works them out.
    """

    call: str = Field(default="", exclude=True)
    """A digest of the tool and arguments."""
    observed: str = ""
    """A digest of what came back. Only a step that reached the world, or a person, has one."""
    world: str = Field(default="", exclude=True)
    """A digest of the branch's writes, up to and including this step."""
    targets: list[str] = Field(default_factory=list)
    writes: bool = False
    changed: bool = False
    transient: bool = False
    guarded: bool = False
    """The repeat guard refused it."""
    advised: list[Rule] = Field(default_factory=list)
    """The rules that told the model what they saw here. They bind if that trouble returns."""
    progress: bool = False
    """It refills tries."""
    held: bool = False
    """It was refused only so that the model would look again."""
    bars: str | None = Field(default=None, exclude=True)
    """With a trigger: the call that must not come next."""
    bars_step: int | None = None
    """The number of a step that asked for that call."""
    verdict: Literal["supported", "refuted"] | None = None
    said: str | None = None
    """The result of a step that has no event of its own, such as a person's answer."""
    child: str | None = None
    met: list[str] = Field(default_factory=list)
    """The conditions of the plan and constraints that the child met."""
    ran_out: str | None = None
    ends: Literal["done", "exhausted"] | None = None


class Step(AgentEvent, kind="ledger.agent.step", version=2, rewinds=False):
    """The record of one call that the model asked for, whether or not it was made.

    Attributes:
        number: Counts from 1 over the whole run.
        args: As validated, or as given if they were bad.
        attempted: It reached a tool, a helper or a person. A control or a refusal did not.
        summary: The start of what came back.
        blocker: Why it is not a success.
        artifacts: The names under which `read_artifact` gives its whole result.
        effect: The id of the effect that it made.
        event: The offset of the event that holds what it observed.
        new_evidence: It showed or changed something that the run had not seen.
        reached: The subgoals whose milestones it reached.
        loop: The loop that it is part of.
        trigger: Why it calls for a reconsideration.
        attempt: With `best_of`, the name of the attempt that took it. Each counts from 1.
        trace: Bookkeeping, and no part of the interface.
    """

    number: int
    turn: int
    tool: str
    args: Any = None
    outcome: StepOutcome
    attempted: bool = False
    summary: str = ""
    blocker: str | None = None
    artifacts: list[str] = Field(default_factory=list)
    effect: str | None = None
    event: int | None = None
    new_evidence: bool = False
    reached: list[str] = Field(default_factory=list)
    loop: Loop | None = None
    trigger: Trigger | None = None
    attempt: str | None = Field(default=None, exclude=True)
    trace: Trace = Field(default=Trace(), repr=False)


BY_KIND: dict[str, type[AgentEvent]] = {
    str(each.__kind__): each
    for each in (
        Configured,
        Continued,
        Reported,
        Briefed,
        ModelReplied,
        Consulted,
        Step,
        RoundBegan,
        RoundEnded,
    )
}
