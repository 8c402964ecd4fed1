"""The plan and the constraints: since when each condition counts, and which event brought it."""

from collections.abc import Iterable
from typing import NamedTuple

from ledger.agent.conditions import Condition, Constraint, Plan
from ledger.agent.data import digest_of
from ledger.agent.progress import SUBGOAL, TOOL


class Since(NamedTuple):
    """The numbers of the last steps before a condition came, and before its task began."""

    step: int = 0
    task: int = 0


class Requirements:
    def __init__(self, run: int) -> None:
        self._run = run
        self.plan: Plan | None = None
        self.constraints: dict[str, Constraint] = {}
        self.sources: list[int] = []
        """The events other than steps that a brief copies from."""
        self._since: dict[str, Since] = {}
        self._origins: dict[str, tuple[int, int]] = {}
        """For each condition's key, the (run, offset) of the event that brought it."""

    def since(self, condition: Condition) -> Since:
        return self._since.get(condition._key, Since())

    def origins(self, keys: Iterable[str]) -> list[tuple[int, int]]:
        """The sources of an event that logs these keys, of conditions or of tries."""
        found = (self._origins.get(key.removeprefix(SUBGOAL)) for key in keys)
        return [each for each in found if each]

    def note_origins(self, offset: int, keys: Iterable[str]) -> None:
        for key in keys:
            if not key.startswith(TOOL):
                self._origins.setdefault(key.removeprefix(SUBGOAL), (self._run, offset))

    def take_origins(self, helper: "Requirements") -> None:
        self._origins = helper._origins | self._origins

    def add_constraints(self, constraints: list[Constraint], offset: int, now: Since) -> None:
        self.sources.append(offset)
        for each in constraints:
            self.constraints[digest_of(each.model_dump(exclude={"reason"}))] = each
        self._watch([each.until for each in constraints if each.until], offset, now)

    def adopt(self, plan: Plan, offset: int, now: Since) -> None:
        self.plan = plan
        self._watch(plan._conditions(), offset, now)

    def begin_task(self, plan: Plan | None) -> None:
        """The constraints last, and so does the user's `plan`. One of the model's does not."""
        self.plan = plan
        lasting = [each.until for each in self.constraints.values() if each.until]
        lasting += plan._conditions() if plan else []
        self._since = {each._key: self._since[each._key] for each in lasting}

    def _watch(self, conditions: Iterable[Condition], offset: int, now: Since) -> None:
        for each in conditions:
            self._since.setdefault(each._key, now)
            self.note_origins(offset, [each._key])
