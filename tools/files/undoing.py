"""An undo in a workspace: compare everything, make a plan, and only then touch anything.

The undo, its preview and its check all make the same plan, so they cannot disagree.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from ledger import Effect, InDoubt, NotApplied, PartlyApplied, Status, Tool, UndoConflict
from ledger.log.changes import Action
from ledger.tools.files.disk import Disk
from ledger.tools.kit import failure_is_doubt, is_settled, read_copy

CHANGED = "someone has changed it since"
ASKED = "as asked"


class Step(Protocol):
    @property
    def is_needed(self) -> bool:
        """False if it would only tidy up after an undo that has otherwise finished."""

    def carry_out(self) -> None: ...

    def pretend(self) -> None: ...


class Plan:
    """What to do, what to say of it, and what is in the way.

    Attributes:
        key: Names the drafts that it makes on the disk.
        scratch: What the plans before it have pretended to do.
        resumed: An earlier try may have been killed half way.
        kept: The files and folders to leave as they are.
    """

    def __init__(
        self,
        effect: Effect,
        key: str,
        scratch: dict[Any, Any],
        *,
        resumed: bool = False,
        kept: Iterable[str] = (),
    ) -> None:
        self.effect, self.key, self.scratch, self.resumed = effect, key, scratch, resumed
        self.kept = tuple(f"{name}/" for name in kept)
        self.disk: Disk = scratch.setdefault(Disk, Disk())
        self.awaits_objects = False
        """Git's objects are still in a fork's copy, and will be handed over before it is used."""
        self.steps: list[Step] = []
        self.obstacles: dict[str, str] = {}
        self.changes: dict[tuple[str, Action], str] = {}

    def keeps(self, name: str) -> bool:
        return f"{name}/".startswith(self.kept)

    def say(self, name: str, action: Action, why: str = "") -> None:
        self.changes[name, action] = why

    def copy(self, digest: str) -> bytes:
        return read_copy(digest, self.effect)

    def check_clear(self) -> None:
        if not self.obstacles:
            return
        for name, why in self.obstacles.items():
            self.effect.add_change(name, "left", why)
        raise UndoConflict(f"{self.why_not()} Nothing was touched.")

    def why_not(self) -> str:
        reasons = []
        for why in dict.fromkeys(self.obstacles.values()):
            names = listed([name for name, each in self.obstacles.items() if each == why])
            reasons.append(
                f"Someone has changed {names} since." if why == CHANGED else f"{names}: {why}."
            )
        return " ".join(reasons[:5])

    def carry_out(self) -> None:
        for step in self.steps:
            step.carry_out()

    def pretend(self) -> None:
        for step in self.steps:
            step.pretend()

    def report(self) -> None:
        """List the changes in the effect. Raises `PartlyApplied` if some of it stays."""
        for (name, action), why in self.changes.items():
            self.effect.add_change(name, action, why)

        def named(wanted: Action, why: str | None = None) -> list[str]:
            changes = self.changes.items()
            return [n for (n, action), said in changes if action == wanted and why in (None, said)]

        outside = [f"{name!r} {self.changes[name, 'outside']}" for name in named("outside")]
        reasons = [f"It reached outside: {'; '.join(outside[:5])}."] * bool(outside)
        for why in list({said: 0 for (_, how), said in self.changes.items() if how == "left"})[:5]:
            reasons.append(f"The undo left {listed(named('left', why))}: {why}.")
        if unknown := named("unknown"):
            reasons.append(f"Nobody can know what else {listed(unknown)} did.")
        if kept := named("kept", ASKED):
            reasons.append(f"Its changes to {listed(kept)} were kept.")
        if reasons:
            raise PartlyApplied(reason=" ".join(reasons))


def attach_undo(
    tool: Tool, make_plan: Callable[[Plan], None], confirm: Callable[[Effect], None]
) -> None:
    """Give the tool its undo, preview and check. `confirm` raises unless it is still undone."""

    def plan_for(effect: Effect) -> Plan:
        resumed = any(each.status == Status.UNDO_IN_DOUBT for each in effect.history)
        plan = Plan(
            effect, effect.undo_key, effect.scratch, resumed=resumed, kept=effect.kept_files
        )
        make_plan(plan)
        return plan

    @tool.undo
    def undo(effect: Effect) -> None:
        (plan := plan_for(effect)).check_clear()
        plan.carry_out()
        plan.report()

    @tool.preview_undo
    def preview(effect: Effect) -> None:
        (plan := plan_for(effect)).check_clear()
        plan.pretend()
        plan.report()

    @tool.check_undo
    def check(effect: Effect) -> None:
        if is_settled(effect):
            return confirm(effect)
        with failure_is_doubt():
            plan = plan_for(effect)
        if plan.obstacles:
            raise InDoubt(f"{plan.why_not()} So there is no telling.")
        if any(step.is_needed for step in plan.steps):
            raise NotApplied("The undo did not finish.")
        plan.carry_out()
        return plan.report()


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
