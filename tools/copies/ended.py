"""Undoing a fork's effects once its copy is gone. Only what reached beyond the copy is left."""

import functools
from collections.abc import Callable
from typing import Any

from ledger import Effect, NotApplied, Tool, UndoChange
from ledger.tools.copies.adopting import is_command
from ledger.tools.copies.root import CopiedRoot
from ledger.tools.files.undoing import Plan
from ledger.tools.shell.capture import Capture


def outliving(tool: Tool, copy: CopiedRoot) -> Tool:
    """The tool, with hooks that ask each time whether the copy is still there."""

    def unless_gone(instead: Callable[[Effect], None]) -> Callable[[Any], Callable[..., Any]]:
        def decorate(hook: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(hook)
            def either(**arguments: Any) -> Any:
                return hook(**arguments) if copy.home.is_made else instead(arguments["effect"])

            return either

        return decorate

    def report(effect: Effect) -> None:
        plan = Plan(effect, effect.undo_key, {})
        for name, action, why in _notes(effect, copy):
            if action in ("outside", "unknown"):
                plan.say(name, action, why)
        plan.report()

    def nothing_is_left(effect: Effect) -> None:
        raise NotApplied("Whatever it did went with its fork's copy.")

    for role in ("undo", "preview_undo", "check_undo") if tool.undoable else ():
        tool = tool._wrap(role, unless_gone(report))
    if tool.name in ("write_file", "edit_file", "delete_file", "move_file"):
        tool = tool._wrap("check", unless_gone(nothing_is_left))
    return tool


def _notes(effect: Effect, copy: CopiedRoot) -> list[UndoChange]:
    if is_command(effect):
        return Capture.of(effect, copy).notes
    if effect.args.get("outside") is False:  # A process in the sandbox wrote only in the copy.
        return []
    notes = effect.result.get("notes", ()) if isinstance(effect.result, dict) else ()
    return list(map(UndoChange._make, notes))
