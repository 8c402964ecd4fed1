"""A hooked workspace's turns: finding them, and choosing those to undo or redo."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from ledger import Effect, Event, InvalidValue, Ledger, RunInfo, Status
from ledger.adapters.hosts.claims import MAYBE_THEIRS
from ledger.adapters.hosts.conversations import number_of
from ledger.adapters.views.commands import HOST_TAG
from ledger.log.lifecycle import MAY_BE_UNDONE, NOT_UNDONE, UNDO_ENDED
from ledger.tools.files.root import Root
from ledger.tools.shell.capture import Capture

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
    earlier: "Turn | None" = None
    """As it was before it was undone and redone."""

    @property
    def began_at(self) -> datetime:
        return self.earlier.began_at if self.earlier else self.start.at

    @property
    def not_undone(self) -> list[Effect]:
        """What its undo has yet to take back, because of a kill or of something in the way."""
        return list(filter(is_due, self.effects)) if self.undone_by else []

    @property
    def not_redone(self) -> list[Effect]:
        """What its redo has yet to bring back, because of a kill."""
        if (
            self.undone_by
            or not self.earlier
            or not all(e.redoes or e.offset < self.start.offset for e in self.effects)
        ):
            return []
        back = {each.redoes for each in self.effects if not each.status.is_doubtful}
        return [e for e in self.earlier.effects if was_undone(e) and e.id not in back]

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
                if made.changed() or made.git or made.noted("outside") or _may_have(made):
                    return True
        return False


def is_due(effect: Effect) -> bool:
    is_open = effect.status in NOT_UNDONE | MAY_BE_UNDONE and not effect.acknowledged
    return effect.abandoned and effect.undoable and is_open


def turns_of(ledger: Ledger, run: RunInfo) -> list[Turn]:
    """Oldest first. A turn that was redone is there once, as it now is."""
    effects = {each.id: each for each in ledger.iter_effects(run.name)}
    turns: dict[int, Turn] = {}
    last = None
    for event in ledger.iter_events(run.name, kinds=_KINDS):
        said = event.content if isinstance(event.content, dict) else {}
        if event.kind == "checkpointed" and (number := number_of(said.get("label"))):
            last = turns[number] = Turn(number, run, event, earlier=turns.get(number))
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


def partly_undone(ledger: Ledger, since: datetime | None) -> Iterator[list[Turn]]:
    """For each conversation, the turns whose undo since then has left something to take back."""
    names = {each.run for each in ledger.iter_effects(unresolved=True) if is_due(each)}
    for run in (each for name in sorted(names) for each in ledger.runs(name)):
        found = (each for each in turns_of(ledger, run) if each.not_undone)
        if turns := [e for e in found if e.undone_by and (not since or e.undone_by.at > since)]:
            yield turns


def to_redo(ledger: Ledger) -> list[Turn]:
    """The turns of the last undo that has not been redone in full."""
    best: list[Turn] = []
    for turns in _conversations(ledger):
        if (last_turn := turns[-1]).not_redone and last_turn.earlier and not best:
            rest = (each for each in turns if each.undone_by is last_turn.earlier.undone_by)
            return [last_turn, *rest]
        if best and best[0].undone_by and turns[0].run.changed_at < best[0].undone_by.at:
            break
        undos = [each.undone_by for each in (*best, *turns) if each.undone_by]
        if last := max(undos, key=lambda each: each.at, default=None):
            best = [each for each in (*best, *turns) if each.undone_by is last]
    return best


def was_undone(effect: Effect) -> bool:
    return effect.status in UNDO_ENDED and not effect.erased


def _may_have(made: Capture) -> bool:
    return any(each.why == MAYBE_THEIRS for each in made.notes)
