"""The undo and the redo of a tool whose result names a capture."""

from typing import Any

from ledger import Effect, InDoubt, NotApplied, Tool
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import Plan, attach_undo
from ledger.tools.kit import failure_is_doubt
from ledger.tools.shell.capture import Capture

REDONE = "Its changes were put back, and it did not run again.\n"


def undo_from_capture(tool: Tool, root: Root) -> None:
    def confirm_undone(effect: Effect) -> None:
        with failure_is_doubt():
            captured = Capture.of(effect, root)
        captured.patch.confirm("before")

    attach_undo(tool, lambda plan: Capture.of(plan.effect, root).plan(plan), confirm_undone)

    tool.redo(lambda effect: redo(effect, root))


def redo(effect: Effect, root: Root, *, resumed: bool = False) -> dict[str, Any]:
    """With `resumed`, it finishes one that was killed, which may have done part."""
    assert effect.original is not None
    plan = Plan(effect.original, effect.key, {}, resumed=resumed)
    captured = plan_redo(plan, root)
    if plan.obstacles:
        raise (InDoubt if resumed else NotApplied)(f"{plan.why_not()} Nothing was touched.")
    captured.blobs = [plan.copy(each) for each in captured.digests()]  # For its own undo.
    plan.carry_out()
    return {**effect.original.result, "output": REDONE, **captured.log(effect)}


def plan_redo(plan: Plan, root: Root) -> Capture:
    """Plan to bring back what the undo of the plan's effect took away, which is also returned."""
    captured = Capture.of(plan.effect, root).as_far_as_undone(plan.effect)
    captured.reversed().plan(plan)
    plan.obstacles |= {
        name: why for (name, action), why in plan.changes.items() if action == "left"
    }
    return captured
