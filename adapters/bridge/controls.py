"""The controls: the tools by which a model steers its run. It reads these docstrings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ledger import BehindBarrier, Effect, InvalidValue, Outcome, Report, Run, UnknownCheckpoint

Args = Mapping[str, Any] | str | None

_MISTAKES = (InvalidValue, UnknownCheckpoint, BehindBarrier)
"""The model can put these right, so they are answers and not errors."""


@dataclass(frozen=True)
class Steered:
    """What came of a control. `text` is for the model, and `report` is that of a backtrack.

    A backtrack's notice is not in the text. It is pending, like any other.
    """

    text: str
    is_error: bool = False
    report: Report | None = None


class Control(BaseModel):
    """A control's arguments. The class has what a framework needs in order to offer it."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: ClassVar[str]

    @classmethod
    def description(cls) -> str:
        return " ".join(cleandoc(cls.__doc__ or "").split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The JSON schema of the arguments. All are required, as providers' strict modes ask."""
        fields = cls.model_fields
        properties = {n: {"type": "string", "description": fields[n].description} for n in fields}
        return {
            "type": "object",
            "properties": properties,
            "required": list(fields),
            "additionalProperties": False,
        }

    @classmethod
    def parse(cls, args: Args) -> Self:
        """Raises `InvalidValue`, whose text is for the model."""
        try:
            if isinstance(args, str):
                return cls.model_validate_json(args or "{}")
            return cls.model_validate(args or {})
        except ValidationError as error:
            problems = (": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
            raise InvalidValue(f"Bad arguments for {cls.name}. {'; '.join(problems)}.") from None

    def _act(self, run: Run) -> Steered:
        raise NotImplementedError

    async def _aact(self, run: Run) -> Steered:
        raise NotImplementedError


class Checkpoint(Control):
    """Name this point, before a choice that you may want to take back. Calls that you make
    alongside this one come after the point."""

    name = "checkpoint"

    label: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,80}$", description="A short name.")

    def _act(self, run: Run) -> Steered:
        run.checkpoint(self.label)
        return self.done()

    async def _aact(self, run: Run) -> Steered:
        await run.acheckpoint(self.label)
        return self.done()

    def done(self) -> Steered:
        return Steered(f"You can backtrack to {_quote(self.label)}.")


class Backtrack(Control):
    """Go back to a checkpoint when the work since then was a mistake. What was done since is
    undone where that is possible, and what is staged is never sent. You will be told what still
    stands. Call it on its own."""

    name = "backtrack"

    to: str = Field(description='The label of a checkpoint, or "start" for where the task began.')
    reason: str = Field(
        min_length=1, description="Why this was wrong, and all you learned that you will need."
    )

    def _act(self, run: Run) -> Steered:
        return self._done(run.backtrack(self.to, reason=self.reason))

    async def _aact(self, run: Run) -> Steered:
        return self._done(await run.abacktrack(self.to, reason=self.reason))

    def _done(self, report: Report) -> Steered:
        counts = (
            f"Undone: {len(report.undone)}. Never sent: {len(report.discarded)}. "
            f"Still standing, or may be: {len(report.flagged)}."
        )
        return Steered(f"You are back at {_quote(self.to)}. {counts}", report=report)


class Commit(Control):
    """Send everything that is staged, in order. Call it only once you are sure of the work,
    since what has been sent may be impossible to take back. Call it on its own."""

    name = "commit"

    def _act(self, run: Run) -> Steered:
        return self._done(run.commit())

    async def _aact(self, run: Run) -> Steered:
        return self._done(await run.acommit())

    def _done(self, sent: list[Effect]) -> Steered:
        lines = [f"- {each.tool} (effect {each.id}): {Outcome(each.status)}" for each in sent]
        return Steered("\n".join(["Committed.", *lines]) if sent else "Nothing was staged.")


CONTROLS: Mapping[str, type[Control]] = {c.name: c for c in (Checkpoint, Backtrack, Commit)}


def steer(run: Run, name: str, args: Args) -> Steered:
    """Carry out a control now. Rewinding the framework's history is left to the adapter."""
    try:
        return CONTROLS[name].parse(args)._act(run)
    except _MISTAKES as mistake:
        return Steered(str(mistake), is_error=True)


async def asteer(run: Run, name: str, args: Args) -> Steered:
    """`steer`, for an async framework."""
    try:
        return await CONTROLS[name].parse(args)._aact(run)
    except _MISTAKES as mistake:
        return Steered(str(mistake), is_error=True)


def _quote(label: str) -> str:
    return json.dumps(label, ensure_ascii=False)
