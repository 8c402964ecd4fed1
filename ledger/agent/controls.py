"""The loop's controls: those of `ledger.controls`, and its own. The model reads the docstrings."""

from collections.abc import Iterator
from functools import cache, cached_property
from inspect import cleandoc
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from ledger import BadArguments
from ledger.agent.conditions import Action, Condition, Constraint, Plan
from ledger.agent.data import as_json
from ledger.agent.model import ToolSpec
from ledger.agent.policy import Frozen, Policy
from ledger.controls import REDO, BacktrackCall, CheckpointCall, NoteCall

F = TypeVar("F", bound=BaseModel)
Label = Annotated[str, StringConstraints(strip_whitespace=True)]
Short = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Finish(Frozen):
    """Give your answer. The work is checked, and only then is anything staged sent."""

    answer: str


class AskHuman(Frozen):
    """Stop until a person answers. Say precisely what you need, and what depends on it."""

    question: Short


class ReadArtifact(Frozen):
    """Read the whole result of an earlier step, such as "step-4", from a character on."""

    name: str
    start: int = Field(0, ge=0)


class Wait(Frozen):
    """Let a real process get on. Afterwards you may repeat the call that watches it."""

    seconds: float = Field(ge=1, le=600)


class BacktrackBySteps(Frozen):
    __doc__ = f"{BacktrackCall.description(parallel=False)} Give `to` or `steps`."

    to: Label | None = Field(None, description="A checkpoint's label.")
    steps: int | None = Field(None, description="How many checkpoints back. 1 is the latest.")
    reason: Short = Field(description="Why this branch is wrong.")
    redo: bool = Field(False, description=REDO)


class RecordFact(Frozen):
    """Record a fact, citing the step whose result showed it. A guess is not a fact."""

    text: Short
    step: int


class Suppose(Frozen):
    """Adopt a provisional explanation. A call that fits its prediction supports or refutes it."""

    claim: Short
    action: Action | None = Field(None, description="What you will do about it first, if anything.")
    prediction: Condition

    @cached_property
    def key(self) -> str:
        return self.prediction._key + (self.action._key if self.action else "")


class Probe(Frozen):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)


class Reconsider(Frozen):
    """Step back and weigh the evidence. Call it when told to. Keep each answer short."""

    unfinished: Short = Field(description="What of the goal is still not done.")
    established: Short = Field(description="What the last attempt did establish.")
    assumption: Short = Field(description="The assumption that is doing most work.")
    refutation: Short = Field(description="What would refute it.")
    rivals: list[Short] = Field(min_length=1, max_length=10, description="Other explanations.")
    test: Probe = Field(description="The smallest reversible call that separates them.")


class Delegate(Frozen):
    """The arguments of any helper."""

    task: str = Field(min_length=1, description="All that it needs to know.")


class Constrain(Frozen):
    """Give the constraints that the agent must keep to, or none if the work is sound."""

    constraints: list[Constraint] = Field(max_length=20)


CONTROLS: dict[str, type[BaseModel]] = {
    "finish": Finish,
    "ask_human": AskHuman,
    "read_artifact": ReadArtifact,
    "wait": Wait,
    "backtrack": BacktrackBySteps,
    "checkpoint": CheckpointCall,
    "note": NoteCall,
    "plan": Plan,
    "fact": RecordFact,
    "hypothesis": Suppose,
    "reconsider": Reconsider,
}


def offered(policy: Policy, *, plans: bool) -> Iterator[str]:
    """The names of the controls that the model gets.

    One whose budget is used up is still offered, because providers discard a model's earlier
    thinking when its tools change.
    """
    yield from ("finish", "ask_human", "read_artifact", "note")
    if policy.budget.backtracks != 0:
        yield from ("backtrack", "checkpoint")
    if policy.loops:
        yield "wait"
    if plans:
        yield "plan"
    if policy.reconsider:
        yield from ("fact", "hypothesis", "reconsider")


@cache
def spec_of(name: str, arguments: type[BaseModel]) -> ToolSpec:
    schema = arguments.model_json_schema()
    for part in (schema, *schema.get("$defs", {}).values()):
        for each in (part, *part["properties"].values()):
            each.pop("title", None)
    return ToolSpec(name, cleandoc(schema.pop("description")), schema)


def parse(arguments: type[F], given: object) -> F:
    try:
        return arguments.model_validate(as_json(given))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
        raise BadArguments("; ".join(problems) + ".") from error
