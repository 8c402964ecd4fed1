"""Undoing and redoing turns: what it would do, and doing it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from ledger import Effect, Ledger, Report, Run, Status, UndoChange
from ledger.adapters.hosts.conversations import start_turn
from ledger.adapters.hosts.turns import Turn, is_due, was_undone
from ledger.adapters.views import previews
from ledger.log.changes import net
from ledger.log.lifecycle import LANDED, NOT_UNDONE
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import Plan
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.undoing import plan_redo


@dataclass(frozen=True)
class Undo:
    """What undoing some turns would do. `kept` has the files that a person has changed since."""

    turns: list[Turn]
    kept: list[str]
    report: Report

    @classmethod
    def foreseen(cls, ledger: Ledger, turns: list[Turn], keep_files: list[str]) -> "Undo":
        run, target = turns[0].run.name, turns[0].start.parent or 0

        def preview(names: list[str]) -> Report:
            return _only_about(turns, ledger.preview(run, target, keep_files=names))

        report = preview(keep_files)
        if more := previews.files_to_offer(report, keep_files, preview):
            report = preview(keep_files + more)
        return cls(turns, keep_files + more, report)

    @classmethod
    def of_the_rest(cls, ledger: Ledger, root: Root, turns: list[Turn]) -> "Undo | None":
        """For turns that are partly undone, if more of them can be taken back now."""
        report = ledger.preview(name := turns[0].run.name, ledger.state(name).offset)
        held = {e.id for e in report.flagged if e.status in LANDED}
        scratch: dict[object, object] = {}
        changes: list[UndoChange] = []
        stuck: list[Effect] = []
        is_free = False
        for effect in reversed([e for each in turns for e in each.not_undone]):
            plan = Plan(effect, effect.undo_key, scratch, resumed=True, kept=effect.kept_files)
            Capture.of(effect, root).plan(plan)
            if plan.obstacles or (effect.id in held and (stuck or not is_free)):
                stuck.append(effect)
            else:
                plan.pretend()
                is_free = True
                changes += [UndoChange(*key, why) for key, why in plan.changes.items()]
        return (
            cls(turns, [], replace(report, changes=net(changes), flagged=stuck))
            if is_free
            else None
        )

    @property
    def is_of_the_rest(self) -> bool:
        return self.turns[0].undone_by is not None

    @property
    def stuck(self) -> list[Effect]:
        """What something is in the way of. A later undo may take it back."""
        return list(filter(is_due, self.report.flagged))

    @property
    def is_futile(self) -> bool:
        has_work = any(e.action in ("restored", "removed") for e in self.report.changes)
        return bool(self.stuck) and not has_work

    def carry_out(self, ledger: Ledger, run: Run, reason: str, by: str | None) -> "Undo":
        """Its user has seen which programs ran, so those need no further decision."""
        if self.is_of_the_rest:
            run.recover()
            now = [ledger.effect(e.id) for each in self.turns for e in each.not_undone][::-1]
            changes = net(change for each in now for change in each.undo_changes)
            report = replace(self.report, changes=changes, flagged=[e for e in now if e.flagged])
        else:
            report = run.backtrack(self.report.target, reason=reason, keep_files=self.kept)
        report = _only_about(self.turns, report)
        unknown = [each for each in report.flagged if each.only_unknown]
        ledger.acknowledge_all(unknown, evidence="They were shown before the undo.", by=by)
        return replace(self, report=report)


def _only_about(turns: list[Turn], report: Report) -> Report:
    """A report lists the flags of earlier undos too, and a preview what waits for permission."""
    own = {e.id for each in turns for e in each.effects if e.status != Status.RUNNING}
    return replace(report, flagged=[each for each in report.flagged if each.id in own])


@dataclass(frozen=True)
class Redo:
    """What redoing some turns would do. Nothing is touched if there is an `obstacle`."""

    turns: list[Turn]
    changes: list[UndoChange]
    obstacle: str

    @classmethod
    def foreseen(cls, root: Root, turns: list[Turn]) -> "Redo":
        scratch: dict[object, object] = {}
        changes: list[UndoChange] = []
        for effect in filter(was_undone, chain.from_iterable(map(_to_redo, turns))):
            plan_redo(plan := Plan(effect, effect.key, scratch), root)
            if plan.obstacles:
                return cls(turns, [], plan.why_not())
            plan.pretend()
            changes += [UndoChange(*key, why) for key, why in plan.changes.items()]
        return cls(turns, net(changes), "")

    def carry_out(self, ledger: Ledger, run: Run, by: str | None) -> None:
        """What was never undone rejoins the branch. What was flagged is now wanted again."""
        for turn in self.turns:
            copied = [[run.view.id, turn.start.offset + 1]]
            if turn.undone_by:
                run.transact(
                    partial(start_turn, number=turn.number, prompt=turn.prompt, sources=copied)
                )
            else:
                run.recover(insist=False)
            back = {e.redoes for e in run.effects if e.status == Status.APPLIED}
            for effect in (ledger.effect(each.id) for each in _to_redo(turn)):
                if was_undone(effect):
                    if effect.id not in back:
                        run.redo(effect).unwrap()
                    if effect.flagged:
                        ledger.acknowledge(effect, evidence="Its turn was redone.", by=by)
                elif effect.abandoned and effect.status in NOT_UNDONE:
                    run.backtrack(run.head, reason="Its turn was redone.", keep=[effect])


def _to_redo(turn: Turn) -> list[Effect]:
    return turn.effects if turn.undone_by else turn.not_redone
