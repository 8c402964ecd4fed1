"""The controls: the tools by which a model steers its run.

The agent loop, the framework adapters and the MCP proxy all take the controls' names, arguments,
rules and answers from here. The docstrings of the four controls are written for the model.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from ledger import BehindBarrier, Effect, InvalidValue, Outcome, Report, Run, UnknownCheckpoint
from ledger.flow import Flow, blocking, nested, twin

Args = Mapping[str, Any] | str | None

START = "start"
"""The label of the point where the task began."""

MISTAKES = (InvalidValue, UnknownCheckpoint, BehindBarrier)
"""The model can put these right, so it is told of them and the application is not."""

REDO = (
    "Usually false. On going back to a dropped branch, true makes again what was undone there, "
    "with new ids."
)
_JSON_TYPES: Mapping[object, str] = {str: "string", bool: "boolean"}


@dataclass(frozen=True)
class ControlResult:
    """What came of a control. `text` is for the model, and `report` is that of a backtrack.

    A backtrack's notice is not in the text. It is pending, like any other notice.
    """

    text: str
    is_error: bool = False
    report: Report | None = None


class ControlCall(BaseModel):
    """One call of a control, with its arguments checked. The class describes the control."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    name: ClassVar[str]
    """The name of the tool, and of the method of `Run` that carries it out."""
    parallel_advice: ClassVar[str] = ""
    """What the model must know where the calls of one reply run at the same time."""

    @classmethod
    def description(cls, *, parallel: bool = True) -> str:
        """The tool's description. Frameworks and hosts make the calls of a reply in `parallel`."""
        advice = cls.parallel_advice if parallel else ""
        return " ".join(f"{cls.__doc__ or ''} {advice}".split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The JSON schema of the arguments. All are required, as providers' strict modes ask."""
        fields = cls.model_fields
        properties = {
            name: {"type": _JSON_TYPES[each.annotation], "description": each.description}
            for name, each in fields.items()
        }
        return {
            "type": "object",
            "properties": properties,
            "required": list(fields),
            "additionalProperties": False,
        }

    @classmethod
    def parse(cls, args: Args) -> Self:
        """Check the arguments. Raises `InvalidValue`, whose text is for the model."""
        try:
            if isinstance(args, str):
                return cls.model_validate_json(args or "{}")
            return cls.model_validate(args or {})
        except ValidationError as error:
            problems = (": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
            raise InvalidValue(f"Bad arguments for {cls.name}. {'; '.join(problems)}.") from None

    def pass_to(self, method: Callable[..., Any]) -> Any:
        """Call the run's method for this control with these arguments."""
        return method(**dict(self))

    def result(self, returned: Any = None) -> ControlResult:
        """The answer for the model, given what the run's method returned."""
        raise NotImplementedError


class CheckpointCall(ControlCall):
    """Name this point, before a choice that you may want to take back."""

    name = "checkpoint"
    parallel_advice = "Calls that you make alongside this one come after the point."

    label: str = Field(pattern=r"^[^\x00-\x1f\x7f]{1,80}$", description="A short name.")

    @field_validator("label")
    @classmethod
    def _is_not_reserved(cls, label: str) -> str:
        if label == START:
            why = '"start" already names where the task began. Choose another label'
            raise PydanticCustomError("reserved_label", why)
        return label

    def result(self, returned: object = None) -> ControlResult:
        return ControlResult(f"You can backtrack to {_quote(self.label)}.")


class BacktrackCall(ControlCall):
    """Go back to a checkpoint when the work since then was a mistake. What was done since is
    undone where that is possible, and what is staged is never sent. You will be told what still
    stands."""

    name = "backtrack"
    parallel_advice = "Call it on its own."

    to: str = Field(description='The label of a checkpoint, or "start" for where the task began.')
    reason: str = Field(
        min_length=1, description="Why this was wrong, and all you learned that you will need."
    )
    redo: bool = Field(default=False, description=REDO)

    def check_target(self, usable: Sequence[str], since: str = "the user's last message") -> None:
        """Raise `InvalidValue` unless it goes to one of the labels that were set `since` then.

        Going further back would drop the user's message, and undo work that they have seen.
        """
        if self.to not in usable:
            listed = ", ".join(map(_quote, [*usable[:1], *usable[1:][-49:]]))
            advice = f" Use one of {listed}." if usable else ""
            raise InvalidValue(f"There is no checkpoint {_quote(self.to)} since {since}.{advice}")

    def pass_to(self, method: Callable[..., Any]) -> Any:
        return method(self.to, reason=self.reason, redo=self.redo)

    def result(self, returned: Report | None = None) -> ControlResult:
        text = f"You are back at {_quote(self.to)}."
        if returned is not None:
            text += (
                f" Undone: {len(returned.undone)}. Never sent: {len(returned.discarded)}."
                f" Still standing, or may be: {len(returned.flagged)}."
            )
            text = "\n".join([text, *self._what_is_missing(returned)])
        return ControlResult(text, report=returned)

    def _what_is_missing(self, report: Report) -> Iterator[str]:
        for each in report.redone:
            yield f"- Redo of {each.tool}, as effect {each.id}: {each.status}."
        yield from report.conflicts
        if report.missing:
            how = "" if self.redo else " To make them again, repeat this call with redo."
            yield f"This branch counts on calls that no longer hold: {len(report.missing)}.{how}"


class NoteCall(ControlCall):
    """Keep something that you learned. Notes outlast every backtrack and compaction."""

    name = "note"

    text: str = Field(min_length=1, max_length=2000, description="What you learned.")

    def result(self, returned: object = None) -> ControlResult:
        return ControlResult("Noted.")


class CommitCall(ControlCall):
    """Send everything that is staged, in order. Call it only once you are sure of the work,
    since what has been sent may be impossible to take back."""

    name = "commit"
    parallel_advice = "Call it on its own."

    def result(self, returned: Sequence[Effect] = ()) -> ControlResult:
        lines = [f"- {each.tool} (effect {each.id}): {Outcome(each.status)}" for each in returned]
        return ControlResult("\n".join(["Committed.", *lines]) if lines else "Nothing was staged.")


CONTROLS: Mapping[str, type[ControlCall]] = {
    each.name: each for each in (CheckpointCall, BacktrackCall, NoteCall, CommitCall)
}


def parse_call(name: str, args: Args, *, calls_in_reply: int) -> ControlCall:
    """Check a call of a control, where the calls of one reply run at the same time.

    A backtrack or a commit must be alone. A commit could otherwise send news of work that then
    fails, and a backtrack would leave the other calls on neither branch.
    """
    if calls_in_reply > 1 and name in (BacktrackCall.name, CommitCall.name):
        nothing = "taken back" if name == BacktrackCall.name else "sent"
        raise InvalidValue(f"Nothing was {nothing}. Call {name} again, on its own.")
    return CONTROLS[name].parse(args)


def label_set_by(name: str, args: Args) -> str | None:
    """The label that a call sets, or None unless it is a valid call of `checkpoint`."""
    try:
        return CheckpointCall.parse(args).label if name == CheckpointCall.name else None
    except InvalidValue:
        return None


def labels_since(run: Run, offset: int) -> list[str]:
    """The labels on the run's branch from that offset on, oldest first."""
    offsets = run.checkpoints
    return sorted((each for each in offsets if offsets[each] >= offset), key=offsets.__getitem__)


def dropped_labels_since(run: Run, offset: int) -> list[str]:
    """The labels on the branches that passed that offset and were then dropped, oldest first."""
    view, on_branch = run.view, run.checkpoints
    events = (each for each in view.events(offset, kinds=["checkpointed"]) if not each.erased)
    latest = {each.content["label"]: each.offset for each in events}
    dropped = sorted(latest.keys() - on_branch.keys(), key=latest.__getitem__)
    return [each for each in dropped if offset in view.path(each)]


@blocking
def steer(run: Run, name: str, args: Args) -> Flow[ControlResult]:
    """Carry out a control now. Rewinding a history that is kept elsewhere is left to the caller."""
    try:
        call = CONTROLS[name].parse(args)
        return call.result((yield from call.pass_to(nested(getattr(run, name)))))
    except MISTAKES as mistake:
        return ControlResult(str(mistake), is_error=True)


asteer = twin(steer)


def _quote(label: str) -> str:
    return json.dumps(label[:200], ensure_ascii=False)
