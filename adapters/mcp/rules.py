"""What a policy can say. The fields of these classes are the keys of its file."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from ledger.adapters.mcp.expressions import Expression, Template, suggest

T = TypeVar("T")


def _expression(value: Any) -> Expression:
    if not isinstance(value, str | bool):
        raise ValueError("It must be true, false or an expression in quotes.")
    return Expression(str(value))


def _table(value: Any) -> Template:
    if not isinstance(value, dict):
        raise ValueError('It must be a table, such as { path = "{{ args.path }}" }.')
    return Template(value)


def _target(value: Any) -> Template:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError('It must be a name, such as "order:{{ args.id }}".')
    if ":" in value or "{{" in value:
        return Template(value)
    # As for `@tool`, it names an argument. Taken for a constant, a slip would go unnoticed.
    return Template(f"{value}:{{{{ args[{value!r}] }}}}")


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        pattern = re.compile(value)
    except (re.error, TypeError) as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}.") from None
    if pattern.search(""):
        raise ValueError(f"{value!r} matches an error that says nothing. Name the error's words.")
    return pattern


def _using_only(names: str, make: Callable[[Any], Expression | Template]) -> PlainValidator:
    def validate(value: Any) -> Expression | Template:
        made = make(value)
        for name in sorted(made.names - set(names.split())):
            raise ValueError(f"{name} is not known here. {suggest(name, names.split())}")
        return made

    return PlainValidator(validate)


_SENDING = "args key"
_CHECKING = f"{_SENDING} before"
_UNDOING = f"{_CHECKING} result after undo_key"

Several = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Errors = Several[Annotated[re.Pattern[str], PlainValidator(_pattern)]]
Approval = Annotated[Expression, _using_only("args", _expression)]
Condition = Annotated[Expression, _using_only(f"{_UNDOING} now", _expression)]


class PolicyTable(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class Look(PolicyTable):
    """A call of a read-only tool, and the value to take from its reply."""

    tool: str
    args: Annotated[Template, _using_only(_UNDOING, _table)] = Template({})
    value: Annotated[Expression, _using_only(f"{_UNDOING} reply", _expression)] | None = None
    absent: Errors = []


class Check(PolicyTable):
    look: Several[Look] = []
    applied: Condition | None = None
    not_applied: Condition | None = None
    result: Annotated[Template, _using_only(f"{_CHECKING} now", Template)] | None = None

    @model_validator(mode="after")
    def _can_tell(self) -> Self:
        if not (self.applied or self.not_applied):
            raise ValueError("It needs applied, not_applied or both, to say what the look proves.")
        return self


class UndoStep(PolicyTable):
    tool: str
    args: Annotated[Template, _using_only(f"{_UNDOING} now", _table)] = Template({})


class Obstacle(PolicyTable):
    when: Condition
    reason: str


class Undo(UndoStep):
    then: Several[UndoStep] = []
    look: Several[Look] = []
    after: Annotated[Expression, _using_only(f"{_CHECKING} result now", _expression)] | None = None
    cannot: Several[Obstacle] = []
    needless: Condition | None = None
    unchanged: Condition


class Defaults(PolicyTable):
    read_only: bool | None = None
    staged: bool = False
    approval: Approval | None = None
    serial: bool = False
    lag: float = Field(default=30, ge=0)
    timeout: float = Field(default=600, gt=0)
    not_applied: Errors = []

    @property
    def may_need_approval(self) -> bool:
        return self.approval is not None and self.approval.text != "False"


class Rule(Defaults):
    target: Several[Annotated[Template, _using_only("args", _target)]] = []
    once: bool = False
    repeatable: bool = False
    idempotent: bool = False
    add_args: Annotated[Template, _using_only(_SENDING, _table)] = Template({})
    prepare: Several[Look] = []
    check: Check | None = None
    undo: Undo | None = None
    check_undo: Check | None = None

    @property
    def for_writers(self) -> list[str]:
        """The keys given here that make sense only of a tool that writes."""
        return sorted(self.model_fields_set - {"read_only", "timeout"})


class Document(PolicyTable):
    extends: str | None = None
    located_by: list[str] | None = None
    defaults: Defaults = Defaults()
    tools: dict[str, Rule] = {}
