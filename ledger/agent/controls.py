"""The loop's controls: those of `ledger.controls`, and its own. The model reads the docstrings."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, SkipJsonSchema
from pydantic_core.core_schema import NullableSchema, StringSchema

from ledger import BadArguments
from ledger.agent.conditions import Action, Condition, Constraint, Plan
from ledger.agent.data import as_json
from ledger.agent.model import ToolSpec
from ledger.agent.policy import Frozen, Policy
from ledger.controls import CheckpointCall, NoteCall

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
    """Go back when an earlier choice was wrong, instead of patching over it. What was done since
    is undone where possible, and you forget it."""

    to: Label | None = Field(
        None, description='"start", or "step-4" for before the reply with that step.'
    )
    steps: SkipJsonSchema[int | None] = None
    """How many checkpoints back. A model finds it easier to name the place."""
    reason: Short = Field(description="Why, and all that you learned.")
    redo: bool = False
    """The brief explains it, once there is a dropped branch."""


class BacktrackToLabel(BacktrackBySteps):
    __doc__ = BacktrackBySteps.__doc__

    to: Label | None = Field(None, description='A checkpoint\'s label, such as "start".')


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


def allowed(policy: Policy, *, plans: bool) -> Iterator[str]:
    """The names of the controls that the model may call, whether or not it is shown them yet.

    One whose budget is used up stays, because providers discard their cache and the model's
    earlier thinking when its tools change.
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


class _LeanSchema(GenerateJsonSchema):
    """Only what a model needs. `parse` checks the rest, and llama.cpp cannot compile some of it."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def str_schema(self, schema: StringSchema) -> JsonSchemaValue:
        return {"type": "string"}

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


@cache
def spec_of(name: str, arguments: type[BaseModel]) -> ToolSpec:
    schema = arguments.model_json_schema(schema_generator=_LeanSchema)
    for part in (schema, *schema.get("$defs", {}).values()):
        del part["title"]
        for each in part["properties"].values():
            if not each.get("default", True):
                del each["default"]
    return ToolSpec(name, " ".join(schema.pop("description").split()), schema)


def parse(arguments: type[F], given: object) -> F:
    try:
        return arguments.model_validate(as_json(given))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
        raise BadArguments("; ".join(problems) + ".") from error
