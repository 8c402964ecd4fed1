"""Winding a new copy back, for a fork that starts at an earlier position."""

from ledger import Effect, NotApplied
from ledger.tools.copies.adopting import changes_files, is_command
from ledger.tools.copies.root import CopiedRoot
from ledger.tools.files import diffs
from ledger.tools.files.moving import plan_move_back
from ledger.tools.files.patch import Patch
from ledger.tools.files.undoing import Plan
from ledger.tools.files.walk import Walker
from ledger.tools.shell.capture import Capture


def take_back(root: CopiedRoot, effects: list[Effect]) -> None:
    """Undo the parent's effects in a new copy. In the parent they go on standing."""
    for effect in filter(changes_files, reversed(effects)):
        plan = Plan(effect, effect.undo_key, {})
        try:
            if is_command(effect):
                Capture.of(effect, root).plan(plan)
            else:
                root.own_targets(effect)
                if diffs.move_of(effect):
                    plan_move_back(root, Walker(root), plan)
                else:
                    Patch.from_json(root, effect.saved).plan(plan)
            if plan.obstacles:
                raise NotApplied(plan.why_not())
        except NotApplied as error:
            raise OSError(
                f"effect {effect.id} ({effect.tool}) came later and cannot be taken back. {error} "
                "Fork at a later position."
            ) from None
        plan.carry_out()
