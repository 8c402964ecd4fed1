"""What each unresolved effect needs from a person, and the commands that give it."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, Literal

from ledger import Effect, Ledger, NotAllowed, RunInfo, Status
from ledger.adapters.views import commands, searching
from ledger.adapters.views.previews import files_in_the_way, unknown_programs
from ledger.adapters.views.references import pin
from ledger.adapters.views.secrets import hidden
from ledger.adapters.views.words import brief
from ledger.log.lifecycle import NOT_UNDONE, UNDER_WAY
from ledger.overview import Overview
from ledger.secret_files import shown_args

Kind = Literal["in doubt", "flagged", "held", "waiting", "stuck"]
Action = Literal[
    "approve",
    "reject",
    "resolve --applied",
    "resolve --not-applied",
    "retry",
    "discard",
    "acknowledge",
    "acknowledge --group",
    "undo",
    "undo --force",
    "undo --keep-file",
    "recover",
    "release",
    "show",
]


@dataclass(frozen=True)
class Need:
    """Any one of the `actions` helps. If it waits for a `blocker`, that must be dealt with.

    If it stands for a `group`, its effect is the one of those that changed last.
    """

    run: RunInfo
    effect: Effect
    kind: Kind
    why: str
    actions: tuple[Action, ...]
    blocker: "Need | None" = None
    group: tuple[Effect, ...] = ()
    repeats_a_secret: bool = False

    @property
    def title(self) -> str:
        """What its group is."""
        what = "ran unknown programs" if self.effect.only_unknown else "a backtrack left standing"
        return f"{len(self.group):,} calls that {what}"

    @property
    def would_send(self) -> bool:
        """A person must then be shown all of its arguments."""
        return "approve" in self.actions or "retry" in self.actions

    @property
    def hides_what_it_sends(self) -> bool:
        """It names or quotes a secret file, whose contents nothing shows but JSON."""
        names_one = shown_args(self.effect.args) != self.effect.args
        return self.would_send and (names_one or self.repeats_a_secret)

    def commands(self, *options: str, tools: Sequence[str] = ()) -> list[str]:
        """Ready for a shell, with `options` added. `tools` are the flags that name users' code."""
        if self.blocker:
            return self.blocker.commands(*options, tools=tools)
        return [self._command(action, options, tools) for action in self.actions]

    def _command(self, action: Action, options: Sequence[str], tools: Sequence[str]) -> str:
        verb, *flags = action.split()
        if flags == ["--keep-file"]:
            flags = commands.keeping(files_in_the_way([self.effect]))
        if verb in ("undo", "recover"):
            flags += commands.tool_flags(self.run, [self.effect], tools)
        flags += [*options] if verb == "show" else ["--reason", "WHY", *options]
        subject = self.effect.run if verb in ("recover", "release") else pin(self.effect)
        return commands.line(verb, [subject], flags)


def needs(ledger: Ledger, run: str | None = None, **filters: Any) -> Iterator[Need]:
    """Takes the filters of `searching.effects`."""

    def need_of(effect: Effect, of: RunInfo) -> Need:
        if effect.status == Status.QUEUED and not of.on_hold:
            if (first := ledger.blocker_of(effect)) and first.status == Status.STAGED:
                why = f"It waits behind effect {first.id}, which its run has yet to commit."
                return Need(of, effect, "held", why, ("discard",))
            if first:
                why = f"It waits behind effect {first.id}. Settle that."
                return Need(of, effect, "held", why, (), need_of(first, of))
        return Need(of, effect, *_diagnose(effect, on_hold=of.on_hold))

    def in_batches() -> Iterator[Need]:
        while some := list(islice(effects, 100)):
            runs = {e.name: e for e in Overview(ledger).runs_named([*{e.run for e in some}])}
            yield from (need_of(each, runs[each.run]) for each in some if each.run in runs)

    effects = searching.effects(ledger, run, **filters, unresolved=True)
    return in_batches()


def grouped(ledger: Ledger, found: Iterable[Need]) -> Iterator[Need]:
    """One need stands for each of a run's groups of flags, after its others."""
    groups_of = lru_cache(maxsize=1)(
        lambda run: {each.id: group for group in _groups_of(ledger, run) for each in group}
    )
    for run, of_run in groupby(found, key=lambda need: need.run.name):
        last: dict[str, Need] = {}
        for need in of_run:
            if not (group := _may_be_grouped(need.effect) and groups_of(run).get(need.effect.id)):
                yield need
            elif group[0].id not in last:
                last[group[0].id] = _need_of_group(need.run, group)
        yield from last.values()


def _need_of_group(run: RunInfo, group: tuple[Effect, ...]) -> Need:
    last = max(group, key=lambda each: each.history[-1].offset)
    why = "No tool can take them back. Put them right by hand, or accept them: all, or one by one."
    if last.only_unknown:
        programs = ", ".join(brief(each, 60) for each in unknown_programs(group)[:30])
        why = f"Their undos did what they could. Nobody can know what else these did: {programs}."
    return Need(run, last, "flagged", why, ("acknowledge --group",), group=group)


def acknowledge_group(
    ledger: Ledger, seen: Effect, *, evidence: str, by: str | None, tell: str = ""
) -> list[Effect]:
    """Accept the group as it was when this effect was shown, without what has joined since."""
    if not _may_be_grouped(seen):
        raise NotAllowed(
            f"Effect {seen.id} is in no group, or is in one no longer. See `ledger audit "
            "--unresolved`."
        )
    groups = (e for e in _groups_of(ledger, seen.run) if any(each.id == seen.id for each in e))
    others = (each for each in next(groups, ()) if each.id != seen.id)
    shown = [
        each
        for each in others
        if each.history[-1].offset < seen.history[-1].offset
        or each.history[-1].kind == "abandoned"  # One backtrack flags all of its own at once.
    ]
    return ledger.acknowledge_all([*shown, seen], evidence=evidence, tell=tell, by=by)


def _may_be_grouped(effect: Effect) -> bool:
    """Nothing went wrong with it that a person should read about first."""
    stands = effect.flagged and effect.abandoned and effect.status == Status.APPLIED
    return effect.only_unknown or (stands and not (effect.undoable or effect.error))


def _groups_of(ledger: Ledger, run: str) -> list[tuple[Effect, ...]]:
    """The calls of unknown programs, and for each backtrack what it left for want of an undo."""
    ends = [e.offset for e in ledger.iter_events(run, kinds=["backtracked", "run_abandoned"])]
    groups = defaultdict[int | None, list[Effect]](list)
    for each in filter(_may_be_grouped, ledger.iter_effects(run, unresolved=True)):
        left_at = max((e.offset for e in each.history if e.kind == "abandoned"), default=0)
        groups[None if each.only_unknown else bisect(ends, left_at)].append(each)
    return [tuple(each) for each in groups.values() if len(each) > 1]


def for_showing(ledger: Ledger, found: Iterable[Need]) -> Iterator[Need]:
    """Without what secret files hold."""
    rest = iter(found)
    while some := list(islice(rest, 100)):
        effects = (each for need in some for each in (need.effect, *need.group))
        shown = {(each.run, each.id): each for each in hidden(ledger, effects)}
        for need in some:
            if effect := shown.get((need.effect.run, need.effect.id)):
                group = tuple(shown[each.run, each.id] for each in need.group)
                repeats = effect.args != need.effect.args
                yield replace(need, effect=effect, group=group, repeats_a_secret=repeats)


def with_need(ledger: Ledger, effect: Effect) -> tuple[Effect, Need | None]:
    """For showing. Both come from one read, so that a decision is about what was shown."""
    found = (each for each in needs(ledger, effect.run) if each.effect.id == effect.id)
    need = next(for_showing(ledger, islice(found, 1)), None)
    return (need.effect, need) if need else (next(hidden(ledger, [effect])), None)


def count_by_run(ledger: Ledger, **filters: Any) -> Counter[str]:
    """How many unresolved effects each run has."""
    return Counter(each.run for each in ledger.iter_effects(**filters, unresolved=True))


def _diagnose(effect: Effect, *, on_hold: bool) -> tuple[Kind, str, tuple[Action, ...]]:
    status = effect.status
    kind: Kind = "flagged" if effect.flagged else "stuck"
    if status.is_doubtful:
        what = "it" if status == Status.IN_DOUBT else "its undo"
        why = f"Nobody knows whether {what} happened. Look at the destination."
        why += "" if status == Status.IN_DOUBT else " Here, applied means that the undo happened."
        return "in doubt", why, ("resolve --applied", "resolve --not-applied")
    if status == Status.AWAITING_APPROVAL:
        return "waiting", "It waits for approval.", ("approve", "reject")
    if status in UNDER_WAY:
        return "flagged" if effect.flagged else "held", "It is still under way.", ("show",)
    if status == Status.FAILED:
        if effect.erased:
            return kind, "It was not sent, and can no longer be.", ("discard",)
        return kind, "It was not sent.", ("retry", "discard")

    if status == Status.UNDONE and not effect.flagged:
        return (
            kind,
            "It belongs to a fork that won, and has yet to be redone.",
            ("recover", "acknowledge"),
        )

    is_undo_due = effect.undoable and (effect.abandoned or _undo_was_asked_for(effect))
    is_undo_due &= status in NOT_UNDONE
    if on_hold and (status == Status.QUEUED or is_undo_due):
        return "held", "Its run is on hold.", ("release",)
    if status == Status.QUEUED:
        why = "It could not be sent." if effect.error else "No worker or agent has sent it."
        return "stuck", why, ("recover", "discard")
    if is_undo_due and effect.overtaken:
        why = "Undo the other run's effect first, or force this one, or accept it."
        return kind, why, ("undo --force", "acknowledge")
    if is_undo_due and files_in_the_way([effect]):
        why = "Undo it once those files are as it left them, or keep them and restore the rest."
        return kind, why, ("undo", "undo --keep-file", "acknowledge")
    if is_undo_due:
        return kind, "It should have been undone, and still stands.", ("undo", "acknowledge")
    if status == Status.PARTIAL and not effect.flagged:
        return kind, "Only part of it happened. Finish it by hand.", ("acknowledge",)
    return kind, "No tool can take it back. Put it right by hand, or accept it.", ("acknowledge",)


def _undo_was_asked_for(effect: Effect) -> bool:
    return any(change.kind == "undo_requested" for change in effect.history)
