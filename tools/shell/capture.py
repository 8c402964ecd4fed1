"""What a command changed, as the log keeps it, and the plan that takes it back."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ledger import Effect, UndoChange
from ledger.log.changes import Action
from ledger.tools.files.in_use import is_log
from ledger.tools.files.patch import Patch, PathChange, folders_above
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import Plan
from ledger.tools.git.change import GitChange
from ledger.tools.git.state import names_of
from ledger.tools.git.undoing import plan_git
from ledger.tools.kit import read_capture

MAX_NAMED = 50
MAX_TARGETS = 1000
NOT_CAPTURED = "it was not captured"
_TAKEN_BACK = ("restored", "recreated", "removed")


@dataclass
class Capture:
    """
    Attributes:
        notes: What every undo of it must say: what stays, and what else the command did.
        caches: The folders whose files are named as one.
        blobs: The contents that it names, until they are in the log.
    """

    patch: Patch
    git: list[GitChange] = field(default_factory=list)
    notes: list[UndoChange] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    blobs: list[bytes] = field(default_factory=list)

    @classmethod
    def of(cls, effect: Effect, root: Root) -> Self:
        saved = read_capture(effect)
        if "notes" not in saved:  # Format 1 knew only what was left, and who was vouched for.
            saved["notes"] = [(name, "left", NOT_CAPTURED) for name in saved["left"]]
            if not (effect.saved or {}).get("confined"):
                saved["notes"].append(("the command", "unknown", ""))
        git = [GitChange(**each) for each in saved.get("git", ())]
        notes = list(map(UndoChange._make, saved["notes"]))
        return cls(Patch.from_json(root, saved), git, notes, saved.get("caches", []))

    def log(self, effect: Effect) -> dict[str, Any]:
        """Give the effect its targets and blobs. Returns the part of its result that names them."""
        root, changed = self.patch.root, self.changed()
        names = [*changed]
        for each in self.git:
            names += names_of(root.path, each.dot_git, each.index)
            names += [part.replace("../", "") for part in each.labels(with_bookmarks=False)]
        for name in dict.fromkeys(names) if len(names) <= MAX_TARGETS else ["."]:
            effect.add_target(root.target(name))
        for data in self.blobs:
            effect.put_blob(data)
        if len(changed) > MAX_NAMED:
            changed[MAX_NAMED:] = [f"[and {len(changed) - MAX_NAMED} more]"]
        more: dict[str, Any] = {"left": self.noted("left"), "notes": self.notes}
        more |= {"git": [vars(each) for each in self.git], "caches": self.caches}
        digest = effect.put_blob(json.dumps(self.patch.as_json() | more).encode())
        return {"changed": changed, "capture": digest}

    def note(self, names: Iterable[str], action: Action, why: str = "") -> None:
        self.notes += [UndoChange(name, action, why) for name in names]

    def noted(self, action: Action) -> list[str]:
        return [each.name for each in self.notes if each.action == action]

    def changed(self) -> list[str]:
        """Without caches and logs."""
        own = (name for name in self.patch.changes if self.patch.minor.get(name) != "kept")
        return sorted({*own, *self.noted("left")})

    def plan(self, plan: Plan) -> None:
        caches = set(self.caches)

        def label(name: str) -> str:
            is_cached = self.patch.minor.get(name) == "kept"
            return next((e for e in folders_above(name) if is_cached and e in caches), name)

        replace(self.patch, label=label).plan(plan)
        for each in self.git:
            plan_git(self.patch.root.path, each, plan)
        for note in self.notes:
            plan.say(*note)

    def as_far_as_undone(self, effect: Effect) -> Self:
        """The part that the effect's undo took back, without caches, pipes and sockets."""
        taken = {each.name for each in effect.undo_changes if each.action in _TAKEN_BACK}
        git = [each for each in self.git if not taken.isdisjoint(each.labels())]
        return self._part(taken if effect.undo_changes else self.patch.changes, git)

    def as_carried(self) -> Self:
        """The part that adopting a fork brings along. What it did elsewhere must still be said."""
        notes = [each for each in self.notes if each.action in ("outside", "unknown")]
        return replace(self._part(self.patch.changes, self.git), notes=notes)

    def without(self, names: Container[str]) -> Self:
        changes = {name: each for name, each in self.patch.changes.items() if name not in names}
        git = [each.without(names) for each in self.git]
        return replace(self, patch=replace(self.patch, changes=changes), git=git)

    def _part(self, names: Container[str], git: list[GitChange]) -> Self:
        wanted = set(self.changed())
        changes = {
            name: PathChange(before, None if after and after.kind == "special" else after)
            for name, (before, after) in self.patch.changes.items()
            if (name in wanted or is_log(name)) and name in names
        }
        logs: dict[str, Action] = dict.fromkeys(changes.keys() - wanted, "kept")
        return type(self)(replace(self.patch, changes=changes, minor=logs), git)

    def reversed(self) -> Self:
        return type(self)(self.patch.reversed(), [each.reversed() for each in self.git])

    def digests(self) -> set[str]:
        return self.patch.digests().union(*(each.digests() for each in self.git))
