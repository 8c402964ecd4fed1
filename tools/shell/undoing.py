"""The undo and the redo of a tool whose result names a capture."""

import logging
from typing import Any

from ledger import Effect, InDoubt, NotApplied, Status, Tool
from ledger.tools.files.disk import Disk
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import Plan, attach_undo, listed
from ledger.tools.git.undoing import already_made
from ledger.tools.kit import failure_is_doubt
from ledger.tools.shell.capture import Capture

logger = logging.getLogger("ledger")

LEFT_BEHIND = "left_behind"
"""In a result: what the command changed in a fork's copy, and adoption could not bring along."""
_NOT_CARRIED = "Effect %s was adopted without its changes to %s. Run its command again for those."
REDONE = "Its changes were put back, and it did not run again.\n"


def undo_from_capture(tool: Tool, root: Root) -> None:
    def confirm_undone(effect: Effect) -> None:
        with failure_is_doubt():
            captured = Capture.of(effect, root)
        captured.patch.confirm("before")

    attach_undo(tool, lambda plan: Capture.of(plan.effect, root).plan(plan), confirm_undone)

    tool.redo(lambda effect: redo(effect, root))


def is_redo(effect: Effect) -> bool:
    """What was discarded never ran, so to redo that is to run it."""
    return (original := effect.original) is not None and original.status != Status.DISCARDED


def redo(effect: Effect, root: Root, *, resumed: bool = False) -> dict[str, Any]:
    """With `resumed`, it finishes one that was killed, which may have done part."""
    original = effect.original
    assert original is not None
    plan = Plan(original, effect.key, {}, resumed=resumed)
    already = effect.saved.get("already", ()) if isinstance(effect.saved, dict) else ()
    captured = plan_redo(plan, root, _to_bring_back(effect, root).without(set(already)))
    if plan.obstacles:
        raise (InDoubt if resumed else NotApplied)(f"{plan.why_not()} Nothing was touched.")
    captured.blobs = [plan.copy(each) for each in captured.digests()]  # For its own undo.
    plan.carry_out()
    if effect.redoes:
        return {**original.result, "output": REDONE, **captured.log(effect)}
    left = {*Capture.of(original, root).noted("left"), *original.result.get(LEFT_BEHIND, ())}
    if left:
        logger.warning(_NOT_CARRIED, effect.id, listed(sorted(left)))
    return {**original.result, **captured.log(effect), LEFT_BEHIND: sorted(left)}


def already_there(effect: Effect, root: Root) -> list[str]:
    """What a redo would make, and someone else has made. Its undo must not take that away."""
    captured, disk = _to_bring_back(effect, root), Disk()
    names = [
        name
        for name, (before, after) in captured.patch.changes.items()
        if after and before != after and root.reaches(name) and disk.is_at(root / name, after)
    ]
    return names + [label for each in captured.git for label in already_made(root.path, each)]


def _to_bring_back(effect: Effect, root: Root) -> Capture:
    original = effect.original
    assert original is not None
    captured = Capture.of(original, root)
    return captured.as_far_as_undone(original) if effect.redoes else captured.as_carried()


def plan_redo(plan: Plan, root: Root, captured: Capture | None = None) -> Capture:
    """Plan to make it again, and return it. By default, it is what the effect's undo took away."""
    captured = captured or Capture.of(plan.effect, root).as_far_as_undone(plan.effect)
    captured.reversed().plan(plan)
    plan.obstacles |= {
        name: why for (name, action), why in plan.changes.items() if action == "left"
    }
    return captured
