"""Plans and constraints. They test tools, arguments and results, so the loop can enforce them.

The docstrings and descriptions are short because models read them, in the controls' schemas.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ledger import overlap
from ledger.agent.data import digest_of
from ledger.agent.policy import Frozen

StepOutcome = Literal["success", "partial", "failure"]


def _contains(value: Any, part: Any) -> bool:
    if isinstance(value, list):
        return any(matches(part, item) for item in value)
    return part in value


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$not": lambda value, pattern: not matches(pattern, value),
    "$in": lambda value, patterns: any(matches(each, value) for each in patterns),
    "$contains": _contains,
    "$glob": fnmatchcase,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
}


def matches(pattern: Any, value: Any) -> bool:
    """An object matches any that has at least its keys. Anything else must be equal."""
    if not isinstance(pattern, dict):
        return bool(pattern == value) and isinstance(pattern, bool) == isinstance(value, bool)
    for key, inner in pattern.items():
        try:
            if not (
                _OPERATORS[key](value, inner) if key in _OPERATORS else matches(inner, value[key])
            ):
                return False
        except (KeyError, TypeError):
            return False
    return True


def _check_pattern(pattern: Any) -> Any:
    for key, inner in pattern.items() if isinstance(pattern, dict) else ():
        if key.startswith("$") and key not in _OPERATORS:
            raise ValueError(f"{key} is not an operator. Use {' '.join(_OPERATORS)}")
        if key == "$in" and not isinstance(inner, list):
            raise ValueError("$in takes a list")
        for each in inner if key == "$in" else [inner]:
            _check_pattern(each)
    return pattern


_PATTERN = (
    'Keys that are left out match anything. A value may be a test such as {"$gt": 5}: '
    + " ".join(_OPERATORS)
)


class Action(Frozen):
    """The calls that fit all that is given here."""

    tool: str | None = None
    target: str | None = Field(None, description="What is touched, as a glob: order:7, file:*.py")
    args: Annotated[dict[str, Any], AfterValidator(_check_pattern)] = Field(
        default_factory=dict, description=_PATTERN
    )

    @cached_property
    def _key(self) -> str:
        return digest_of(self.model_dump())[:16]

    def _selects(
        self, tool: str | None, args: Any, targets: Sequence[str], *, wide: bool = False
    ) -> bool:
        """Every target must fit. If `wide`, as for a ban, it is enough that one overlaps."""
        if self.tool not in (None, tool) or not matches(self.args, args):
            return False
        if (wanted := self.target) is None:
            return True
        fits = [
            each == wanted or fnmatchcase(each, wanted) or fnmatchcase(each, f"{wanted}/*")
            for each in targets
        ]
        return any(fits) or overlap(targets, [wanted]) if wide else bool(fits) and all(fits)


class Condition(Action):
    """Holds once such a call has had this outcome and result."""

    outcome: StepOutcome = "success"
    result: Annotated[Any, AfterValidator(_check_pattern)] = Field(
        None, description="Matched like args."
    )

    def _expects(self, outcome: StepOutcome, result: Callable[[], Any]) -> bool:
        return outcome == self.outcome and (self.result is None or matches(self.result, result()))


class Subgoal(Frozen):
    name: str = Field(min_length=1)
    actions: list[Action] = Field(default_factory=list, description="The writes it may make.")
    milestone: Condition


class Plan(Frozen):
    """Set the plan, or replace it. From then on each write must fit one of its actions."""

    subgoals: list[Subgoal] = Field(min_length=1, max_length=50)
    stop: Condition = Field(description="What will show that the task is done.")

    def _conditions(self) -> list[Condition]:
        return [*(each.milestone for each in self.subgoals), self.stop]

    def _parts(self) -> Iterator[Action]:
        yield from self._conditions()
        for each in self.subgoals:
            yield from each.actions


class Constraint(Frozen):
    """Forbids some calls, for good or until a condition holds."""

    forbid: Action
    until: Condition | None = None
    reason: str = ""

    def _parts(self) -> list[Action]:
        return [self.forbid, self.until] if self.until else [self.forbid]


def why_unmatchable(parts: Iterable[Action], tools: Mapping[str, Collection[str]]) -> str | None:
    """Why one of these could never match. `tools` has the names of each tool's arguments."""
    for each in parts:
        if each.target and re.match(r"[^:*][^:]*$|file:[^/*]", each.target):
            return (
                f"Nothing has the target {each.target!r}. A target starts with its kind, and a "
                "file's path is absolute: order:7, file:*/notes.txt."
            )
        if each.tool is None:
            continue
        if each.tool not in tools:
            return f"There is no tool {each.tool!r}. Use one of {', '.join(tools)}."
        if unknown := each.args.keys() - {*tools[each.tool], *_OPERATORS}:
            known = ", ".join(tools[each.tool]) or "none"
            return f"{each.tool} has no argument {min(unknown)!r}. It has: {known}."
    return None
