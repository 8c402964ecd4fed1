"""A hooked workspace's turns: finding them, and undoing or redoing them one after another."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import islice

from ledger import Effect, Event, InvalidValue, Ledger, Report, Run, RunInfo, Status, UndoChange
from ledger.adapters.hosts.conversations import number_of, start_turn
from ledger.adapters.views import previews
from ledger.adapters.views.commands import HOST_TAG
from ledger.log.changes import net
from ledger.log.lifecycle import NOT_UNDONE, UNDO_ENDED
from ledger.tools.files.root import Root
from ledger.tools.files.undoing import Plan
from ledger.tools.shell.capture import Capture
from ledger.tools.shell.undoing import plan_redo

_KINDS = ("checkpointed", "appended", "backtracked", "called", "kept")


@dataclass
class Turn:
    """`start` is its checkpoint. `undone_by` is the backtrack that took it off the branch."""

    number: int
    run: RunInfo
    start: Event
    prompt: str = ""
    effects: list[Effect] = field(default_factory=list)
    undone_by: Event | None = None

    @property
    def ended_at(self) -> datetime:
        return self.effects[-1].history[0].at if self.effects else self.start.at

    @property
    def changed(self) -> list[str]:
        results = (each.result for each in self.effects if isinstance(each.result, dict))
        return sorted({name for each in results for name in each.get("changed", ())})

    def has_acted(self, root: Root) -> bool:
        """A turn that only read, or ran tests that changed nothing, is not worth an undo."""
        for each in self.effects:
            if each.status.is_doubtful:
                return True
            if each.status in NOT_UNDONE and not each.erased and each.result:
                made = Capture.of(each, root)
                if made.changed() or made.git or made.noted("outside"):
                    return True
        return False


def turns_of(ledger: Ledger, run: RunInfo) -> list[Turn]:
    """Oldest first. A turn that was redone is there once, as it now is."""
    effects = {each.id: each for each in ledger.iter_effects(run.name)}
    turns: dict[int, Turn] = {}
    last = None
    for event in ledger.iter_events(run.name, kinds=_KINDS):
        said = event.content if isinstance(event.content, dict) else {}
        if event.kind == "checkpointed" and (number := number_of(said.get("label"))):
            last = turns[number] = Turn(number, run, event)
        elif event.kind == "backtracked":
            for each in turns.values():
                if each.undone_by is None and each.start.offset >= (event.parent or 0):
                    each.undone_by = event
        elif last and event.kind == "appended" and event.offset == last.start.offset + 1:
            last.prompt = str(said.get("content", "(erased)"))
        elif last and event.effect and effects[event.effect].status != Status.FAILED:
            last.effects.append(effects[event.effect])
    return sorted(turns.values(), key=lambda each: each.start.offset)


def _conversations(ledger: Ledger) -> Iterator[list[Turn]]:
    """The one that changed last comes first."""
    runs = [each for each in ledger.runs() if HOST_TAG in each.tags]
    for run in sorted(runs, key=lambda each: each.changed_at, reverse=True):
        if turns := turns_of(ledger, run):
            yield turns


def latest(ledger: Ledger, most: int) -> list[Turn]:
    found = [turn for turns in islice(_conversations(ledger), most) for turn in turns]
    return sorted(found, key=lambda each: each.number)[-most:]


def to_undo(ledger: Ledger, root: Root, number: int | None = None) -> list[Turn]:
    """That turn, or the last that did something, with the later ones of its conversation."""
    best: list[Turn] = []
    for turns in _conversations(ledger):
        if best and (number or turns[0].run.changed_at < best[0].ended_at):
            break
        live = [each for each in turns if each.undone_by is None]
        wanted = (
            e for e in reversed(live) if (e.number == number if number else e.has_acted(root))
        )
        if (first := next(wanted, None)) and not (best and best[0].ended_at > first.ended_at):
            best = live[live.index(first) :]
    if number and not best:
        raise InvalidValue(f"There is no turn {number}, or it is undone already. See `ledger log`.")
    return best


def to_redo(ledger: Ledger) -> list[Turn]:
    """The turns of the last undo that has not been redone."""
    best: list[Turn] = []
    for turns in _conversations(ledger):
        if best and best[0].undone_by and turns[0].run.changed_at < best[0].undone_by.at:
            break
        undos = [each.undone_by for each in (*best, *turns) if each.undone_by]
        if last := max(undos, key=lambda each: each.at, default=None):
            best = [each for each in (*best, *turns) if each.undone_by is last]
    return best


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

    def carry_out(self, ledger: Ledger, run: Run, reason: str, by: str | None) -> "Undo":
        """Its user has seen which programs ran, so those need no further decision."""
        report = run.backtrack(self.report.target, reason=reason, keep_files=self.kept)
        report = _only_about(self.turns, report)
        unknown = [each for each in report.flagged if each.only_unknown]
        ledger.acknowledge_all(unknown, evidence="They were shown before the undo.", by=by)
        return replace(self, report=report)


def _only_about(turns: list[Turn], report: Report) -> Report:
    """A report lists the flags of earlier undos too."""
    own = {effect.id for each in turns for effect in each.effects}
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
        for effect in (e for each in turns for e in each.effects if _was_undone(e)):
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
            run.transact(
                partial(start_turn, number=turn.number, prompt=turn.prompt, sources=copied)
            )
            for effect in (ledger.effect(each.id) for each in turn.effects):
                if _was_undone(effect):
                    run.redo(effect).unwrap()
                    if effect.flagged:
                        ledger.acknowledge(effect, evidence="Its turn was redone.", by=by)
                elif effect.abandoned and effect.status in NOT_UNDONE:
                    run.backtrack(run.head, reason="Its turn was redone.", keep=[effect])


def _was_undone(effect: Effect) -> bool:
    return effect.status in UNDO_ENDED and not effect.erased
